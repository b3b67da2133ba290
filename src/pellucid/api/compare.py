"""Several runs side by side."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from pellucid import studies
from pellucid.api.evaluate import evaluate
from pellucid.api.pages import Page, page_path
from pellucid.api.runs import RunLike, finite, load
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar, say
from pellucid.core.run import Run
from pellucid.report import Block
from pellucid.studies.choosing import StudyLike
from pellucid.sweeps.comparison import comparison
from pellucid.sweeps.differences import differences
from pellucid.sweeps.groups import Entry, Summary, grouped, names_in, summaries

FAILURES = ("verify.failures", "search.failures")
_PRINTED_FIGURES = 3


class Comparison(Page):
    differences: list[str]
    """Each way in which the runs were not on equal terms."""
    groups: list[Summary]
    """The runs that differ only in seed, with each figure's mean and spread."""

    def __str__(self) -> str:
        lines = "".join(f"  {sentence}\n" for sentence in self.differences)
        opening = f"What differs:\n{lines}\n" if lines else ""
        return opening + _table(self.groups) + super().__str__()


def compare(
    *runs: RunLike | Iterable[RunLike],
    out: str | Path | None = None,
    study: StudyLike | None = None,
    data: str | Path | None = None,
) -> Comparison:
    """Score some runs, and write one report on them all.

    Args:
        runs: The runs, or lists of them.
        out: The page. The default is `comparison.html`.
        study: Their task, if it is the user's own.
        data: A file or folder to score, in place of the task's own test inputs.
    """
    path = page_path(out, Path("comparison.html"))
    lists = ([given] if isinstance(given, Run | str | PathLike) else given for given in runs)
    opened: dict[object, Run] = {}
    for name in (name for names in lists for name in names):
        run = finite(load(name, study))
        # A folder that is named twice counts once. Two open copies may differ in memory.
        opened.setdefault(id(name) if isinstance(name, Run) else run.folder.resolve(), run)
    if not opened:
        raise InputError("there is nothing to compare; give some runs")
    entries = []
    with progress_bar("Scoring", len(opened)) as show:
        for run in opened.values():
            entries.append(_scored(run, data))
            show(len(entries))
    return write_comparison(entries, path)


def write_comparison(
    entries: Sequence[Entry], path: Path, first: Sequence[Block] = (), by_settings: bool = False
) -> Comparison:
    """The report, with `first` at its top and the blocks that each study adds for its own runs.

    `by_settings` is as for `grouped`.
    """
    groups, extras = grouped(entries, by_settings), list[Block]()
    for name in dict.fromkeys(entry.run.record.study for entry in entries):
        own = {entry.name: entry.run for entry in entries if entry.run.record.study == name}
        if more := studies.get(name).compare:
            extras += more(own)
    report = comparison(groups, extras)
    report.blocks[:0] = first
    return Comparison(
        report=report.save(path),
        differences=list(differences(groups).values()),
        groups=summaries(groups),
    )


def _scored(run: Run, data: str | Path | None) -> Entry:
    try:
        evaluation = evaluate(run, data)
    except InputError as error:
        if data:
            raise
        say(f"{run.name} was not scored: {error}")
        return Entry(run, {}, f"nothing: {error}")
    return Entry(run, evaluation.metrics, evaluation.scope)


def _table(groups: Sequence[Summary]) -> str:
    """The figures that fit a terminal: the first of each kind. The report has them all."""
    names = names_in(group.figures for group in groups)
    costs = ("parameters", "examples", "seconds", "processor_seconds")
    metrics = [name for name in names if name not in costs and "." not in name]
    probed = [name for name in names if name.startswith("probe.")]
    checks = [name for name in names if name in (*FAILURES, *probed[:1])]
    spent = [name for name in names if name in ("examples", "seconds")]
    shown = [*spent, *metrics[:_PRINTED_FIGURES], *checks]
    rows = [["group", "runs", *shown]]
    for group in groups:
        cells = [group.label, len(group.runs), *(group.figures.get(name, "") for name in shown)]
        rows.append([str(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
