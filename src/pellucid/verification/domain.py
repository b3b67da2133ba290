"""A finite domain as prefixes times suffixes, and the plain way to check part of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from pellucid.core.task import Constrained, Enumerable, Inputs, Model
from pellucid.verification.tally import Tally

_MAX_SUFFIXES = 10_000
RULED_OUT = "ruled out"
"""A tally's `flaws` count under this name what a task's constraint rejects."""


@dataclass(frozen=True)
class Domain:
    """Every input is a prefix, known by its number, followed by one of `suffixes`."""

    slots: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.slots)

    @cached_property
    def split(self) -> int:
        """How many slots the prefix has: as few as leave a suffix list of bounded size."""
        splits = range(1, len(self.slots) + 1)
        return next(i for i in splits if math.prod(self.slots[i:]) <= _MAX_SUFFIXES)

    @property
    def prefix_count(self) -> int:
        return math.prod(self.slots[: self.split])

    def prefixes(self, numbers: Inputs) -> Inputs:
        return np.stack(np.unravel_index(numbers, self.slots[: self.split]), 1)

    @cached_property
    def suffixes(self) -> Inputs:
        shape = self.slots[self.split :]
        return np.indices(shape).reshape(len(shape), math.prod(shape)).T.copy()

    def under(self, prefixes: Inputs) -> Inputs:
        """Every input that starts with this prefix, or with one of these, in order."""
        rows = np.atleast_2d(prefixes)
        suffixes = np.tile(self.suffixes, (len(rows), 1))
        return np.hstack([rows.repeat(len(self.suffixes), 0), suffixes])

    def batches(self, prefixes: Inputs) -> Iterator[Inputs]:
        """Every input under these prefixes, a bounded number at a time."""
        together = _MAX_SUFFIXES // len(self.suffixes)
        for start in range(0, len(prefixes), together):
            yield self.under(prefixes[start : start + together])

    def everything(self) -> Inputs:
        return self.under(self.prefixes(np.arange(self.prefix_count)))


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
