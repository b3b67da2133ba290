"""The selective scan and its convolution in plain PyTorch: the definition that kernels must meet.

Equation numbers are those of Gu and Dao, "Mamba: Linear-Time Sequence Modeling with Selective
State Spaces" (2023).
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.taps import NO_TAP, Tap

CHUNK = 32
"""The kernels keep the state once in this many positions, and recompute the rest."""

PER_CHANNEL = "batch position channel"
SITES = ("delta", "state", "y")

_Correction = Callable[[int, Tensor], Tensor]


class Operands(NamedTuple):
    """What the scan reads. Each channel has a state of its own, and all share B and C."""

    x: Tensor  # (batch, position, channel)
    gate: Tensor  # (batch, position, channel)
    step_code: Tensor  # (batch, position, rank)
    B: Tensor  # (batch, position, state)
    C: Tensor  # (batch, position, state)
    step_weight: Tensor  # (rank, channel)
    step_bias: Tensor  # (channel)
    A: Tensor  # (state, channel)
    D: Tensor  # (channel)


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """SiLU of each channel's recent inputs, weighted by `weight`: `(width, channel)`."""
    if torch.compiler.is_compiling():  # This form fuses into one kernel, but is slower unfused.
        padded = F.pad(x, (0, 0, len(weight) - 1, 0))
        terms = (padded[:, k : k + x.shape[1]] * w for k, w in enumerate(weight))
        return F.silu(sum(terms, bias)).to(x.dtype)
    padded = F.pad(x.mT, (len(weight) - 1, 0))
    return F.silu(F.conv1d(padded, weight.T[:, None], bias, groups=len(bias))).mT


def selective_scan(
    given: Operands, initial: Tensor | None = None, tap: Tap = NO_TAP
) -> tuple[Tensor, Tensor]:
    """Algorithm 2, then the gate. Also returns the last state: `(batch, state, channel)`."""
    precision = torch.promote_types(given.x.dtype, torch.float32)
    x, gate, step_code, B, C, step_weight, step_bias, A, D = (t.to(precision) for t in given)
    delta = F.softplus((step_code @ step_weight).to(precision) + step_bias)
    delta = tap("delta", delta, PER_CHANNEL)
    start = x.new_zeros(x.shape[0], *A.shape) if initial is None else initial

    def run(*corrections: _Correction) -> Iterator[Tensor]:
        state = start
        per_position = (t.unbind(1) for t in (delta[:, :, None], x[:, :, None], B[..., None]))
        for t, (delta_t, x_t, B_t) in enumerate(zip(*per_position, strict=True)):
            # Equations 2a and 4, with B discretised as delta * B, as the authors do.
            state = torch.exp(delta_t * A) * state + delta_t * x_t * B_t
            for correct in corrections:
                state = correct(t, state)
            yield state

    readings = []
    states = _tapped_states(run, tap) if tap.wants("state") else run()
    for state, C_t in zip(states, C[..., None].unbind(1), strict=True):
        readings.append((state * C_t).sum(1))  # Equation 2b.
    y = tap("y", torch.stack(readings, dim=1) + D * x, PER_CHANNEL)
    return (y * F.silu(gate)).to(given.x.dtype), state


def _tapped_states(run: Callable[..., Iterator[Tensor]], tap: Tap) -> Iterable[Tensor]:
    """Show each link of the tap all the states, with the earlier links' edits carried forward."""
    corrections = []
    states = torch.stack(list(run()), dim=1)
    for link in tap.links():
        if link.wants("state"):
            shown = states.mT
            returned = link("state", shown, "batch position channel state")
            if returned is not shown or shown.requires_grad:
                corrections.append(_holding(states, returned.mT))
                states = torch.stack(list(run(*corrections)), dim=1)
    return states.unbind(1)


def _holding(old: Tensor, new: Tensor) -> _Correction:
    """Holds each changed entry at its new value. The others follow from the position before."""
    edited, wanted = (new != old).unbind(1), new.unbind(1)
    # This is zero wherever it is used. It gives the tap's tensor the whole of a state's
    # gradient, the part through later positions included.
    nudge = (new - old).unbind(1)
    return lambda t, state: torch.where(edited[t], wanted[t], state + nudge[t])
