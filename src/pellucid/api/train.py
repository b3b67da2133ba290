"""Training a new model."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from pellucid.api.evaluate import evaluate
from pellucid.api.own_module import recipe_for
from pellucid.api.runs import Made, assemble
from pellucid.core.errors import InputError
from pellucid.core.progress import is_leader
from pellucid.core.results import Interval, metric_lines
from pellucid.core.run import Record, Run, weights_hash
from pellucid.models.guest import evaluating
from pellucid.studies.choosing import StudyLike, choose
from pellucid.training.logbook import import_wandb
from pellucid.training.measures import MeasureLike, OwnMeasure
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


def train(
    study: StudyLike,
    recipe: str = "default",
    *,
    model: nn.Module | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    steps: int | None = None,
    data: str | Path | None = None,
    device: str = "cpu",
    wandb: bool = False,
    settings: Mapping[str, Any] | None = None,
    measure: MeasureLike | None = None,
) -> Trained:
    """Train a model into a new run folder.

    Args:
        study: A name from `catalogue()`, a task file, or what `pellucid.task` made.
        recipe: One of the study's recipes.
        model: Any module from tokens to logits, to train in place of the recipe's. It starts
            from the weights that it has, and ends with the trained ones.
        out: The run's folder. The default is a new one in `runs/`.
        seed: Decides every batch, and the first weights of the recipe's model.
        steps: How long to train, if not as long as the recipe says.
        data: A file or folder to train on, for a study that reads any.
        device: `cpu`, `cuda` or `cuda:N`.
        wandb: Whether to log to Weights & Biases too.
        settings: Changes to the recipe, such as `{"model.layers": 2}`.
        measure: A function of the run, or a file that defines one as `measure`. The number that
            it returns, or its dict of numbers, goes into each line of the log.
    """
    check_seed(seed)
    chosen, recipe = choose(study), recipe.lower()
    changes = {**(settings or {}), **({} if steps is None else {"train.steps": steps})}
    planned = chosen.study.recipe(recipe).override(changes)
    if model is not None:
        if of_model := [name for name in changes if name.startswith("model.")]:
            raise InputError(f"{of_model[0]} is for the recipe's model; leave out it or model=")
        planned = recipe_for(model, planned, chosen)
    record = Record(
        study=chosen.name,
        recipe=recipe,
        seed=seed,
        settings=planned.dump(),
        started_from=None if model is None else weights_hash(model),
        data=None if data is None else Path(data).expanduser().resolve(),
    )
    # Without `out`, the run gets its real folder last, so that a refusal leaves nothing behind.
    folder = Path(out).expanduser() if out else _RUNS / uuid.uuid4().hex
    run = assemble(folder, record, chosen.definition, model)
    if is_leader():
        run.require_vacant()
    trainer = ready_trainer(run, device, wandb, measure)
    if is_leader():  # Any other ranks learn the folder when they join it.
        if not out:
            run.folder = new_folder(f"{chosen.label}-{recipe}")
        run.create()
    return finish(trainer, wandb)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, not {seed}")


def new_folder(name: str) -> Path:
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


def ready_trainer(run: Run, device: str, wandb: bool, measure: MeasureLike | None) -> Trainer:
    if wandb:
        import_wandb()
    trainer = Trainer(run, device)
    run.task.prepare(run.record.data)
    if measure is not None:
        trainer.own_measure = OwnMeasure(measure, run)
    return trainer


def finish(trainer: Trainer, wandb: bool, steps: int | None = None) -> Trained:
    run = trainer.run
    with evaluating(run.model):  # A model that the user gave may be in either mode.
        state = trainer.train(wandb, steps)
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
