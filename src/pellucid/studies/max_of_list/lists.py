"""Ways to draw and vary lists of numbers."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pellucid.core.task import Inputs


@dataclass(frozen=True)
class Lists:
    """Lists of `length` numbers, each below `limit`."""

    length: int
    limit: int

    def uniform(self, n: int, rng: Generator) -> Inputs:
        return rng.integers(self.limit, size=(n, self.length))

    def with_maximum(self, maxima: Inputs, rng: Generator) -> Inputs:
        """For each maximum, a list that has it, and numbers drawn evenly from those up to it."""
        lists = rng.integers(maxima[:, None] + 1, size=(len(maxima), self.length))
        lists[np.arange(len(maxima)), rng.integers(self.length, size=len(maxima))] = maxima
        return lists

    def tricky(self, n: int, rng: Generator) -> Inputs:
        """Lists that uniform draws almost never give: small maxima, ties and near misses."""
        top = rng.integers(self.limit, size=(n, 1))
        top = np.where(rng.random((n, 1)) < 0.2, top - top % 10 * (self.limit > 10), top)
        shape = n, self.length
        rivals = [
            top - rng.geometric(0.6, shape) + (rng.random(shape) < 0.1),
            top - rng.integers(top % 10 + 1, size=shape),  # The same tens digit.
            top - top % 10 - rng.geometric(0.3, shape),  # The tens below, with large ones.
            *rng.integers(top + 1, size=(2, *shape)),
        ]
        lists = np.choose(rng.integers(len(rivals), size=shape), rivals).clip(0)
        # Copies of a number gather attention, so most failures have one repeated many times.
        copies = rng.random(shape) < rng.choice([0, 0.5, 1], (n, 1))
        copies[:, 1] &= rng.random(n) < 0.3
        lists = np.where(copies, lists[:, :1], lists)
        lists[:, :1] = top
        return rng.permuted(lists, axis=1)

    def mixed(self, n: int, rng: Generator) -> Inputs:
        """Half uniform and half tricky, shuffled."""
        return rng.permutation(np.vstack([self.uniform(n // 2, rng), self.tricky(n - n // 2, rng)]))

    def mutate(self, lists: Inputs, rng: Generator) -> Inputs:
        """Change one number of each list, or all copies of it, or shift or reorder the list."""
        n = len(lists)
        rows, slot = np.arange(n), rng.integers(self.length, size=n)
        old, other = lists[rows, slot], lists[rows, rng.integers(self.length, size=n)]
        nudge = rng.choice([-1, 1] if self.limit <= 10 else [-10, -2, -1, -1, 1, 1, 2, 10], n)
        values = [old + nudge, other, other + nudge, rng.integers(self.limit, size=n)]
        new = np.choose(rng.integers(len(values), size=n), values)[:, None]
        mutants = [
            np.where(np.arange(self.length) == slot[:, None], new, lists),
            np.where(lists == old[:, None], new, lists),
            lists + nudge[:, None],
            rng.permuted(lists, axis=1),
        ]
        kinds = rng.choice(len(mutants), (n, 1), p=[0.6, 0.15, 0.1, 0.15])
        return np.choose(kinds, mutants).clip(0, self.limit - 1)

    def fixed_split(self, uniform: int, per_maximum: int) -> tuple[Inputs, Inputs]:
        """The puzzle's kind of data set, as training and test lists. No list is in both."""
        rng = np.random.default_rng(0)
        stratified = self.with_maximum(np.arange(self.limit).repeat(per_maximum), rng)
        lists = rng.permutation(
            np.vstack([np.unique(self.uniform(uniform, rng), axis=0), stratified])
        )
        # Small maxima have few lists, so they repeat. Only lists that do not can be held out.
        _, group, counts = np.unique(lists, axis=0, return_inverse=True, return_counts=True)
        held_out = np.flatnonzero(counts[group] == 1)[: min(10_000, len(lists) // 10)]
        return np.delete(lists, held_out, axis=0), lists[held_out]
