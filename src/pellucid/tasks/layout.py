"""The layout: a task's slots and tokens. It is data, so a run stores it, unlike the rule.

An input is a row of codes, one column for each value in its slots.
"""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from pellucid.core.errors import InputError
from pellucid.core.settings import Settings
from pellucid.core.task import Inputs
from pellucid.tasks.slots import MAX_POSITIONS, MAX_TOKENS, Slot, listed

ANSWER = "answer"
TIE = "(a tie)"
"""Stands for an output at which the model has two favourites."""

Labels = Annotated[tuple[str, ...], BeforeValidator(lambda given: tuple(map(str, listed(given))))]

_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxtuple = _BRIEF.maxstring = 100
brief = _BRIEF.repr


class Layout(Settings):
    inputs: dict[str, Slot] = Field(min_length=1)
    answer: Slot
    words: tuple[str, ...]
    """The sequence: each input's name, any other word for a token of its own, and `answer`."""
    tokens: Labels | None = None
    outputs: Labels | None = None
    per_position: bool = False
    """The answer is read at the prompt's last positions, and not written after it."""

    @model_validator(mode="after")
    def _is_a_sequence(self) -> Self:
        if stray := [name for name in self.inputs if not name.isidentifier() or name == ANSWER]:
            raise ValueError(f"an input cannot be called {stray[0]!r}; use another plain name")
        if missing := [name for name in self.inputs if name not in self.words]:
            raise ValueError(f"the layout leaves out {missing[0]}; add it, with spaces around it")
        if self.per_position and (ANSWER in self.words or self.answer.span > self.prompt_length):
            raise ValueError(
                "per_position reads the answer at the prompt's last positions; leave `answer` out "
                "of the layout, and keep it no longer than the prompt"
            )
        if not self.per_position and (
            self.words.count(ANSWER) != 1 or set(self.ending) & set(self.inputs)
        ):
            raise ValueError("the layout must have `answer` once, after every input; put it there")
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
    def prompt(self) -> list[Slot | str]:
        return [self.inputs.get(word, word) for word in self._prompt_words]

    @cached_property
    def _prompt_words(self) -> tuple[str, ...]:
        return self.words if self.per_position else self.words[: self.words.index(ANSWER)]

    @cached_property
    def ending(self) -> tuple[str, ...]:
        """The words after the answer, which the model writes too."""
        return self.words[len(self._prompt_words) + 1 :]

    @property
    def _written(self) -> list[str]:
        return list(dict.fromkeys([*self.answer.symbols, *self.ending]))

    @property
    def output_count(self) -> int:
        return self.answer.span + len(self.ending)

    @property
    def covers(self) -> list[str]:
        """The outputs, in words."""
        span = self.answer.span
        return ["answer" if span == 1 else f"all {span} tokens of the answer", *self.ending]

    @cached_property
    def prompt_length(self) -> int:
        return sum(part.span if isinstance(part, Slot) else 1 for part in self.prompt)

    @property
    def fed_back(self) -> int:
        """How many of the answer's tokens the model reads, to write those after them."""
        return 0 if self.per_position else self.output_count - 1

    @property
    def context(self) -> int:
        return self.prompt_length + self.fed_back

    @cached_property
    def markers(self) -> list[str]:
        return [part for part in self.prompt if isinstance(part, str)]

    @cached_property
    def vocabulary(self) -> Sequence[str]:
        return self.tokens or list(dict.fromkeys(self._read(self.outputs or self._written)))

    @cached_property
    def output_vocabulary(self) -> Sequence[str]:
        return self.outputs or self.tokens or self._written

    def _read(self, outputs: Sequence[str]) -> list[str]:
        """The labels of all that the model may have to read."""
        spelled = [symbol for slot in self.inputs.values() for symbol in slot.symbols]
        return [*spelled, *(outputs if self.fed_back else ()), *self.markers]

    @cached_property
    def _input_tokens(self) -> dict[str, Inputs]:
        symbols = {name: slot.symbols for name, slot in self.inputs.items()}
        symbols |= {marker: [marker] for marker in self.markers}
        return {word: _numbers(labels, self.vocabulary) for word, labels in symbols.items()}

    @cached_property
    def _answer_outputs(self) -> Inputs:
        return _numbers(self.answer.symbols, self.output_vocabulary)

    @cached_property
    def _output_tokens(self) -> Inputs:
        return _numbers(self.output_vocabulary, self.vocabulary)

    def prompts(self, inputs: Inputs) -> Inputs:
        spelled = {name: slot.spell(slot.decode(codes)) for name, slot, codes in self.cut(inputs)}
        marker = np.zeros((len(inputs), 1), np.int64)
        words = self._prompt_words
        return np.hstack([self._input_tokens[word][spelled.get(word, marker)] for word in words])

    def targets(self, answers: Inputs) -> Inputs:
        """The outputs that spell the answers at these places."""
        ending = np.tile(_numbers(self.ending, self.output_vocabulary), (len(answers), 1))
        return np.hstack([self._answer_outputs[self.answer.spell(answers)], ending])

    def read(self, labels: Sequence[str]) -> Any:
        """The answer that these outputs spell."""
        return self.answer.read(labels[: self.answer.span])

    def continued(self, prompts: Inputs, outputs: Inputs) -> Inputs:
        """The prompts, followed by these outputs if the model reads its own."""
        if not self.fed_back:
            return prompts
        return np.hstack([prompts, self._output_tokens[outputs]])

    # Inputs

    @cached_property
    def choices(self) -> tuple[int, ...]:
        return tuple(count for slot in self.inputs.values() for count in slot.choices)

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

    def arguments(self, inputs: Inputs) -> dict[str, list[Any]]:
        """Each slot's value in each input."""
        return {name: slot.values_at(slot.decode(codes)) for name, slot, codes in self.cut(inputs)}

    def values(self, inputs: Inputs) -> list[Any]:
        """The inputs as a user writes them: a list of the slots' values, or the only slot's."""
        rows = zip(*self.arguments(inputs).values(), strict=True)
        return [list(row) if len(row) > 1 else row[0] for row in rows]

    def from_values(self, given: Iterable[Any]) -> Inputs:
        slots, rows = list(self.inputs.values()), []
        for value in given:
            try:
                parts = zip(slots, value if len(slots) > 1 else [value], strict=True)
                rows.append([place for slot, part in parts for place in slot.places_of(part)])
            except (TypeError, ValueError):
                raise InputError(f"{brief(value)} is not an input; give {self}") from None
        return self.codes(np.array(rows, np.int64).reshape(-1, len(self.choices)))

    def show(self, row: Inputs) -> str:
        """One input, as a call would have it: `a=3, b=4`."""
        values = self.arguments(row[None])
        return ", ".join(f"{name}={brief(value)}" for name, (value,) in values.items())

    def __str__(self) -> str:
        return ", then ".join(f"{name} ({slot})" for name, slot in self.inputs.items())


def _numbers(labels: Sequence[str], vocabulary: Sequence[str]) -> Inputs:
    number = {label: index for index, label in enumerate(vocabulary)}
    return np.array([number[label] for label in labels], np.int64)
