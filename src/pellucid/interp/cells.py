"""How the change to one site, on one chunk of prompts, is divided among a sweep's cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid.interp.labelled import Index
from pellucid.interp.naming import Site, region, spread
from pellucid.interp.partners import fitted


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


@dataclass(frozen=True)
class Copies:
    """Some of the cells, each changed in a copy of the prompts of its own."""

    cells: Cells
    numbers: Tensor

    def added(self, shape: Sequence[int]) -> Tensor:
        """What to add to an activation of this shape, which may have only the final positions:
        `(copies, batch, ...)`."""
        cells, ndim = self.cells, self.cells.change.ndim
        every = torch.arange(cells.count, device=self.numbers.device).view(cells.shape)
        chosen = spread(every, cells.dims, ndim) == self.numbers.view(-1, *[1] * ndim)
        final = [slice(None), *(slice(-size, None) for size in shape[1:])]
        return cells.change[tuple(final)] * chosen[(slice(None), *final)].to(cells.change.dtype)

    def through_heads(self, W_o: Tensor, start: int) -> Tensor:
        """Where each cell is one head's `z`: what its change writes from position `start` on."""
        change = self.cells.change[:, start:]
        batch, length, heads, _ = change.shape
        z = change.movedim(2, 0)[self.numbers].flatten(1, 2)  # (copy, token, d_head)
        own = W_o.T.unflatten(0, (heads, -1))[self.numbers]  # (copy, d_head, d_model)
        return (z @ own).unflatten(1, (batch, length))
