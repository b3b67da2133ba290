"""A rule in steps: an automaton, which reads an input piece by piece and keeps only a state."""

import itertools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pellucid.core.errors import InputError, unknown
from pellucid.tasks.layout import Layout
from pellucid.tasks.slots import Slot
from pellucid.tasks.user_code import Function

Order = Literal["forward", "backward", "rising"]


def _same_state(state: Any, *_pieces: Any) -> Any:
    return state


@dataclass(frozen=True)
class Automaton:
    """A rule in steps, which lets `verify` prove a model right without listing the inputs.

        largest = pellucid.Automaton(start=0, step=max)

    Each step is given the state, and one *piece* of every input in the order declared: a list's
    next value, or a number's next digit from the lowest. A number that has run out gives 0, and
    any other input None.

    Args:
        start: The state before the first step: a number, a tuple, a frozenset or the like.
        step: A function of the state and the pieces, which gives the next state. The default
            leaves the state as it is.
        write: A function of the same, which gives one piece of the answer at each step.
        end: A function of the last state, which gives the answer, or all of it that `write` has
            not. The default is the state itself, or nothing if `write` has given all.
        order: `backward` starts at a list's last value and a number's highest digit. `rising`
            reads a list sorted, in the order in which its slot has the values.
    """

    start: Hashable = None
    step: Function = _same_state
    write: Function | None = None
    end: Function | None = None
    order: Order = "forward"

    def __post_init__(self) -> None:
        if self.order not in get_args(Order):
            raise unknown("order", str(self.order), get_args(Order))
        if not all(map(callable, [self.step, *self.functions])):
            raise InputError("an automaton's step, write and end are functions; give it functions")

    @property
    def functions(self) -> list[Function]:
        """Those that the user wrote."""
        return [x for x in (self.step, self.write, self.end) if x not in (None, _same_state)]

    def require_fit(self, layout: Layout) -> None:
        """Refuse slots that it cannot read, or an answer that it cannot write."""
        slots, answer = list(layout.inputs.values()), layout.answer
        if len(layout.varying) > 1:
            raise InputError("an automaton reads at most one list of varying length; fix the rest")
        if self.order == "rising" and (len(slots) > 1 or slots[0].length is None):
            raise InputError('order="rising" sorts a list that is the only input; leave it out')
        if self.write and not (answer.length or is_number(answer)):
            raise InputError("write gives the pieces of a list or a number's digits; use end")
        if self.write and (steps := max(map(most_pieces, slots))) > most_pieces(answer):
            raise InputError(
                f"write gives a piece at each of {steps} steps, and the answer has "
                f"{most_pieces(answer)}; widen answer="
            )

    def steps(self, slots: Sequence[Slot], pieces: Sequence[Sequence[Any]]) -> Iterator[Any]:
        """Deal each slot's pieces, which come in forward order, into a tuple for each step."""
        count = max(map(len, pieces))
        tapes = []
        for slot, own in zip(slots, pieces, strict=True):
            zeros = [0] * (count - len(own)) if is_number(slot) else []
            tapes.append([*own, *zeros][:: -1 if self.order == "backward" else 1])
        return itertools.zip_longest(*tapes)

    def answer(self, layout: Layout, inputs: Mapping[str, Any]) -> Any:
        """Run on one input. Its tables, which are faster, are tested equal to this."""
        slots = list(layout.inputs.values())
        pieces = [_pieces(slot, inputs[name]) for name, slot in layout.inputs.items()]
        if self.order == "rising":
            pieces = [sorted(pieces[0], key=slots[0].values.index)]
        state, written = self.start, []
        for read in self.steps(slots, pieces):
            if self.write:
                written.append(self.write(state, *read))
            state = self.step(state, *read)
        rest = self.rest(layout.answer, state, len(written))
        if not self.write:
            return rest
        if not is_number(layout.answer):
            return [*written, *rest][:: -1 if self.order == "backward" else 1]
        *worths, worth_of_rest = self.worths(layout.answer, len(written))
        return sum(map(operator.mul, written, worths)) + rest * worth_of_rest

    def rest(self, answer: Slot, state: Any, steps: int) -> Any:
        """What is left to give of the answer, in the last state."""
        if self.end:
            return self.end(state)
        if self.write and (answer.varies or steps == most_pieces(answer)):
            return 0 if is_number(answer) else []
        return state

    def worths(self, answer: Slot, steps: int) -> list[int]:
        """What the digit that each step writes is worth, and then what the rest is."""
        powers = [answer.base**power for power in range(most_pieces(answer) + 1)]
        if self.order == "backward":
            return [*powers[-2::-1][:steps], 1]
        return powers[: steps + 1]

    def as_rule(self, layout: Layout) -> Function:
        """For a task that has no other."""

        def rule(*values: Any, **named: Any) -> Any:
            return self.answer(layout, dict(zip(layout.inputs, values, strict=False)) | named)

        rule.__name__ = "task"
        return rule


def is_number(slot: Slot) -> bool:
    """Whether its pieces are digits. Those of a list of numbers are whole values."""
    return slot.length is None and slot.digits is not None


def most_pieces(slot: Slot) -> int:
    return slot.span if is_number(slot) else slot.width


def _pieces(slot: Slot, value: Any) -> list[Any]:
    if is_number(slot):
        return [value // slot.base**power % slot.base for power in range(slot.span)]
    return list(value) if slot.length else [value]
