"""A user's task as they wrote it, and the only place where its functions are called."""

import inspect
import random
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.task import Inputs
from pellucid.tasks.automaton import Automaton
from pellucid.tasks.hashing import source_digest
from pellucid.tasks.layout import Layout, brief
from pellucid.tasks.outline import ANSWER, WORKING
from pellucid.tasks.slots import Slot, lengths_of, padded
from pellucid.tasks.stepped import CHECKED_WHOLE, Agreement, Stepped
from pellucid.tasks.transitions import TooLarge
from pellucid.tasks.user_code import Function, argument_order, aside, file_of, raised

_WORTH_TABLES = 5000
"""Fewer inputs than this go to the plain rule, which so confirms every failure that is shown."""


@dataclass(frozen=True, repr=False, eq=False)
class Definition:
    """What `pellucid.task` makes of a rule. It can still be called as the rule."""

    layout: Layout
    rule: Function
    constraint: Function | None = None
    sample: Function | None = None
    hold_out: Function | None = None
    work: Function | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    source: str = ""
    """A digest of the files or notebook cells in which the functions were written."""
    path: Path | None = None
    automaton: Automaton | None = None
    has_plain_rule: bool = True
    """If not, `rule` runs the automaton."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.rule(*arguments, **named)

    def __repr__(self) -> str:
        return f"<Task {self.name}: {' '.join(self.layout.words)}>"

    @property
    def name(self) -> str:
        if self.path:
            return self.path.stem
        name = getattr(self.rule, "__name__", "")
        return name if name.isidentifier() else "task"

    @property
    def title(self) -> str:
        written = inspect.getdoc(self.rule) if inspect.isfunction(self.rule) else None
        return (written or self.name).partition("\n")[0].removesuffix(".")

    def resized(self, layout: Layout) -> "Definition":
        """For other lengths, which only a sampler that is told the length can draw."""
        sample = self.sample if self._samples_by_length else None
        return replace(self, layout=layout, sample=sample, hold_out=None)

    def answers(self, inputs: Inputs) -> Inputs:
        """The places of the right answers. Many at once come from any automaton's tables."""
        if len(inputs) >= _WORTH_TABLES and isinstance(self.stepped, Stepped) and self.agreement:
            return self.stepped.answers(inputs)
        return self._ruled(inputs)

    @cached_property
    def stepped(self) -> Stepped | str:
        """The automaton's tables, or else why there are none."""
        if self.automaton is None:
            return "the task has no automaton"
        try:
            return Stepped(self.name, self.automaton, self.layout)
        except TooLarge as error:
            return str(error)

    @cached_property
    def agreement(self) -> Agreement | None:
        """Check the automaton's tables against the plain rule, if there are any."""
        if not isinstance(self.stepped, Stepped):
            return None
        if not self.has_plain_rule:
            return Agreement(0, True)
        checked = sum(map(self.require_agreement, self.stepped.trials(self._draw)))
        return Agreement(checked, self.layout.size <= CHECKED_WHOLE) if checked else None

    def forget_tables(self) -> None:
        """In a notebook, what the functions read may have changed since they were last called."""
        for name in ("stepped", "agreement"):
            vars(self).pop(name, None)

    def require_agreement(self, inputs: Inputs) -> int:
        """Refuse an automaton that differs from the rule here. Returns how many were compared."""
        if not isinstance(self.stepped, Stepped):
            return 0
        inputs = inputs[self.allows(inputs)]
        self.stepped.require_same(inputs, self._ruled(inputs))
        return len(inputs)

    def _ruled(self, inputs: Inputs) -> Inputs:
        return self._places("rule", self.rule, ANSWER, self.layout.answer, inputs)

    def _draw(self, n: int, rng: np.random.Generator) -> Inputs:
        lengths = rng.choice(self.layout.lengths or [0], (n, len(self.layout.varying)))
        return self.propose(n, rng, lengths)

    def targets(self, inputs: Inputs) -> Inputs:
        """The outputs that spell the right answers, and then the ending."""
        targets = self.layout.targets(self.answers(inputs))
        if self.layout.per_position and self.layout.varies:
            spare = lengths_of(self.layout.prompts(inputs)) - lengths_of(targets)
            if (spare < 0).any():
                raise InputError(
                    f"for {self.layout.show(inputs[spare.argmin()])}, the answer of {self.name} is "
                    "longer than the prompt that it is read from; leave out per_position"
                )
        return targets

    def preambles(self, inputs: Inputs) -> Inputs:
        """The outputs that come before the right answers: none, unless there is a working."""
        if not (self.work and self.layout.working):
            return np.empty((len(inputs), 0), np.int64)
        workings = self._places("work", self.work, WORKING, self.layout.working, inputs)
        return self.layout.preambles(workings)

    def allows(self, inputs: Inputs) -> NDArray[np.bool_]:
        if self.constraint is None:
            return np.ones(len(inputs), bool)
        return np.array(self._apply("constraint", self.constraint, inputs, bool), bool)

    def holds_out(self, inputs: Inputs) -> NDArray[np.bool_]:
        if self.hold_out is None:
            return np.zeros(len(inputs), bool)
        return np.array(self._apply("hold_out", self.hold_out, inputs, bool), bool)

    def propose(self, n: int, rng: np.random.Generator, lengths: Inputs) -> Inputs:
        """Draws that the constraint has yet to see: the user's sampler's, or else uniform ones.

        `lengths` has one for each draw and each varying list. A sampler may choose its own.
        """
        layout = self.layout
        if self.sample is None:
            whole = rng.integers(layout.choices, size=(n, len(layout.choices)))
            return layout.shortened(whole, lengths)
        seeded = random.Random(int(rng.integers(2**63)))
        try:
            with aside():
                if self._samples_by_length:
                    drawn = [self.sample(seeded, length=int(x)) for x in lengths[:, 0]]
                else:
                    drawn = [self.sample(seeded) for _ in range(n)]
        except (Exception, SystemExit) as error:
            problem = raised(error, file_of(self.sample))
            raise InputError(f"the sampler of {self.name} {problem}; mend it") from error
        try:
            return layout.from_values(drawn)
        except InputError as error:
            raise InputError(f"from the sampler of {self.name}, {error}") from None

    @property
    def chooses_lengths(self) -> bool:
        """Whether it has a sampler that cannot be told a length."""
        return self.sample is not None and not self._samples_by_length

    @property
    def _samples_by_length(self) -> bool:
        if not (self.sample and self.layout.varying):
            return False
        return "length" in inspect.signature(self.sample).parameters

    def _places(
        self, role: str, function: Function, option: str, slot: Slot, inputs: Inputs
    ) -> Inputs:
        results, places = self._apply(role, function, inputs), list[list[int]]()
        if slot.length is None:
            with suppress(ValueError):  # The slower way below finds the result that is at fault.
                return slot.places_of_each(results)[:, None]
        try:
            places.extend(map(slot.places_of, results))
        except ValueError:
            row = len(places)
            raise InputError(
                f"the {role} of {self.name} returned {brief(results[row])} for "
                f"{self.layout.show(inputs[row])}, which is not {slot}; mend the {role}, or "
                f"widen {option}="
            ) from None
        except Exception as error:  # A generator runs only now.
            raise InputError(
                f"for {self.layout.show(inputs[len(places)])}, the {role} of {self.name} "
                f"{raised(error, file_of(function))}; mend the {role}"
            ) from error
        return padded(places, None if slot.varies else slot.width)

    def _apply(
        self, role: str, function: Function, inputs: Inputs, convert: Function | None = None
    ) -> list[Any]:
        columns, results = self.layout.arguments(inputs), list[Any]()
        calls = map(function, *(columns[name] for name in argument_order(function, columns)))
        try:
            with aside():
                results.extend(map(convert, calls) if convert else calls)
            if len(results) < len(inputs):  # `map` takes this error of the function's for its end.
                raise StopIteration
        except (Exception, SystemExit) as error:
            raise InputError(
                f"for {self.layout.show(inputs[len(results)])}, the {role} of {self.name} "
                f"{raised(error, file_of(function))}; mend the {role}"
                + (", or rule such inputs out with constraint=" if role == "rule" else "")
            ) from error
        return results


def task(
    *,
    inputs: Mapping[str, Slot | Iterable[Any]],
    answer: Slot | Iterable[Any],
    constraint: Function | None = None,
    sample: Function | None = None,
    hold_out: Function | None = None,
    working: Slot | Iterable[Any] | None = None,
    work: Function | None = None,
    automaton: Automaton | None = None,
    layout: str | None = None,
    tokens: Iterable[Any] | None = None,
    outputs: Iterable[Any] | None = None,
    per_position: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Callable[[Function | Automaton], Definition]:
    """Make a task of a function that gives one input's answer.

        @pellucid.task(inputs={"a": range(97), "b": range(97)}, answer=range(97))
        def product(a, b):
            return a * b % 97

    Args:
        inputs: Each input's name, and its `Slot` or its values.
        answer: The answer's.
        constraint: A function of the inputs that is true for those that belong to the task.
        sample: Draws one input from a `random.Random`, in place of uniform draws. If it has a
            parameter `length`, it is told how long a varying list should be.
        hold_out: A function of the inputs that is true for those to keep out of training.
        working: The slot of what the model writes before its answer.
        work: A function of the inputs that gives that working.
        automaton: The rule again, in steps, so that a model can be proved right. A task with no
            other rule is given its automaton in place of the function.
        layout: The sequence, such as `"a + b = answer EOS"`.
        tokens: The model's tokens, in order.
        outputs: Its outputs, in order.
        per_position: The answer is read at the prompt's last positions, and not written after it.
        settings: Changes to the recipe, such as `{"model.layers": 1}`.
    """
    if not isinstance(inputs, Mapping):
        raise InputError('inputs names each slot; write inputs={"a": range(10), "b": range(10)}')
    if (working is None) != (work is None):
        raise InputError("a scratchpad takes both working=, its slot, and work=, its function")
    answer = _slot(ANSWER, answer)
    words = ["BOS", *inputs] if per_position else _usual_words(inputs, answer, work is not None)
    described = {
        "inputs": {name: _slot(name, given) for name, given in inputs.items()},
        "answer": answer,
        "working": None if working is None else _slot(WORKING, working),
        "words": layout.split() if isinstance(layout, str) else layout or words,
        "tokens": tokens,
        "outputs": outputs,
        "per_position": per_position,
    }
    checked = Layout.parse(described)
    if not isinstance(automaton, Automaton | None):
        raise InputError("automaton= is not one; write pellucid.Automaton(start=..., step=...)")

    def define(given: Function | Automaton) -> Definition:
        if isinstance(given, Automaton) and automaton:
            raise InputError("the task is given two automata; leave out automaton=")
        steps = given if isinstance(given, Automaton) else automaton
        rule = given.as_rule(checked) if isinstance(given, Automaton) else given
        if steps:
            steps.require_fit(checked)
        others = constraint, sample, hold_out, work
        written = given, *others, *(steps.functions if steps else ())
        source = source_digest(filter(None, map(file_of, written)))
        plain = rule is given
        return Definition(checked, rule, *others, settings or {}, source, None, steps, plain)

    return define


def _usual_words(inputs: Mapping[str, Any], answer: Slot, has_working: bool) -> list[str]:
    """A list of varying length is followed by a word, so that its end can be told."""
    words = ["BOS"]
    for name, slot in inputs.items():
        words += [name, "SEP"] if isinstance(slot, Slot) and slot.varies else [name]
    if words[-1] not in inputs:
        words.pop()
    words += ["THINK", WORKING, "ANS", ANSWER] if has_working else ["ANS", ANSWER]
    return [*words, "EOS"] if answer.varies else words


def _slot(name: str, given: Slot | Iterable[Any]) -> Slot:
    try:
        return given if isinstance(given, Slot) else Slot(given)
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix('values: ')}") from None
