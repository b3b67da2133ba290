"""The minimal gated recurrent unit (Feng et al. 2024), with a gate on what is read from it."""

import torch
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.linear import Linear
from pellucid.layers.memory import Memory
from pellucid.layers.scan.reference import PER_CHANNEL

_INITIAL_UPDATE_BIAS = -3.5
"""At first a position replaces 3% of each channel, so that a channel lasts about 30 positions."""
_INITIAL_GATE_SCALE = 0.3


class GRUMixer(nn.Module):
    """Maps `(batch, position, d_model)` to the same shape. A position sees only earlier ones.

    Each channel holds one number, and each position chooses how much of it to replace. So a
    channel can keep the last thing that was written to it, such as what stands on one square.

    Sites: `update` (the share that is replaced), `value` (what replaces it), `y` (what the
    channels then hold), `gate` and `gated`. An edit of `y` changes what is read at that position
    alone; one of `update` or `value` reaches the later positions.

    Args:
        d_model: The width of the residual stream.
        expand: How many channels there are, as a multiple of that width.
    """

    def __init__(self, d_model: int, *, expand: int = 1) -> None:
        super().__init__()
        channels = expand * d_model
        self.W_update = Linear(d_model, channels)
        self.W_in = Linear(d_model, channels)
        self.W_gate = Linear(d_model, channels)
        self.W_out = Linear(channels, d_model, bias=False)
        nn.init.constant_(self.W_update.bias, _INITIAL_UPDATE_BIAS)
        # The gate starts nearly open, so that what the channels hold is of use from the first step.
        nn.init.ones_(self.W_gate.bias)
        self.W_gate.weight.data *= _INITIAL_GATE_SCALE

    def forward(self, x: Tensor, *, memory: Memory | None = None, tap: Tap = NO_TAP) -> Tensor:
        """With `memory`, `x` continues the sequences that were last passed with it."""
        if x.ndim != 3:
            raise InputError(
                f"a GRU reads (batch, position, d_model), not {tuple(x.shape)}; "
                "for one sequence, pass x[None]"
            )
        precision = self.W_out.weight.dtype  # Under autocast, small updates would round away.
        update = tap("update", self.W_update(x).to(precision).sigmoid(), PER_CHANNEL)
        value = tap("value", self.W_in(x).to(precision), PER_CHANNEL)
        state = value.new_zeros(x.shape[0], value.shape[-1])  # (batch, channel)
        if memory is not None and self in memory.kept:
            state = memory.kept[self][1]
        states = []
        for share, new in zip(update.unbind(1), value.unbind(1), strict=True):
            state = torch.lerp(state, new, share)
            states.append(state)
        y = tap("y", torch.stack(states, dim=1), PER_CHANNEL)
        gate = tap("gate", self.W_gate(x), PER_CHANNEL)
        output = self.W_out(tap("gated", y * gate, PER_CHANNEL))
        if memory is not None:
            memory.kept[self] = (state[:, :0], state)  # Unlike Mamba, it keeps no inputs.
        return output
