"""The checkpoint: all that a training needs to go on, in one file."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError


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


@dataclass(frozen=True)
class Checkpoint:
    state: State
    weights: dict[str, Tensor]
    others: dict[str, Tensor]
    """The optimiser's state, and any pool of hard inputs."""

    def write(self, path: Path) -> None:
        tensors = {f"model.{name}": tensor for name, tensor in self.weights.items()}
        files.write_tensors(path, tensors | self.others, state=self.state.model_dump_json())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        tensors, notes = files.read_tensors(path)
        try:
            state = State.model_validate_json(notes.get("state", ""))
        except ValidationError:
            raise InputError(f"{path} is not a checkpoint; restore it from a copy") from None
        names = [name for name in tensors if name.startswith("model.")]
        return cls(state, {n.removeprefix("model."): tensors.pop(n) for n in names}, tensors)
