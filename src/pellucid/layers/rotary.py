"""Rotary positions (Su et al. 2021): a score then depends on how far apart two tokens are."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rotary:
    """Turns the first `share` of each head. As in Llama, its two halves are paired."""

    base: float = 10_000.0
    share: float = 1.0

    def pairs(self, d_head: int) -> int:
        return round(d_head * self.share) // 2

    def angles(self, length: int, pairs: int, like: Tensor | None = None) -> Tensor:
        """How far each pair is turned, `(position, pair)`, as precise as `like`."""
        like = torch.empty(0) if like is None else like
        dtype = torch.promote_types(like.dtype, torch.float32)
        speeds = self.base ** -(torch.arange(pairs, dtype=dtype, device=like.device) / pairs)
        return torch.arange(length, dtype=dtype, device=like.device)[:, None] * speeds

    def __call__(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Both are `(..., position, d_head)`, and the queries are at the keys' last positions."""
        length, pairs = keys.shape[-2], self.pairs(keys.shape[-1])
        angles = self.angles(length, pairs, keys)
        cos, sin = angles.cos().to(keys.dtype), angles.sin().to(keys.dtype)  # (position, pair)

        def turned(x: Tensor) -> Tensor:
            c, s = cos[length - x.shape[-2] :], sin[length - x.shape[-2] :]
            first, second, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
            return torch.cat([first * c - second * s, second * c + first * s, rest], -1)

        return turned(queries), turned(keys)
