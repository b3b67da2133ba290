"""Imported models that have no task. They can be run on tokens or text, and looked into."""

from pellucid.analysis.bare_report import explain
from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.models.stack import StackSettings
from pellucid.studies.study import Study
from pellucid.tasks.bare import BareSettings


def default() -> Recipe:
    """Not for training: `pellucid import` fills it in from a checkpoint."""
    return Recipe(BareSettings(), StackSettings(), TrainSettings(steps=0))


STUDY = Study(
    summary="someone else's model, imported without a task",
    recipes={"default": default},
    explain=explain,
    trainable=False,
)
