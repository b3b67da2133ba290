import math

import torch
import torch.nn.functional as F
from torch import nn


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.nh = num_heads
        self.hs = d_model // num_heads
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model)
        self.W_v = nn.Linear(d_model, d_model)
        self.W_o = nn.Linear(d_model, d_model)

    def fold(self, x):
        b, t, _ = x.shape
        return x.view(b, t, self.nh, self.hs).transpose(1, 2).reshape(b * self.nh, t, self.hs)

    def forward(self, Q, K, V):
        b, t, c = Q.shape
        q, k, v = self.fold(self.W_q(Q)), self.fold(self.W_k(K)), self.fold(self.W_v(V))
        att = torch.bmm(q, k.transpose(1, 2)) * (1.0 / math.sqrt(self.hs))
        att = F.softmax(att, dim=-1)
        y = torch.bmm(att, v).view(self.nh, b, t, self.hs)
        return self.W_o(y.permute(1, 2, 0, 3).reshape(b, t, c))
