"""How the change to one site, on one chunk of prompts, is divided among a sweep's cells."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from pellucid.interp.labelled import Index
from pellucid.interp.naming import Site, region, spread
from pellucid.interp.partners import fitted

Change = Callable[[Sequence[int]], Tensor]
"""Given the shape of an activation, perhaps of its final positions only, what to add to it in
each copy: `(copies, batch, ...)`."""


class Cells:
    def __init__(
        self, site: Site, dims: list[int], where: Mapping[str, Index], old: Tensor, new: Tensor
    ) -> None:
        """There is a cell for each place along `dims`. All are narrowed by `where`."""
        name, axes, self.dims = site.name, site.axes, dims
        self.shape = [old.shape[dim] for dim in self.dims]
        self.count = math.prod(self.shape)
        self.time = next((axes.index(a) for a in ("position", "query") if a in axes), None)
        self.change = fitted(name, new, old) - old
        if name.endswith("attn_scores"):
            self.change.nan_to_num_(0)  # A hidden key's score is minus infinity on both sides.
        if where:
            self.change *= region(name, old, axes, where)

    def totals(self, values: Tensor) -> Tensor:
        """`(batch, *swept axes)`: the sum over each cell."""
        front = values.movedim(self.dims, list(range(1, len(self.dims) + 1)))
        return front.reshape(len(values), *self.shape, -1).sum(-1)

    def starts(self) -> list[int | None]:
        """The first position that each cell changes; None for one that changes nothing."""
        others = [dim for dim in range(self.change.ndim) if dim not in (*self.dims, self.time)]
        changed = self.change.abs().sum(others, keepdim=True) != 0
        length = self.change.shape[self.time] if self.time else 1
        times = spread(torch.arange(length, device=changed.device), [self.time or 0], changed.ndim)
        front = torch.where(changed, times, length).movedim(self.dims, list(range(len(self.dims))))
        first = front.reshape(self.count, -1).amin(1).tolist()
        return [time if time < length else None for time in first]

    def changing(self, cells: Tensor) -> Change:
        """The change to each of these cells, in a copy of its own."""
        numbers = torch.arange(self.count, device=cells.device).view(self.shape)
        ndim = self.change.ndim
        chosen = spread(numbers, self.dims, ndim) == cells.view(-1, *[1] * ndim)

        def change(shape: Sequence[int]) -> Tensor:
            final = [slice(None), *(slice(-size, None) for size in shape[1:])]
            return self.change[tuple(final)] * chosen[(slice(None), *final)].to(self.change.dtype)

        return change
