"""A residual block that mixes positions with a dilated convolution, looking both ways."""

import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.linear import Linear


class DilatedBlock(nn.Module):
    """Each position reads itself and the two that are `dilation` away. Past the ends are zeros."""

    def __init__(self, d_model: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(d_model)
        # As an image one row high, (batch, position, d_model) is in oneDNN's fastest layout.
        self.mix = nn.Conv2d(
            d_model, d_model, (1, 3), padding=(0, dilation), dilation=(1, dilation)
        )
        self.out = Linear(d_model, d_model)

    def forward(self, x: Tensor, tap: Tap = NO_TAP) -> Tensor:
        axes = "batch position d_model"
        x = tap("resid_pre", x, axes)
        mixed = self.mix(self.norm(x)[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        hidden = tap("conv.post", F.gelu(mixed), axes)
        return tap("resid_post", x + self.out(hidden), axes)
