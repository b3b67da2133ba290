"""Inputs that are near others, for searches and for pairs."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.layout import Layout
from pellucid.tasks.splits import Split, Splits

_TRIES = 6


def mutate(splits: Splits, inputs: Inputs, rng: Generator, split: Split = "any") -> Inputs:
    """An allowed neighbour of each input, as long as it is, or failing that a fresh draw."""
    layout, mutants = splits.layout, inputs.copy()
    places, waiting = layout.places(inputs), np.arange(len(inputs))
    for _ in range(_TRIES):
        before = places[waiting]
        varied = np.where(before == PAD, PAD, _vary(layout, before, rng))
        rows = np.flatnonzero((varied != before).any(1) & fits(layout, varied, before == PAD))
        codes = layout.codes(varied[rows])
        good = splits.keeps(split, codes)
        mutants[waiting[rows[good]]] = codes[good]
        if not len(waiting := np.delete(waiting, rows[good])):
            return mutants
    mutants[waiting] = splits.draw(len(waiting), rng, split)
    return mutants


def _vary(layout: Layout, places: Inputs, rng: Generator) -> Inputs:
    """Change one value, or all copies of it, or shift a whole slot, or swap two values."""
    (n, width), rows = places.shape, np.arange(len(places))
    owners, sizes, bases, digits = _columns(layout)
    if layout.varying:  # Two random columns of those that hold a value.
        one, other = (rng.random((2, n, width)) + (places != PAD)).argmax(2)
    else:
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


def fits(layout: Layout, places: Inputs, absent: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each row of places is one that the slots can hold."""
    valid = (absent | (places >= 0) & (places < _columns(layout)[1])).all(1)
    for _, slot, own in layout.cut(places):
        if slot.distinct:
            ordered = np.sort(own)
            valid &= ((np.diff(ordered) != 0) | (ordered[:, 1:] == PAD)).all(1)
    return np.asarray(valid)


def _columns(layout: Layout) -> Inputs:
    """For each column: which slot it is in, how many values that has, its base and digits."""
    slots = enumerate(layout.inputs.values())
    rows = [[(i, len(s.values), s.base, s.digits or 1)] * s.width for i, s in slots]
    return np.concatenate(rows).T
