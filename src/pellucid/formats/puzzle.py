"""The monthly puzzles' checkpoint format: `config.json` beside `model.pt`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, BeforeValidator

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.core.task import Tokenized
from pellucid.formats.checkpoint import open_checkpoint
from pellucid.formats.foreign import ForeignModel
from pellucid.models.stack import StackSettings

FILES = CONFIG, WEIGHTS = "config.json", "model.pt"
_ANY_CASE = BeforeValidator(lambda word: str(word).lower())


class _Model(BaseModel):
    vocab_size: int
    d_model: int
    n_heads: int
    n_layers: int
    max_seq_len: int
    pos_embed_type: Annotated[Literal["learned", "none"], _ANY_CASE] = "learned"


class Config(BaseModel):
    """The part of the configuration that every month's puzzle has."""

    model: _Model


def read(folder: Path) -> ForeignModel:
    """The model alone, of no study, whichever month's puzzle it is for."""
    shape = files.read_json(folder / CONFIG, Config).model
    model = _settings(shape)
    theirs = dict(open_checkpoint(folder / WEIGHTS).tensors)
    weights = {}
    for name, pieces in _layout(model).items():
        if missing := [piece for piece in pieces if piece not in theirs]:
            raise InputError(f"{folder / WEIGHTS} lacks {missing[0]}, which {CONFIG} calls for")
        tensors = [theirs.pop(piece) for piece in pieces]
        if any(t.ndim != 2 or t.shape != tensors[0].shape for t in tensors):
            raise InputError(f"{folder / WEIGHTS} has {pieces[0]} in the wrong shape")
        weights[name] = torch.cat(tensors)
    if theirs:
        raise InputError(f"{folder / WEIGHTS} has {next(iter(theirs))}, which {CONFIG} does not")
    # Checked before a model is built, which for a mistyped size could take gigabytes.
    sizes = {"d_model": (weights["embed.weight"].shape[1], shape.d_model)}
    if "pos_embed.weight" in weights:
        sizes["max_seq_len"] = len(weights["pos_embed.weight"]), shape.max_seq_len
    for name, (held, stated) in sizes.items():
        if held != stated:
            raise InputError(
                f"{folder / WEIGHTS} does not fit its configuration: {name} is {stated} in "
                f"{CONFIG}, but {held} in the weights; correct it"
            )
    return ForeignModel("", {"model": model.model_dump()}, weights)


def write(run: Run, folder: Path, **sections: object) -> None:
    """Write the model, with the `sections` of the configuration that describe its task."""
    task, model = run.task, run.recipe.model
    assert isinstance(task, Tokenized) and isinstance(model, StackSettings)
    if model.positions == "rotary":
        raise InputError("the puzzle format has no rotary positions; try --format transformer-lens")
    shape = _Model(
        vocab_size=len(task.vocabulary),
        d_model=model.d_model,
        n_heads=model.heads,
        n_layers=model.layers,
        max_seq_len=max(model.context, task.context),
        pos_embed_type=model.positions,
    )
    ours = run.model.state_dict()
    expected = run.recipe.restore({"model": _settings(shape).model_dump()}).new_model(task, 0)
    if _shapes(ours) != _shapes(expected.state_dict()):
        raise InputError(
            "the puzzle format holds attention-only models with no MLP, norm or bias, whose "
            "unshared heads fill the width; "
            "try --format transformer-lens"
        )
    theirs = {
        piece: tensor.clone()
        for name, pieces in _layout(model).items()
        for piece, tensor in zip(pieces, ours[name].chunk(len(pieces)), strict=True)
    }
    torch.save(theirs, folder / WEIGHTS)
    # The April puzzle's model does not take `pos_embed_type`, so its default is left out.
    config = {"model": shape.model_dump(exclude_defaults=True), **sections}
    files.write_text(folder / CONFIG, json.dumps(config, indent=2) + "\n")


def _settings(shape: _Model) -> StackSettings:
    values = {
        "layers": shape.n_layers,
        "d_model": shape.d_model,
        "heads": shape.n_heads,
        "positions": shape.pos_embed_type,
        "context": shape.max_seq_len,
    }
    return StackSettings.parse(values, f"{CONFIG}: ")


def _shapes(state: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _layout(model: StackSettings) -> dict[str, list[str]]:
    """Each of our weights, and the puzzle's weights that make it up, one under another."""
    layout = {"embed.weight": ["tok_embed.weight"], "unembed.weight": ["unembed.weight"]}
    if model.positions == "learned":
        layout["pos_embed.weight"] = ["pos_embed.weight"]
    for layer in range(model.layers):
        layout[f"blocks.{layer}.attn.W_o.weight"] = [f"layers.{layer}.W_O.weight"]
        for kind in "QKV":
            heads = [f"layers.{layer}.heads.{h}.W_{kind}.weight" for h in range(model.heads)]
            layout[f"blocks.{layer}.attn.W_{kind.lower()}.weight"] = heads
    return layout
