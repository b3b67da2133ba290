"""A user's own task: from its slots and its rule, all that training, verifying and explaining need.

Its runs store the task's layout and nothing that can be executed. The rule joins a run only when
the user names it.
"""

from dataclasses import replace

import numpy as np

from pellucid.analysis import variables
from pellucid.analysis.task_report import explain
from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.core.run import Run
from pellucid.models.stack import StackSettings
from pellucid.studies.study import Study
from pellucid.tasks.definition import Definition
from pellucid.tasks.identity import Identity
from pellucid.tasks.splits import Splits
from pellucid.tasks.user_task import UserSettings, UserTask

NAME = "own-task"
_WITNESSES = 16


def default() -> Recipe:
    """Muon on a two-layer transformer."""
    model = StackSettings(layers=2, d_mlp=128, norm="rms", embed_std=0.2)
    train = TrainSettings(
        steps=1500,
        batch_size=128,
        optimizer="muon",
        lr=0.005,
        muon_lr=0.015,
        momentum=0.9,
        beta2=0.95,
        weight_decay=0.05,
        schedule="linear",
        hold=0.3,
        snapshot_spacing="even",
    )
    return Recipe(UserSettings(smoothing=5e-4), model, train)


STUDY = Study(
    summary="a task of your own",
    recipes={"default": default},
    explain=explain,
    probe=variables.probe,
    trainable=False,
)


def study_of(definition: Definition) -> Study:
    """The study whose recipe has this task, and the settings that come with it."""
    witnesses = Splits(definition, 1).draw(_WITNESSES, np.random.default_rng(0))
    identity = Identity.of(definition, witnesses)
    recipe = default().override({**definition.settings, "task.identity": identity})
    return replace(STUDY, summary=definition.title, recipes={"default": lambda: recipe})


def with_rule(run: Run, definition: Definition) -> Run:
    """A run of a user's task, with its rule, if this is the task that it was made for."""
    task = run.task
    assert isinstance(task, UserTask)
    task.identity.require_same(definition, run.name)
    task = UserTask(task.settings, definition)
    return replace(run, task=task, study=definition.path or definition)
