"""Devices, and the copies of a model that run on them."""

import copy
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.taps import Axes, Tap
from pellucid.layers import Block


def pick_device(name: str) -> torch.device:
    """Under `torchrun`, plain `cuda` gives each rank a GPU of its own."""
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise InputError(f"unknown device {name!r}; use cpu, cuda, cuda:N or mps")
    if kind == "cpu":
        return torch.device("cpu")
    if kind == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("PyTorch finds no device 'mps' here; use --device cpu")
        return torch.device("mps")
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


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy that need not wait for the device's earlier work.

    It does wait on a Mac, whose GPU might otherwise read the tensor after it has been freed.
    """
    return tensor.to(device, non_blocking=device.type != "mps")


def seed_generators(device: torch.device, seed: int) -> None:
    """Not by `torch.manual_seed`, which queues a call for every device that is not in use."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def lent_to(device: torch.device, model: nn.Module) -> nn.Module:
    """A copy that computes on the device, while its inputs, taps and outputs stay on the CPU."""
    if device.type == "cpu":
        return model

    def moved(value: Any) -> Any:
        if isinstance(value, Tap) and not isinstance(value, _OnCpu):
            return _OnCpu(value)
        return value.to(device) if isinstance(value, Tensor) else value

    def send(_: nn.Module, given: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return tuple(map(moved, given)), {name: moved(value) for name, value in options.items()}

    lent = copy.deepcopy(model).to(device)
    lent.register_forward_pre_hook(send, with_kwargs=True)
    lent.register_forward_hook(lambda _module, _given, logits: logits.cpu())
    return lent


@dataclass(frozen=True)
class _OnCpu(Tap):
    inner: Tap

    def wants(self, name: str) -> bool:
        return self.inner.wants(name)

    def visit(self, name: str, value: Tensor, axes: Axes) -> Tensor:
        fetched = value.cpu()
        changed = self.inner.visit(name, fetched, axes)
        return value if changed is fetched else changed.to(value.device)
