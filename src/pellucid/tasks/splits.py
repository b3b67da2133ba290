"""The inputs that a task allows: split up, drawn and varied.

An input's split follows from a hash of it. So the split takes no memory, is the same for every
seed, and holds for a domain of any size.
"""

import math
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.task import Inputs
from pellucid.tasks.definition import Definition
from pellucid.tasks.hashing import numbered, scramble

Split = Literal["training", "validation", "test", "any"]
_SPLITS = ("training", "validation", "test")

# Stored runs' splits rest on these two, since a listed domain is split by rank.
_LISTED, _LISTED_WITH_CONSTRAINT = 2**17, 2**22
_RAREST = 1000
"""A constraint may reject all but one in this many draws. Each draw is a call of it."""
_PATIENCE = 200_000
_CELLS_AT_ONCE = 2**18
_TRIES_TO_MUTATE = 6


class Splits:
    def __init__(self, definition: Definition, train_share: float) -> None:
        self.definition, self.layout = definition, definition.layout
        self.train_share = train_share
        self.size = math.prod(self.layout.choices)
        """How many inputs there are before the constraint."""
        self._at_once = _CELLS_AT_ONCE // len(self.layout.choices)

    # The split

    def within(self, split: Split, inputs: Inputs) -> NDArray[np.bool_]:
        if split == "any":
            return np.ones(len(inputs), bool)
        return self._split_of(_lots(inputs)) == _SPLITS.index(split)

    def count(self, split: Split) -> int | None:
        """How many inputs a split has, where that is known."""
        if self._numbers is not None:
            return len(self._numbers[split])
        if self.train_share == 1 and split in ("validation", "test"):
            return 0
        return self.size if split == "any" and self.definition.constraint is None else None

    @property
    def is_listed(self) -> bool:
        """Whether the domain is small enough for every input of it to be known."""
        return self._numbers is not None

    def _split_of(self, lots: NDArray[np.float64]) -> Inputs:
        return np.searchsorted(self._bounds, lots, side="right")

    @cached_property
    def _bounds(self) -> list[float]:
        """The lots at which validation and test inputs begin."""
        if self._listing is None or self.train_share == 1:
            return [self.train_share, (1 + self.train_share) / 2]
        lots = np.sort(self._listing[1])
        trained = max(1, min(round(self.train_share * len(lots)), len(lots) - 1))
        return np.append(lots, 1)[[trained, (trained + len(lots)) // 2]].tolist()

    @cached_property
    def _listing(self) -> tuple[Inputs, NDArray[np.float64]] | None:
        """The number and the lot of every allowed input, if the domain is small."""
        if self.size > (_LISTED_WITH_CONSTRAINT if self.definition.constraint else _LISTED):
            return None
        numbers, lots = [], []
        for some in np.array_split(np.arange(self.size), 1 + self.size // self._at_once):
            inputs = numbered(some, self.layout.choices)
            allowed = self.definition.allows(inputs)
            numbers.append(some[allowed])
            lots.append(_lots(inputs[allowed]))
        if not sum(map(len, numbers)):
            raise InputError(
                f"the constraint of {self.definition.name} rejects all {self.size:,} inputs; "
                "make it return True for those to keep"
            )
        return np.concatenate(numbers), np.concatenate(lots)

    @cached_property
    def _numbers(self) -> dict[str, Inputs] | None:
        if self._listing is None:
            return None
        numbers, splits = self._listing[0], self._split_of(self._listing[1])
        return {"any": numbers} | {split: numbers[splits == i] for i, split in enumerate(_SPLITS)}

    # Drawing

    def draw(self, n: int, rng: Generator, split: Split = "any") -> Inputs:
        """Independent draws: the user's sampler's if there is one, or else uniform."""
        if self._numbers is not None and self.definition.sample is None:
            return numbered(rng.choice(self._numbers[split], n), self.layout.choices)
        found = [np.empty((0, len(self.layout.choices)), np.int64)]
        have, tried, judged = 0, 0, 0
        while have < n:
            wanted = int(1.15 * (n - have) * (tried + 1) / (have + 1)) + 8
            drawn = self.definition.propose(min(wanted, self._at_once), rng)
            inside = drawn[self.within(split, drawn)]
            found.append(inside[self.definition.allows(inside)])
            have, tried, judged = have + len(found[-1]), tried + len(drawn), judged + len(inside)
            self._require_progress(split, have, tried, judged)
        return np.concatenate(found)[:n]

    def survey(self, n: int, split: Split, seed: int = 0) -> tuple[Inputs, bool]:
        """All of a split if it has at most `n` inputs, or else a sample; and whether it is all."""
        rng = np.random.default_rng(seed)
        if self._numbers is None:
            return self.draw(n, rng, split), False
        numbers = self._numbers[split]
        chosen = rng.choice(numbers, min(n, len(numbers)), replace=False)
        return numbered(chosen, self.layout.choices), len(numbers) <= n

    def _require_progress(self, split: Split, have: int, tried: int, judged: int) -> None:
        name = self.definition.name
        # The slack keeps bad luck from stopping a task that is within the limit.
        if judged > _RAREST * (have + 20 + 6 * math.sqrt(have)):
            raise InputError(
                f"the constraint of {name} kept {have:,} of {judged:,} draws, fewer than one in "
                f"{_RAREST:,}; add sample=, a function that draws an input that it keeps"
            )
        if tried > _PATIENCE * (judged + 1):
            raise InputError(
                f"{judged} of {tried:,} draws for {name} were {split} inputs; widen its sampler, "
                "or change --task.train_share"
            )

    # Varying

    def mutate(self, inputs: Inputs, rng: Generator, split: Split = "any") -> Inputs:
        """An allowed neighbour of each input or, where none turns up, a fresh draw."""
        places, mutants = self.layout.places(inputs), inputs.copy()
        waiting = np.arange(len(inputs))
        for _ in range(_TRIES_TO_MUTATE):
            varied = self._vary(places[waiting], rng)
            rows = np.flatnonzero((varied != places[waiting]).any(1) & self._fits(varied))
            codes = self.layout.codes(varied[rows])
            good = self.within(split, codes)
            good[good] = self.definition.allows(codes[good])
            mutants[waiting[rows[good]]] = codes[good]
            if not len(waiting := np.delete(waiting, rows[good])):
                return mutants
        mutants[waiting] = self.draw(len(waiting), rng, split)
        return mutants

    def _vary(self, places: Inputs, rng: Generator) -> Inputs:
        """Change one value, or all copies of it, or shift a whole slot, or swap two values."""
        (n, width), rows = places.shape, np.arange(len(places))
        owners, sizes, bases, digits = self._columns
        one, other = rng.integers(width, size=(2, n))
        old, borrowed = places[rows, one], places[rows, other]
        step = rng.choice([-1, 1], n) * bases[one] ** rng.integers(digits[one])
        values = [old + step, borrowed, borrowed + step, rng.integers(sizes[one])]
        new = np.choose(rng.integers(len(values), size=n), values)[:, None]
        here, there = (np.arange(width) == column[:, None] for column in (one, other))
        same_slot = owners == owners[one, None]
        mutants = [
            np.where(here, new, places),
            np.where(same_slot & (places == old[:, None]), new, places),
            places + same_slot * step[:, None],
            np.where(here, borrowed[:, None], np.where(there, old[:, None], places)),
        ]
        return np.choose(rng.choice(len(mutants), (n, 1), p=[0.6, 0.1, 0.1, 0.2]), mutants)

    def _fits(self, places: Inputs) -> NDArray[np.bool_]:
        fits = ((places >= 0) & (places < self._columns[1])).all(1)
        for _, slot, own in self.layout.cut(places):
            if slot.distinct:
                fits &= np.diff(np.sort(own)).all(1)
        return np.asarray(fits)

    @cached_property
    def _columns(self) -> Inputs:
        """For each column: which slot it is in, how many values that has, its base and digits."""
        slots = enumerate(self.layout.inputs.values())
        rows = [[(i, len(s.values), s.base, s.digits or 1)] * s.width for i, s in slots]
        return np.concatenate(rows).T


def _lots(inputs: Inputs) -> NDArray[np.float64]:
    """For each input a number from 0 to below 1, which decides its split."""
    return (scramble(inputs) >> np.uint64(11)) / 2.0**53
