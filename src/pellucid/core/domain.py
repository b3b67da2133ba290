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
MAX_PREFIXES = 10**7
"""A pass holds the numbers of all its prefixes at once."""


def side_by_side(*pieces: Inputs) -> Inputs:
    """`np.hstack`, with each column in one piece of memory, which suits narrow rows far better."""
    shape = len(pieces[0]), sum(piece.shape[1] for piece in pieces)
    return np.concatenate(pieces, 1, out=np.empty(shape, np.result_type(*pieces), order="F"))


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
        return np.indices(shape).reshape(len(shape), math.prod(shape)).T

    def under(self, prefixes: Inputs) -> Inputs:
        """Every input that starts with this prefix, or with one of these, in order."""
        rows = np.atleast_2d(prefixes)
        # In memory, it is laid out as `side_by_side` would.
        columns = np.empty((len(self.slots), len(rows), len(self.suffixes)), np.int64)
        columns[: self.split] = rows.T[..., None]
        columns[self.split :] = self.suffixes.T[:, None]
        return columns.reshape(len(columns), -1).T

    def batches(self, prefixes: Inputs, size: int = _AT_ONCE) -> Iterator[Inputs]:
        """Every input under these prefixes, at most `size` at a time, or else one prefix's."""
        together = max(1, size // len(self.suffixes))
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
