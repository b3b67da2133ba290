"""How a run knows its task again, without keeping any of its code."""

import hashlib
import itertools
from typing import Self

import numpy as np

from pellucid.core.errors import InputError
from pellucid.core.progress import say
from pellucid.core.prompts import PAD
from pellucid.core.settings import Settings
from pellucid.core.task import Inputs
from pellucid.tasks.definition import Definition
from pellucid.tasks.hashing import mix
from pellucid.tasks.layout import Layout, brief

PROBES = 4096
_OPTIONS = {"words": "layout"}


class Identity(Settings):
    name: str
    title: str
    layout: Layout
    witnesses: list[str]
    """A few inputs and their answers, each as its codes and places: `3 4 = 7`."""
    behaviour: str
    """A digest of what the constraint and the rule make of some fixed inputs."""
    source: str

    @classmethod
    def of(cls, definition: Definition, inputs: Inputs) -> Self:
        """`inputs` are a few that the task allows."""
        _require_distinct_prompts(definition)
        layout, answers = definition.layout, definition.answers(inputs)
        both = map(layout.answer.values_at, (answers, definition.answers(inputs)))
        if (differs := np.array([x != y for x, y in zip(*both, strict=True)])).any():
            raise InputError(
                f"the rule of {definition.name} gave two answers for "
                f"{layout.show(inputs[differs.argmax()])}; make it depend on its input alone"
            )
        return cls(
            name=definition.name,
            title=definition.title,
            layout=layout,
            witnesses=[f"{_text(x)} = {_text(y)}" for x, y in zip(inputs, answers, strict=True)],
            behaviour=_behaviour(definition),
            source=definition.source,
        )

    def require_same(self, definition: Definition, run: str) -> None:
        if difference := self._difference(definition):
            raise InputError(
                f"{definition.path or definition.name} is not the task of {run}: {difference}; "
                "give the task as it was then, or train a new run"
            )
        if definition.source != self.source:
            say(
                f"The code of {definition.name} has changed since {run} was made. It behaves as "
                "before on a sample of inputs, but may not on others, so stored verdicts are not "
                "used."
            )

    def _difference(self, definition: Definition) -> str:
        layout = self.layout
        for name in Layout.model_fields:
            # As text, since the order of the inputs matters, and 1 is not True.
            then, now = (x.model_dump_json(include={name}) for x in (layout, definition.layout))
            if then != now:
                return f"{_OPTIONS.get(name, name)}= has changed"
        for witness in self.witnesses:
            row, answer = (np.array([side.split()], np.int64) for side in witness.split("="))
            if not definition.allows(row)[0]:
                return f"its constraint now rules out {layout.show(row[0])}"
            if not np.array_equal(given := definition.answers(row), answer[:, answer[0] != PAD]):
                was, has_become = (brief(layout.answer.values_at(x)[0]) for x in (answer, given))
                return f"the answer for {layout.show(row[0])} was {was} and is now {has_become}"
        if _behaviour(definition) != self.behaviour:
            return "its rule, its constraint or its hold_out treats some inputs differently"
        return ""


def _require_distinct_prompts(definition: Definition) -> None:
    """If nothing shows where one list ends, two inputs look alike, even across the split."""
    layout = definition.layout
    if len(layout.varying) < 2:
        return
    shortest = itertools.product(*(layout.inputs[name].lengths[:8] for name in layout.varying))
    lengths = np.array(list(itertools.islice(shortest, PROBES)))
    inputs = layout.shortened(np.zeros((len(lengths), len(layout.choices)), np.int64), lengths)
    inputs, seen = inputs[definition.allows(inputs)], dict[bytes, Inputs]()
    for row, prompt in zip(inputs, layout.prompts(inputs), strict=True):
        if (twin := seen.setdefault(prompt.tobytes(), row)) is not row:
            raise InputError(
                f"{layout.show(twin)} and {layout.show(row)} are the same tokens to a model of "
                f"{definition.name}; in layout=, put a word between the lists that neither holds"
            )


def _behaviour(definition: Definition) -> str:
    probes = _probes(definition.layout)
    allowed = definition.allows(probes)
    kept = probes[allowed]
    definition.require_agreement(kept)
    found = [allowed, definition.answers(kept).astype("<i8")]
    found.append(definition.preambles(kept).astype("<i8"))
    if definition.hold_out:
        found.append(definition.holds_out(kept))
    return hashlib.sha256(b"".join(part.tobytes() for part in found)).hexdigest()[:16]


def _probes(layout: Layout) -> Inputs:
    """Not from NumPy's generators, whose streams may change with its version."""
    if layout.size <= PROBES:
        return layout.numbered(np.arange(layout.size))
    noise = mix(np.arange(PROBES * len(layout.choices), dtype=np.uint64)).reshape(PROBES, -1)
    whole = (noise % np.array(layout.choices, np.uint64)).astype(np.int64)
    lengths = np.zeros((PROBES, len(layout.varying)), np.int64)
    for column, name in enumerate(layout.varying):
        options = np.array(layout.inputs[name].lengths)
        lengths[:, column] = options[mix(noise[:, column]) % np.uint64(len(options))]
    return layout.shortened(whole, lengths)


def _text(numbers: Inputs) -> str:
    return " ".join(map(str, numbers))
