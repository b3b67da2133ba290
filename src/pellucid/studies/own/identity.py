"""How a run knows its task again, without keeping any of its code."""

import ast
import hashlib
import linecache
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.progress import say
from pellucid.core.settings import Settings
from pellucid.core.task import Inputs
from pellucid.studies.own.layout import Layout, brief

if TYPE_CHECKING:
    from pellucid.studies.own.definition import Definition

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
    def of(cls, definition: "Definition", inputs: Inputs) -> Self:
        """`inputs` are a few that the task allows."""
        layout, answers = definition.layout, definition.answers(inputs)
        if (differs := (answers != definition.answers(inputs)).any(1)).any():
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

    def require_same(self, definition: "Definition", run: str) -> None:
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

    def _difference(self, definition: "Definition") -> str:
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
            if ((given := definition.answers(row)) != answer).any():
                was, has_become = (brief(layout.answer.values_at(x)[0]) for x in (answer, given))
                return f"the answer for {layout.show(row[0])} was {was} and is now {has_become}"
        if _behaviour(definition) != self.behaviour:
            return "its rule or its constraint treats some inputs differently"
        return ""


def scramble(rows: Inputs) -> NDArray[np.uint64]:
    """A hash of each row. Stored runs' splits rest on it, so it must never change."""
    salts = _mix(np.arange(rows.shape[1], dtype=np.uint64))
    return _mix(_mix(rows.astype(np.uint64) + salts).sum(1, dtype=np.uint64))


def digest(inputs: Inputs, answers: Inputs) -> int:
    """A sum of hashes of each input with its answer, in which their order plays no part."""
    rows = np.hstack([inputs, answers]).astype(np.uint64) + np.uint64(1)
    weights = _mix(np.arange(rows.shape[1], dtype=np.uint64)) | np.uint64(1)
    return int(_mix(rows @ weights).sum(dtype=np.uint64))


def numbered(numbers: Inputs, choices: tuple[int, ...]) -> Inputs:
    """The inputs with these numbers, in a domain small enough to number."""
    strides = np.cumprod([1, *choices[:0:-1]])[::-1]
    return numbers[:, None] // strides % np.array(choices)


def source_digest(files: Iterable[str]) -> str:
    """Of the code in these files or notebook cells, whatever its comments and spacing."""
    digest = hashlib.sha256()
    for file in dict.fromkeys(files):
        linecache.checkcache(file)
        digest.update(ast.unparse(ast.parse("".join(linecache.getlines(file)))).encode())
    return digest.hexdigest()[:16]


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's step."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _behaviour(definition: "Definition") -> str:
    choices = definition.layout.choices
    if (size := math.prod(choices)) <= PROBES:
        probes = numbered(np.arange(size), choices)
    else:  # Not from NumPy's generators, whose streams may change with its version.
        noise = _mix(np.arange(PROBES * len(choices), dtype=np.uint64)).reshape(PROBES, -1)
        probes = (noise % np.array(choices, np.uint64)).astype(np.int64)
    allowed = definition.allows(probes)
    answers = definition.answers(probes[allowed]).astype("<i8")
    return hashlib.sha256(allowed.tobytes() + answers.tobytes()).hexdigest()[:16]


def _text(numbers: Inputs) -> str:
    return " ".join(map(str, numbers))
