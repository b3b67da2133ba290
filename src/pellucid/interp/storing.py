"""An edited model as a folder of data. Reading it runs no code.

`edits.safetensors` holds the edits' tensors, and in its notes what each edit is. Beside it,
`model/` is the unedited model: a copy of its run or, if it has none, its weights alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, nn

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.plain import is_hooked, is_plain
from pellucid.core.prompts import Prompts
from pellucid.core.run import EDITS, WEIGHTS, Run
from pellucid.interp.changes import VALUES, Change, Kind
from pellucid.models.guest import is_plain_stack
from pellucid.models.stack import Stack, StackSettings

MODEL = "model"


class _Slice(BaseModel):
    start: int | None
    stop: int | None
    step: int | None


class _Edit(BaseModel):
    kind: Kind
    places: dict[str, dict[str, int | list[int] | _Slice]]
    axes: tuple[str, ...] | None
    seed: int


class _Shape(BaseModel):
    """What builds a stack that has no run."""

    settings: StackSettings
    vocabulary: int = Field(ge=1)
    context: int = Field(ge=1)
    outputs: int = Field(ge=1)


class _Notes(BaseModel):
    format: int = Field(1, le=1)
    edits: list[_Edit]
    stack: _Shape | None = None


def write(folder: Path, module: nn.Module, origin: Run | None, changes: Sequence[Change]) -> None:
    """Write into a new or empty folder."""
    if any(change.function for change in changes):
        raise InputError(
            "an edit by a function is code, which is never saved; give `replace` the values instead"
        )
    if is_hooked(module):
        raise InputError("the model has PyTorch hooks, which are code; remove them to save it")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty; choose another folder")
    notes = _Notes(format=1, edits=[_described(change) for change in changes])
    if origin:
        if not (origin.record.has_own_module or is_plain(module)):
            raise InputError(
                f"the model of {origin.name} has a part of yours, which its settings cannot build; "
                "make the edits on run.model, and save that"
            )
        origin.save_copy(folder / MODEL)
    else:
        files.write_tensors(folder / MODEL / WEIGHTS, module.state_dict())
        if isinstance(module, Stack) and is_plain_stack(module):
            notes.stack = _Shape(
                settings=module.settings,
                vocabulary=len(module.embed.weight),
                context=module.context,
                outputs=len(module.unembed.weight),
            )
    tensors: dict[str, Tensor] = {}
    for number, change in enumerate(changes):
        tensors |= {f"{number}/tensors/{name}": x for name, x in change.tensors.items()}
        if change.others is not None:
            tensors[f"{number}/prompts"] = change.others.inputs
            tensors[f"{number}/lengths"] = torch.from_numpy(change.others.lengths)
    # Last, so that a folder that has this file has everything.
    files.write_tensors(folder / EDITS, tensors, edits=notes.model_dump_json())


def read(folder: Path) -> tuple[tuple[Change, ...], Stack | None]:
    """The edits and, for a stack that had no run, that stack with random weights."""
    if not (path := folder / EDITS).is_file():
        raise InputError(f"{folder} has no {EDITS}; give a folder that an edited model's save made")
    tensors, text = files.read_tensors(path)
    try:
        notes = _Notes.model_validate_json(text["edits"])
        changes = tuple(_change(edit, tensors, f"{n}/") for n, edit in enumerate(notes.edits))
    except (ValidationError, KeyError):
        raise InputError(f"{path} is damaged, or from a newer Pellucid; save it again") from None
    if (shape := notes.stack) is None:
        return changes, None
    with torch.random.fork_rng(devices=[]):
        return changes, Stack(shape.settings, shape.vocabulary, shape.context, shape.outputs)


def _described(change: Change) -> _Edit:
    def stored(index: Any) -> Any:
        if isinstance(index, slice):
            return _Slice(start=index.start, stop=index.stop, step=index.step)
        return index

    places = {
        site: {axis: stored(index) for axis, index in where.items()}
        for site, where in change.places.items()
    }
    try:
        return _Edit(kind=change.kind, places=places, axes=change.axes, seed=change.seed)
    except ValidationError:
        raise InputError(f"{dict(change.places)} are not places; give whole numbers") from None


def _change(edit: _Edit, tensors: dict[str, Tensor], prefix: str) -> Change:
    def index(stored: Any) -> Any:
        return slice(stored.start, stored.stop, stored.step) if type(stored) is _Slice else stored

    places = {
        site: {axis: index(stored) for axis, stored in where.items()}
        for site, where in edit.places.items()
    }
    names = list(places) if edit.kind == "mean" else [VALUES] if edit.kind in ("add", "set") else []
    own = {name: tensors[f"{prefix}tensors/{name}"] for name in names}
    change = Change(edit.kind, places, own, edit.axes, seed=edit.seed)
    if edit.kind in ("zero", "add", "set"):
        return change
    others = Prompts(tensors[f"{prefix}prompts"], tensors[f"{prefix}lengths"].numpy())
    return replace(change, others=others)
