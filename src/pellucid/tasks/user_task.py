"""A token task whose rule is a user's. A run stores its identity, and never its code."""

from collections.abc import Sequence

from pydantic import Field

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.task import Inputs
from pellucid.core.verdict import Counterexample
from pellucid.tasks.definition import Definition
from pellucid.tasks.hashing import digest
from pellucid.tasks.identity import Identity
from pellucid.tasks.slots import MAX_POSITIONS, MAX_TOKENS
from pellucid.tasks.token_task import TokenTask


class UserSettings(TaskSettings):
    train_share: float = Field(0.9, gt=0, le=1)
    """The share of the inputs to train on. Half of the rest is for the curves, half for tests."""
    smoothing: float = Field(0.0, ge=0, lt=1)
    """Label smoothing."""
    plot_length: int = Field(0, ge=0, le=MAX_POSITIONS)
    """How far reports plot accuracy against length; 0 for four times the task's longest."""
    spare_tokens: int = Field(0, ge=0, le=MAX_TOKENS, repr=False)
    """How many tokens the model has after the task's own, as an imported one may."""
    spare_outputs: int = Field(0, ge=0, le=MAX_TOKENS, repr=False)
    """Likewise for its outputs. To choose one of these is a wrong answer."""
    identity: Identity | None = Field(None, repr=False)

    def build(self) -> "UserTask":
        return UserTask(self)


class UserTask(TokenTask):
    def __init__(self, settings: UserSettings, definition: Definition | None = None) -> None:
        if settings.identity is None:
            raise InputError("a task of your own is a file; give its path, such as my_task.py")
        self.settings = settings
        self.identity = identity = settings.identity
        self.stamp = definition.source if definition else identity.source
        layout = identity.layout
        if settings.spare_tokens or settings.spare_outputs:
            layout = layout.replace(
                tokens=_extended(layout.vocabulary, settings.spare_tokens),
                outputs=_extended(layout.output_vocabulary, settings.spare_outputs),
            )
        super().__init__(
            identity.name, layout, definition, settings.train_share, settings.smoothing
        )

    def answers_digest(self, inputs: Inputs) -> int:
        return digest(inputs, self.outputs(inputs))

    def inputs_of(self, cases: Sequence[Counterexample]) -> Inputs:
        inputs = self.layout.from_values(case.input for case in cases)
        return inputs[self.allows(inputs)]

    def digest(self, inputs: Inputs, outputs: Inputs) -> int:
        return digest(inputs, outputs)


def _extended(labels: Sequence[str], spare: int) -> list[str]:
    return [*labels, *(f"<{number}>" for number in range(len(labels), len(labels) + spare))]
