"""Chess. A move is one token, under its UCI name, and white is side 0."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.games.chess import bitboards, records, rules
from pellucid.games.game import Game, Games, Reading, Words

__all__ = ["CHESS", "random_games"]


class Chess(Game):
    name = "chess"
    sides = ("white", "black")
    pieces = ("pawn", "knight", "bishop", "rook", "queen", "king")
    pictures = tuple("♙♘♗♖♕♔♟♞♝♜♛♚")
    first_rank_on_top = False
    move_names = tuple(move.uci() for move in rules.MOVES)
    suffixes = (".pgn",)

    def random_games(self, n: int, seed: int = 0, length: int = 100) -> Games:
        if n < 0 or seed < 0:
            raise InputError(f"n and seed cannot be negative, unlike {min(n, seed)}")
        games, draws = Games.blank(n, length, self), np.empty((n, length))
        for index, row in enumerate(draws):
            np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[index])).random(out=row)
        bitboards.play_out(games, draws)
        return games

    def replay(self, moves: NDArray[Any]) -> Games:
        games = Games.blank(len(moves), moves.shape[1], self)
        games.moves[:] = moves
        bitboards.play_out(games)
        return games

    def read(self, path: Path, length: int) -> Iterator[Reading]:
        return records.read(self, path, length)

    def parse(self, text: str) -> Games:
        return records.parse(self, text)

    def legal_on(self, games: Games, move: int, board: Words) -> Words | str:
        position = rules.rearranged(games.moves[0, : move + 1].tolist(), board)
        return position if isinstance(position, str) else rules.legal_words(position)

    def destination(self, move: int) -> int:
        return rules.MOVES[move].to_square


CHESS = Chess()
random_games = CHESS.random_games
