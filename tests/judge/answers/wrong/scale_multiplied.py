from einops import rearrange
from torch import nn


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.heads = num_heads
        self.scale = (d_model // num_heads) ** 0.5
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model)
        self.W_v = nn.Linear(d_model, d_model)
        self.W_o = nn.Linear(d_model, d_model)

    def forward(self, Q, K, V):
        projected = self.W_q(Q), self.W_k(K), self.W_v(V)
        q, k, v = (rearrange(t, "b n (h d) -> b h n d", h=self.heads) for t in projected)
        dots = q @ k.transpose(-1, -2) * self.scale
        out = dots.softmax(dim=-1) @ v
        return self.W_o(rearrange(out, "b h n d -> b n (h d)"))
