"""What can be done with a trained model: evaluate, predict, probe and explain.

Each function passes the options that it does not know on to the run's study, and takes `study`
as `load` does.
"""

import time
from pathlib import Path
from typing import Any

import torch

from pellucid import studies
from pellucid.api.pages import Page, page_path
from pellucid.api.runs import RunLike, load_finite
from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation, Prediction
from pellucid.core.run import REPORT, Run
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike
from pellucid.studies.study import Probing


class Explanation(Page):
    metrics: dict[str, float]


@torch.no_grad()
def evaluate(
    run: RunLike, data: str | Path | None = None, *, study: StudyLike | None = None, **options: Any
) -> Evaluation:
    """Score a model on a file or folder, or on its task's own test inputs."""
    run = load_finite(run, study)
    options = typed_options(run.task.evaluate, options)
    path = None if data is None else Path(data).expanduser()
    if path and not path.exists():
        raise InputError(f"{path} does not exist; check --data")
    began = time.perf_counter()
    evaluation = run.task.evaluate(run.model, path, **options)
    evaluation.seconds = time.perf_counter() - began
    return evaluation


@torch.no_grad()
def predict(
    run: RunLike, /, *inputs: object, study: StudyLike | None = None, **options: Any
) -> Prediction:
    """Answer one input, given as it would be typed or as the task's own values."""
    run = load_finite(run, study)
    options = typed_options(run.task.predict, options)
    return run.task.predict(run.model, [_word(value) for value in inputs], **options)


def probe(run: RunLike, *, study: StudyLike | None = None, **options: Any) -> Probing:
    """Read the task's hidden state, such as a game's board, from each layer's activations."""
    run = load_finite(run, study)
    read_state = studies.get(run.record.study).probe
    if read_state is None:
        raise InputError(f"{run.name} has no hidden state to probe; try `pellucid explain`")
    return read_state(run, **typed_options(read_state, options))


def explain(
    run: RunLike, out: str | Path | None = None, *, study: StudyLike | None = None, **options: Any
) -> Explanation:
    """Write the model's report: in its run folder, or if that is read-only in the current one."""
    run = load_finite(run, study)
    path = page_path(out, _report_path(run))
    write_report = studies.get(run.record.study).explain
    if options.get("input") is not None:
        options["input"] = _word(options["input"])
    options = typed_options(write_report, options)
    with torch.no_grad():
        report = write_report(run, **options)
    return Explanation(report=report.save(path), metrics=report.metrics)


def _report_path(run: Run) -> Path:
    """A model that was edited in memory does not take the place of the stored one's report."""
    usual = Path(f"{run.folder.resolve().name}.html") if run.read_only else run.folder / REPORT
    return usual if run.is_saved() else usual.with_stem(f"{usual.stem}-edited")


def _word(value: object) -> str:
    """A value as it would be typed."""
    if isinstance(value, int) and not isinstance(value, bool):
        import gmpy2  # `str` refuses an integer of more than 4,300 digits.

        return gmpy2.mpz(value).digits()
    value = value.tolist() if hasattr(value, "tolist") else value
    return " ".join(map(_word, value)) if isinstance(value, list | tuple) else str(value)
