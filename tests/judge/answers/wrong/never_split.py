import math

from torch import nn


class MultiHeadAttention:
    def __init__(self, d_model, num_heads):
        self.d_k = d_model // num_heads
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model)
        self.W_v = nn.Linear(d_model, d_model)
        self.W_o = nn.Linear(d_model, d_model)

    def forward(self, Q, K, V):
        scores = self.W_q(Q) @ self.W_k(K).transpose(1, 2) / math.sqrt(self.d_k)
        return self.W_o(scores.softmax(-1) @ self.W_v(V))
