"""Writing a model's report."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pellucid import analysis, studies
from pellucid.analysis import formation
from pellucid.api.pages import Page, page_path
from pellucid.api.predict import as_typed
from pellucid.api.runs import RunLike, finite, load_finite
from pellucid.core.errors import unknown
from pellucid.core.run import REPORT, Run
from pellucid.core.settings import typed_options
from pellucid.report.figures import figures_folder, save_figures
from pellucid.studies.choosing import StudyLike
from pellucid.training.measures import Measure, MeasureLike, as_measure

_MEASURED = (
    "ablation",
    "attribution",
    "circuit",
    "frequencies",
    "heads",
    "lengths",
    "neurons",
    "patching",
    "variables",
)


class Explanation(Page):
    metrics: dict[str, float]
    figures: list[Path] = []
    """The PDF and CSV files, if any were asked for."""

    def __str__(self) -> str:
        also = (
            f", and {len(self.figures)} files in {self.figures[0].parent}" if self.figures else ""
        )
        return super().__str__() + also


def explain(
    run: RunLike,
    out: str | Path | None = None,
    *,
    study: StudyLike | None = None,
    step: int | None = None,
    over_training: Sequence[MeasureLike] | MeasureLike = (),
    figures: str | Path | None = None,
    **options: Any,
) -> Explanation:
    """Write the model's report.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        out: The page. The default is in the run's folder or, if that is read-only, the current one.
        study: The run's task, if it is the user's own: its file, or what `pellucid.task` made.
        step: Explain the snapshot from this step of training, in `report-step-N.html`.
        over_training: Measures to plot over the run's snapshots. Each is the name of a module of
            `pellucid.analysis`, a function of a run, or a file that defines one as `measure`.
        figures: A folder in which also to write each chart as PDF, and each table as CSV.
        options: The study's own, such as the `input` to look into.
    """
    run = load_finite(run, study)
    path = page_path(out, _report_path(run, step))
    folder = None if figures is None else figures_folder(figures)
    run = run if step is None else finite(run.at_step(step))
    write_report = studies.get(run.record.study).explain
    if options.get("input") is not None:
        options["input"] = as_typed(options["input"])
    options = typed_options(write_report, options)
    formed = [
        formation.section(formation.measure(run, measure), f"Over training: {name}")
        for name, measure in _measures(over_training)
    ]
    with torch.no_grad():
        report = write_report(run, **options)
    report.blocks += formed
    report.save(path)
    written = save_figures(report.blocks, folder) if folder else []
    return Explanation(report=path, metrics=report.metrics, figures=written)


def _measures(given: Sequence[MeasureLike] | MeasureLike) -> list[tuple[str, Measure]]:
    """Each with its name. All are found before any is taken."""
    found = []
    for one in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        if isinstance(one, str) and not one.lower().endswith(".py"):
            if one.lower() not in _MEASURED:
                raise unknown("measure", one, _MEASURED)
            one = getattr(analysis, one.lower())
        name = Path(one).stem if isinstance(one, str | PathLike) else getattr(one, "__name__", "")
        found.append((name.rpartition(".")[2].strip("<>") or "a measure", as_measure(one)))
    return found


def _report_path(run: Run, step: int | None) -> Path:
    """Neither a snapshot nor an edited model takes the place of the stored model's report."""
    usual = Path(f"{run.folder.resolve().name}.html") if run.read_only else run.folder / REPORT
    if step not in (None, run.step):
        return usual.with_stem(f"{usual.stem}-step-{step}")
    return usual if run.is_saved() else usual.with_stem(f"{usual.stem}-edited")
