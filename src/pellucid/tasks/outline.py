"""The outline of a task's sequence: which slots and words stand where, and how long it can be."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from pellucid.core.settings import Settings
from pellucid.tasks.slots import Slot

ANSWER, WORKING = "answer", "working"


class Outline(Settings):
    """The sequence is the *prompt*, and then the *outputs*: any working, the answer, any ending."""

    inputs: dict[str, Slot] = Field(min_length=1)
    answer: Slot
    words: tuple[str, ...]
    """The sequence: each slot's name, and any other word for a token of its own."""
    per_position: bool = False
    """The answer is read at the prompt's last positions, and not written after it."""
    working: Slot | None = None
    """What the model writes before its answer, as on a scratchpad."""

    @model_validator(mode="after")
    def _is_a_sequence(self) -> Self:
        if stray := [x for x in self.inputs if not x.isidentifier() or x in self._written_slots]:
            raise ValueError(f"an input cannot be called {stray[0]!r}; use another plain name")
        if missing := [name for name in self.inputs if name not in self.words]:
            raise ValueError(f"the layout leaves out {missing[0]}; add it, with spaces around it")
        if not self.per_position:
            self._require_outputs()
        elif ANSWER in self.words or self.working or self.answer.span > self.prompt_length:
            raise ValueError(
                "per_position reads the answer at the prompt's last positions; leave `answer` and "
                "any working out of the layout, and keep the answer no longer than the prompt"
            )
        if not self.shortest_prompt:
            raise ValueError("a prompt could be empty; start the layout with a word such as BOS")
        return self

    def _require_outputs(self) -> None:
        for name in self._written_slots:
            if self.words.count(name) != 1 or {*self.output_words} & {*self.inputs}:
                raise ValueError(f"the layout must have `{name}` once, after every input")
        if self.working and (WORKING in self.ending or len(self.preamble) > 2):
            raise ValueError("put `working` before `answer`, with at most one word between them")
        if self.working and self.working.varies and len(self.preamble) < 2:
            raise ValueError("a working of varying length needs a word after it; add one, like END")
        for slot, after in ((self.working, self.preamble[1:]), (self.answer, self.ending)):
            if slot and slot.varies and after and after[0] in slot.symbols:
                raise ValueError(
                    f"{after[0]} cannot both be in a list and end it; use another word"
                )

    # The parts of the sequence

    @cached_property
    def _written_slots(self) -> dict[str, Slot]:
        return {**({WORKING: self.working} if self.working else {}), ANSWER: self.answer}

    @cached_property
    def _slots(self) -> dict[str, Slot]:
        return self.inputs | self._written_slots

    @cached_property
    def prompt_words(self) -> tuple[str, ...]:
        written = (i for i, word in enumerate(self.words) if word in self._written_slots)
        return self.words[: next(written, None)]

    @cached_property
    def output_words(self) -> tuple[str, ...]:
        return self.words[len(self.prompt_words) :] or (ANSWER,)

    @property
    def preamble(self) -> tuple[str, ...]:
        """The words that the model writes before its answer."""
        return self.output_words[: self.output_words.index(ANSWER)]

    @property
    def ending(self) -> tuple[str, ...]:
        """The words that it writes after its answer."""
        return self.output_words[len(self.preamble) + 1 :]

    @cached_property
    def markers(self) -> list[str]:
        return [word for word in self.prompt_words if word not in self.inputs]

    @property
    def covers(self) -> list[str]:
        """The outputs that must be right, in words."""
        if self.answer.varies and not (self.ending or self.per_position):
            return ["every token of the answer, but not where it ends, which no word marks"]
        if self.answer.varies:
            return ["every token of the answer", *self.ending]
        span = self.answer.span
        return ["answer" if span == 1 else f"all {span} tokens of the answer", *self.ending]

    # Lengths

    def span(self, words: Iterable[str]) -> int:
        """The most tokens that these words take."""
        return sum(self._slots[word].span if word in self._slots else 1 for word in words)

    @cached_property
    def prompt_length(self) -> int:
        return self.span(self.prompt_words)

    @cached_property
    def shortest_prompt(self) -> int:
        slots = (self.inputs[word] for word in self.prompt_words if word in self.inputs)
        return len(self.markers) + sum(slot.tokens_for(slot.lengths[0]) for slot in slots)

    @cached_property
    def context(self) -> int:
        """The most tokens that the model reads: the prompt, and every output but the last."""
        fed_back = 0 if self.per_position else self.span(self.output_words) - 1
        return self.prompt_length + fed_back

    @cached_property
    def varies(self) -> bool:
        """Whether sequences differ in length."""
        return any(slot.varies for slot in self._slots.values())

    @cached_property
    def varying(self) -> list[str]:
        """The inputs whose length varies."""
        return [name for name, slot in self.inputs.items() if slot.varies]

    @cached_property
    def lengths(self) -> list[int]:
        """The lengths that all of those can have at once."""
        each = [set(self.inputs[name].lengths) for name in self.varying]
        return sorted(set.intersection(*each)) if each else []
