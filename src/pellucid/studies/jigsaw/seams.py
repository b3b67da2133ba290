"""Scoring every pair of patches as neighbours, from the pixels on either side of their seam."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.layers.linear import Linear

_NEVER = -1e4


class SeamScorer(nn.Module):
    """Maps `(batch, patch, channel, row, column)` to log-probabilities of each side's neighbour.

    The result is `(batch, side, patch, neighbour)`, with one last neighbour for "none: this side
    is on the border". All four sides share their weights.

    Across a true seam, some linear functions of the two facing strips are close to zero: the
    step in colour, the change of slope. Their size ranges over decades, so the scorer reads the
    logarithm, with a floor that each strip sets from its own roughness.
    """

    sign: Tensor

    def __init__(self, channels: int, patch_size: int, rows: int, features: int, hidden: int):
        super().__init__()
        self.rows = min(rows, patch_size)
        values = channels * self.rows * patch_size
        self.project = nn.Linear(values, features, bias=False)
        self.texture = nn.Linear(values, features)
        self.side_bias = nn.Parameter(torch.zeros(4, 1, features))
        self.floor = nn.Linear(features, features)
        self.context = nn.Linear(features, hidden)
        self.border = nn.Linear(features, 1)
        self.hidden = Linear(features, hidden)
        self.score = nn.Linear(hidden, 1)
        # Facing strips are mirror images, so a step is their difference and a kink their sum.
        is_difference = torch.arange(features) < features * 2 // 3
        self.register_buffer("sign", torch.where(is_difference, -1.0, 1.0), persistent=False)

    def forward(self, tiles: Tensor) -> Tensor:
        strips = self._strips(tiles)
        # The constant factors start each layer's input near unit size. They are applied to each
        # patch, never to each pair: passes over the pairs are most of the model's cost.
        texture = (self.texture(strips).square() + 3e-3).log() / 4 + 1 + self.side_bias
        near, far = (8 * self.project(strips)).chunk(2, 1)
        mismatch = _pairs(near, far * self.sign)
        floor = _pairs(*(self.floor(texture) - 3).exp().chunk(2, 1))
        evidence = self.hidden(torch.addcmul(floor, mismatch, mismatch).log())
        context = _pairs(*(4 * self.context(texture)).chunk(2, 1))
        fit = self.score(F.relu(evidence + context))[..., 0]
        fit = fit + _NEVER * torch.eye(fit.shape[-1], device=fit.device)
        # One seam answers two questions: j is right of i exactly when i is left of j.
        fit = torch.cat([fit, fit.mT], 1)
        return torch.cat([fit, 2 * self.border(texture)], -1).log_softmax(-1)

    def _strips(self, tiles: Tensor) -> Tensor:
        """`(batch, side, patch, value)`: each side's outermost row, then its slopes inward."""
        turned, rows = tiles.mT, self.rows
        right, lower = turned[..., -rows:, :].flip(-2), tiles[..., -rows:, :].flip(-2)
        strips = torch.stack([right, lower, turned[..., :rows, :], tiles[..., :rows, :]], 1)
        return torch.cat([strips[..., :1, :], 2 * strips.diff(dim=-2)], -2).flatten(3)


def _pairs(near: Tensor, far: Tensor) -> Tensor:
    """`(batch, 2, patch, feature)` twice, to their sum for every pair of patches."""
    return near[:, :, :, None] + far[:, :, None]
