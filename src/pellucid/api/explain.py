"""Writing a model's report."""

from pathlib import Path
from typing import Any

import torch

from pellucid import studies
from pellucid.api.pages import Page, page_path
from pellucid.api.predict import as_typed
from pellucid.api.runs import RunLike, load_finite
from pellucid.core.run import REPORT, Run
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike


class Explanation(Page):
    metrics: dict[str, float]


def explain(
    run: RunLike, out: str | Path | None = None, *, study: StudyLike | None = None, **options: Any
) -> Explanation:
    """Write the model's report.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        out: The page. The default is in the run's folder or, if that is read-only, the current one.
        study: The run's task, if it is the user's own: its file, or what `pellucid.task` made.
        options: The study's own, such as the `input` to look into.
    """
    run = load_finite(run, study)
    path = page_path(out, _report_path(run))
    write_report = studies.get(run.record.study).explain
    if options.get("input") is not None:
        options["input"] = as_typed(options["input"])
    options = typed_options(write_report, options)
    with torch.no_grad():
        report = write_report(run, **options)
    return Explanation(report=report.save(path), metrics=report.metrics)


def _report_path(run: Run) -> Path:
    """A model that was edited in memory does not take the place of the stored one's report."""
    usual = Path(f"{run.folder.resolve().name}.html") if run.read_only else run.folder / REPORT
    return usual if run.is_saved() else usual.with_stem(f"{usual.stem}-edited")
