"""Asking a model about one input."""

from typing import Any

import torch

from pellucid.api.runs import RunLike, load_finite
from pellucid.core.results import Prediction
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike


@torch.no_grad()
def predict(
    run: RunLike, /, *inputs: object, study: StudyLike | None = None, **options: Any
) -> Prediction:
    """Answer one input.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        inputs: The input, as it would be typed or as the task's own values.
        study: The run's task, if it is the user's own: its file, or what `pellucid.task` made.
        options: The task's own.
    """
    run = load_finite(run, study)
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
    has_lists = any(isinstance(item, list | tuple) and item for item in value)
    return ("\t" if has_lists else " ").join(map(as_typed, value))
