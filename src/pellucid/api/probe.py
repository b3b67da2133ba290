"""Reading a task's hidden state from a model's activations."""

import copy
from typing import Any

from pellucid import studies
from pellucid.api.runs import RunLike, load_finite
from pellucid.core.errors import InputError
from pellucid.core.results import Probing
from pellucid.core.settings import typed_options
from pellucid.studies.choosing import StudyLike
from pellucid.training.devices import pick_device


def probe(
    run: RunLike, *, study: StudyLike | None = None, device: str = "cpu", **options: Any
) -> Probing:
    """Find the task's hidden state in each layer: its rule's variables, or a game's board.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        study: The run's task, if it is the user's own: its file, or what `pellucid.task` made.
        device: Where the model runs: `"cpu"`, `"cuda"` or `"mps"`. Probes are fitted on the CPU.
        options: The study's own, such as `variables` or `games`.
    """
    run = load_finite(run, study)
    read_state = studies.get(run.record.study).probe
    if read_state is None:
        raise InputError(f"{run.name} has no hidden state to probe; try `pellucid explain`")
    options = typed_options(read_state, options)
    if (place := pick_device(device)).type != "cpu":
        run = copy.copy(run)  # The caller's model stays where it is.
        run.model = copy.deepcopy(run.model).to(place)
    return read_state(run, **options)
