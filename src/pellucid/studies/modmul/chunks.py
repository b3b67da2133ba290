"""Numbers as rows of chunks, four bit positions each, and an automaton's tables over a chunk.

Exported entries hold a copy of this file, so it needs NumPy 1.26 and nothing else.

A row has its low chunks first. It is padded at that end, so its last chunk is the number's top.
"""

from collections.abc import Sequence

import numpy as np

from pellucid.studies.modmul.automaton import Array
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
    words = np.arange(WORDS)
    state = states[:, None].repeat(WORDS, axis=1)
    written = np.zeros_like(state)
    for position in range(CHUNK):
        x, y, p = (words >> (shift + position) & 1 for shift in (0, Y_SHIFT, P_SHIFT))
        symbol = x | y << 1 | p << 2
        used = position >= CHUNK - (words >> USED_SHIFT)
        written |= (output[state, symbol] & used) << position
        state = np.where(used, move[state, symbol], state)
    return state.astype(np.uint8), written.astype(np.uint8)
