"""Close calls are settled in float64 on the CPU, so a verdict means the same on every machine."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pellucid.core.task import Inputs, Outcome
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.stack import Stack
from pellucid.tasks.token_task import TokenTask

DISPUTED = "disputed"
"""A tally's `flaws` count under this name the inputs that float32 decides the other way."""
SAFETY = 100

_CANDIDATES, _SAMPLE = 8192, 512


@dataclass(frozen=True)
class Referee:
    task: TokenTask
    model: Stack | CircuitModel
    """The ordinary model."""
    exact: Stack | CircuitModel
    """Its copy in float64."""
    near: float
    """A margin this near to zero is a close call, whatever any bound says."""

    @classmethod
    def of(cls, task: TokenTask, model: Stack | CircuitModel, sample: Inputs | None = None) -> Self:
        """A close call is within `SAFETY` times the most that the two models differ on a sample.

        With no sample, every input is one.
        """
        exact = copy.deepcopy(model).double().eval().requires_grad_(False)
        if sample is None or not len(sample):
            return cls(task, model, exact, np.inf)
        rough, fine = (task.check(each, sample).margin for each in (model, exact))
        with np.errstate(invalid="ignore", over="ignore"):
            # On a model with whole numbers for weights, the two need not differ at all.
            least = np.finfo(np.float32).eps * (1 + np.median(np.abs(fine)))
            near = SAFETY * np.maximum(np.abs(rough - fine).max(), least)
        return cls(task, model, exact, float(np.nan_to_num(near, nan=np.inf, posinf=np.inf)))

    def settle(
        self, inputs: Inputs, outcome: Outcome, close: NDArray[np.bool_], is_ordinary: bool = False
    ) -> None:
        """Change `outcome` to float64's on the close calls, and mark any that float32 disputes.

        Args:
            inputs: All that the outcome is for.
            outcome: How they came out so far.
            close: Which of them to decide again.
            is_ordinary: Whether that was on the ordinary model, which then need not be run.
        """
        if not close.any():
            return
        fine = self.task.check(self.exact, inputs[close])
        if is_ordinary:
            rough = outcome.correct[close]
        else:
            rough = self.task.check(self.model, inputs[close]).correct
        for name, found in (fine.flaws | {DISPUTED: rough != fine.correct}).items():
            outcome.flaws.setdefault(name, np.zeros(len(inputs), bool))[close] = found
        outcome.correct[close] = fine.correct
        outcome.margin[close] = fine.margin


def sample_of(task: TokenTask) -> Inputs:
    """A few hundred uniform inputs, the same each time; fewer under a tight constraint."""
    layout = task.layout
    candidates = layout.numbered(np.random.default_rng(0).integers(layout.size, size=_CANDIDATES))
    return candidates[task.allows(candidates)][:_SAMPLE]
