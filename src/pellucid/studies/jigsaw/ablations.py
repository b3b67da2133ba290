"""How a plain transformer solves a jigsaw, found by changing its attention and its pixels.

The model is told no patch's slot, so puzzles are left unshuffled: patch `i` belongs in place `i`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.taps import NO_TAP, Cache, Edit, Tap
from pellucid.studies.jigsaw.geometry import SIDES, neighbour_places
from pellucid.studies.jigsaw.models import Plain
from pellucid.studies.jigsaw.task import Jigsaw

TIMES_EVEN = 3
"""A neighbour head gives one side's neighbour over this many times an even share."""

# Some sixty passes are made, so a larger model or grid gets fewer puzzles.
_MOST_PUZZLES, _FEWEST_PUZZLES = 400, 8
_WEIGHTS_TIMES_PATCHES = 2 * 10**9
_MOST_STRIPS = 8
_NO_SIDE = -1


class Score(NamedTuple):
    """The shares of puzzles solved, and of patches put in the right place, row and column."""

    puzzles: float
    patches: float
    rows: float
    columns: float


@dataclass(frozen=True)
class Heads:
    """To *blind* a head is to spread its attention evenly over the patches."""

    side: Tensor
    """`(layer, head)`: the index of the side whose neighbour it attends to, or -1 for none."""
    blinded: dict[str, tuple[int, Score]]
    """By group of heads: how many there are, and the score with them all blinded."""
    each_blinded: Tensor
    """`(layer, head)`: the share of puzzles solved with that one head blinded."""


@dataclass(frozen=True)
class Pixels:
    """To *blank* pixels is to give them their patch's mean colour."""

    first_heads: dict[str, tuple[int, int]]
    """By side, the layer and number of its earliest neighbour head."""
    strips: list[str]
    own: Tensor
    """`(first head, strip)`: the attention on the neighbour lost by blanking the patch's strip."""
    neighbours: Tensor
    """The same, by blanking that strip of the neighbour."""
    blanked: dict[str, tuple[int, Score]]
    """By part of every patch: how many pixels it has, and the score with it blanked."""


@dataclass(frozen=True)
class Places:
    by_layer: dict[str, list[float]]
    """By kind of place, the share of patches right when the answer is read after each layer."""
    redirected: dict[str, tuple[float, float]]
    """By group of heads in which one patch is made to attend as another does: how often it is
    then put in the other's place, and how often still in its own."""


@dataclass(frozen=True)
class Ablations:
    puzzles: int
    heads: Heads
    pixels: Pixels
    places: Places


@torch.no_grad()
def measure(task: Jigsaw, model: Plain, images: Tensor) -> Ablations:
    """Find which heads find neighbours, from which pixels, and how places follow.

    Args:
        task: Cuts the images into patches.
        model: A plain transformer.
        images: `(image, 3, row, column)`, from 0 to 255. At most 400, evenly spaced, are used.
    """
    cost = task.count * sum(weight.numel() for weight in model.parameters())
    wanted = min(len(images), _MOST_PUZZLES, max(_FEWEST_PUZZLES, _WEIGHTS_TIMES_PATCHES // cost))
    bench = _Bench(task, model, task.encode(images[torch.arange(wanted) * len(images) // wanted]))
    return Ablations(wanted, bench.heads(), bench.pixels(), bench.places())


class _Bench:
    """A model, some puzzles, and what the unchanged model attends to in them."""

    def __init__(self, task: Jigsaw, model: Plain, patches: Tensor) -> None:
        self.task, self.model, self.patches = task, model, patches
        self.true = torch.arange(task.count)
        # (side, query, key): 1 where the key is the query's neighbour on that side.
        self.beside = F.one_hot(neighbour_places(task.across))[..., :-1].float()
        self.depth = len(model.blocks)
        model(patches, tap=(cache := Cache("blocks.0.resid_pre", "blocks.*.resid_post")))
        self.streams = list(cache.values.values())
        """Before each layer, and after the last."""
        self.shares = self._on_neighbours(self._attention(patches, self.depth), self.true)
        best, side = self.shares.max(-1)
        self.side = side.where(best > TIMES_EVEN / task.count, _NO_SIDE)
        self.finds = self.side != _NO_SIDE

    def heads(self) -> Heads:
        def blinded(chosen: Tensor) -> Score:
            return self._score(self._with_heads_changed(chosen, _spread_evenly))

        sideways = self.finds & (self.side % 2 == 0)
        groups = {
            "none": torch.zeros_like(self.finds),
            "the neighbour heads": self.finds,
            "all other heads": ~self.finds,
            "the left and right heads": sideways,
            "the upper and lower heads": self.finds & ~sideways,
        }
        singles = torch.eye(self.side.numel(), dtype=torch.bool).unflatten(1, self.side.shape)
        return Heads(
            self.side,
            {name: (int(chosen.sum()), blinded(chosen)) for name, chosen in groups.items()},
            torch.tensor([blinded(single).puzzles for single in singles]).view_as(self.side),
        )

    def pixels(self) -> Pixels:
        size, across = self.task.settings.patch_size, self.task.across
        # Later heads can find a neighbour from its place, so only the first must read pixels.
        first = {}
        for index, name in enumerate(SIDES):
            if found := (self.side == index).nonzero().tolist():
                first[name] = (found[0][0], found[0][1])
        depth = 1 + max((layer for layer, _ in first.values()), default=0)

        def attention_of_first(patches: Tensor) -> Tensor:
            """`(colour, first head)`: on the neighbour, from the black and the white patches."""
            attention = self._attention(patches, depth)
            colours = [self._on_neighbours(attention, self.true[c]) for c in (black, ~black)]
            picks = [(*head, SIDES.index(side)) for side, head in first.items()]
            return torch.tensor([[float(shares[pick]) for pick in picks] for shares in colours])

        # As on a chessboard, a black patch's neighbours are white. So blanking the black ones
        # shows in one pass both a patch's own pixels (from black) and its neighbour's (from white).
        black = (self.true // across + self.true % across) % 2 == 0
        strips, before = _strips(size), attention_of_first(self.patches)
        after = [
            attention_of_first(self._blank(black[:, None, None] & strip))
            for strip in strips.values()
        ]
        own, neighbours = before[..., None] - torch.stack(after, -1)

        inside = torch.zeros(size, size, dtype=torch.bool)
        inside[1:-1, 1:-1] = True
        parts = {"its outermost pixels": ~inside, "all its other pixels": inside}
        blanked = {
            name: (int(part.sum()), self._score(self.model(self._blank(part[None]))))
            for name, part in parts.items()
        }
        return Pixels(first, list(strips), own, neighbours, blanked)

    def places(self) -> Places:
        streams = torch.stack(self.streams[1:])  # (layer, puzzle, patch, d_model)
        right = self._read_out(streams).argmax(-1) == self.true
        neighbours = self.beside.sum((0, 2))
        kinds = {"corner": neighbours == 2, "edge": neighbours == 3, "inner": neighbours == 4}
        by_layer = {
            name: right[..., kind].float().mean((1, 2)).tolist()
            for name, kind in kinds.items()
            if kind.any()
        }
        groups = {"the neighbour heads": self.finds, "all other heads": ~self.finds}
        return Places(by_layer, {name: self._redirect(chosen) for name, chosen in groups.items()})

    def _redirect(self, chosen: Tensor) -> tuple[float, float]:
        """In each puzzle, one patch's attention in the chosen heads becomes another patch's."""
        puzzles, generator = torch.arange(len(self.patches)), torch.Generator().manual_seed(0)
        order = torch.rand(len(puzzles), self.task.count, generator=generator).argsort(-1)
        moved, other = order[:, 0], order[:, 1]

        def borrow(pattern: Tensor) -> Tensor:
            changed = pattern.clone()  # (puzzle, head, query, key)
            changed[puzzles, :, moved] = pattern[puzzles, :, other]
            return changed

        got = self._with_heads_changed(chosen, borrow)[puzzles, moved].argmax(-1)
        return float((got == other).float().mean()), float((got == moved).float().mean())

    def _with_heads_changed(self, chosen: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        """The logits. The layers before the first chosen head need not be run again."""
        first = min(chosen.nonzero()[:, 0].tolist(), default=self.depth)
        tap = _change_heads(chosen, change)
        return self._read_out(
            self.model.through(range(first, self.depth), self.streams[first], tap)
        )

    def _read_out(self, stream: Tensor) -> Tensor:
        return self.model.unembed(self.model.ln_final(stream))

    def _attention(self, patches: Tensor, depth: int) -> Tensor:
        """`(layer, head, query, key)` of the first `depth` layers, averaged over the puzzles."""
        cache = Cache("blocks.*.attn.pattern")
        self.model.through(range(depth), self.model.embedded(patches), cache)
        return torch.stack([pattern.mean(0) for pattern in cache.values.values()])

    def _on_neighbours(self, attention: Tensor, queries: Tensor) -> Tensor:
        """`(layer, head, side)`: the mean over those of the queries that have such a neighbour."""
        beside = self.beside[:, queries]
        return torch.einsum("lhqk,sqk->lhs", attention[:, :, queries], beside) / beside.sum((1, 2))

    def _blank(self, where: Tensor) -> Tensor:
        """The patches, blanked where a mask that broadcasts to `(patch, row, column)` is true."""
        size = self.task.settings.patch_size
        tiles = self.patches.unflatten(-1, (-1, size, size))
        return torch.where(where[:, None], tiles.mean((-2, -1), keepdim=True), tiles).flatten(2)

    def _score(self, logits: Tensor) -> Score:
        got, across = logits.argmax(-1), self.task.across
        rows = got // across == self.true // across
        columns = got % across == self.true % across
        right = rows & columns
        return Score(*(float(hit.double().mean()) for hit in (right.all(-1), right, rows, columns)))


def _change_heads(chosen: Tensor, change: Callable[[Tensor], Tensor]) -> Tap:
    """Apply `change` to the attention of the heads that are true in `(layer, head)`."""

    def in_layer(heads: Tensor, pattern: Tensor) -> Tensor:
        return torch.where(heads[:, None, None], change(pattern), pattern)

    edits = (
        Edit(f"blocks.{layer}.attn.pattern", partial(in_layer, heads))
        for layer, heads in enumerate(chosen)
        if heads.any()
    )
    return sum(edits, NO_TAP)


def _spread_evenly(pattern: Tensor) -> Tensor:
    return torch.full_like(pattern, 1 / pattern.shape[-1])


def _strips(size: int) -> dict[str, Tensor]:
    """Masks `(row, column)` of a patch's columns and then its rows, in bands if there are many."""
    columns, rows = {}, {}
    for band in torch.arange(size).chunk(_MOST_STRIPS):
        mask = torch.zeros(size, size, dtype=torch.bool)
        mask[:, band] = True
        label = f"{band[0] + 1}" if len(band) == 1 else f"{band[0] + 1}–{band[-1] + 1}"
        columns[f"column {label}"] = mask
        rows[f"row {label}"] = mask.T
    return columns | rows
