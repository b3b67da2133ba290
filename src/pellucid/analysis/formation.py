"""Any measure, taken of each of a run's snapshots, and drawn over training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar
from pellucid.core.run import Run
from pellucid.interp import Labelled
from pellucid.report import Curve, Prose, Row, Section
from pellucid.report.charts import STYLES
from pellucid.training.measures import MeasureLike, as_measure, take


@dataclass(frozen=True)
class Formation:
    steps: list[int]
    lines: dict[str, list[float]]
    """Each of the measure's numbers at each step, or NaN where it had none."""

    def labelled(self) -> Labelled:
        """For arithmetic, and for `to_frame`."""
        values = torch.tensor(list(self.lines.values())).view(len(self.lines), len(self.steps))
        names = {"measure": list(self.lines), "step": [str(step) for step in self.steps]}
        return Labelled(values, ("measure", "step"), names)

    def curve(self, names: Sequence[str] = (), title: str = "") -> Curve:
        """These lines, or all. Steps that double are drawn on a logarithmic scale."""
        lines = {name: self.lines[name] for name in names or self.lines}
        doubles = self.steps[0] > 0 and 4 * np.median(self.steps) < self.steps[-1]
        return Curve(self.steps, lines, log_x=bool(doubles), title=title, x_label="step")

    def _repr_html_(self) -> str:
        return section(self)._repr_html_()


def steps_of(run: Run) -> list[int]:
    """Those of its snapshots so far, and its own."""
    return [*(step for step in run.snapshot_steps() if step < run.step), run.step]


def measure(run: Run, what: MeasureLike, steps: Sequence[int] | None = None) -> Formation:
    """Take a measure of the run as it was at each step.

    Args:
        run: A run that has snapshots.
        what: A module of `pellucid.analysis`; or a function of a run that returns a number, or
            numbers by name; or a file that defines one as `measure`.
        steps: Which snapshots. The default is all, and then the run as it is.
    """
    function, chosen = as_measure(what), steps_of(run) if steps is None else sorted(steps)
    if len(chosen) < 2:
        raise InputError(
            f"{run.name} has no earlier weights to measure; train with --train.snapshots 20"
        )
    rows = []
    with progress_bar("Measuring snapshots", len(chosen)) as show:
        for step in chosen:
            rows.append(take(function, run.at_step(step)))
            show(len(rows))
    names = dict.fromkeys(name for row in rows for name in row)
    return Formation(chosen, {name: [row.get(name, np.nan) for row in rows] for name in names})


def section(found: Formation, title: str = "Over training") -> Section:
    """Numbers whose names start with the same word share a chart."""
    if not found.lines:
        return Section(title, [Prose("The measure found nothing at any step.")])
    groups = defaultdict(list)
    for name in found.lines:
        groups[name.partition("_")[0]].append(name)
    charts = [
        found.curve(names[start : start + STYLES], _shared_words(names))
        for names in groups.values()
        for start in range(0, len(names), STYLES)
    ]
    words = (
        f"The same measure, taken of the weights at {len(found.steps)} steps of training, from "
        f"{found.steps[0]:,} to {found.steps[-1]:,}."
    )
    return Section(title, [Prose(words), Row(charts)])


def _shared_words(names: Sequence[str]) -> str:
    columns = zip(*(name.split("_") for name in names), strict=False)
    return " ".join(words[0] for words in columns if len(set(words)) == 1).capitalize()
