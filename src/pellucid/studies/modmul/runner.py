"""Runs an automaton over the bits of many problems at once. It holds no arithmetic of its own.

Exported entries hold a copy of this file, so it needs NumPy 1.26 and nothing else.

A number is a row of chunks, four bit positions each, low bits first. Reading a chunk maps each
state to another: call that map an effect. Effects compose, so a tree finds the effect of a
whole row, and then the state at each chunk, in a few table look-ups for each chunk.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pellucid.studies.modmul.automaton import Array, Automaton, minimise
from pellucid.studies.modmul.digits import Bits

CHUNK = 4
# A chunk's word packs its x, y and p, and above them how many of its positions are in use.
_Y_SHIFT, _P_SHIFT, _USED_SHIFT = CHUNK, 2 * CHUNK, 3 * CHUNK
_WORDS = (CHUNK + 1) << _USED_SHIFT
# An effect's number is a byte, so that two neighbours can be read as one 16-bit index.
_BYTE = 256
_PAIR = np.dtype("<u2")
# With more chunks than this in a batch, the working arrays leave the cache.
_BATCH_CHUNKS = 1 << 16
_SHORT = 256


class Runner:
    def __init__(self, automaton: Automaton) -> None:
        automaton = minimise(automaton)
        self.start = automaton.start.astype(np.uint8)
        self.turn = automaton.turn.astype(np.uint8)
        move, written = _tabulate_chunks(automaton)
        self.output = np.pad(written, [(0, 0), (0, (1 << 16) - _WORDS)])
        self.next_row = move.ravel().astype(np.intp) * _WORDS
        self.tree = _EffectTree.build(move)

    def multiply(self, problems: Sequence[tuple[Bits, Bits, Bits]]) -> list[Bits]:
        """The cell's answer to each `(a, b, p)`, in as many bits as `p` has.

        An answer never depends on the other problems, even if the cell is faulty.
        """
        by_size = defaultdict(list)
        for index, (first, second, modulus) in enumerate(problems):
            chunks = 1 << ((len(modulus) - 1) // CHUNK).bit_length()
            # Far longer operands go apart, or all the others would be padded to their length.
            excess = (max(len(first), len(second)) // max(_SHORT, 4 * CHUNK * chunks)).bit_length()
            by_size[chunks, excess].append(index)
        answers = [b""] * len(problems)
        for (chunks, _), indices in by_size.items():
            size = max(1, _BATCH_CHUNKS // chunks)
            for batch in (indices[i : i + size] for i in range(0, len(indices), size)):
                a, b, p = zip(*(problems[index] for index in batch), strict=True)
                for index, answer in zip(batch, self._multiply(a, b, p, chunks), strict=True):
                    answers[index] = answer
        return answers

    def _multiply(
        self, a: Sequence[Bits], b: Sequence[Bits], p: Sequence[Bits], chunks: int
    ) -> list[Bits]:
        used = _pack([b"\1" * len(bits) for bits in p], chunks, places=(1,) * CHUNK)
        frame = used << _USED_SHIFT | _pack(p, chunks) << _P_SHIFT
        residue = self._stream(b, _pack([b"\1"] * len(p), chunks), frame)
        product = self._stream(a, residue, frame)
        rows = (product[..., None] >> np.arange(CHUNK) & 1).astype(np.uint8).reshape(len(p), -1)
        return [row[: len(bits)][::-1].tobytes() for row, bits in zip(rows, p, strict=True)]

    def _stream(self, operands: Sequence[Bits], y: Array, frame: Array) -> Array:
        """For each bit of each operand: `t = cell(t, t, 1)`, then `t = cell(t, y, bit)`."""
        # With the longest first, the operands that still have bits are the first rows.
        order = sorted(range(len(operands)), key=lambda row: -len(operands[row]))
        lengths = np.array([len(operands[row]) for row in order])
        padded = b"".join(operands[row].ljust(lengths[0], b"\0") for row in order)
        gates = np.frombuffer(padded, np.uint8).reshape(len(order), -1)
        frame, frame_with_y = frame[order], (frame | y << _Y_SHIFT)[order]
        opened = np.full(len(order), self.start[1])
        total = np.zeros_like(frame)
        for step, starts in enumerate(self.start[gates.T]):
            n = np.count_nonzero(lengths > step)
            t = total[:n]
            t[:] = self._scan(frame[:n] | t << _Y_SHIFT | t, opened[:n])
            t[:] = self._scan(frame_with_y[:n] | t, starts[:n])
        return total[np.argsort(order)]

    def _scan(self, words: Array, state: Array) -> Array:
        """The chunks that the automaton writes, after both of its passes over each row."""
        index = words.astype("<i8")
        if self.tree:
            states = self.tree.states(index, state, self.turn)
        else:  # Only an untrained or damaged cell has been seen to need this.
            states = self._walk(index, state)
        index.view(np.uint8)[:, 2::8] = states  # The byte above the word's 16 bits.
        return self.output.take(index)

    def _walk(self, words: Array, state: Array) -> Array:
        """The second pass's state at each chunk, found one chunk after another."""
        columns, row = list(words.T.copy()), state.astype(np.intp) * _WORDS
        for column in columns:
            row = self.next_row[row + column]
        rows = [self.turn[row // _WORDS].astype(np.intp) * _WORDS]
        for column in columns[:-1]:
            rows.append(self.next_row[rows[-1] + column])
        return np.array(rows).T // _WORDS


class _EffectTree:
    def __init__(self, effects: Array, of_word: Array, composed: Array) -> None:
        self.of_word = of_word
        self.composed = composed
        self.apply = np.zeros((_BYTE, _BYTE), np.uint8)
        self.apply[: len(effects), : effects.shape[1]] = effects
        # By state and effect: the state, and beside it the state after that effect.
        split = self.apply.T.astype(_PAIR) << 8 | np.arange(_BYTE)[:, None]
        self.split = np.ascontiguousarray(split, _PAIR)

    @staticmethod
    def build(move: Array) -> "_EffectTree | None":
        """Number every effect that a run of chunks can have; None if there are too many."""
        numbers: dict[bytes, int] = {}

        def number(maps: Array) -> Array:
            return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in maps])

        of_word = number(move.T).astype(np.uint8)
        while (count := len(numbers)) <= _BYTE:
            effects = np.frombuffer(b"".join(numbers), np.uint8).reshape(count, -1)
            products = number(effects[:, effects].reshape(count * count, -1))
            if len(numbers) == count:
                composed = np.zeros((_BYTE, _BYTE), np.uint8)  # By later effect, then earlier.
                composed[:count, :count] = products.reshape(count, count)
                return _EffectTree(effects, of_word, composed)
        return None

    def states(self, words: Array, start: Array, turn: Array) -> Array:
        """The second pass's state at each chunk. A row's length is a power of two."""
        effects = self.of_word.take(words)
        levels = []
        while effects.shape[1] > 1:
            levels.append(effects)
            effects = self.composed.take(effects.view(_PAIR))
        states = turn[self.apply[effects, start[:, None]]]
        for effects in reversed(levels):
            effects[:, 1::2] = states  # A pair's later effect is no longer needed.
            states = self.split.take(effects.view(_PAIR)).view(np.uint8)
        return states


def _tabulate_chunks(automaton: Automaton) -> tuple[Array, Array]:
    """The state reached and the chunk written, each by state and word."""
    words = np.arange(_WORDS)
    state = np.arange(len(automaton.move))[:, None].repeat(_WORDS, axis=1)
    written = np.zeros_like(state)
    for position in range(CHUNK):
        x, y, p = (words >> (shift + position) & 1 for shift in (0, _Y_SHIFT, _P_SHIFT))
        symbol = x | y << 1 | p << 2
        used = position < words >> _USED_SHIFT
        written |= (automaton.output[state, symbol] & used) << position
        state = np.where(used, automaton.move[state, symbol], state)
    return state.astype(np.uint8), written.astype(np.uint8)


def _pack(numbers: Sequence[Bits], chunks: int, places: Sequence[int] = (1, 2, 4, 8)) -> Array:
    padded = b"".join(bits[::-1].ljust(chunks * CHUNK, b"\0") for bits in numbers)
    bits = np.frombuffer(padded, np.uint8).reshape(len(numbers), chunks, CHUNK)
    return bits @ np.array(places, np.uint16)
