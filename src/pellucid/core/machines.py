"""What a run was trained on: its device, threads and version of PyTorch."""

from collections.abc import Sequence
from typing import Self

import torch as pytorch  # `Machine` has a field named `torch`.
from pydantic import BaseModel

from pellucid.core.results import counted

UNRECORDED = "hardware that was not recorded"


class Machine(BaseModel):
    """What trained a run from one step on. A run that is resumed elsewhere has several."""

    from_step: int = 0
    device: str
    """`cpu`, `cuda` or `mps`."""
    gpu: str | None = None
    threads: int | None = None
    """PyTorch's, in each process."""
    processes: int = 1
    torch: str | None = None

    @classmethod
    def at_hand(cls, device: pytorch.device, processes: int, from_step: int) -> Self:
        return cls(
            from_step=from_step,
            device=device.type,
            gpu=pytorch.cuda.get_device_name(device) if device.type == "cuda" else None,
            threads=pytorch.get_num_threads(),
            processes=processes,
            torch=pytorch.__version__,
        )

    def __str__(self) -> str:
        if self.device != "cpu":
            each = f"a GPU ({self.gpu})" if self.gpu else "a GPU"
        else:
            each = counted(self.threads, "CPU thread") if self.threads else "a CPU"
        return each if self.processes == 1 else f"{self.processes} processes, each with {each}"


def followed_by(machines: Sequence[Machine], machine: Machine) -> list[Machine]:
    """The record once this machine goes on. One that left no saved step is dropped."""
    earlier = [other for other in machines if other.from_step < machine.from_step]
    if earlier and earlier[-1].model_copy(update={"from_step": machine.from_step}) == machine:
        return earlier
    return [*earlier, machine]


def hardware(machines: Sequence[Machine]) -> str:
    """Such as `2 CPU threads, then a GPU (NVIDIA H100)`."""
    names = [str(machine) for machine in machines]
    if not machines or machines[0].from_step:
        names.insert(0, UNRECORDED)
    return ", then ".join(dict.fromkeys(names))
