"""The runner with its scan compiled, for jobs that are long enough to repay loading Numba."""

from functools import cached_property

import numpy as np

from pellucid.kernels.compilation import kernel
from pellucid.studies.modmul.automaton import Array
from pellucid.studies.modmul.chunks import WORDS
from pellucid.studies.modmul.runner import Runner

# Each look-up waits for the one before it in its row, so this many rows take turns.
_TOGETHER = 8


class CompiledRunner(Runner):
    @cached_property
    def _table(self) -> Array:
        """By state and word: the next state in the high byte, and the chunk written in the low."""
        after = self.next_row.reshape(-1, WORDS) // WORDS
        return (after << 8 | self.output[:, :WORDS]).astype(np.uint16)

    def _scan(self, words: Array, start: Array) -> Array:
        written = np.empty_like(words)
        _walk_twice(self._table, self.turn, words, start.astype(np.uint8), written)
        return written


@kernel
def _walk_twice(table: Array, turn: Array, words: Array, states: Array, written: Array) -> None:
    """Take each row through both passes, from `states`. Unsigned indices need no check."""
    rows, chunks = words.shape
    for first in range(0, rows, _TOGETHER):
        some = range(np.uintp(first), np.uintp(min(first + _TOGETHER, rows)))
        for chunk in range(np.uintp(chunks)):
            for row in some:
                states[row] = table[states[row], words[row, chunk]] >> 8
        for row in some:
            states[row] = turn[states[row]]
        for chunk in range(np.uintp(chunks)):
            for row in some:
                entry = table[states[row], words[row, chunk]]
                states[row] = entry >> 8
                written[row, chunk] = entry & 255
