"""From a Transformers folder to a stack."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.large_weights import LazyTensors, Uninitialised
from pellucid.formats.checkpoint import CONFIG, INDEX, Checkpoint
from pellucid.formats.foreign import ForeignModel
from pellucid.formats.transformers.architecture import Architecture
from pellucid.formats.transformers.gpt2 import GPT2
from pellucid.formats.transformers.llama import Llama
from pellucid.formats.transformers.mamba import Jamba, Mamba
from pellucid.models.stack import Stack, StackSettings
from pellucid.tasks.tokenizer import TOKENIZER, Tokenizer

WEIGHTS = tuple(
    name + ending for name in ("model.safetensors", "pytorch_model.bin") for ending in ("", INDEX)
)
"""The names that the weights may have, in Transformers' order of preference."""
HEAD = "lm_head.weight"

_ARCHITECTURES: tuple[type[Architecture], ...] = (GPT2, Llama, Mamba, Jamba)
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")
"""Older releases saved these, though the configuration decides them."""


class _Kind(BaseModel):
    model_type: str | None = None
    architectures: list[str] | None = None
    auto_map: dict[str, Any] | None = None
    quantization_config: Any = None


def configuration(folder: Path, shown: object = None) -> Architecture | None:
    """The folder's configuration, if that is from Transformers. What no stack can be is refused.

    Args:
        folder: It may have no `config.json`.
        shown: What to call the file in a refusal, if not by its path.
    """
    path = folder / CONFIG
    kind = files.read_json(path, _Kind) if path.exists() else _Kind()
    if kind.model_type is None:
        return None
    shown = shown or path
    if any(name.startswith("AutoModel") for name in kind.auto_map or {}):
        raise InputError(
            f"{shown} has an auto_map, so its {kind.model_type} model is defined by code of its "
            "own, which Pellucid never runs; load it yourself, and pass the module to the tools"
        )
    known = {each.model_type: each for each in _ARCHITECTURES}
    if kind.model_type not in known:
        raise InputError(
            f"{shown} is for the architecture {kind.model_type}, and Pellucid imports "
            f"{', '.join(known)}; load it with Transformers, and pass the module to the tools"
        )
    config = files.read_json(path, known[kind.model_type])
    unfollowed = config.unfollowed()
    if not set(kind.architectures or ()) <= set(config.classes):
        unfollowed["architectures"] = kind.architectures
    if kind.quantization_config:
        unfollowed["quantization_config"] = "quantised weights"
    for option, value in unfollowed.items():
        raise InputError(
            f"{shown} sets {option} to {value}, which Pellucid's models cannot follow; load it "
            "with Transformers, and pass the module to the tools"
        )
    return config


def read(checkpoint: Checkpoint, config: Architecture) -> ForeignModel:
    """The model, with no task. Its weights stay in their files until they are used."""
    path, stored = checkpoint.path, checkpoint.tensors
    makers: dict[str, Callable[[], Tensor]] = {
        name.removeprefix(config.body): partial(stored.__getitem__, name)
        for name in stored
        if not name.endswith(_BUFFERS)
    }
    tied = config.tie_word_embeddings and _tie(makers, config.names["embed"] + ".weight")
    settings = StackSettings.parse(
        config.stack() | {"tied": tied}, f"from {path.parent / CONFIG}, "
    )
    with Uninitialised():
        blank = Stack(settings, config.vocab_size, settings.context).state_dict()
    ours = _converted(LazyTensors(makers), config, {x: t.shape for x, t in blank.items()}, path)
    return ForeignModel.bare(settings, ours)


def with_tokenizer(model: ForeignModel, folder: Path) -> tuple[ForeignModel, list[str]]:
    """The model with the folder's tokenizer, or a sentence on why it has none."""
    if not (path := folder / TOKENIZER).exists():
        if not (folder / "tokenizer_config.json").exists():
            return model, []
        return model, [
            f"The tokenizer has no {TOKENIZER}, so the run reads token numbers. For text, load the "
            "tokenizer with Transformers, save it again, and import once more."
        ]
    text, tokens = files.read_text(path), model.settings["task"]["tokens"]
    Tokenizer(text, tokens, path)  # A damaged one is refused now, not on its first use.
    settings = {**model.settings, "task": {**model.settings["task"], "text": True}}
    return replace(model, settings=settings, attachments={TOKENIZER: text}), []


def _tie(makers: dict[str, Callable[[], Tensor]], embedding: str) -> bool:
    """Give the one table both its names. Like Transformers, keep two tables that differ."""
    if HEAD in makers and embedding in makers:
        return torch.equal(makers[HEAD](), makers[embedding]())
    if table := makers.get(embedding) or makers.get(HEAD):
        makers[HEAD] = makers[embedding] = table
    return True


def _converted(
    theirs: Mapping[str, Tensor], config: Architecture, shapes: Mapping[str, torch.Size], path: Path
) -> LazyTensors:
    def piece(name: str, index: int, pieces: int) -> Tensor:
        whole = theirs[name].T if config.is_transposed(name) else theirs[name]
        return whole.chunk(pieces)[index]

    layout, ours = config.layout(shapes), dict[str, Callable[[], Tensor]]()
    for name, pieces in layout.items():
        shape = (len(pieces) * shapes[pieces[0]][0], *shapes[pieces[0]][1:])
        if config.lacks(name):
            ours[pieces[0]] = partial(torch.zeros, shape)
            continue
        if name not in theirs:
            raise InputError(f"{path} lacks {name}, which {CONFIG} calls for; save the whole model")
        _require_fit(theirs[name], shape[::-1] if config.is_transposed(name) else shape, name, path)
        for index, own in enumerate(pieces):
            ours[own] = partial(piece, name, index, len(pieces))
    for name in theirs:
        if name not in layout or config.lacks(name):
            raise InputError(f"{path} has {name}, for which its {CONFIG} has no place")
    return LazyTensors(ours)


def _require_fit(tensor: Tensor, shape: tuple[int, ...], name: str, path: Path) -> None:
    if tensor.shape != shape:
        raise InputError(
            f"{path} has {name} in the shape {tuple(tensor.shape)}, but {CONFIG} calls for "
            f"{shape}; put the weights in a folder with their own configuration"
        )
    if not tensor.is_floating_point() or tensor.itemsize < 2:
        raise InputError(f"{path} has {name} quantised to {tensor.dtype}; import the full model")
