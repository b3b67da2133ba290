"""The checkpoint: all that a training needs to go on, in one file."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.recipe import TrainSettings
from pellucid.core.run import read_weights, same_weights


class State(BaseModel):
    """What a checkpoint holds besides tensors."""

    step: int = 0
    attempt_began: int = 0
    finished: bool = False
    seconds: float = 0.0
    processor_seconds: float = 0.0
    """Summed over this process's threads. Other work on the machine does not add to it."""
    loss_sum: float = 0.0
    losses: int = 0

    def is_over(self, settings: TrainSettings) -> bool:
        """Whether training has ended, and no cycle has been added since."""
        extended = self.step < settings.steps and self.step in (0, *settings.cycles)
        return self.finished and not extended


@dataclass(frozen=True)
class Checkpoint:
    state: State
    weights: dict[str, Tensor]
    others: dict[str, Tensor]
    """The optimiser's state, and any pool of hard inputs."""

    def write(self, path: Path) -> None:
        tensors = {f"model.{name}": tensor for name, tensor in self.weights.items()}
        files.write_tensors(path, tensors | self.others, state=self.state.model_dump_json())

    def is_departed_from(self, path: Path) -> bool:
        """Whether a weights file holds what training did not put there, such as a user's edit."""
        try:
            weights, step, finished = read_weights(path)
        except InputError:
            return False  # It is missing or damaged, and is to be had from here.
        behind = step < self.state.step and not finished  # After a kill between the two writes.
        return not (behind or same_weights(weights, self.weights))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        tensors, notes = files.read_tensors(path)
        try:
            state = State.model_validate_json(notes.get("state", ""))
        except ValidationError:
            raise InputError(f"{path} is not a checkpoint; restore it from a copy") from None
        names = [name for name in tensors if name.startswith("model.")]
        return cls(state, {n.removeprefix("model."): tensors.pop(n) for n in names}, tensors)
