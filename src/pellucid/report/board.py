"""A game to step through: the true board, boards read from a model, and the moves it expects.

Squares are counted from a1 to h1, and on to h8. A board is each square's index into the pieces.
"""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pellucid.report.grid import Mark, controls
from pellucid.report.live import LIVE_ASSETS
from pellucid.report.page import Block

_ASSETS = ("grid.css", "grid.js", "board.css", "board.js")
_MARKS = {
    "focus": Mark("the last move, or the edited square", "frame", "accent"),
    "wrong": Mark("read wrongly, or expected but illegal"),
    "legal": Mark("a legal move ends here", "dot", "good"),
    "missed": Mark("legal but not expected", "corner", "warning"),
}


class Piece(NamedTuple):
    name: str
    picture: str = ""
    backing: str = ""
    """A solid character to paint white behind a hollow one."""


class Setting(NamedTuple):
    """What a page needs to know of a game and a model, whichever moves are played."""

    sides: Sequence[str]
    pieces: Sequence[Piece]
    """The first stands for an empty square."""
    moves: Sequence[tuple[str, int]]
    """Each move's name, and the square that it ends on."""
    first_rank_on_top: bool
    context: int
    """How many moves the model reads."""
    layers: int
    best_layer: int
    edits: Sequence[str]

    def data(self, moves: int, shown: int) -> dict[str, Any]:
        """With a choice of any move up to `moves`, which starts at `shown`."""
        choices = {
            "Move": [str(number) for number in range(1, moves + 1)],
            "Layer": [str(layer) for layer in range(self.layers)],
            "Edit": self.edits,
        }
        chosen = {"Move": str(shown), "Layer": str(self.best_layer)}
        return controls(choices, chosen, _MARKS) | {"setting": self._asdict()}


class Forecast(NamedTuple):
    """Moves are indices into the setting's `moves`."""

    legal: list[int]
    expected: list[int]
    """The model's first choices, as many as there are legal moves."""
    percents: list[int]
    """The probability of each of those."""


Edit = tuple[int, Forecast] | str
"""What the square then holds and what the edited model expects, or why there is no such edit."""


class Position(NamedTuple):
    move: int
    """The move that led here."""
    mover: int
    following: int | None
    """The side that is to move. None if the game is over."""
    board: list[int]
    readings: list[list[int]]
    """The board as each layer's probe reads it. Empty if the model does not read this position."""
    forecast: Forecast | None
    edits: Mapping[str, Mapping[int, Edit]]
    """By kind and square."""


@dataclass(repr=False)
class Boards(Block):
    """One game, worked out beforehand. It is stored compressed, as it has thousands of boards."""

    setting: Setting
    positions: Sequence[Position]
    shown: int = 1
    """The number of the move that shows at first."""
    template = "board.html"
    assets = (*_ASSETS, "recorded_board.js")

    def data(self) -> dict[str, Any]:
        record = json.dumps(self.positions, separators=(",", ":")).encode()
        packed = base64.b64encode(gzip.compress(record, mtime=0)).decode()
        return self.setting.data(len(self.positions), self.shown) | {"record": packed}


@dataclass(repr=False)
class LiveBoards(Block):
    """A game that the reader plays, with the model running in the page."""

    setting: Setting
    rules: Path
    """A script that defines `Rules`."""
    model: Mapping[str, Any]
    """The weights, probes and edits that `assets/board_model.js` takes."""
    moves: Sequence[str]
    shown: int = 1
    """The game to start with, and the number of the move that shows at first."""
    template = "live_board.html"

    @property
    def assets(self) -> tuple[str, ...]:  # type: ignore[override]
        own = ("stack.js", str(self.rules), "board_model.js", "live_board.js")
        return (*LIVE_ASSETS, *_ASSETS, *own)

    def data(self) -> dict[str, Any]:
        # The reader's game may be of any length, so the moves must get a slider.
        shared = self.setting.data(len(self.setting.moves), self.shown)
        return shared | {"model": self.model, "input": " ".join(self.moves)}
