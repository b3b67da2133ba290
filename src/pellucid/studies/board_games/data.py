"""Which games are for training and which for testing, be they random or a user's."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.folders import Part, list_files
from pellucid.core.results import counted
from pellucid.core.seen import Seen, fingerprints_of
from pellucid.core.splitting import Lot, Selection, Splitter
from pellucid.games.game import Game, Reading

# Seeds of random games. Training draws its own from above all of these.
TEST_SEED, MONITOR_SEED, PROBE_SEED, EDIT_SEED, EXPLORER_SEED = range(5)
TRAINING_SEEDS = (2**62, 2**63)

HELD_OUT = 10
"""Of a user's games that come with no split, one in this many is never trained on."""


class GameFiles:
    """The games in a file, or in the game files in and below a folder.

    Args:
        game: The game that they are of.
        data: The file or folder.
        length: How many moves of each game are read. Games that share those are copies.
        seen: The games that the run has been trained on.
    """

    def __init__(self, game: Game, data: Path, length: int, seen: Seen) -> None:
        self.game = game
        self.length = length
        self.listing = list_files(
            data, lambda file: file.suffix.lower() in game.suffixes, by_file_name=True
        )
        if not self.listing.parts:
            raise InputError(f"{data} holds no game files; they end in {', '.join(game.suffixes)}")
        self.splitter = Splitter(data, self._read, seen)

    def training_moves(self) -> NDArray[Any]:
        lots = (kept.games.moves for kept, _ in self.splitter.for_training())
        moves = np.concatenate([rows[rows[:, 0] >= 0] for rows in lots])
        if not len(moves):
            raise InputError(f"{self.splitter.data} leaves no games to train on; give more games")
        return moves

    def describe(self, games: Selection[Reading]) -> str:
        """Where the games are from, once they have been read."""
        name = self.splitter.data.resolve().name
        if games.held_out and self.splitter.seen.known:
            source = f"the held-out games of {name}"
        elif games.part != "train":
            source = f"the {games.part} games in {name}"
        else:
            source = f"{'a tenth of ' if games.held_out else ''}the games in {name}"
        if self.listing.passed_over:
            source += f" ({counted(self.listing.passed_over, 'other file')} passed over)"
        return source + games.remark()

    def _read(self, part: Part) -> Iterator[Lot[Reading]]:
        for file in self.listing.files(part):
            yield from map(_lot, self.game.read(file, self.length))


def _lot(reading: Reading) -> Lot[Reading]:
    """A game is known by its moves alone, in whatever file and format it is written."""
    moves = reading.games.moves.astype("<i2")
    counts = (moves >= 0).sum(1).tolist()
    played = [row[:count].tobytes() for row, count in zip(moves, counts, strict=True)]
    in_share = [bool(game) and zlib.crc32(game) % HELD_OUT == 0 for game in played]
    return Lot(reading, fingerprints_of(played), np.array(in_share, bool))
