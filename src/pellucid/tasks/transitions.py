"""An automaton written out as tables, for inputs of one length.

States are numbered afresh at each step. A *letter* is a number for all that one step reads.
"""

import hashlib
import itertools
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.automaton import Automaton, is_number, most_pieces
from pellucid.tasks.layout import Layout, brief
from pellucid.tasks.slots import Slot, padded
from pellucid.tasks.user_code import Function, aside, file_of, raised

MAX_STATES = 4096
MAX_TRANSITIONS = 2**22
NO_ANSWER = -2
"""Stands where an automaton gives something that the answer's slot does not hold."""


class TooLarge(InputError):
    """The automaton cannot be written out. The plain rule still serves."""


@dataclass(frozen=True)
class Piece:
    """One value of a list, one digit of a number, or the whole of any other input."""

    name: str
    slot: Slot
    column: int
    """Of an input."""
    index: int
    """Its position in its list, or the power of its digit."""
    options: Sequence[int]
    """The places, or the digits, that it can be. They rise."""

    @property
    def worth(self) -> int:
        return self.slot.base**self.index if is_number(self.slot) else 1

    def meanings(self) -> Sequence[Any]:
        """What a step is given for each option."""
        return self.options if is_number(self.slot) else self.slot.values

    def chosen(self, numbers: Inputs) -> Inputs:
        """Its option in each input. A number comes as its value, and all else as its place."""
        own = numbers[:, self.column]
        if not is_number(self.slot):
            return own
        return np.searchsorted(self.options, own // self.worth % self.slot.base)


@dataclass(frozen=True)
class Step:
    pieces: list[Piece]
    following: Inputs
    """`(state, letter)`: the next state, or `PAD` where no input has that letter in that state."""
    written: Inputs
    """`(state, letter)`: the digit, or the place, that is written."""

    @property
    def shape(self) -> list[int]:
        """A letter is a flat index into an array of this shape."""
        return [len(piece.options) for piece in self.pieces]


class Transitions:
    def __init__(self, automaton: Automaton, layout: Layout, length: int | None) -> None:
        """`length` is that of the list that varies, if one does."""
        self.automaton = automaton
        self.layout = layout
        self.length = length
        self.steps: list[Step] = []
        with aside():
            states = self._explore()
            self.ends = padded([self._end(state) for state in states])
            """`(last state, piece)`: the rest of the answer, as places or as one number."""

    def digest(self) -> str:
        tables = [table for step in self.steps for table in (step.following, step.written)]
        digest = hashlib.sha256(self.automaton.order.encode())
        for table in (*tables, self.ends):
            digest.update(str(table.shape).encode() + table.astype("<i8").tobytes())
        return digest.hexdigest()

    # Using the tables

    def answers(self, inputs: Inputs) -> Inputs:
        """The places of the answers. A row with `NO_ANSWER` in it is none."""
        numbers, state, written = self._numbers(inputs), np.zeros(len(inputs), np.int64), []
        for step in self.steps:
            letter = np.ravel_multi_index([x.chosen(numbers) for x in step.pieces], step.shape)
            entry = state * step.following.shape[1] + letter
            if self.automaton.write:
                written.append(step.written.take(entry))
            state = step.following.take(entry)
        if not self.automaton.write:
            return self.ends[state]
        pieces, answer = np.column_stack([*written, self.ends[state]]), self.layout.answer
        if not is_number(answer):
            return _reversed(pieces) if self.automaton.order == "backward" else pieces
        places = answer.places_at(pieces @ self.automaton.worths(answer, len(written)))
        held = (pieces != NO_ANSWER).all(1) & (places != PAD)
        return np.where(held, places, NO_ANSWER)[:, None]

    def _numbers(self, inputs: Inputs) -> Inputs:
        """`(input, column)`, as `Piece.chosen` takes them."""
        numbers = self.layout.places(inputs)
        for column, (_, slot) in enumerate(self.layout.columns):
            if is_number(slot):
                numbers[:, column] = slot.numbers_at(numbers[:, column])
        if self.automaton.order == "rising":
            numbers[:, : len(self.steps)].sort()
        return numbers

    def spelled_by(self, letters: Inputs) -> Inputs:
        """Those of these rows `(row, step)` that are inputs, as codes."""
        numbers = np.zeros((len(letters), len(self.layout.columns)), np.int64)
        for step, own in zip(self.steps, letters.T, strict=True):
            for piece, option in zip(step.pieces, np.unravel_index(own, step.shape), strict=True):
                numbers[:, piece.column] += np.take(piece.options, option) * piece.worth
        return self.inputs_of(numbers)

    def inputs_of(self, numbers: Inputs) -> Inputs:
        """The codes of those rows that are inputs. They come as `Piece.chosen` takes them."""
        places, held = numbers.copy(), np.ones(len(numbers), bool)
        for _, slot, own in self.layout.cut(places):
            if slot.varies:
                own[:, self.length :] = PAD
            if is_number(slot):
                own[:, 0] = slot.places_at(own[:, 0])
                held &= own[:, 0] != PAD
            if slot.distinct:
                rising = np.sort(own)
                held &= ((np.diff(rising) > 0) | (rising[:, 1:] == PAD)).all(1)
        return self.layout.codes(places[held])

    # Making them

    def _explore(self) -> list[Any]:
        """Add a step for each, and return the last states."""
        slots = list(self.layout.inputs.values())
        lowest = {self._state(self.automaton.start): 0}  # The first letter that a state can meet.
        rows: dict[tuple[Any, int, int], tuple[list[Any], list[int]]] = {}
        alphabets: list[list[Sequence[Any]]] = []
        size = 0
        for read in self.automaton.steps(slots, self._pieces()):
            options = [x.meanings() if isinstance(x, Piece) else [x] for x in read]
            letters = math.prod(map(len, options))
            size += len(lowest) * letters
            if len(lowest) > MAX_STATES or size > MAX_TRANSITIONS:
                raise self._too_large(len(lowest))
            if options not in alphabets:
                alphabets.append(options)
            following, written = np.full((2, len(lowest), letters), PAD)
            numbered: dict[Any, int] = {}
            for index, (state, first) in enumerate(lowest.items()):
                # Most steps read the same pieces, so a state's row is worked out only once.
                key = state, first, alphabets.index(options)
                if key not in rows:
                    rows[key] = self._row(state, options, first)
                after, written[index, first:] = rows[key]
                following[index, first:] = [numbered.setdefault(x, len(numbered)) for x in after]
            self.steps.append(Step([x for x in read if isinstance(x, Piece)], following, written))
            lowest = dict(zip(numbered, self._lowest(following, len(numbered)), strict=True))
        if len(lowest) > MAX_STATES:
            raise self._too_large(len(lowest))
        return list(lowest)

    def _pieces(self) -> list[list[Piece]]:
        found, column = [], 0
        for name, slot in self.layout.inputs.items():
            count = (self.length or 0) if slot.varies else most_pieces(slot)
            if is_number(slot):
                own = [Piece(name, slot, column, i, _digits(slot, i)) for i in range(count)]
            else:
                options = range(len(slot.values))
                own = [Piece(name, slot, column + i, i, options) for i in range(count)]
            found.append(own)
            column += slot.width
        return found

    def _lowest(self, following: Inputs, states: int) -> list[int]:
        """The first letter that can come in each next state: in a sorted list, not every one."""
        if self.automaton.order != "rising":
            return [0] * states
        origins, letters = np.nonzero(following != PAD)
        lowest = np.full(states, following.shape[1])
        np.minimum.at(lowest, following[origins, letters], letters)
        return (lowest + self.layout.columns[0][1].distinct).tolist()

    def _row(
        self, state: Any, options: list[Sequence[Any]], first: int
    ) -> tuple[list[Any], list[int]]:
        """The next state, and what is written, for each letter from the `first`."""
        step, write = self.automaton.step, self.automaton.write
        reads = list(itertools.islice(itertools.product(*options), first, None))
        after = [self._state(_call("step", step, state, *read)) for read in reads]
        if not write:
            return after, [PAD] * len(reads)
        return after, [self._written(_call("write", write, state, *read)) for read in reads]

    def _state(self, state: Any) -> Any:
        try:
            hash(state)
        except TypeError:
            raise InputError(
                f"the automaton's state {brief(state)} can be changed in place; use a number, a "
                "tuple or a frozenset"
            ) from None
        return state

    def _written(self, piece: Any) -> int:
        answer = self.layout.answer
        with suppress(ValueError):
            return range(answer.base).index(piece) if is_number(answer) else answer.place_of(piece)
        return NO_ANSWER

    def _end(self, state: Any) -> list[int]:
        answer, steps = self.layout.answer, len(self.steps)
        end = self.automaton.end
        rest = _call("end", end, state) if end else self.automaton.rest(answer, state, steps)
        with suppress(ValueError, TypeError):
            if not self.automaton.write:
                return answer.places_of(rest)
            if is_number(answer):
                return [range(answer.base ** (answer.span - steps)).index(operator.index(rest))]
            if steps + len(rest) in answer.lengths:
                return [answer.place_of(value) for value in rest]
        return [NO_ANSWER]

    def _too_large(self, states: int) -> TooLarge:
        if states > MAX_STATES:
            size = f"{states:,} states after step {len(self.steps)}, over the {MAX_STATES:,}"
        else:
            size = f"more pairs of a state and what it reads than the {MAX_TRANSITIONS:,}"
        return TooLarge(f"the automaton has {size} that can be tabulated")


def _call(role: str, function: Function, state: Any, *read: Any) -> Any:
    try:
        return function(state, *read)
    except (Exception, SystemExit) as error:
        reading = f", reading {', '.join(map(brief, read))}" if read else ""
        raise InputError(
            f"in state {brief(state)}{reading}, the automaton's {role} "
            f"{raised(error, file_of(function))}; mend it"
        ) from error


def _digits(slot: Slot, power: int) -> Sequence[int]:
    """The digits that the slot's numbers can have at this power."""
    values, worth = slot.values, slot.base**power
    if not isinstance(values, range):
        return sorted({value // worth % slot.base for value in values})
    low, high = sorted([values[0], values[-1]])
    heads = range(low // worth, high // worth + 1)
    return sorted({head % slot.base for head in heads[: slot.base]})


def _reversed(rows: Inputs) -> Inputs:
    """Each row backwards, with its padding still at the end."""
    sources = np.count_nonzero(rows != PAD, axis=1)[:, None] - 1 - np.arange(rows.shape[1])
    return np.where(sources < 0, PAD, np.take_along_axis(rows, sources, 1))
