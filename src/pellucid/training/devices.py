"""Where, and how, the copy of the model that is being trained runs."""

import copy
import os

import torch
from torch import nn

from pellucid.core.errors import InputError
from pellucid.layers import Block


def pick_device(name: str) -> torch.device:
    """Under `torchrun`, plain `cuda` gives each rank a GPU of its own."""
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"unknown device {name!r}; use cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device("cpu")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if number >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no device 'cuda:{number}' here; use --device cpu")
    return torch.device("cuda", number)


def working_copy(model: nn.Module, device: torch.device, compiled: bool) -> nn.Module:
    """The run's own model stays on the CPU and uncompiled, which is how tasks score it."""
    working = copy.deepcopy(model).to(device).train()
    if compiled:
        # Blocks of one kind share their compiled code, so depth adds no time to compiling.
        blocks: list[nn.Module] = [part for part in working.modules() if isinstance(part, Block)]
        for part in blocks or [working]:
            part.compile(dynamic=False)
    return working
