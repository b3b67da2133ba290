"""An edit as a value, and the tap that makes it. Being data, an edit can be saved."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import Chunk, Prompts
from pellucid.core.taps import Axes, Tap, returned
from pellucid.interp.labelled import Index
from pellucid.interp.naming import TIME_AXES, Site, at_full_length, axis_of, find, region, spread
from pellucid.interp.partners import fitted, long_enough, partners

Kind = Literal["zero", "mean", "resample", "paired", "add", "set", "function"]
Where = Mapping[str, Index]
Rewrite = Callable[[str, Tensor, Axes], Tensor]
Read = Callable[[Chunk, Iterable[str]], dict[str, Tensor]]

VALUES = "values"


@dataclass(frozen=True)
class Rewriting(Tap):
    """Gives each of these sites to a function of its name, its value and its axes."""

    names: Sequence[str]
    rewrite: Rewrite

    def wants(self, name: str) -> bool:
        return name in self.names

    def visit(self, name: str, value: Tensor, axes: Axes) -> Tensor:
        return self.rewrite(name, value, axes)


@dataclass(frozen=True, eq=False)
class Change:
    """What one call of `ablate`, `steer` or `replace` does."""

    kind: Kind
    places: Mapping[str, Where]
    """Each site, or pattern of sites, and the places in it that change."""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    """Each site's mean, or else the `VALUES` to add or set."""
    axes: Axes | None = None
    """The axes of those values, if they were labelled."""
    others: Prompts | None = None
    """The prompts that an ablation draws on."""
    seed: int = 0
    function: Callable[[Tensor], Tensor] | None = None

    @property
    def causal(self) -> bool:
        """Whether what it does at a position is the same whatever tokens follow."""
        if self.kind in ("resample", "paired", "function"):
            return False
        # Values in an attention pattern can give weight to later keys.
        patterns = any(name.endswith(("attn_scores", "pattern")) for name in self.places)
        if patterns and self.kind in ("add", "set"):
            return False
        times = [where.get(axis, 0) for where in self.places.values() for axis in TIME_AXES]
        return not any(map(_counts_from_the_end, times))

    def resolved(self, known: Mapping[str, Site]) -> dict[str, Where]:
        """The places, by the whole names of their sites."""
        places = {n: where for site, where in self.places.items() for n in find(site, known)}
        for name, where in places.items():
            for axis in where:
                axis_of(known[name].axes, axis, name)
        return places

    def tap(self, chunk: Chunk, known: Mapping[str, Site], read: Read, reach: int = 0) -> Tap:
        """The tap that makes the change on these prompts.

        Args:
            chunk: The prompts.
            known: The model's sites.
            read: Gives the activations of the model as it was before this change.
            reach: How long the prompts may grow. A position that they have yet to reach is
                passed over.
        """
        places = self.resolved(known)
        rewrite = self._rewrite(chunk, places, read)
        return Rewriting(list(places), allowing_skips(within(places, rewrite, reach), chunk))

    def _rewrite(self, chunk: Chunk, places: Mapping[str, Where], read: Read) -> Rewrite:
        if function := self.function:
            # A copy, so that a function that works in place cannot reach the weights.
            return lambda name, value, axes: returned(name, function(value.clone()))
        if self.kind == "set":
            return lambda name, value, axes: self._values(chunk, name, value, axes, places[name])
        if self.kind == "add":
            return lambda name, x, axes: x + self._values(chunk, name, x, axes, places[name])
        if self.others is None:
            return overwriting(dict.fromkeys(places, torch.zeros(())))
        if self.kind == "mean":
            long_enough(chunk, self.others)
            return overwriting(self.tensors)
        return overwriting(read(partners(self.kind, chunk, self.others, self.seed), places))

    def _values(self, chunk: Chunk, name: str, old: Tensor, axes: Axes, where: Where) -> Tensor:
        """The values for these prompts, in a shape that broadcasts to the activation's."""
        aligned, unambiguous = self._aligned(name, axes, where)
        new = chunk.share_of(aligned, f"the edit of {name}")
        if unambiguous:  # Values made for longer prompts serve with their first positions.
            timed = zip(axes, old.shape, strict=True)
            new = new[tuple(slice(size if axis in TIME_AXES else None) for axis, size in timed)]
        if any(n not in (1, size) for n, size in zip(new.shape, old.shape, strict=True)):
            sizes = ", ".join(f"{a} {n}" for a, n in zip(axes, old.shape, strict=True))
            raise InputError(
                f"values read as {tuple(aligned.shape)} do not fit {name} ({sizes}); give "
                "them all of those axes, with a size of 1 along any that they are the same on"
            )
        return new.to(old)

    def _aligned(self, site: str, axes: Axes, where: Where) -> tuple[Tensor, bool]:
        """The values with the site's axes, in its order, and a size of one along those they lack.

        Also whether that reading is sure: in a tensor with too few axes, rows that were meant for
        the prompts fall on the positions.
        """
        values = self.tensors[VALUES]
        if self.axes is not None:
            return spread(values, [axis_of(axes, a, site) for a in self.axes], len(axes)), True
        single = [axis for axis, index in where.items() if not isinstance(index, slice | Sequence)]
        fixed = [axis_of(axes, axis, site) for axis in single] if values.ndim < len(axes) else []
        dims = [dim for dim in range(len(axes)) if dim not in fixed]
        if values.ndim > len(dims):
            raise InputError(f"the values have more axes than {site}: {' '.join(axes)}")
        dims = dims[len(dims) - values.ndim :]
        return spread(values, dims, len(axes)), 0 in dims


def overwriting(new: Mapping[str, Tensor]) -> Rewrite:
    return lambda name, value, axes: fitted(name, new[name], value)


def within(places: Mapping[str, Where], rewrite: Rewrite, reach: int = 0) -> Rewrite:
    """A rewrite that touches only the chosen places of each site. `reach` is as for `region`."""
    return lambda name, value, axes: torch.where(
        region(name, value, axes, places[name], reach), rewrite(name, value, axes), value
    )


def allowing_skips(rewrite: Rewrite, chunk: Chunk) -> Rewrite:
    """Lets a rewrite that counts positions from the start serve a pass that skips early ones.

    What it makes of one position must not depend on the others.
    """

    def on_final_positions(name: str, value: Tensor, axes: Axes) -> Tensor:
        rewritten = rewrite(name, at_full_length(name, value, axes, chunk.length), axes)
        return rewritten[tuple(slice(-size, None) for size in value.shape)]

    return on_final_positions if chunk.last else rewrite


def plain(where: Where) -> dict[str, Any]:
    """The same places as Python's own numbers, lists and slices."""

    def converted(index: Any) -> Any:
        if isinstance(index, slice):
            return slice(*map(converted, (index.start, index.stop, index.step)))
        if isinstance(index, list | tuple | range):
            return [converted(one) for one in index]
        return index.tolist() if hasattr(index, "tolist") else index

    return {axis: converted(index) for axis, index in where.items()}


def _counts_from_the_end(index: Any) -> bool:
    numbers = [index.start, index.stop, index.step] if isinstance(index, slice) else index
    listed = numbers if isinstance(numbers, list) else [numbers]
    return any(isinstance(number, int) and number < 0 for number in listed)
