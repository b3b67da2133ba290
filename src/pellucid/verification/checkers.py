"""Ways to check part of a finite domain, and the plain one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pellucid.core.domain import Domain
from pellucid.core.task import Constrained, Enumerable, Inputs, Model
from pellucid.verification.tally import Tally

RULED_OUT = "ruled out"
"""A tally's `flaws` count under this name what a task's constraint rejects."""


class Checker(Protocol):
    """A way to check every input under some prefixes."""

    @property
    def batch(self) -> int:
        """How many prefixes it needs at a time to run at full speed."""

    @property
    def notes(self) -> Sequence[str]:
        """What a reader of the verdict should know about the method."""

    def order(self, numbers: Inputs) -> Inputs:
        """Prefix numbers in the order that suits it."""

    def tally(self, prefixes: Inputs) -> Tally: ...


@dataclass(frozen=True)
class PlainChecker:
    """The ordinary model on every input. Any faster checker is tested equal to this one."""

    task: Enumerable
    model: Model
    domain: Domain
    batch: int = 1
    notes: Sequence[str] = ()

    def order(self, numbers: Inputs) -> Inputs:
        return numbers

    def tally(self, prefixes: Inputs) -> Tally:
        tally = Tally.empty(self.task)
        for inputs in self.domain.batches(prefixes):
            if isinstance(self.task, Constrained):
                allowed = self.task.allows(inputs)
                tally.flaws[RULED_OUT] = tally.flaws.get(RULED_OUT, 0) + int((~allowed).sum())
                inputs = inputs[allowed]
            tally.add(self.task, inputs, self.task.check(self.model, inputs))
        return tally
