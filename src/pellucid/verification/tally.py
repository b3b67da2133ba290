"""What is known about some inputs, in a form of fixed size that merges with others."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from pellucid.core import files
from pellucid.core.task import Checkable, Enumerable, Inputs, Model, Outcome
from pellucid.core.verdict import Counterexample, MarginMap
from pellucid.tasks.hashing import scramble

KEPT = 100
SAMPLED = 20_000
"""How many failing inputs a tally keeps, and how many of those with the lowest margins."""


@dataclass(frozen=True)
class Worst:
    """The distinct inputs with the lowest margins, lowest first."""

    inputs: Inputs
    margin: NDArray[Any]
    correct: NDArray[np.bool_]

    @classmethod
    def none(cls, slots: int, dtype: DTypeLike = np.int64) -> Self:
        return cls(np.empty((0, slots), dtype), np.empty(0, np.float32), np.empty(0, bool))

    @classmethod
    def of(cls, inputs: Inputs, outcome: Outcome) -> Self:
        order = np.lexsort((outcome.correct, outcome.margin))
        kept: dict[bytes, int] = {}
        for index in order:
            kept.setdefault(inputs[index].tobytes(), index)
            if len(kept) == KEPT:
                break
        rows = list(kept.values())
        return cls(inputs[rows], outcome.margin[rows], outcome.correct[rows])

    def including(self, inputs: Inputs, outcome: Outcome) -> Self:
        """For inputs that are distinct, of which only a few then need sorting."""
        bar = self.margin[-1] if len(self.margin) == KEPT else np.inf
        if not len(rows := lowest_rows(outcome.margin, KEPT, bar)):
            return self
        return self.merge(type(self)(inputs[rows], outcome.margin[rows], outcome.correct[rows]))

    def merge(self, other: Self) -> Self:
        both = {name: np.concatenate([own, vars(other)[name]]) for name, own in vars(self).items()}
        return self.of(both.pop("inputs"), Outcome(both["correct"], both["margin"]))

    def describe(
        self, task: Checkable, model: Model
    ) -> tuple[list[Counterexample], list[Counterexample]]:
        """The failures, and the closest calls if there are none."""
        if self.correct.all():
            return [], task.describe(model, self.inputs[:10]) if len(self.inputs) else []
        return task.describe(model, self.inputs[~self.correct]), []


@dataclass(frozen=True)
class Lowest:
    """Of some distinct inputs, the `SAMPLED` with the lowest keys, in no order."""

    inputs: Inputs
    keys: NDArray[np.float64]

    @classmethod
    def none(cls, slots: int) -> Self:
        return cls(np.empty((0, slots), np.int64), np.empty(0))

    @cached_property
    def bar(self) -> float:
        """Only an input with a lower key than this would be kept."""
        return self.keys.max() if len(self.keys) == SAMPLED else np.inf

    def including(self, inputs: Inputs, keys: NDArray[Any]) -> Self:
        if not len(rows := lowest_rows(keys, SAMPLED, self.bar)):
            return self
        inputs = np.concatenate([self.inputs, inputs.take(rows, 0)])
        keys = np.concatenate([self.keys, keys[rows]])
        kept = lowest_rows(keys, SAMPLED)
        return type(self)(inputs.take(kept, 0), keys[kept])

    def in_order(self) -> Inputs:
        return self.inputs[np.argsort(self.keys, kind="stable")]


def lowest_rows(keys: NDArray[Any], count: int, bar: float = np.inf) -> Inputs:
    """Where the `count` lowest keys are, in no order, leaving out any that are not below `bar`."""
    if bar < np.inf:
        rows = np.flatnonzero(keys < bar)
        return rows[lowest_rows(keys[rows], count)]
    return np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))


def lottery(inputs: Inputs) -> NDArray[np.float64]:
    """A key for each input that depends on it alone, so the lowest keys are a uniform sample."""
    return scramble(~inputs).astype(np.float64)  # Inverted, or it would follow the task's splits.


@dataclass
class Tally:
    """Counts over part of a finite domain, with each cell of the task's map kept apart."""

    worst: Worst
    failing: Lowest
    """Failures, by their `lottery`."""
    closest: Lowest
    """Inputs by their margins."""
    cell_margins: NDArray[np.float32]
    cell_failures: NDArray[np.int64]
    checked: int = 0
    seconds: float = 0.0
    flaws: dict[str, int] = field(default_factory=dict)
    answers_digest: int = 0

    @classmethod
    def empty(cls, task: Enumerable) -> Self:
        shape = tuple(task.map_axes.values())
        margins = np.full(shape, np.inf, np.float32)
        none = Lowest.none(len(task.slots))
        return cls(Worst.none(len(task.slots)), none, none, margins, np.zeros(shape, np.int64))

    @property
    def failures(self) -> int:
        return int(self.cell_failures.sum())

    def mark(self, cells: tuple[Inputs, Inputs], margins: NDArray, failures: NDArray) -> None:
        flat = np.ravel_multi_index(cells, self.cell_margins.shape)
        np.minimum.at(self.cell_margins.reshape(-1), flat, margins.astype(np.float32))
        np.add.at(self.cell_failures.reshape(-1), flat, failures.astype(np.int64))

    def add(self, task: Enumerable, inputs: Inputs, outcome: Outcome) -> None:
        self.checked += len(inputs)
        self.answers_digest = (self.answers_digest + outcome.answers_digest) % 2**64
        self.mark(task.locate(inputs), outcome.margin, ~outcome.correct)
        self.worst = self.worst.including(inputs, outcome)
        failed = inputs[~outcome.correct]
        self.failing = self.failing.including(failed, lottery(failed))
        self.closest = self.closest.including(inputs, outcome.margin)
        self.count_flaws({name: int(found.sum()) for name, found in outcome.flaws.items()})

    def merge(self, other: Self) -> None:
        self.checked += other.checked
        self.seconds += other.seconds
        self.answers_digest = (self.answers_digest + other.answers_digest) % 2**64
        self.cell_margins = np.minimum(self.cell_margins, other.cell_margins)
        self.cell_failures = self.cell_failures + other.cell_failures
        self.worst = self.worst.merge(other.worst)
        self.failing = self.failing.including(other.failing.inputs, other.failing.keys)
        self.closest = self.closest.including(other.closest.inputs, other.closest.keys)
        self.count_flaws(other.flaws)

    def count_flaws(self, flaws: dict[str, int]) -> None:
        for name, count in flaws.items():
            self.flaws[name] = self.flaws.get(name, 0) + count

    def map(self, task: Enumerable) -> MarginMap:
        rows, columns = task.map_axes
        margins = [
            [float(f"{margin:.4g}") if np.isfinite(margin) else None for margin in row]
            for row in self.cell_margins.tolist()
        ]
        failures = self.cell_failures.tolist()
        return MarginMap(rows=rows, columns=columns, margins=margins, failures=failures)

    def save(self, path: Path) -> None:
        apart = ("worst", "failing", "closest", "flaws", "answers_digest")
        arrays = {k: v for k, v in vars(self).items() if k not in apart}
        arrays |= vars(self.worst) | {f"flaw.{name}": count for name, count in self.flaws.items()}
        for name, kept in (("failing", self.failing), ("closest", self.closest)):
            narrow = kept.inputs.astype(np.min_scalar_type(-kept.inputs.max(initial=0) - 1))
            arrays |= {name: narrow, f"{name}.keys": kept.keys}
        tensors = {k: torch.from_numpy(np.array(v)) for k, v in arrays.items()}
        files.write_tensors(path, tensors, answers_digest=str(self.answers_digest))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None for a part from an earlier release, which kept less."""
        tensors, notes = files.read_tensors(path)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        if "failing" not in arrays:
            return None
        return cls(
            Worst(arrays["inputs"], arrays["margin"], arrays["correct"]),
            Lowest(arrays["failing"].astype(np.int64), arrays["failing.keys"]),
            Lowest(arrays["closest"].astype(np.int64), arrays["closest.keys"]),
            arrays["cell_margins"],
            arrays["cell_failures"],
            int(arrays["checked"]),
            float(arrays["seconds"]),
            {k.removeprefix("flaw."): int(v) for k, v in arrays.items() if k.startswith("flaw.")},
            int(notes.get("answers_digest", -1)),
        )
