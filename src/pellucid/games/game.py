"""What every game gives: games as arrays, labelled with their legal moves and boards.

A set of squares, or of moves, is packed into 64-bit words, lowest bit first. Square 0 is a1,
square 1 is b1, and square 63 is h8. Side 0 is the one that moves first.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

SQUARES = tuple(letter + digit for digit in "12345678" for letter in "abcdefgh")

Words = NDArray[np.uint64]


def unpack(words: Words) -> NDArray[np.bool_]:
    """The last axis of words, as 64 times as many truth values."""
    octets = np.ascontiguousarray(words, "<u8").view(np.uint8)
    return np.unpackbits(octets, axis=-1, bitorder="little").view(np.bool_)


@dataclass(frozen=True)
class Games:
    """Place `[g, t]` of each array is about move `t` of game `g`. Passes are not moves."""

    moves: NDArray[np.signedinteger[Any]]
    """`(game, move)`: an index into the game's `move_names`, or -1 past the end."""
    movers: NDArray[np.int8]
    """`(game, move)`: the side that made the move, or -1 past the end."""
    legal_next: Words
    """`(game, move, word)`: the moves that may follow. None may once the game is over."""
    boards: Words
    """`(game, move, side, piece)`: the squares that hold such a piece after the move."""

    @classmethod
    def blank(cls, n: int, length: int, game: "Game") -> Self:
        """Games with no moves, to be filled in."""
        count = len(game.move_names)
        return cls(
            np.full((n, length), -1, np.min_scalar_type(-count)),
            np.full((n, length), -1, np.int8),
            np.zeros((n, length, -(-count // 64)), np.uint64),
            np.zeros((n, length, 2, len(game.pieces)), np.uint64),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.moves)

    def __getitem__(self, index: Any) -> Self:
        """Some games, or some of their moves: `games[:10]`, `games[[3, 5], :20]`."""
        return type(self)(*(getattr(self, f.name)[index] for f in fields(self)))

    def batches(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @property
    def live(self) -> NDArray[np.bool_]:
        """`(game, move)`: whether a move may follow."""
        return np.asarray(self.legal_next.any(-1))

    def cells(self, relative: bool = False) -> NDArray[np.int8]:
        """`(game, move, square)`: 0 for empty, then side 0's pieces, then side 1's.

        With `relative`, mine come first and then yours. "Yours" are those of the side that has
        just moved, even if the other side must now pass.
        """
        boards = self.boards
        if relative:
            boards = np.where((self.movers == 0)[..., None, None], boards[..., ::-1, :], boards)
        held = unpack(boards.reshape(*self.moves.shape, 2 * boards.shape[-1], 1))
        kinds = np.arange(1, held.shape[-2] + 1, dtype=np.int8)
        return (held * kinds[:, None]).sum(-2, dtype=np.int8)


@dataclass(frozen=True)
class Reading:
    """Some of the games in a file."""

    games: Games
    cut_short: NDArray[np.bool_]
    """Which of them went on past the length that was asked for."""
    passed_over: dict[str, int] = field(default_factory=dict)
    """How many more were left out, by reason: "in another variant", for example."""

    def __len__(self) -> int:
        return len(self.games)

    def only(self, chosen: NDArray[np.bool_]) -> "Reading":
        return Reading(self.games[chosen], self.cut_short[chosen], self.passed_over)


class Game(ABC):
    """A game for two on an 8 by 8 board. Bad records and illegal moves raise `InputError`."""

    name: str
    sides: tuple[str, str]
    pieces: tuple[str, ...]
    pictures: tuple[str, ...]
    """A character for each of side 0's pieces, then for each of side 1's."""
    first_rank_on_top: bool
    move_names: Sequence[str]
    suffixes: tuple[str, ...]
    """How the names of its files end, for finding them in a folder."""
    script: Path | None = None
    """Its rules in JavaScript, with which a report's reader can play it."""

    def following(self, games: Games, move: int) -> int:
        """The side that plays after that move of the first game, which must not have ended."""
        return 1 - int(games.movers[0, move])

    @abstractmethod
    def random_games(self, n: int, seed: int, length: int) -> Games:
        """The first `length` moves of games in which every legal move is as likely.

        A game depends on the seed and on its place alone, not on `n`.
        """

    @abstractmethod
    def replay(self, moves: NDArray[Any]) -> Games:
        """Label games again from their `moves`, which take far less room to keep."""

    @abstractmethod
    def read(self, path: Path, length: int) -> Iterator[Reading]:
        """The first `length` moves of each game in a file, a bounded number of games at a time."""

    @abstractmethod
    def parse(self, text: str) -> Games:
        """One game as a user types it, with exactly as many places as it has moves."""

    @abstractmethod
    def legal_on(self, games: Games, move: int, board: Words) -> Words | str:
        """What could follow that move of the first game, if the board were this one instead.

        The side to play stays the same. If the rules forbid such a board, this says why.
        """

    @abstractmethod
    def destination(self, move: int) -> int:
        """The square that a move puts a piece on."""
