"""Changing one square: on the real board, for the right answer, and in the model's activations."""

from collections.abc import Callable, Mapping, Sequence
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
MOST_POSITIONS = 2
"""An edit is made at the last position, and may be made at the one before it too."""
LONGEST_STEP = 4.0
"""In lengths of the direction. It holds back a layer whose probe hardly answers to the step."""
UNSEEN = "that square hardly ever holds what it would then hold, so no probe has learned to read it"
STUCK = "the side to move would be left with no legal move"


class Case(NamedTuple):
    """One change to the board after a game's last move. Classes are mine and yours."""

    kind: Kind
    square: int
    old: list[int]
    new: list[int]
    """The square's class at each position that can be edited, which ends with the last.

    Both are 0 at a position where the piece was not yet there, which leaves that one alone.
    """
    before: NDArray[np.bool_]
    """Which moves are legal on the real board."""
    after: NDArray[np.bool_]
    """Which are on the changed one."""


def case_of(game: Game, played: Games, kind: Kind, square: int, seen: Tensor) -> Case | None:
    """The change to one game's last board, if it has a meaning."""
    found = case_or_reason(game, played, kind, square, seen)
    return None if isinstance(found, str) else found


def case_or_reason(game: Game, played: Games, kind: Kind, square: int, seen: Tensor) -> Case | str:
    """The change to one game's last board, or else why it has no meaning.

    `seen` is `(class, square)`. A probe has no direction for what it never saw on a square.
    """
    recent, last = played[:, -MOST_POSITIONS:], played[:, -1:]
    pieces = recent.cells()[0, :, square]  # (position)
    old = np.where(pieces == pieces[-1], recent.cells(relative=True)[0, :, square], 0)
    new = other_side(old, game) if kind == "flip" else np.zeros_like(old)
    if old[-1] == 0:
        return "the square is empty"
    board, bit = last.boards[0, 0], np.uint64(1 << square)
    changed = board & ~bit | (board[::-1] & bit if kind == "flip" else np.uint64(0))
    legal = game.legal_on(played, played.moves.shape[1] - 1, changed)
    if isinstance(legal, str):
        return legal
    if not seen[new[-1], square]:
        return UNSEEN
    if not legal.any():
        return STUCK
    before, after = (unpack(w)[: len(game.move_names)] for w in (last.legal_next[0, 0], legal))
    return Case(kind, square, old.tolist(), new.tolist(), before, after)


@dataclass(frozen=True)
class Paused:
    """A model that has read all but the last moves of each case's game."""

    model: nn.Module
    memory: Memory
    last: Tensor
    """`(case, position)`: the moves still to be read, which are those that can be edited."""

    @classmethod
    def before_last(cls, model: nn.Module, games: Games) -> Self:
        tokens, memory = tokens_of(games), Memory()
        if tokens.shape[1] > MOST_POSITIONS:
            model(tokens[:, :-MOST_POSITIONS], last=1, memory=memory)
        return cls(model, memory, tokens[:, -MOST_POSITIONS:])

    def __getitem__(self, rows: list[int]) -> Self:
        kept = {part: (a[rows], b[rows]) for part, (a, b) in self.memory.kept.items()}
        return type(self)(self.model, Memory(self.memory.length, kept), self.last[rows])

    def logits(self, tap: Tap = NO_TAP) -> Tensor:
        """`(case, next move)`. The tap meets only the positions that were still to be read."""
        return self.model(self.last, tap=tap, memory=self.memory.copy())[:, -1]


class Push(BaseModel):
    """Where and how hard to edit."""

    model_config = ConfigDict(frozen=True)

    first: int
    last: int
    """The edit is made after each block from `first` to this one."""
    strength: float
    """How far past the probe's boundary to go, as a share of the gap between the two classes.

    A half is about as far as the new class usually lies on a real board.
    """
    positions: int = 1
    """How many last positions are edited. A layer may copy the board from the one before."""

    @property
    def layers(self) -> range:
        return range(self.first, self.last + 1)


@dataclass(frozen=True)
class Editor:
    """Moves activations until each layer's own probe reads a case's new class for its old one."""

    probes: LinearProbes
    directions: Mapping[int, Tensor]
    """For each layer that can be edited, `(d_model, class, square)`: how it writes each class."""

    def edited(self, paused: Paused, cases: Sequence[Case], push: Push) -> tuple[Tensor, Tensor]:
        """The logits, and how far the activations were moved, as `(layer, case, position)`."""
        squares = torch.tensor([[case.square] for case in cases])
        old = torch.tensor([case.old for case in cases])  # (case, position)
        new = torch.tensor([case.new for case in cases])
        new[:, : -push.positions] = old[:, : -push.positions]
        lengths = torch.zeros(len(self.probes.weight), *old.shape)

        def change(table: Tensor) -> Tensor:
            """From `(..., class, square)` to `(..., case, position)`: new class less old."""
            return table[..., new, squares] - table[..., old, squares]

        def step(layer: int, x: Tensor) -> Tensor:
            direction = change(self.directions[layer]).movedim(0, -1)  # (case, position, d_model)
            normal = change(self.probes.weight[layer]).movedim(0, -1)
            # The probe's preference for the new class, and what one whole direction adds to it.
            reading = (x * normal).sum(-1) + change(self.probes.bias[layer])
            gap = (direction * normal).sum(-1)
            steps = torch.where(gap > 0, push.strength - reading / gap, 0).clamp(0, LONGEST_STEP)
            lengths[layer] = steps * direction.norm(dim=-1)
            return steps[..., None] * direction

        return paused.logits(_adding(step, push)), lengths

    def at_random(
        self, paused: Paused, lengths: Tensor, push: Push, generator: torch.Generator
    ) -> Tensor:
        """The logits after steps of the same lengths, along one random direction for each case."""
        shape = (lengths.shape[1], 1, self.probes.weight.shape[1])
        directions = F.normalize(torch.randn(shape, generator=generator), dim=-1)
        return paused.logits(_adding(lambda layer, _: lengths[layer, ..., None] * directions, push))


def _adding(step: Callable[[int, Tensor], Tensor], push: Push) -> Tap:
    layers = {site(layer): layer for layer in push.layers}
    return Rewriting(list(layers), lambda name, x, _: x + step(layers[name], x))


def top_moves(logits: Tensor, legal: Tensor) -> Tensor:
    """Whether each move is among the model's first N, where N moves are legal."""
    counts = legal.sum(-1, keepdim=True)
    best = logits.topk(int(counts.max())).indices
    return torch.zeros_like(legal).scatter_(-1, best, torch.arange(best.shape[-1]) < counts)
