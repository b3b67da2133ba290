"""Going on with a training."""

import copy
from os import fspath
from pathlib import Path

from torch import nn

from pellucid.api.runs import (
    RunLike,
    assemble,
    known_module,
    locate,
    named_study,
    require_takes_module,
)
from pellucid.api.train import Trained, finish, ready_trainer
from pellucid.core.errors import InputError
from pellucid.core.run import CHECKPOINT, WEIGHTS, Run, read_record, read_weights, same_weights
from pellucid.studies.choosing import StudyLike
from pellucid.training.measures import MeasureLike


def resume(
    run: RunLike,
    *,
    study: StudyLike | None = None,
    model: nn.Module | None = None,
    steps: int | None = None,
    data: str | Path | None = None,
    device: str = "cpu",
    wandb: bool = False,
    measure: MeasureLike | None = None,
) -> Trained:
    """Go on with a run that stopped or, given more `steps` in all, with one that finished.

    Args:
        run: The run, which goes on from the checkpoint in its folder.
        study: The run's task, if it is the user's own.
        model: If it trains a module of the user's own, one like it, which is trained in place.
        steps: Its new length: any number from the steps that it has taken upwards.
        data: Where its training data is, if that has moved.
        device: `cpu`, `cuda` or `cuda:N`.
        wandb: Whether to log to Weights & Biases too.
        measure: As for `train`. A run stores no code, so give it again to go on logging it.
    """
    folder = locate(run)
    name = run.name if isinstance(run, Run) else fspath(run)
    record = read_record(folder)
    if (folder / WEIGHTS).exists() and not (folder / CHECKPOINT).exists():
        raise InputError(f"{name} has weights but no {CHECKPOINT} to go on from; train a new run")
    require_takes_module(folder, record, model)
    if model is None:
        model = _to_train_on(known_module(run), folder)
    opened = assemble(folder, record, named_study(run, study), model)
    if data is not None:
        if record.data is None and not opened.task.needs_data:
            raise InputError(f"{name} was trained without --data, so it must go on without")
        opened.record.data = opened.task.trained_on = Path(data).expanduser().resolve()
    before = opened.task.seen.digest()
    trainer = ready_trainer(opened, device, wandb, measure)
    if data is not None and before not in (None, opened.task.seen.digest()):
        raise InputError(
            f"{data} holds examples that {name} was not trained on; give the data that it had, or "
            "train a new run"
        )
    return finish(trainer, wandb, steps)


def _to_train_on(module: nn.Module | None, folder: Path) -> nn.Module | None:
    """The module that the run has trained so far, or a copy if the user has changed it since."""
    if module is None or not (folder / WEIGHTS).exists():
        return module
    unchanged = same_weights(module.state_dict(), read_weights(folder / WEIGHTS)[0])
    return module if unchanged else copy.deepcopy(module)
