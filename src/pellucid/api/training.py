"""Starting and resuming training."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pellucid import studies
from pellucid.api.runs import Made, RunLike, assemble, load, locate, named_study
from pellucid.api.using import Explanation, evaluate, explain
from pellucid.api.verifying import verify
from pellucid.core.errors import InputError
from pellucid.core.progress import is_leader
from pellucid.core.results import Interval, Result, metric_lines
from pellucid.core.run import CHECKPOINT, WEIGHTS, Record, Run, read_record
from pellucid.core.verdict import Verdict
from pellucid.studies.choosing import StudyLike, choose
from pellucid.training.logbook import import_wandb
from pellucid.training.trainer import Trainer

_RUNS = Path("runs")


class Trained(Made):
    steps: int
    examples: int
    parameters: int
    seconds: float
    """Training alone."""
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    scored: str
    """What the metrics are of."""

    def __str__(self) -> str:
        return (
            f"Trained {self.run}: {self.parameters:,} parameters, {self.steps:,} steps, "
            f"{self.seconds:.1f} s.\nScored {self.scored}.\n"
            + metric_lines(self.metrics, self.intervals)
        )


class Demo(Result):
    train: Trained
    verify: Verdict
    explain: Explanation

    @property
    def failed(self) -> bool:
        return self.verify.failed

    def __str__(self) -> str:
        return f"{str(self.train).splitlines()[0]}\n{self.verify}\n{self.explain}"


def train(
    study: StudyLike,
    recipe: str = "default",
    *,
    out: str | Path | None = None,
    seed: int = 0,
    steps: int | None = None,
    data: str | Path | None = None,
    device: str = "cpu",
    wandb: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Trained:
    """Train a model into a new run folder. `settings` is like `{"model.layers": 2}`."""
    _check_seed(seed)
    chosen, recipe = choose(study), recipe.lower()
    changes = {**(settings or {}), **({} if steps is None else {"train.steps": steps})}
    record = Record(
        study=chosen.name,
        recipe=recipe,
        seed=seed,
        settings=chosen.study.recipe(recipe).override(changes).dump(),
        data=None if data is None else Path(data).expanduser().resolve(),
    )
    # Without `out`, the run gets its real folder last, so that a refusal leaves nothing behind.
    folder = Path(out).expanduser() if out else _RUNS / uuid.uuid4().hex
    run = assemble(folder, record, chosen.definition)
    if is_leader():
        run.require_vacant()
    trainer = _ready(run, device, wandb)
    if is_leader():  # Any other ranks learn the folder when they join it.
        if not out:
            run.folder = _new_folder(f"{chosen.label}-{recipe}")
        run.create()
    return _finish(trainer, wandb)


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
    return _finish(_ready(opened, device, wandb), wandb, steps)


def demo(*, out: str | Path | None = None, seed: int = 0) -> Demo:
    """Train a small model, check it on every input, and write its report."""
    _check_seed(seed)
    trained = train(studies.DEMO, out=out or _new_folder("demo"), seed=seed)
    run = load(trained.run)
    return Demo(train=trained, verify=verify(run), explain=explain(run))


def _check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, not {seed}")


def _new_folder(name: str) -> Path:
    """Making a folder is atomic, so trainings that start together get one each."""
    _RUNS.mkdir(exist_ok=True)
    folder, number = _RUNS / name, 1
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            number += 1
            folder = _RUNS / f"{name}-{number}"
        else:
            return folder


def _ready(run: Run, device: str, wandb: bool) -> Trainer:
    if wandb:
        import_wandb()
    trainer = Trainer(run, device)
    run.task.prepare(run.record.data)
    return trainer


def _finish(trainer: Trainer, wandb: bool, steps: int | None = None) -> Trained:
    run, state = trainer.run, trainer.train(wandb, steps)
    evaluation = evaluate(run)
    return Trained(
        run=run.name,
        steps=state.step,
        examples=state.step * run.recipe.train.batch_size,
        parameters=run.parameters,
        seconds=state.seconds,
        metrics=evaluation.metrics,
        intervals=evaluation.intervals,
        scored=evaluation.scope,
    ).knowing(run)
