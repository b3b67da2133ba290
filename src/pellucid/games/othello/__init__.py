"""Othello. A move is its square, and black is side 0."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.games.game import SQUARES, Game, Games, Reading, Words
from pellucid.games.othello import records, rules
from pellucid.games.othello.rules import MOST_MOVES, perft

__all__ = ["OTHELLO", "perft", "random_games"]


class Othello(Game):
    name = "Othello"
    sides = ("black", "white")
    pieces = ("disc",)
    pictures = ("⚫", "⚪")
    first_rank_on_top = True
    move_names = SQUARES
    suffixes = (".bin", ".wtb", ".pgn", ".txt", ".csv", ".tsv")
    script = Path(__file__).with_name("rules.js")

    def random_games(self, n: int, seed: int = 0, length: int = MOST_MOVES) -> Games:
        if n < 0 or seed < 0:
            raise InputError(f"n and seed cannot be negative, unlike {min(n, seed)}")
        games = Games.blank(n, length, self)
        key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        rules.play_out(games, key)
        return games

    def replay(self, moves: NDArray[Any]) -> Games:
        games = Games.blank(len(moves), moves.shape[1], self)
        games.moves[:] = moves
        rules.play_out(games)
        return games

    def read(self, path: Path, length: int) -> Iterator[Reading]:
        return records.read(self, path, length)

    def parse(self, text: str) -> Games:
        return records.parse(self, text)

    def following(self, games: Games, move: int) -> int:
        mover = games.movers[0, move]
        return int(mover if rules.must_pass(games.boards[0, move], mover) else 1 - mover)

    def legal_on(self, games: Games, move: int, board: Words) -> Words:
        side = self.following(games, move)
        return np.array([rules.legal_moves(board[side, 0], board[1 - side, 0])], np.uint64)

    def destination(self, move: int) -> int:
        return move


OTHELLO = Othello()
random_games = OTHELLO.random_games
