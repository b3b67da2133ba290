"""The recurrent cell: two small networks that scan bit positions with a hard state.

Axes: batch, position (low bit first), input (x, y, p, gate), state_bit.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pellucid.core.recipe import ModelSettings
from pellucid.core.taps import NO_TAP, Tap
from pellucid.studies.modmul import automaton
from pellucid.training.devices import sent

INPUTS = 4
# Keeps products of probabilities clear of denormal numbers, which are slow.
_SMALLEST_CHANCE = 1e-9


class CellSettings(ModelSettings):
    state_bits: int = Field(4, ge=1, le=5)
    hidden: int = Field(48, ge=2, le=1024)
    """The width of the first hidden layer. The second has half as many units."""

    def build(self, task: object) -> "Cell":
        return Cell(self.state_bits, self.hidden)


class Cell(nn.Module):
    """Trained to give the bits of `(2x + gate * y) mod p`, for `x` and `y` below `p`.

    The task decides that, and may ask for `(x + gate * y) mod p` instead.

    `read` scans the positions and writes nothing. `write` scans them again, starting from the
    state in which `read` ended. Nothing tells either what its state should hold.
    """

    def __init__(self, state_bits: int, hidden: int) -> None:
        super().__init__()
        self.state_bits = state_bits
        self.read = _network(INPUTS + state_bits, hidden, state_bits)
        self.write = _network(INPUTS + state_bits, hidden, state_bits + 1)

    def forward(self, bits: Tensor, tap: Tap = NO_TAP) -> Tensor:
        """Logits (batch, position) for the result's bits, from bits (batch, position, input)."""
        columns = (2.0 * bits - 1).unbind(1)
        state = -columns[0].new_ones(len(bits), self.state_bits)
        logits = []
        for name, network in (("read", self.read), ("write", self.write)):
            for position, column in enumerate(columns):
                values = network(torch.cat([column, state], dim=1))
                state = torch.where(values[:, : self.state_bits] > 0, 1.0, -1.0)
                state = tap(f"{name}.{position}.state", state, "batch state_bit")
                if network is self.write:
                    logits.append(values[:, -1])
        return torch.stack(logits, dim=1)

    def tables(self) -> tuple[Tensor, Tensor]:
        """Pre-activations on every input, as (gate, state, symbol, ...).

        The first is for both passes' state bits, stacked, and the second for the output bit.
        """
        inputs = _like(next(self.parameters()), automaton.every_input(self.state_bits))
        written = self.write(inputs)
        return torch.stack([self.read(inputs), written[..., :-1]]), written[..., -1]

    def arrays(self) -> automaton.Weights:
        return {name: weight.cpu().numpy() for name, weight in self.state_dict().items()}


def log_likelihood(tables: tuple[Tensor, Tensor], bits: Tensor, target: Tensor) -> Tensor:
    """Of the target bits, if each state bit were a coin with the sigmoid as its chance.

    The forward algorithm sums over every path of hard states, so the gradient is exact and
    needs no relaxation of the sign. Positions whose target is -1 are skipped.
    """
    state_logits, output_logits = tables
    codes = _like(state_logits, automaton.signs(state_logits.shape[-1]).clip(min=0))
    log_move = F.logsigmoid(state_logits) @ codes.T + F.logsigmoid(-state_logits) @ (1 - codes.T)
    # Each of these is (gate and symbol, state, next state).
    read, write = (log_move.exp() + _SMALLEST_CHANCE).transpose(2, 3).flatten(1, 2)
    one = output_logits.transpose(1, 2).flatten(0, 1)[..., None]
    stay = torch.eye(len(codes), dtype=codes.dtype, device=codes.device)[None]
    steps = torch.cat([read, write * (-one).sigmoid(), write * one.sigmoid(), stay])

    symbols = (bits.long() << torch.arange(INPUTS, device=bits.device)).sum(-1)
    choices = torch.cat([symbols, symbols + len(read) * (1 + target)], dim=1)
    choices = choices.masked_fill(target.repeat(1, 2) < 0, len(steps) - 1)
    chances = stay[:, 0].expand(len(bits), -1)
    for choice in choices.T:
        chances = (chances[:, :, None] * steps.index_select(0, choice)).sum(1)
    return (chances.sum(1) + _SMALLEST_CHANCE**2).log()


def _like(other: Tensor, constants: automaton.Array) -> Tensor:
    return sent(torch.from_numpy(constants).to(other.dtype), other.device)


def _network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden // 2),
        nn.ReLU(),
        nn.Linear(hidden // 2, outputs),
    )
