"""Counterexample search, which works on the last step of a multiplication.

A whole product takes hundreds of steps, so it is run only for the inputs that are reported.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pellucid.core.task import Batch, Inputs, Model, Outcome
from pellucid.core.verdict import Counterexample
from pellucid.studies.modmul import horner
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.task import ModmulTask

_POSITIONS_AT_ONCE = 1 << 14


class SearchedTask(ModmulTask):
    """For the search, an input is a row with the bits of `a`, `b` and `p`."""

    covers: Sequence[str]
    search_bits: int
    """The widest modulus that `draw` gives."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> list[Problem]:
        """Problems whose operands have at most one bit more than their modulus."""

    @abstractmethod
    def width_for(self, p: int) -> int:
        """The bit positions that the network is given for this modulus."""

    @abstractmethod
    def encode(self, problems: Sequence[Problem]) -> Batch:
        """The last steps of the problems, from their true states, as `inputs` and `target`."""

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """For each example, how far its weakest bit is on the right side of zero."""
        return (logits * (2 * target - 1)).amin(1)

    @torch.no_grad()
    def margins(self, model: Model, problems: Sequence[Problem]) -> np.ndarray:
        by_width = defaultdict(list)
        for index, problem in enumerate(problems):
            by_width[self.width_for(problem.p)].append(index)
        margins = np.zeros(len(problems), np.float32)
        for width, indices in by_width.items():
            for piece in np.array_split(indices, -(-len(indices) * width // _POSITIONS_AT_ONCE)):
                batch = self.encode([problems[index] for index in piece])
                margins[piece] = self.margin(model(batch["inputs"]), batch["target"]).numpy()
        return margins

    def sample_inputs(self, n: int, rng: np.random.Generator) -> Inputs:
        rows = [horner.bit_rows(p[:3], self.search_bits + 1).flatten() for p in self.draw(n, rng)]
        return torch.stack(rows).numpy()

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        """Flip one bit of an operand, within the modulus's width."""
        changed = inputs.reshape(len(inputs), 3, -1).copy()
        widths = changed.shape[2] - changed[:, 2, ::-1].argmax(1)
        changed[np.arange(len(inputs)), rng.integers(0, 2, len(inputs)), rng.integers(widths)] ^= 1
        return changed.reshape(inputs.shape)

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        margins = self.margins(model, _problems(inputs))
        return Outcome(margins > 0, margins)

    def describe(self, model: Model, inputs: Inputs) -> list[Counterexample]:
        """With the whole product's result. Left out: a wrong step that an earlier one cancels."""
        problems = _problems(inputs)
        results = zip(
            problems, self.multiply(model, problems), self.margins(model, problems), strict=True
        )
        return [
            Counterexample(input=list(problem[:3]), expected=problem.answer, got=got, margin=margin)
            for problem, got, margin in results
            if margin > 0 or got != problem.answer
        ]


def _problems(inputs: Inputs) -> list[Problem]:
    numbers = horner.numbers_of(torch.from_numpy(inputs.reshape(3 * len(inputs), -1)))
    return [Problem(*numbers[start : start + 3]) for start in range(0, len(numbers), 3)]
