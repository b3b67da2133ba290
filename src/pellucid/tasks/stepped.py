"""A task's automaton as tables for all of its lengths, and their check against the plain rule."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.automaton import Automaton
from pellucid.tasks.layout import Layout, brief
from pellucid.tasks.transitions import MAX_TRANSITIONS, NO_ANSWER, TooLarge, Transitions

CHECKED_WHOLE = 2**20
"""The most inputs on which an automaton is compared with the rule: a few seconds of Python."""
SAMPLE = 120_000
_PIECES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Agreement:
    """How an automaton was checked against the plain rule."""

    inputs: int
    """On how many inputs. None at all for a task that has no other rule."""
    whole: bool

    def __str__(self) -> str:
        opening = "The right answers are those of the task's automaton"
        if not self.inputs:
            return f"{opening}, which is its only rule."
        if self.whole:
            return f"{opening}, which agrees with the plain rule on all {self.inputs:,} inputs."
        return (
            f"{opening}, which agrees with the plain rule on a sample of {self.inputs:,} inputs. "
            "The two were not compared on the rest."
        )


class Stepped:
    """Raises `TooLarge` for an automaton that cannot be written out."""

    def __init__(self, name: str, automaton: Automaton, layout: Layout) -> None:
        self.name = name
        self.layout = layout
        self.tables: list[Transitions] = []
        """One for each length."""
        lengths: list[int | None] = [*layout.lengths] or [None]
        size = 0
        for length in lengths:
            self.tables.append(Transitions(automaton, layout, length))
            size += sum(step.following.size for step in self.tables[-1].steps)
            if size > MAX_TRANSITIONS:
                raise TooLarge(
                    "over all lengths, the automaton has more pairs of a state and what it reads "
                    f"than the {MAX_TRANSITIONS:,} that can be tabulated"
                )

    @cached_property
    def digest(self) -> str:
        """Equal for two automata, on one layout, only if they give the same answers."""
        return hashlib.sha256("".join(x.digest() for x in self.tables).encode()).hexdigest()[:16]

    def answers(self, inputs: Inputs) -> Inputs:
        """The places of the answers, as wide as the longest."""
        if len(self.tables) == 1:
            places = self.tables[0].answers(inputs)
        else:
            lengths = self.layout.lengths_in(inputs)[:, 0]
            places = np.full((len(inputs), self.layout.answer.width + 1), PAD)
            for table in self.tables:
                rows = np.flatnonzero(lengths == table.length)
                own = table.answers(inputs[rows])
                places[rows, : own.shape[1]] = own
        if (places == NO_ANSWER).any():
            row = inputs[(places == NO_ANSWER).any(1).argmax()]
            raise InputError(
                f"for {self.layout.show(row)}, the automaton of {self.name} gives what is not "
                f"{self.layout.answer}; mend the automaton, or widen answer="
            )
        if self.layout.answer.varies:
            return places[:, (places != PAD).any(0)]
        return places[:, : self.layout.answer.width]

    def require_same(self, inputs: Inputs, ruled: Inputs) -> None:
        """Refuse an automaton that does not give these inputs the plain rule's answers."""
        stepped = self.answers(inputs)
        if np.array_equal(stepped, ruled):
            return
        answers = map(self.layout.answer.values_at, (stepped, ruled))
        for row, given, due in zip(inputs, *answers, strict=True):
            if given != due:
                raise InputError(
                    f"for {self.layout.show(row)}, the automaton of {self.name} gives "
                    f"{brief(given)} and its rule gives {brief(due)}; make them agree"
                )

    def trials(self, draw: Callable[[int, Generator], Inputs]) -> Iterator[Inputs]:
        """The inputs to compare on: all, or else some from `draw` and some that it would miss."""
        layout, rng = self.layout, np.random.default_rng(0)
        pieces = max(len(layout.choices), *(len(table.steps) for table in self.tables))
        at_once = _PIECES_AT_ONCE // pieces
        if layout.size <= CHECKED_WHOLE:
            for start in range(0, layout.size, at_once):
                yield layout.numbered(np.arange(start, min(start + at_once, layout.size)))
            return
        for start in range(0, SAMPLE // 3, at_once):
            count = min(at_once, SAMPLE // 3 - start)
            yield draw(count, rng)
            for table in self.tables:
                plain = _repetitive(table, 1 + count // len(self.tables), rng)
                yield table.spelled_by(plain)
                yield table.spelled_by(_through_any_state(table, rng.permutation(plain), rng))


def _repetitive(table: Transitions, n: int, rng: Generator) -> Inputs:
    """Rows of a few letters each, which have the long carries and low maxima that chance lacks."""
    steps = len(table.steps)
    favourites = rng.random((n, 6))
    picks = rng.integers(rng.integers(1, 7, (n, 1)), size=(n, steps))
    sizes = np.array([step.following.shape[1] for step in table.steps])
    return (np.take_along_axis(favourites, picks, 1) * sizes).astype(np.int64)


def _through_any_state(table: Transitions, letters: Inputs, rng: Generator) -> Inputs:
    """Give each row a new beginning, which takes a random letter in a random state."""
    turns = rng.integers(max(len(table.steps), 1), size=len(letters))
    states = np.zeros(len(letters), np.int64)
    for index, step in reversed(list(enumerate(table.steps))):
        width = step.following.shape[1]
        entries = rng.permutation(np.flatnonzero(step.following != PAD))
        leads_to = np.zeros(step.following.max() + 1, np.int64)  # An entry for each next state.
        leads_to[step.following.take(entries)] = entries
        taken = np.where(turns == index, rng.choice(entries, len(letters)), leads_to[states])
        begun = turns >= index
        states[begun], letters[begun, index] = np.divmod(taken[begun], width)
    return letters
