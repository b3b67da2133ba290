"""Scoring a model."""

import time
from pathlib import Path
from typing import Any

import torch

from pellucid.api.runs import RunLike, load_finite
from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike


@torch.no_grad()
def evaluate(
    run: RunLike, data: str | Path | None = None, *, study: StudyLike | None = None, **options: Any
) -> Evaluation:
    """Score a model.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        data: A file or folder to score, in place of the task's own test inputs.
        study: The run's task, if it is the user's own: its file, or what `pellucid.task` made.
        options: The task's own, such as `examples`, `seed` and `length`.
    """
    run = load_finite(run, study)
    options = typed_options(run.task.evaluate, options)
    path = None if data is None else Path(data).expanduser()
    if path and not path.exists():
        raise InputError(f"{path} does not exist; check --data")
    began = time.perf_counter()
    evaluation = run.task.evaluate(run.model, path, **options)
    evaluation.seconds = time.perf_counter() - began
    return evaluation
