"""One report for several runs: their final figures, their curves, and how they differ."""

from collections.abc import Sequence

import numpy as np

from pellucid.core.results import counted
from pellucid.core.run import weights_hash
from pellucid.report.blocks import Prose, Row, Section, Stepper, Table
from pellucid.report.charts import STYLES, Band, Bands
from pellucid.report.page import Block, Report
from pellucid.report.sections import is_steep, metric_title
from pellucid.sweeps import lengths
from pellucid.sweeps.differences import differences
from pellucid.sweeps.groups import Entry, Group, differing, figure, names_in

_AXES = {"examples": "Against examples", "seconds": "Against time"}
_MOST_POINTS = 200


def comparison(groups: Sequence[Group], extras: Sequence[Block] = ()) -> Report:
    if not groups:
        return Report("Comparison")
    entries = [entry for group in groups for entry in group.entries]
    studies = dict.fromkeys(entry.run.record.study for entry in entries)
    counts = f"{counted(len(entries), 'run')} in {counted(len(groups), 'group')}"
    blocks = [_what_differs(groups), _final_figures(groups), *extras]
    if by_length := lengths.measure(groups):
        blocks.append(lengths.section(by_length))
    blocks += [_curves(groups), _each_run(groups)]
    return Report("Comparison", f"{', '.join(studies)} · {counts}", blocks)


def _final_figures(groups: Sequence[Group]) -> Section:
    names = names_in(group.figures for group in groups)
    columns = [[len(group.entries), *(_cell(group, name) for name in names)] for group in groups]
    notes = ["`examples` and `seconds` are of training."]
    if "processor_seconds" in names:
        notes.append("`processor_seconds` adds up its threads, and leaves out time spent waiting.")
    if any(len(group.entries) > 1 for group in groups):
        notes.append(
            "A group's runs differ only in seed. Each figure is their mean ± their standard "
            "deviation, which is left out where they all agree."
        )
    if "search.failures" in names:
        notes.append("`search` figures come from a search, which guarantees nothing.")
    if "probe.layer" in names:
        notes.append("`probe` figures are of each run's best layer.")
    table = _upright(groups, "figure", ["runs", *names], columns)
    return Section("Final figures", [table, Prose(" ".join(notes)), _scored_on(groups)])


def _cell(group: Group, name: str) -> str | None:
    if not (spread := group.figures.get(name)):
        return None
    unbroken = str(spread).replace(" ", "\N{NO-BREAK SPACE}")
    return unbroken + (f" (of {spread.n})" if spread.n < len(group.entries) else "")


def _scored_on(groups: Sequence[Group]) -> Block:
    sources = {
        group.label: "; ".join(dict.fromkeys(entry.scored for entry in group.entries))
        for group in groups
    }
    if len(distinct := set(sources.values())) == 1:
        return Prose(f"Scored on {distinct.pop()}.")
    caption = "The groups were not all scored on the same inputs"
    return Table(["group", "scored on"], list(sources.items()), caption)


def _upright(
    groups: Sequence[Group], kind: str, names: Sequence[str], values: Sequence[Sequence[object]]
) -> Table:
    """Each group's values, with whichever of the groups and the names are more down the page."""
    labels = [group.label for group in groups]
    if len(groups) > min(len(names), 6):
        rows = [[label, *own] for label, own in zip(labels, values, strict=True)]
        return Table(["group", *names], rows)
    return Table([kind, *labels], list(zip(names, *values, strict=True)))


def _what_differs(groups: Sequence[Group]) -> Section:
    """The sentences name runs, so they go in a table's cells, which read no markup."""
    sentences = differences(groups)
    blocks: list[Block] = [Table(["in", "how"], list(sentences.items()))] if sentences else []
    names = differing(groups)
    if not names:
        blocks.append(Prose("Every run has the same settings."))
    values = [
        [
            group.hardware,
            group.torch or "not recorded",
            *(str(group.setup.get(n, "")) for n in names),
        ]
        for group in groups
    ]
    blocks.append(_upright(groups, "setting", ["hardware", "PyTorch", *names], values))
    return Section("What differs", blocks)


def _each_run(groups: Sequence[Group]) -> Section:
    names = names_in(group.figures for group in groups)
    has_groups = any(len(group.entries) > 1 for group in groups)
    rows = [
        [
            entry.name,
            *([group.label] if has_groups else []),
            str(entry.run.record.seed),
            weights_hash(entry.run.model)[:8],
            *(figure(entry.figures[name]) if name in entry.figures else None for name in names),
            entry.run.name,
        ]
        for group in groups
        for entry in group.entries
    ]
    columns = ["run", *(["group"] if has_groups else []), "seed", "weights", *names, "opened from"]
    return Section("Each run", [Table(columns, rows)])


def _curves(groups: Sequence[Group]) -> Section:
    drawn = groups[:STYLES]
    rows = (row for group in drawn for entry in group.entries for row in entry.history)
    metrics = [name for name in names_in(rows) if name not in ("step", "processor_seconds", *_AXES)]
    if not metrics:
        return Section("Training", [Prose("These runs hold no record of training.")])
    frames = {
        label: Row([_chart(drawn, axis, metric) for metric in metrics])
        for axis, label in _AXES.items()
    }
    notes = ["Times are by the clock, on whatever hardware each run had."]
    if "hardware" in differences(drawn):
        notes.append("**That is not known to be the same for all, so go by examples.**")
    if any(len(group.entries) > 1 for group in drawn):
        notes.append(
            "A line is the mean over seeds, and its band runs from the lowest to the highest. "
            "A run that ended early keeps its last value."
        )
    if len(drawn) < len(groups):
        notes.append(f"Only the first {len(drawn)} of {len(groups):,} groups are drawn.")
    return Section("Training", [Stepper(frames), Prose(" ".join(notes))])


def _chart(groups: Sequence[Group], axis: str, metric: str) -> Bands:
    lines = {group.label: band(group.entries, axis, metric) for group in groups}
    values = np.hstack([np.array([line.low, line.high]) for line in lines.values() if line])
    log_y = "loss" in metric and is_steep(values)
    ends = [np.max(line.x) for line in lines.values() if line]
    log_x = bool(max(ends) > 10 * min(ends) > 0)  # Or a short run is lost beside a long one.
    title = metric_title(metric)
    return Bands(lines, log_x=log_x, log_y=log_y, title=title, x_label=axis, size=(4.4, 2.8))


def band(entries: Sequence[Entry], axis: str, metric: str) -> Band | None:
    """The runs' curves at the longest one's points, from where all of them have begun."""
    logged = ([(row[axis], row[metric]) for row in e.history if metric in row] for e in entries)
    if not (curves := [np.array(points, float).T for points in logged if points]):
        return None
    x = max((xs for xs, _ in curves), key=lambda xs: xs[-1])
    x = x[x >= max(xs[0] for xs, _ in curves)]
    x = x[np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int)]
    ys = np.array([np.interp(x, *curve) for curve in curves])
    return Band(x, ys.mean(0), ys.min(0), ys.max(0))
