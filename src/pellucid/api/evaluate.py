"""Scoring a model."""

import time
from pathlib import Path
from typing import Any

import torch

from pellucid.api.any_model import AnyModel, as_run
from pellucid.api.runs import finite
from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation
from pellucid.core.run import Run
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike
from pellucid.training.devices import lent_to, pick_device


@torch.no_grad()
def evaluate(
    run: AnyModel,
    data: str | Path | None = None,
    *,
    study: StudyLike | Run | None = None,
    device: str = "cpu",
    **options: Any,
) -> Evaluation:
    """Score a model.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned; or an
            edited model, a circuit, or any callable from tokens to logits.
        data: A file or folder to score, in place of the task's own test inputs.
        study: The task, unless the run has it: its file, what `pellucid.task` made, a study's
            name, or another open run.
        device: Where the model runs: `"cpu"`, `"cuda"` or `"mps"`.
        options: The task's own, such as `examples`, `seed` and `length`.
    """
    run = finite(as_run(run, study))
    options = typed_options(run.task.evaluate, options)
    path = None if data is None else Path(data).expanduser()
    if path and not path.exists():
        raise InputError(f"{path} does not exist; check --data")
    model = lent_to(pick_device(device), run.model)
    began = time.perf_counter()
    evaluation = run.task.evaluate(model, path, **options)
    evaluation.seconds = time.perf_counter() - began
    return evaluation
