"""Sorting runs into groups that differ only in seed, and summing each group up."""

import hashlib
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from pellucid.core.run import Run
from pellucid.sweeps.grid import flatten, spell, typed


class Spread(BaseModel):
    """One figure over some seeds."""

    mean: float
    sd: float | None
    """The sample standard deviation, which one seed does not have."""
    min: float
    max: float
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        if not all(map(math.isfinite, values)):  # A run that diverged must not be averaged away.
            return cls(mean=math.nan, sd=None, min=math.nan, max=math.nan, n=len(values))
        sd = statistics.stdev(values) if len(values) > 1 else None
        return cls(
            mean=statistics.mean(values), sd=sd, min=min(values), max=max(values), n=len(values)
        )

    def __str__(self) -> str:
        return figure(self.mean) + (f" ± {figure(self.sd, 2)}" if self.sd else "")


class Summary(BaseModel):
    """A group, for programs."""

    label: str
    runs: list[str]
    settings: dict[str, Any]
    """Those that differ between the groups."""
    figures: dict[str, Spread]


@dataclass
class Entry:
    """A run, with its final figures."""

    run: Run
    metrics: Mapping[str, float]
    scored: str
    """What the metrics are of, or why there are none."""

    @cached_property
    def history(self) -> list[dict[str, float]]:
        return self.run.history()

    @cached_property
    def figures(self) -> dict[str, float]:
        figures: dict[str, float] = {"parameters": self.run.parameters}
        if self.history:
            costs, last = ("examples", "seconds", "processor_seconds"), self.history[-1]
            figures |= {name: last[name] for name in costs if name in last}
        return figures | {k: v for k, v in self.metrics.items() if k not in figures}

    @cached_property
    def setup(self) -> dict[str, Any]:
        """All that decided the run, apart from its seed."""
        skipped = {"format", "pellucid", "seed", "settings"}
        setup = self.run.record.model_dump(mode="json", exclude=skipped, exclude_none=True)
        setup |= flatten(self.run.recipe.dump())
        if not self.run.finished:
            setup["stopped at step"] = self.run.step
        return {name: _brief(value) for name, value in setup.items()}


@dataclass
class Group:
    entries: list[Entry]
    label: str = ""

    @property
    def setup(self) -> dict[str, Any]:
        return self.entries[0].setup

    @cached_property
    def figures(self) -> dict[str, Spread]:
        figures = [entry.figures for entry in self.entries]
        return {
            name: Spread.of([own[name] for own in figures if name in own])
            for name in names_in(figures)
        }


def grouped(entries: Sequence[Entry]) -> list[Group]:
    """A second run of one seed is no new sample, so it goes in a group of its own."""
    seen, groups = Counter[tuple[str, int]](), dict[tuple[str, int], Group]()
    for entry in entries:
        setup = repr(sorted(entry.setup.items()))
        seen[setup, entry.run.record.seed] += 1
        groups.setdefault((setup, seen[setup, entry.run.record.seed]), Group([])).entries += [entry]
    _label(list(groups.values()))
    return list(groups.values())


def summaries(groups: Sequence[Group]) -> list[Summary]:
    names = differing(groups)
    return [
        Summary(
            label=group.label,
            runs=[entry.run.name for entry in group.entries],
            settings={name: group.setup.get(name) for name in names},
            figures=group.figures,
        )
        for group in groups
    ]


def differing(groups: Sequence[Group]) -> list[str]:
    setups = [group.setup for group in groups]
    return [name for name in names_in(setups) if len({repr(s.get(name)) for s in setups}) > 1]


def names_in(rows: Iterable[Mapping[str, object]]) -> list[str]:
    """Every name in any row, in the order that they first come."""
    return list(dict.fromkeys(name for row in rows for name in row))


def figure(value: float, digits: int = 4) -> str:
    """A number in few digits, which never rounds a near miss up to 1."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    while value < 1 and float(f"{value:.{digits}g}") == 1:
        digits += 1
    return f"{value:.{digits}g}"


def _brief(value: Any) -> Any:
    """A setting with parts of its own, such as a user's task, is known by its name and a hash."""
    if isinstance(value, dict):
        digest = hashlib.sha256(repr(value).encode()).hexdigest()
        return f"{value.get('name', '')}#{digest[:6]}"
    return typed(value)


def _label(groups: Sequence[Group]) -> None:
    """Name each group by its study and recipe, and what sets it apart from others of those."""
    kinds = [name for name in ("study", "recipe") if name in differing(groups)]
    families = dict[tuple[str, ...], list[Group]]()
    for group in groups:
        families.setdefault(tuple(group.setup[name] for name in kinds), []).append(group)
    for kind, family in families.items():
        names = differing(family)
        for group in family:
            own = spell({name: group.setup[name] for name in names if name in group.setup})
            group.label = " ".join([*kind, own]).strip() or group.setup["study"]
    # Runs that are alike in every setting go by their names, and failing that by number.
    for marks in ([group.entries[0].run.name for group in groups], range(1, len(groups) + 1)):
        uses = Counter(group.label for group in groups)
        for group, mark in zip(groups, marks, strict=True):
            if uses[group.label] > 1:
                group.label += f" ({mark})"
