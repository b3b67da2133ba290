"""Going on with a training."""

from pathlib import Path

from pellucid.api.runs import RunLike, assemble, locate, named_study
from pellucid.api.train import Trained, finish, ready_trainer
from pellucid.core.errors import InputError
from pellucid.core.run import CHECKPOINT, WEIGHTS, read_record
from pellucid.studies.choosing import StudyLike


def resume(
    run: RunLike,
    *,
    study: StudyLike | None = None,
    steps: int | None = None,
    data: str | Path | None = None,
    device: str = "cpu",
    wandb: bool = False,
) -> Trained:
    """Go on with a run that stopped or, given more `steps` in all, with one that finished.

    Args:
        run: The run, which goes on from the checkpoint in its folder.
        study: The run's task, if it is the user's own.
        steps: Its new length: any number from the steps that it has taken upwards.
        data: Where its training data is, if that has moved.
        device: `cpu`, `cuda` or `cuda:N`.
        wandb: Whether to log to Weights & Biases too.
    """
    folder = locate(run)
    record = read_record(folder)
    if (folder / WEIGHTS).exists() and not (folder / CHECKPOINT).exists():
        raise InputError(f"{run} has weights but no {CHECKPOINT} to go on from; train a new run")
    opened = assemble(folder, record, named_study(run, study))
    if data is not None:
        if record.data is None and not opened.task.needs_data:
            raise InputError(f"{run} was trained without --data, so it must go on without")
        opened.record.data = opened.task.trained_on = Path(data).expanduser().resolve()
    before = opened.task.seen.digest()
    trainer = ready_trainer(opened, device, wandb)
    if data is not None and before not in (None, opened.task.seen.digest()):
        raise InputError(
            f"{data} holds examples that {run} was not trained on; give the data that it had, or "
            "train a new run"
        )
    return finish(trainer, wandb, steps)
