"""Runs an automaton over the bits of many problems at once. It holds no arithmetic of its own.

Exported entries hold a copy of this file, so it needs NumPy 1.26 and nothing else.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pellucid.studies.modmul.automaton import Array, Automaton, minimise
from pellucid.studies.modmul.chunks import (
    CHUNK,
    P_SHIFT,
    USED_SHIFT,
    WORDS,
    Y_SHIFT,
    index_by_state,
    pack,
    tabulate,
    unpack,
)
from pellucid.studies.modmul.digits import Bits
from pellucid.studies.modmul.effects import EffectTree

# With more chunks than this in a batch, the working arrays leave the cache.
_BATCH_CHUNKS = 1 << 16
_SHORT = 256


class Runner:
    """Horner's loop around a cell's automaton.

    Args:
        automaton: What the cell's weights compute.
        whole_step: Whether the cell doubles `x` itself. If not, the loop calls it twice a bit.
    """

    def __init__(self, automaton: Automaton, whole_step: bool) -> None:
        automaton = minimise(automaton)
        start, move, output, turn = automaton
        self.start, self.turn = start.astype(np.uint8), turn.astype(np.uint8)
        self.whole_step = whole_step
        after, written = tabulate(move, output, np.arange(len(move)))
        self.output = np.pad(written, [(0, 0), (0, (1 << 16) - WORDS)])
        self.next_row = after.ravel().astype(np.intp) * WORDS
        self.reader = EffectTree(move, start.tolist())
        self.writer = EffectTree(move, turn[~automaton.writing].tolist())
        self.reads_by_tree = bool(self.reader.covers[start].all())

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
        widths = [len(bits) for bits in p]
        used = pack([b"\1" * width for width in widths], chunks, places=(1,) * CHUNK)
        frame = used << USED_SHIFT | pack(p, chunks) << P_SHIFT
        one = pack([b"\1".rjust(width, b"\0") for width in widths], chunks)
        residue = self._stream(b, one, frame)
        return unpack(self._stream(a, residue, frame), widths)

    def _stream(self, operands: Sequence[Bits], y: Array, frame: Array) -> Array:
        """For each bit of each operand, `t = cell(t, y, bit)`.

        A cell that only adds is first called as `t = cell(t, t, 1)`.
        """
        # With the longest first, the operands that still have bits are the first rows.
        order = sorted(range(len(operands)), key=lambda row: -len(operands[row]))
        lengths = np.array([len(operands[row]) for row in order])
        padded = b"".join(operands[row].ljust(lengths[0], b"\0") for row in order)
        gates = np.frombuffer(padded, np.uint8).reshape(len(order), -1)
        frame, frame_with_y = frame[order], (frame | y << Y_SHIFT)[order]
        opened = np.full(len(order), self.start[1])
        total = np.zeros_like(frame)
        for step, starts in enumerate(self.start[gates.T]):
            n = np.count_nonzero(lengths > step)
            t = total[:n]
            if not self.whole_step:
                t[:] = self._scan(frame[:n] | t << Y_SHIFT | t, opened[:n])
            t[:] = self._scan(frame_with_y[:n] | t, starts[:n])
        return total[np.argsort(order)]

    def _scan(self, words: Array, start: Array) -> Array:
        """The chunks that the automaton writes, after both of its passes over each row."""
        if self.reads_by_tree:
            start = self.turn.take(self.reader.ending(words, start))
        else:
            start = self.turn.take(self._walk(words, start)[:, -1])
        if self.writer.covers.take(start).all():
            states = self.writer.states(words, start)
        else:
            states = self._walk(words, start)[:, :-1]
        return self.output.take(index_by_state(words, states))

    def _walk(self, words: Array, start: Array) -> Array:
        """The state before each chunk and after the last, found one chunk after another."""
        rows = [start.astype(np.intp) * WORDS]
        for column in words.T.astype(np.intp, order="C"):
            rows.append(self.next_row[rows[-1] + column])
        return np.array(rows).T // WORDS
