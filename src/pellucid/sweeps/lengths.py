"""Accuracy against length, for groups of runs side by side."""

from collections.abc import Sequence

import numpy as np

from pellucid.analysis import lengths
from pellucid.analysis.lengths import BASELINE, Lengths
from pellucid.report import Prose, Row, Section
from pellucid.report.charts import STYLES, Band, Bands
from pellucid.sweeps.groups import Group
from pellucid.tasks.token_task import TokenTask


def measure(groups: Sequence[Group]) -> dict[str, list[Lengths]]:
    """For each of the `groups` that can be drawn, its runs whose task has varying lengths."""
    found = {}
    for group in groups[: STYLES - 1]:
        runs = [entry.run for entry in group.entries if isinstance(entry.run.task, TokenTask)]
        if own := [each for each in map(lengths.measure, runs) if each]:
            found[group.label] = own
    return found


def section(found: dict[str, list[Lengths]]) -> Section:
    every = [each for own in found.values() for each in own]
    lines = {label: _band([each.accuracy for each in own]) for label, own in found.items()}
    lines[BASELINE] = _band([max((each.baseline for each in every), key=len)])
    shared = max(each.trained[0] for each in every), min(each.trained[-1] for each in every)
    words = (
        "Every run was trained on the lengths that are shaded. A line is the mean over seeds, and "
        "its band runs from the lowest to the highest."
    )
    for label, own in found.items():
        if own[0].obstacle:
            words += f" The line of `{label}` ends early: {own[0].obstacle}."
    chart = Bands(
        lines, shaded=shared, title="Accuracy against length", x_label="length", size=(5.2, 3)
    )
    return Section("Shorter and longer inputs", [Row([chart]), Prose(words)])


def _band(curves: Sequence[dict[int, float]]) -> Band:
    x = [length for length in curves[0] if all(length in curve for curve in curves)]
    ys = np.array([[curve[length] for length in x] for curve in curves])
    return Band(x, ys.mean(0), ys.min(0), ys.max(0))
