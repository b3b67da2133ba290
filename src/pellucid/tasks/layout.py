"""The layout: a task's slots and tokens. It is data, so a run stores it, unlike the rule.

An input is a row of codes, one column for each value that its slots can hold.
"""

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from pellucid.core.domain import side_by_side
from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.outline import ANSWER, WORKING, Outline
from pellucid.tasks.slots import MAX_POSITIONS, MAX_TOKENS, Slot, lengths_of, listed, padded

Labels = Annotated[tuple[str, ...], BeforeValidator(lambda given: tuple(map(str, listed(given))))]

_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxtuple = _BRIEF.maxstring = 100
brief = _BRIEF.repr


class Layout(Outline):
    """An outline, with the numbers of its tokens and the codes of its inputs."""

    tokens: Labels | None = None
    outputs: Labels | None = None

    @model_validator(mode="after")
    def _has_its_tokens(self) -> Self:
        if self.context > MAX_POSITIONS or len(self.vocabulary) > MAX_TOKENS:
            raise ValueError(
                f"a task has at most {MAX_POSITIONS:,} positions and {MAX_TOKENS:,} tokens; "
                "make it smaller"
            )
        needs = [
            ("tokens", self.vocabulary, self._read(self.output_vocabulary)),
            ("outputs", self.output_vocabulary, self._written),
        ]
        for option, has, needed in needs:
            if lacking := sorted(set(needed) - set(has)):
                raise ValueError(f"{option} lacks {lacking[0]!r}; list it in {option}=[...]")
        return self

    # Tokens

    @cached_property
    def vocabulary(self) -> Sequence[str]:
        return self.tokens or list(dict.fromkeys(self._read(self.outputs or self._written)))

    @cached_property
    def output_vocabulary(self) -> Sequence[str]:
        return self.outputs or self.tokens or self._written

    def _symbols(self, word: str) -> list[str]:
        return self._slots[word].symbols if word in self._slots else [word]

    @property
    def _written(self) -> list[str]:
        return list(dict.fromkeys(x for word in self.output_words for x in self._symbols(word)))

    def _read(self, outputs: Sequence[str]) -> list[str]:
        """The labels of all that the model may have to read."""
        spelled = [symbol for slot in self.inputs.values() for symbol in slot.symbols]
        fed_back = outputs if self.context > self.prompt_length else ()
        return [*spelled, *fed_back, *self.markers]

    @cached_property
    def _input_tokens(self) -> dict[str, Inputs]:
        return {x: _numbers(self._symbols(x), self.vocabulary) for x in self.prompt_words}

    @cached_property
    def _output_numbers(self) -> dict[str, Inputs]:
        return {x: _numbers(self._symbols(x), self.output_vocabulary) for x in self.output_words}

    @cached_property
    def _fed_back_tokens(self) -> Inputs:
        return _numbers(self.output_vocabulary, self.vocabulary)

    def tokens_of(self, word: str) -> Inputs:
        """The token for each of a word's symbols, or the output if the model writes it."""
        return (self._input_tokens if word in self.inputs else self._output_numbers)[word]

    def read_back(self, outputs: Inputs) -> Inputs:
        """The tokens as which the model reads its own outputs."""
        return (
            outputs[:, :0] if self.context == self.prompt_length else self._fed_back_tokens[outputs]
        )

    def prompts(self, inputs: Inputs) -> Inputs:
        places = {name: slot.decode(codes) for name, slot, codes in self.cut(inputs)}
        return self._spell(self.prompt_words, places, self._input_tokens)

    def targets(self, answers: Inputs) -> Inputs:
        """The outputs that spell the answers at these places, and then the ending."""
        return self._spell((ANSWER, *self.ending), {ANSWER: answers}, self._output_numbers)

    def preambles(self, workings: Inputs) -> Inputs:
        """The outputs that spell the workings at these places, and any word after them."""
        return self._spell(self.preamble, {WORKING: workings}, self._output_numbers)

    def _spell(
        self, words: Sequence[str], places: Mapping[str, Inputs], numbers: Mapping[str, Inputs]
    ) -> Inputs:
        spelled = {name: self._slots[name].spell(own) for name, own in places.items()}
        marker = np.zeros((len(next(iter(places.values()))), 1), np.int64)
        return self.joined(*(numbers[word].take(spelled.get(word, marker).T).T for word in words))

    def joined(self, *pieces: Inputs) -> Inputs:
        """The pieces side by side, with any padding between them moved to the end."""
        rows = side_by_side(*pieces)
        if not self.varies:
            return rows
        present = rows != PAD
        counts = present.sum(1, keepdims=True)
        packed = np.full((len(rows), counts.max(initial=0)), PAD)
        packed[np.arange(packed.shape[1]) < counts] = rows[present]
        return packed

    def continued(self, prompts: Inputs, outputs: Inputs) -> Inputs:
        """The prompts, followed by these outputs if the model reads its own."""
        if self.context == self.prompt_length:
            return prompts
        return self.joined(prompts, self._fed_back_tokens[outputs])

    # Inputs

    @cached_property
    def choices(self) -> tuple[int, ...]:
        return tuple(count for slot in self.inputs.values() for count in slot.choices)

    @cached_property
    def size(self) -> int:
        """How many ways there are to fill the slots."""
        return math.prod(slot.size for slot in self.inputs.values())

    def numbered(self, numbers: Inputs) -> Inputs:
        """The inputs with these numbers, in a domain small enough to number."""
        slots = self.inputs.values()
        each = np.unravel_index(numbers, [slot.size for slot in slots])
        return np.hstack([slot.numbered(own) for slot, own in zip(slots, each, strict=True)])

    def lengths_in(self, inputs: Inputs) -> Inputs:
        """`(input, varying list)`."""
        found = [lengths_of(codes) for _, slot, codes in self.cut(inputs) if slot.varies]
        return np.array(found, np.int64).reshape(len(found), len(inputs)).T

    def shortened(self, rows: Inputs, lengths: Inputs) -> Inputs:
        """Inputs of full length, cut to the `lengths`: `(input, varying list)`."""
        rows = rows.copy()
        varying = (codes for _, slot, codes in self.cut(rows) if slot.varies)
        for codes, own in zip(varying, lengths.T, strict=True):
            codes[np.arange(codes.shape[1]) >= own[:, None]] = PAD
        return rows

    @cached_property
    def columns(self) -> list[tuple[str, Slot]]:
        """The name of each column of an input, and its slot."""
        return [
            (name if slot.length is None else f"{name}[{column}]", slot)
            for name, slot in self.inputs.items()
            for column in range(slot.width)
        ]

    def cut(self, rows: Inputs) -> Iterator[tuple[str, Slot, Inputs]]:
        """Each slot's columns."""
        start = 0
        for name, slot in self.inputs.items():
            yield name, slot, rows[:, start : start + slot.width]
            start += slot.width

    def places(self, inputs: Inputs) -> Inputs:
        return np.hstack([slot.decode(codes) for _, slot, codes in self.cut(inputs)])

    def codes(self, places: Inputs) -> Inputs:
        return np.hstack([slot.code(own) for _, slot, own in self.cut(places)])

    def arguments(self, inputs: Inputs) -> dict[str, Iterator[Any]]:
        """Each slot's value in each input."""
        return {name: slot.each_value(slot.decode(codes)) for name, slot, codes in self.cut(inputs)}

    def values(self, inputs: Inputs) -> list[Any]:
        """The inputs as a user writes them: a list of the slots' values, or the only slot's."""
        rows = zip(*self.arguments(inputs).values(), strict=True)
        return [list(row) if len(row) > 1 else row[0] for row in rows]

    def from_values(self, given: Iterable[Any]) -> Inputs:
        slots = list(self.inputs.values())
        places: list[list[list[int]]] = [[] for _ in slots]
        for value in given:
            try:
                parts = value if len(slots) > 1 else [value]
                for own, slot, part in zip(places, slots, parts, strict=True):
                    own.append(slot.places_of(part))
            except (TypeError, ValueError):
                raise InputError(f"{brief(value)} is not an input; give {self}") from None
        both = zip(places, slots, strict=True)
        return self.codes(np.hstack([padded(own, slot.width) for own, slot in both]))

    def show(self, row: Inputs) -> str:
        """One input, as a call would have it: `a=3, b=4`."""
        values = self.arguments(row[None])
        return ", ".join(f"{name}={brief(value)}" for name, (value,) in values.items())

    def __str__(self) -> str:
        return ", then ".join(f"{name} ({slot})" for name, slot in self.inputs.items())


def _numbers(labels: Sequence[str], vocabulary: Sequence[str]) -> Inputs:
    """Each label's number. The last entry makes `PAD`, as an index, give `PAD`."""
    number = {label: index for index, label in enumerate(vocabulary)}
    return np.array([*(number[label] for label in labels), PAD])
