"""Finding and opening the tensors of a checkpoint, however they were saved. No code is run."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.large_weights import LazyTensors, open_tensors

CONFIG = "config.json"
INDEX = ".index.json"
"""Ends the name of the list of a checkpoint's shards."""
_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_MODEL_KEYS = ("model", "state_dict", "model_state_dict")
_CONFIG_KEYS = ("config", "cfg")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Mapping[str, Tensor]
    config: Mapping[str, Any] = field(default_factory=dict)
    """A configuration that was saved in the same file."""


class _Index(BaseModel):
    weight_map: dict[str, str]


def weights_in(folder: Path, usual: Sequence[str]) -> Path:
    """The first of the `usual` files that a folder has, or else its only file of weights."""
    for name in usual:
        if (folder / name).exists():
            return folder / name
    found = sorted(path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES)
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} checkpoints; name one, such as {found[0]}")
    return found[0] if found else folder / usual[0]


def shards_of(index: Path) -> list[str]:
    """The names of the files that hold a sharded checkpoint. They lie beside its index."""
    names = sorted(set(files.read_json(index, _Index).weight_map.values()))
    for name in names:
        if Path(name).name != name or Path(name).suffix.lower() not in _SUFFIXES:
            raise InputError(f"{index} lists {name}, which is no file of weights in its folder")
    return names


def open_checkpoint(path: Path) -> Checkpoint:
    """A safetensors file, a file from `torch.save`, or an index of shards of either kind."""
    if path.name.endswith(INDEX):
        shards = [_open_file(path.with_name(name)).tensors for name in shards_of(path)]
        makers = {name: partial(shard.__getitem__, name) for shard in shards for name in shard}
        return Checkpoint(path, _unwrapped(LazyTensors(makers)))
    opened = _open_file(path)
    return Checkpoint(path, _unwrapped(opened.tensors), opened.config)


def _open_file(path: Path) -> Checkpoint:
    if path.suffix.lower() == ".safetensors":
        return Checkpoint(path, open_tensors(path)[0])
    if not path.is_file():
        raise InputError(f"{path} is missing; check the path")
    try:
        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} is truncated, or holds more than tensors; save the model's state_dict() again"
        ) from None
    if _is_state_dict(saved):
        return Checkpoint(path, _detached(saved))
    entries = saved if isinstance(saved, dict) else {}
    nested = [key for key, value in entries.items() if _is_state_dict(value)]
    if not nested:
        raise InputError(f"{path} is not a state dict; save the model's state_dict()")
    nested = [key for key in nested if key in _MODEL_KEYS] or nested
    if len(nested) > 1:
        raise InputError(
            f"{path} holds state dicts under both {nested[0]!r} and {nested[1]!r}; save the one "
            "that you want by itself"
        )
    configs = [entries[key] for key in _CONFIG_KEYS if isinstance(entries.get(key), dict)]
    return Checkpoint(path, _detached(entries[nested[0]]), configs[0] if configs else {})


def _is_state_dict(value: object) -> bool:
    if not (isinstance(value, dict) and value):
        return False
    return all(isinstance(name, str) and isinstance(t, Tensor) for name, t in value.items())


def _detached(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach() for name, tensor in state.items()}


def _unwrapped(tensors: Mapping[str, Tensor]) -> LazyTensors:
    """Without the prefix that every name gets from a wrapper, such as `module.` or `_orig_mod.`."""
    names = {name: name for name in tensors}
    while len({name.partition(".")[0] for name in names}) == 1 and all("." in x for x in names):
        names = {name.partition(".")[2]: whole for name, whole in names.items()}
    return LazyTensors({name: partial(tensors.__getitem__, whole) for name, whole in names.items()})
