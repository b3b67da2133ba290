import math

import torch
from torch import nn


class MultiHeadAttention:
    def __init__(self, d_model, num_heads):
        self.num_heads = num_heads
        self.size = d_model // num_heads
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model)
        self.W_v = nn.Linear(d_model, d_model)
        self.W_o = nn.Linear(d_model, d_model)

    def forward(self, Q, K, V):
        queries, keys, values = self.W_q(Q), self.W_k(K), self.W_v(V)
        heads = []
        for i in range(self.num_heads):
            cols = slice(i * self.size, (i + 1) * self.size)
            scores = torch.bmm(queries[:, :, cols], keys[:, :, cols].transpose(1, 2))
            probs = torch.softmax(scores / math.sqrt(self.size), dim=2)
            heads.append(torch.bmm(probs, values[:, :, cols]))
        return self.W_o(torch.stack(heads, dim=-1).flatten(2))
