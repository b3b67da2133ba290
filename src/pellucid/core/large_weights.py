"""Moving weights one tensor at a time, so that a large model is never in memory twice."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pellucid.core import files
from pellucid.core.errors import InputError


class LazyTensors(Mapping[str, Tensor]):
    """Each look-up makes its tensor anew, and nothing here keeps it."""

    def __init__(self, makers: Mapping[str, Callable[[], Tensor]]) -> None:
        self.makers = makers

    def __getitem__(self, name: str) -> Tensor:
        return self.makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.makers

    def __iter__(self) -> Iterator[str]:
        return iter(self.makers)

    def __len__(self) -> int:
        return len(self.makers)


class Uninitialised(TorchFunctionMode):
    """Modules made in here get no random weights, and take no memory until they are filled."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == torch.nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def open_tensors(path: Path) -> tuple[LazyTensors, dict[str, str]]:
    """A safetensors file's tensors, which are read only when they are used, and its notes."""
    if not path.is_file():
        raise InputError(f"{path} is missing; restore it from a copy")
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, notes = file.keys(), file.metadata() or {}
    except safetensors.SafetensorError:
        raise InputError(f"{path} is truncated or damaged; restore it from a copy") from None
    return LazyTensors({name: partial(_mapped, path, name) for name in names}), notes


def _mapped(path: Path, name: str) -> Tensor:
    # With a mapping of its own, a tensor's pages are given back as soon as it is dropped.
    with safetensors.safe_open(path, "pt") as file:
        return file.get_tensor(name)


def stream_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: str) -> None:
    """Write a safetensors file in float32. The library's writer needs every tensor at once."""
    header: dict[str, Any] = {"__metadata__": notes}
    end = 0
    for name in tensors:
        shape = tensors[name].shape
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # So that the numbers are aligned.
    with files.replacing(path) as draft, draft.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in tensors:
            for rows in torch.atleast_1d(tensors[name]).split(1024):
                file.write(rows.float().contiguous().numpy().astype("<f4", copy=False).data)
