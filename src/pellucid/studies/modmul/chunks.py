"""Numbers as rows of chunks, four bit positions each, and an automaton's tables over a chunk.

Exported entries hold a copy of this file, so it needs NumPy 1.26 and nothing else.

A row has its low chunks first. It is padded at that end, so its last chunk is the number's top.
"""

from collections.abc import Sequence

import numpy as np

from pellucid.studies.modmul.automaton import SYMBOLS, Array
from pellucid.studies.modmul.digits import Bits

CHUNK = 4
# A chunk's word packs its x, y and p, and above them how many of its positions are in use.
Y_SHIFT, P_SHIFT, USED_SHIFT = CHUNK, 2 * CHUNK, 3 * CHUNK
WORDS = (CHUNK + 1) << USED_SHIFT


def pack(numbers: Sequence[Bits], chunks: int, places: Sequence[int] = (1, 2, 4, 8)) -> Array:
    """`(number, chunk)`: each chunk's bits, weighted by `places` and summed."""
    padded = b"".join(bits[::-1].rjust(chunks * CHUNK, b"\0") for bits in numbers)
    bits = np.frombuffer(padded, np.uint8).reshape(len(numbers), chunks, CHUNK)
    return bits @ np.array(places, np.uint16)


def unpack(rows: Array, widths: Sequence[int]) -> list[Bits]:
    """The inverse of `pack`, for numbers of these widths."""
    bits = (rows[..., None] >> np.arange(CHUNK) & 1).astype(np.uint8).reshape(len(rows), -1)
    return [row[::-1][:width].tobytes() for row, width in zip(bits, widths, strict=True)]


def index_by_state(words: Array, states: Array) -> Array:
    """Flat indices into a table by state and word, whose rows have 2**16 entries."""
    index = words.astype("<i8", order="C")
    index.view(np.uint8)[:, 2::8] = states  # The byte above the word's 16 bits.
    return index


def tabulate(move: Array, output: Array, states: Array) -> tuple[Array, Array]:
    """The state reached and the chunk written, as `(each of states, word)`."""
    # First for every run of symbols, from none up to a whole chunk's. Each is one step on from
    # a shorter one, which is far less work than a walk for each word.
    after, written = [states[:, None]], [np.zeros((len(states), 1), np.intp)]
    for _ in range(CHUNK):
        bits = output[after[-1]] << CHUNK - 1  # (state, shorter run, symbol)
        written.append((written[-1][..., None] >> 1 | bits).reshape(len(states), -1))
        after.append(move[after[-1]].reshape(len(states), -1))
    by_run = (np.hstack(tables).astype(np.uint8) for tables in (after, written))
    reached, chunks = (table.take(_RUN_OF_WORD, axis=1) for table in by_run)
    return reached, chunks


def _number_runs() -> Array:
    """Runs of symbols are numbered shortest first, and then in the order of a dictionary."""
    words, run = np.arange(WORDS), np.zeros(WORDS, np.intp)
    for position in range(CHUNK):
        x, y, p = (words >> (shift + position) & 1 for shift in (0, Y_SHIFT, P_SHIFT))
        used = position >= CHUNK - (words >> USED_SHIFT)
        run = np.where(used, SYMBOLS * run + (x | y << 1 | p << 2) + 1, run)
    return run


_RUN_OF_WORD = _number_runs()
