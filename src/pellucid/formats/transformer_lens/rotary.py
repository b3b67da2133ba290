"""TransformerLens's rotary positions, in a stack's terms."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.layers.rotary import Rotary

SINES, COSINES = "blocks.0.attn.rotary_sin", "blocks.0.attn.rotary_cos"
_TURNED = (".W_Q", ".W_K", ".b_Q", ".b_K")
_SLACK = 1e-3
"""Of a sine in a stored table, whose angles were computed in float32."""


class Turning(NamedTuple):
    base: float
    size: int
    """How many of a head's numbers are turned."""
    adjacent: bool
    """Whether each is paired with its neighbour. A stack pairs the two halves."""

    def angles(self, positions: int) -> Tensor:
        """`(position, size)`, as version 3 lays out its tables."""
        angles = Rotary(self.base).angles(positions, self.size // 2)
        return angles.repeat_interleave(2, -1) if self.adjacent else angles.repeat(1, 2)

    def reordered(self, state: Mapping[str, Tensor], *, to_stack: bool) -> dict[str, Tensor]:
        """With each head's queries and keys in the other order, which changes no score."""
        if not self.adjacent:
            return dict(state)
        order = torch.arange(self.size).view(-1, 2).T.flatten()  # 0, 2, 4, ..., 1, 3, 5, ...
        order = order if to_stack else order.argsort()
        return {
            name: torch.cat([t[..., order], t[..., self.size :]], -1)
            if name.endswith(_TURNED)
            else t
            for name, t in state.items()
        }


def from_tables(state: Mapping[str, Tensor], stated_base: float | None, path: Path) -> Turning:
    """Version 3 saves its sines and cosines, which settle all that a configuration could say."""
    sines, cosines = state[SINES], state.get(COSINES, torch.empty(0))
    refusal = InputError(
        f"{path} has rotary positions that are scaled, or in less than float32, which Pellucid's "
        "models cannot follow; only plain ones can be imported"
    )
    if sines.ndim != 2 or sines.shape != cosines.shape or min(sines.shape) < 2:
        raise refusal
    positions, size = sines.shape
    base = stated_base or 10_000.0
    if not stated_base and size > 2:
        # In one position, the last pair turns by base ** -(1 - 2 / size).
        slowest = torch.atan2(sines[1, -1].double(), cosines[1, -1].double())
        base = float(f"{slowest ** (-size / (size - 2)):.6g}")
    layers = [name for name in state if name.endswith(".rotary_sin")]
    for turning in (Turning(base, size, False), Turning(base, size, True)):
        if size % 2 == 0 and base > 1:
            plain = turning.angles(positions).sin()
            if all(_equal(state[name], plain) for name in layers):
                return turning
    raise refusal


def _equal(stored: Tensor, plain: Tensor) -> bool:
    return stored.shape == plain.shape and bool((stored - plain).abs().max() < _SLACK)
