"""A user's own measure of a model, taken while it trains or from its snapshots."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pellucid.core.errors import InputError
from pellucid.core.progress import say
from pellucid.core.run import Run
from pellucid.tasks.task_file import run_file
from pellucid.tasks.user_code import aside, file_of, raised

Measure = Callable[[Run], Any]
"""Gives a number, numbers by name, a value that has those as its `metrics`, or None."""
MeasureLike = Measure | str | PathLike[str]


def as_measure(given: MeasureLike) -> Measure:
    """The function itself, or the function `measure` of a module or of a file, which is run."""
    if isinstance(given, str | PathLike):
        found = run_file(Path(given).expanduser()).get("measure")
    else:
        found = given if callable(given) else getattr(given, "measure", None)
    if not callable(found):
        raise InputError(f"{given} is no measure; write `def measure(run)`, which returns a number")
    return found


def take(measure: Measure, run: Run) -> dict[str, float]:
    """The measure's numbers by name. One that is NaN or infinite is left out."""
    name = getattr(measure, "__name__", "")
    name = name if name.isidentifier() else "measure"
    try:
        with aside(), torch.enable_grad():
            found = measure(run)
    except (Exception, SystemExit) as error:
        problem = raised(error, file_of(measure))
        raise InputError(f"at step {run.step:,}, the measure {problem}; mend it") from error
    if found is None:
        return {}
    found = found.metrics if hasattr(found, "metrics") else found
    try:
        with torch.no_grad():
            named = found.items() if isinstance(found, Mapping) else [(name, found)]
            numbers = {str(key): float(value) for key, value in named}
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"the measure returned a {type(found).__name__} that is not one number; return a "
            "number, or a dict of numbers by name"
        ) from None
    return {key: value for key, value in numbers.items() if math.isfinite(value)}


class OwnMeasure:
    """Adds a measure to each line of a training's log, and cannot change or stop that training."""

    def __init__(self, given: MeasureLike, run: Run) -> None:
        self._measure, self._has_failed = as_measure(given), False
        self._on_a_copy(run, run.step)  # One that cannot work is refused before any training.

    def added_to(self, row: dict[str, float], run: Run) -> dict[str, float]:
        try:
            numbers = self._on_a_copy(run, int(row["step"]))
        except InputError as error:
            if not self._has_failed:
                say(f"Training goes on, and logs the measure wherever it works: {error}.")
            self._has_failed = True
            return row
        return row | {f"own_{name}" if name in row else name: x for name, x in numbers.items()}

    def _on_a_copy(self, run: Run, step: int) -> dict[str, float]:
        with torch.random.fork_rng(devices=[]):
            return take(self._measure, replace(run, model=copy.deepcopy(run.model), step=step))
