"""Changing one square: on the real board, for the right answer, and in the model's activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.games.game import Game, Games, unpack
from pellucid.interp.changes import Rewriting
from pellucid.interp.probes import LinearProbes, site
from pellucid.layers import Memory
from pellucid.studies.board_games.positions import other_side
from pellucid.studies.board_games.scoring import tokens_of

Kind = Literal["flip", "erase"]
KINDS: tuple[Kind, ...] = ("flip", "erase")


class Case(NamedTuple):
    """One change to the board after a game's last move. Classes are mine and yours."""

    kind: Kind
    square: int
    old: int
    new: int
    before: NDArray[np.bool_]
    """Which moves are legal on the real board."""
    after: NDArray[np.bool_]
    """Which are on the changed one."""


def case_of(game: Game, played: Games, kind: Kind, square: int, seen: Tensor) -> Case | None:
    """The change to one game's last board, if it has a meaning.

    `seen` is `(class, square)`. A probe has no direction for what it never saw on a square.
    """
    last = played[:, -1:]
    old = last.cells(relative=True)[0, 0, square]
    new = int(other_side(old, game)) if kind == "flip" else 0
    if old == 0 or not seen[new, square]:
        return None
    board, bit = last.boards[0, 0], np.uint64(1 << square)
    changed = board & ~bit | (board[::-1] & bit if kind == "flip" else np.uint64(0))
    legal = game.legal_on(played, played.moves.shape[1] - 1, changed)
    if legal is None or not legal.any():
        return None
    before, after = (unpack(w)[: len(game.move_names)] for w in (last.legal_next[0, 0], legal))
    return Case(kind, square, int(old), new, before, after)


@dataclass(frozen=True)
class Paused:
    """A model that has read all but the last move of each case's game."""

    model: nn.Module
    memory: Memory
    last: Tensor
    """`(case, 1)`: the move still to be read."""

    @classmethod
    def before_last(cls, model: nn.Module, games: Games) -> Self:
        tokens, memory = tokens_of(games), Memory()
        if tokens.shape[1] > 1:
            model(tokens[:, :-1], last=1, memory=memory)
        return cls(model, memory, tokens[:, -1:])

    def __getitem__(self, rows: list[int]) -> Self:
        kept = {part: (a[rows], b[rows]) for part, (a, b) in self.memory.kept.items()}
        return type(self)(self.model, Memory(self.memory.length, kept), self.last[rows])

    def logits(self, tap: Tap = NO_TAP) -> Tensor:
        """`(case, next move)`. The tap meets the last position alone."""
        return self.model(self.last, tap=tap, memory=self.memory.copy())[:, 0]


class Push(BaseModel):
    """Where and how hard to edit."""

    model_config = ConfigDict(frozen=True)

    first: int
    last: int
    """The edit is made after each block from `first` to this one."""
    strength: float
    """How far past the probe's boundary to go, in standard deviations of its reading."""

    @property
    def layers(self) -> range:
        return range(self.first, self.last + 1)


@dataclass(frozen=True)
class Editor:
    """Moves activations until each layer's own probe reads a case's new class for its old one."""

    probes: LinearProbes

    def edited(self, paused: Paused, cases: Sequence[Case], push: Push) -> tuple[Tensor, Tensor]:
        """The logits, and how far the activations were moved, as `(layer, case)`."""
        squares, old, new = torch.tensor([(c.square, c.old, c.new) for c in cases]).T
        normals, offsets = (
            t[..., new, squares] - t[..., old, squares]
            for t in (self.probes.weight, self.probes.bias)
        )
        normals = normals.mT
        spreads = (normals @ self.probes.covariance * normals).sum(-1).clamp(0).sqrt()
        goals, slopes = push.strength * spreads, normals.norm(dim=-1).clamp(1e-20)
        directions = normals / slopes[..., None]
        lengths = torch.zeros_like(offsets)

        def step(layer: int, x: Tensor) -> Tensor:
            reading = (x * normals[layer]).sum(-1) + offsets[layer]
            lengths[layer] = (goals[layer] - reading).clamp(0) / slopes[layer]
            return lengths[layer, :, None] * directions[layer]

        return paused.logits(_adding(step, push)), lengths

    def at_random(
        self, paused: Paused, lengths: Tensor, push: Push, generator: torch.Generator
    ) -> Tensor:
        """The logits after steps of the same lengths, along one random direction for each case."""
        shape = (lengths.shape[1], self.probes.weight.shape[1])
        directions = F.normalize(torch.randn(shape, generator=generator), dim=-1)
        return paused.logits(_adding(lambda layer, _: lengths[layer, :, None] * directions, push))


def _adding(step: Callable[[int, Tensor], Tensor], push: Push) -> Tap:
    layers = {site(layer): layer for layer in push.layers}
    return Rewriting(list(layers), lambda name, x, _: x + step(layers[name], x[:, 0])[:, None])


def top_moves(logits: Tensor, legal: Tensor) -> Tensor:
    """Whether each move is among the model's first N, where N moves are legal."""
    counts = legal.sum(-1, keepdim=True)
    best = logits.topk(int(counts.max())).indices
    return torch.zeros_like(legal).scatter_(-1, best, torch.arange(best.shape[-1]) < counts)
