import math

import torch
from torch import nn


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.h = num_heads
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model)
        self.W_v = nn.Linear(d_model, d_model)
        self.W_o = nn.Linear(d_model, d_model)

    def forward(self, Q, K, V):
        q = self.W_q(Q).unflatten(-1, (self.h, -1))
        k = self.W_k(K).unflatten(-1, (self.h, -1))
        v = self.W_v(V).unflatten(-1, (self.h, -1))
        energy = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.size(-1))
        p = energy.softmax(dim=3)
        z = torch.einsum("bhqk,bkhd->bqhd", p, v)
        return self.W_o(z.flatten(2)), p
