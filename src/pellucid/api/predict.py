"""Asking a model about one input."""

from typing import Any

import torch

from pellucid.api.any_model import AnyModel, as_run
from pellucid.api.runs import finite
from pellucid.core.results import Prediction
from pellucid.core.run import Run
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike


@torch.no_grad()
def predict(
    run: AnyModel, /, *inputs: object, study: StudyLike | Run | None = None, **options: Any
) -> Prediction:
    """Answer one input.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned; or an
            edited model, a circuit, or any callable from tokens to logits.
        inputs: The input, as it would be typed or as the task's own values.
        study: The task, unless the run has it: its file, what `pellucid.task` made, a study's
            name, or another open run.
        options: The task's own.
    """
    run = finite(as_run(run, study))
    options = typed_options(run.task.predict, options)
    return run.task.predict(run.model, [as_typed(value) for value in inputs], **options)


def as_typed(value: object) -> str:
    """A value as it would be typed."""
    if isinstance(value, int) and not isinstance(value, bool):
        import gmpy2  # `str` refuses an integer of more than 4,300 digits.

        return gmpy2.mpz(value).digits()
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        return str(value)
    has_lists = any(isinstance(item, list | tuple) for item in value)
    return ("\t" if has_lists else " ").join(map(as_typed, value))
