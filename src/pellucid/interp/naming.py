"""Which activations a model has, and how a short name such as `z` finds them."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.core.taps import Axes, Tap
from pellucid.interp.labelled import Index, Labelled, resolve

LOGITS = "logits"
"""The model's output, which every tool treats as one more site."""

TIME_AXES = ("position", "query", "key")
_CALL = re.compile(r"#\d+")
_LAYERED = re.compile(r"blocks\.(\d+)\.(.+)")

Sites = str | Sequence[str]


@dataclass(frozen=True)
class Site:
    name: str
    axes: Axes
    shape: tuple[int, ...]
    item_bytes: int

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes


class Survey(Tap):
    """Notes every site that fires, and keeps none of its numbers."""

    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}

    def wants(self, name: str) -> bool:
        return True

    def visit(self, name: str, value: Tensor, axes: Axes) -> Tensor:
        self.sites[name] = Site(name, axes, tuple(value.shape), value.element_size())
        return value


@cache
def split(name: str) -> tuple[int | None, str]:
    """The layer and the kind of a site: `blocks.1.attn.z` is `(1, "attn.z")`."""
    match = _LAYERED.fullmatch(name)
    return (int(match[1]), match[2]) if match else (None, name)


@cache
def matches(name: str, pattern: str) -> bool:
    """A pattern is a whole name or its ending, with wildcards: `z`, `1.attn.z`, `resid_*`.

    A submodule's name matches all of its calls, which are `name#0`, `name#1` and so on.
    """
    spellings = name, _CALL.sub("", name)
    return any(fnmatchcase(x, pattern) or fnmatchcase(x, f"*.{pattern}") for x in spellings)


def find(patterns: Sites | Sequence[Sites], known: Iterable[str], kind: str = "site") -> list[str]:
    """The known names that match, in their own order. Every pattern must match some.

    A whole name means that site alone, though it may be the ending of another's too.
    """
    names, found = dict.fromkeys(known), set()
    for pattern in listed(patterns, kind):
        matching = [pattern] if pattern in names else [n for n in names if matches(n, pattern)]
        if not matching:
            # Suggest a name that is spelled out as far as the user's was.
            words = pattern.count(".") + 1
            endings = (".".join(name.split(".")[-words:]) for name in names)
            raise unknown(kind, pattern, dict.fromkeys(endings))
        found.update(matching)
    return [name for name in names if name in found]


def listed(patterns: Any, kind: str) -> list[str]:
    if isinstance(patterns, str):
        return [patterns]
    if not isinstance(patterns, Collection) or not len(patterns):
        raise InputError(f"{patterns!r} names no {kind}; give a name, or a list of names")
    return [pattern for each in patterns for pattern in listed(each, kind)]


def axis_of(axes: Axes, axis: str, site: str) -> int:
    """Where a site has an axis. An attention pattern's `position` is its `query`."""
    if axis == "position" and "query" in axes:
        axis = "query"
    if axis not in axes:
        raise unknown(f"axis of {site}", axis, axes)
    return axes.index(axis)


def at_full_length(site: str, value: Tensor, axes: Axes, length: int) -> Tensor:
    """A stack's activation, with zeros at the early positions if its last block skipped them."""
    time = axis_of(axes, "position", site)
    skipped = length - value.shape[time]
    return F.pad(value, (0, 0) * (value.ndim - time - 1) + (skipped, 0)) if skipped else value


def region(
    site: str, value: Tensor, axes: Axes, where: Mapping[str, Index], reach: int = 0
) -> Tensor:
    """True at the places that `where` chooses, in a shape that broadcasts to the value's.

    A position below `reach` that the value does not have is passed over, not refused.
    """
    mask = torch.ones((1,) * value.ndim, dtype=torch.bool, device=value.device)
    for axis, index in where.items():
        if axis == "batch":
            raise InputError("batch cannot be chosen here; pass only the prompts that you mean")
        dim = axis_of(axes, axis, site)
        along = torch.zeros(value.shape[dim], dtype=torch.bool, device=value.device)
        if axis in TIME_AXES and reach and not isinstance(index, slice):
            chosen: list[Any] = index if isinstance(index, list) else [index]
            index = [place for place in chosen if place not in range(len(along), reach)]
        along[resolve(index, axis, len(along))] = True
        mask = mask & spread(along, [dim], value.ndim)
    return mask


def spread(values: Tensor, dims: list[int], ndim: int) -> Tensor:
    """The values with their axes at these places among `ndim`, and a size of one at the rest."""
    padded = values.view(*values.shape, *[1] * (ndim - values.ndim))
    return padded.movedim(list(range(len(dims))), dims)


def corner(shape: Sequence[int], *before: Any) -> Any:
    """The index of the first `shape` places, those that a shorter prompt has, after `before`."""
    return (*before, *(slice(size) for size in shape))


def stacked(results: Mapping[str, Labelled], patterns: Sites, title: str) -> Labelled:
    """Several sites' results as one, with a `site` axis for their kinds and a `layer` axis.

    There is no `layer` axis if a pattern names its layer, and no `site` axis for one kind.
    """
    first = next(iter(results.values()))
    if any(result.axes != first.axes for result in results.values()):
        raise InputError(f"{', '.join(list(results)[:4])} differ in their axes; ask for one kind")
    words = ".".join(listed(patterns, "site")).split(".")
    places = {name: split(name) for name in results}
    layered = not any(map(str.isdecimal, words)) and all(p[0] is not None for p in places.values())
    if not layered:
        places = {name: (0, name) for name in results}
    kinds = list(dict.fromkeys(kind for _, kind in places.values()))
    layers = 1 + max(layer or 0 for layer, _ in places.values())
    shape = [max(sizes) for sizes in zip(*(r.values.shape for r in results.values()), strict=True)]
    values = first.values.new_full((len(kinds) * layers, *shape), torch.nan)
    for name, (layer, kind) in places.items():
        piece = results[name].values
        values[corner(piece.shape, kinds.index(kind) * layers + (layer or 0))] = piece
    sizes = ({"site": len(kinds)} if len(kinds) > 1 else {}) | (
        {"layer": layers} if layered else {}
    )
    values, axes = values.view([*sizes.values(), *shape]), (*sizes, *first.axes)
    return Labelled(values, axes, {**first.names, "site": kinds}, title, first.baseline)
