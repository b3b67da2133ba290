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

from pellucid.core.machines import hardware
from pellucid.core.run import Run
from pellucid.sweeps.grid import flatten, spell, typed

DATA_DIGEST = "data_digest"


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
    hardware: str
    figures: dict[str, Spread]


@dataclass
class Entry:
    """A run, with its final figures."""

    run: Run
    metrics: Mapping[str, float]
    scored: str
    """What the metrics are of, or why there are none."""
    name: str = ""
    """What the run is called throughout a comparison. `grouped` gives it."""

    @property
    def hardware(self) -> str:
        return hardware(self.run.record.machines)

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
        """All that decided the run, apart from its seed and its machines."""
        skipped = {"format", "pellucid", "seed", "settings", "machines"}
        setup = self.run.record.model_dump(mode="json", exclude=skipped, exclude_none=True)
        if digest := self.run.task.seen.digest():
            setup[DATA_DIGEST] = digest[:8]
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

    @property
    def hardware(self) -> str:
        return "; ".join(dict.fromkeys(entry.hardware for entry in self.entries))

    @property
    def torch(self) -> str:
        """The versions of PyTorch that trained its runs, as far as they were recorded."""
        machines = (machine for entry in self.entries for machine in entry.run.record.machines)
        return ", ".join(dict.fromkeys(machine.torch for machine in machines if machine.torch))

    @cached_property
    def figures(self) -> dict[str, Spread]:
        figures = [entry.figures for entry in self.entries]
        return {
            name: Spread.of([own[name] for own in figures if name in own])
            for name in names_in(figures)
        }


def grouped(entries: Sequence[Entry], by_settings: bool = False) -> list[Group]:
    """Group the runs, and name them and their groups. A run that is alone shares its group's name.

    A second run of one seed is no new sample, so it goes in a group of its own.

    Args:
        entries: The runs.
        by_settings: Name groups by their settings even if each is one run, which is otherwise
            named by its folder.
    """
    seen, groups = Counter[tuple[str, int]](), dict[tuple[str, int], Group]()
    for entry in entries:
        setup = repr(sorted(entry.setup.items()))
        seen[setup, entry.run.record.seed] += 1
        groups.setdefault((setup, seen[setup, entry.run.record.seed]), Group([])).entries += [entry]
    _name(entries)
    found = list(groups.values())
    if by_settings or len(found) < len(entries):
        _label(found)
    for group in found:
        if len(group.entries) == 1:
            group.label = group.entries[0].name = group.label or group.entries[0].name
    return found


def summaries(groups: Sequence[Group]) -> list[Summary]:
    names = differing(groups)
    return [
        Summary(
            label=group.label,
            runs=[entry.run.name for entry in group.entries],
            settings={name: group.setup.get(name) for name in names},
            hardware=group.hardware,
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


def _name(entries: Sequence[Entry]) -> None:
    """A run goes by its folder's name, or by its path if that is shared, or else by number."""
    for entry in entries:
        entry.name = entry.run.name if entry.run.shipped else entry.run.folder.resolve().name
    for entry in _clashing(entries):
        entry.name = entry.run.name
    for number, entry in enumerate(_clashing(entries), 1):
        entry.name += f" ({number})"


def _clashing(entries: Sequence[Entry]) -> list[Entry]:
    uses = Counter(entry.name for entry in entries)
    return [entry for entry in entries if uses[entry.name] > 1]


def _label(groups: Sequence[Group]) -> None:
    """Name each group by its study and recipe, and what sets it apart from others of those."""
    kinds = [name for name in ("study", "recipe") if name in differing(groups)]
    families = dict[tuple[str, ...], list[Group]]()
    for group in groups:
        families.setdefault(tuple(group.setup[name] for name in kinds), []).append(group)
    for kind, family in families.items():
        names = differing(family)
        names = [name for name in names if name != DATA_DIGEST] or names  # It says the least.
        for group in family:
            own = spell({name: group.setup[name] for name in names if name in group.setup})
            group.label = " ".join([*kind, own]).strip() or group.setup["study"]
    # Groups that are alike in every setting add the name of their first run.
    uses = Counter(group.label for group in groups)
    for group in groups:
        if uses[group.label] > 1:
            group.label += f" ({group.entries[0].name})"
