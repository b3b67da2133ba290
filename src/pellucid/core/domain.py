"""A finite domain, cut into *prefixes*: numbered pieces of a bounded size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = NDArray[Any]
"""Integers, one row for each input and one column for each of its slots."""

_AT_ONCE = 10_000


@dataclass(frozen=True)
class Domain:
    """Slot `i` holds any of `range(slots[i])`. An input is a prefix, then one of `suffixes`."""

    slots: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.slots)

    @cached_property
    def split(self) -> int:
        """How many slots the prefix has: as few as leave a suffix list of bounded size."""
        splits = range(1, len(self.slots) + 1)
        return next(i for i in splits if math.prod(self.slots[i:]) <= _AT_ONCE)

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
        together = _AT_ONCE // len(self.suffixes)
        for start in range(0, len(prefixes), together):
            yield self.under(prefixes[start : start + together])

    def everything(self) -> Inputs:
        return self.under(self.prefixes(np.arange(self.prefix_count)))


@dataclass(frozen=True)
class NumberedDomain(Domain):
    """Inputs of several shapes, which are known by their numbers: a prefix is a run of those."""

    count: int
    numbered: Callable[[Inputs], Inputs]

    @classmethod
    def of(cls, count: int, numbered: Callable[[Inputs], Inputs]) -> "NumberedDomain":
        return cls((-(-count // _AT_ONCE), _AT_ONCE), count, numbered)

    @property
    def size(self) -> int:
        return self.count

    def under(self, prefixes: Inputs) -> Inputs:
        numbers = super().under(prefixes) @ [_AT_ONCE, 1]
        return self.numbered(numbers[numbers < self.count])
