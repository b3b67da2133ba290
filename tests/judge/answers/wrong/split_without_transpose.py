import torch.nn.functional as F
from torch import nn


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.d_model = d_model
        self.n_heads = num_heads
        self.head_dim = d_model // num_heads
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model)
        self.W_v = nn.Linear(d_model, d_model)
        self.W_o = nn.Linear(d_model, d_model)

    def split_heads(self, x):
        return x.reshape(x.size(0), self.n_heads, -1, self.head_dim)

    def combine_heads(self, x):
        return x.permute(0, 2, 1, 3).reshape(x.size(0), -1, self.d_model)

    def forward(self, Q, K, V):
        query = self.split_heads(self.W_q(Q))
        key = self.split_heads(self.W_k(K))
        value = self.split_heads(self.W_v(V))
        logits = query @ key.mT / self.head_dim**0.5
        attn = F.softmax(logits, dim=-1)
        return self.W_o(self.combine_heads(attn @ value))
