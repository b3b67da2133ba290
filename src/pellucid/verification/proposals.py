"""What a search tries next on a token task: inputs with structure, ranked by the model's gradient.

An input is seen as a row of *cells*: one for each digit of a number, and one for any other value.
"""

from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pellucid.core.prompts import PAD
from pellucid.core.taps import Edit
from pellucid.core.task import Inputs, Model
from pellucid.models.stack import Stack
from pellucid.tasks.mutation import fits
from pellucid.tasks.token_task import TokenTask

_GUIDED, _CANDIDATES = 0.25, 6
"""The share of climbers that the gradient guides, and how many neighbours it chooses among."""
_TOKENS_AT_ONCE = 8192


class Proposals:
    def __init__(self, task: TokenTask, model: Model) -> None:
        self.task = task
        self.layout = task.layout
        self.model = model

    def __call__(self, inputs: Inputs, rng: Generator) -> Inputs:
        """A neighbour of each input."""
        proposed = self.structured(inputs, rng)
        if isinstance(self.model, Stack):
            count = min(int(_GUIDED * len(inputs)), _TOKENS_AT_ONCE // self.task.context)
            rows = rng.permutation(len(inputs))[:count]
            if count:
                proposed[rows] = self.guided(self.model, inputs[rows], rng)
        return proposed

    def structured(self, inputs: Inputs, rng: Generator) -> Inputs:
        """Each input with a run of its cells set to one digit, an extreme, or another run's.

        Where that gives no input of the task, it gets a plain mutation.
        """
        places = self.layout.places(inputs)
        columns, units, bases = self._cells
        offsets, steps = self._number_lines
        numbers = np.where(places == PAD, 0, offsets + steps * places)
        cells = numbers[:, columns] // units % bases
        (n, width), rows = cells.shape, np.arange(len(cells))[:, None]

        start = rng.integers(width, size=(n, 1))
        stop = start + rng.geometric(min(1, 3 / width), (n, 1))
        # The other run is often the matching one of the next number, as in a column of a sum.
        digits = np.bincount(columns)[columns[start]]
        shift = np.where(rng.random((n, 1)) < 0.6, digits, rng.integers(width, size=(n, 1)))
        other = cells[rows, (np.arange(width) + shift) % width]
        fills = [
            cells[rows, rng.integers(width, size=(n, 1))],  # Repeated.
            (bases - 1) * rng.integers(2, size=(n, 1)),  # Extreme.
            other,  # Tied.
            other + rng.choice([-1, 0, 1], (n, width)),  # Nearly tied.
            bases - 1 - other,  # Each column on the brink of a carry.
        ]
        fill = np.choose(rng.integers(len(fills), size=(n, 1)), fills)
        in_run = (start <= np.arange(width)) & (np.arange(width) < stop)
        cells = np.where(in_run, np.clip(fill, 0, bases - 1), cells)

        numbers = np.add.reduceat(cells * units, np.flatnonzero(units == 1), axis=1)
        varied = np.where(places == PAD, PAD, (numbers - offsets) // steps)
        good = (varied != places).any(1) & fits(self.layout, varied, places == PAD)
        good[good] = self.task.allows(self.layout.codes(varied[good]))
        proposed = inputs.copy()
        proposed[good] = self.layout.codes(varied[good])
        if not good.all():
            proposed[~good] = self.task.mutate(inputs[~good], rng)
        return proposed

    def guided(self, model: Stack, inputs: Inputs, rng: Generator) -> Inputs:
        """Of several neighbours, the one that lowers the margin most, to first order."""
        copies, rows = np.tile(inputs, (_CANDIDATES // 2, 1)), torch.arange(len(inputs))
        options = np.vstack([self.task.mutate(copies, rng), self.structured(copies, rng)])
        # Each is (1 + candidate, input, position), with the inputs themselves first.
        tokens, targets = (
            both.unflatten(0, (-1, len(inputs)))
            for both in self.task.solved(np.vstack([inputs, options]))
        )
        slopes, weakest = _slopes(model, tokens[0], targets[0])
        heights = (model.embed.weight[tokens[1:]] * slopes).sum((2, 3)).nan_to_num()
        # The slope is that of one output's lead, so it says nothing where another output is due.
        due = targets[:, rows, weakest]
        heights[due[1:] != due[0]] = torch.inf
        return options[(heights.argmin(0) * len(inputs) + rows).numpy()]

    @cached_property
    def _cells(self) -> Inputs:
        """For each cell: its column, what a 1 in it is worth, and how many values it can have."""
        cells = []
        for column, (_, slot) in enumerate(self.layout.columns):
            if slot.digits and isinstance(slot.values, range):
                cells += [(column, slot.base**power, slot.base) for power in range(slot.digits)]
            else:
                cells.append((column, 1, len(slot.values)))
        return np.array(cells).T

    @cached_property
    def _number_lines(self) -> Inputs:
        """For each column, the number at place 0, and the step from one place to the next."""
        slots = (slot for _, slot in self.layout.columns)
        ranges = (s.values if s.digits and isinstance(s.values, range) else range(1) for s in slots)
        return np.array([(own.start, own.step) for own in ranges]).T


@torch.enable_grad()
def _slopes(model: Stack, tokens: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of each margin with respect to the embeddings, and the output that sets it."""
    nudge = torch.zeros(*tokens.shape, model.settings.d_model, requires_grad=True)
    tap = Edit("embed", lambda embedded: embedded + nudge)
    logits = model(tokens.clamp(min=0), tap=tap, last=targets.shape[1])
    index = targets.clamp(min=0)[..., None]
    leads = logits.gather(-1, index)[..., 0] - logits.scatter(-1, index, -torch.inf).amax(-1)
    margins, weakest = leads.masked_fill(targets == PAD, torch.inf).min(1)
    return torch.autograd.grad(margins.sum(), nudge)[0], weakest
