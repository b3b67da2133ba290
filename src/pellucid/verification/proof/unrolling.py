"""Unrolls an automaton's tables into the graph of a task's inputs."""

import math
from collections.abc import Iterator

import numpy as np

from pellucid.core.prompts import PAD
from pellucid.tasks.automaton import is_number, most_pieces
from pellucid.tasks.outline import ANSWER
from pellucid.tasks.slots import Slot, lengths_of
from pellucid.tasks.transitions import MAX_TRANSITIONS, NO_ANSWER, Piece, Transitions
from pellucid.verification.proof.graph import MAX_TABLE, Graph
from pellucid.verification.proof.paths import Array, Paths, kept
from pellucid.verification.proof.refusal import Unprovable

MAX_INPUTS = 10**300


def unroll(table: Transitions) -> Graph:
    return _Builder(table).graph()


class _Builder:
    def __init__(self, table: Transitions) -> None:
        self.table = table
        self.layout = layout = table.layout
        self.size = self._size()
        if (table.ends == NO_ANSWER).any() or any(
            (step.written == NO_ANSWER).any() for step in table.steps
        ):
            raise Unprovable(f"the automaton can give what is not {layout.answer}")
        if len(set(lengths_of(table.ends).tolist())) > 1:
            raise Unprovable("the answer's length varies among inputs of one length")
        # Any one input shows where the fixed words stand.
        zeros = np.zeros((1, len(layout.choices)), np.int64)
        example = layout.shortened(zeros, np.full((1, len(layout.varying)), table.length or 0))
        answer = table.answers(example)
        self.prompt, self.outputs = layout.prompts(example)[0], layout.targets(answer)[0]
        self.answer_pieces = layout.answer.span if is_number(layout.answer) else answer.shape[1]
        self.rows: list[Array] = []
        """For each layer, `(letter, column)`: a prompt, its outputs and an input, side by side."""
        self.edges: list[Array] = []
        self.likeness: list[Array] = [np.zeros((2, 1), np.int64)]
        """For each layer's new nodes, `(2, node)`: the layer, and a number for like nodes."""
        self.node_count = 1
        self.last_layer_size = 1

    def _size(self) -> int:
        """How many inputs there are, if every choice of pieces is one."""
        size = 1
        pieces = [piece for step in self.table.steps for piece in step.pieces]
        for name, slot in self.layout.inputs.items():
            own = [len(piece.options) for piece in pieces if piece.name == name]
            if slot.distinct != (self.table.automaton.order == "rising"):
                raise Unprovable('a proof takes a distinct list with order="rising", or neither')
            if is_number(slot) and math.prod(own) != len(slot.values):
                raise Unprovable(
                    f"the digits of {name} cannot be chosen one by one, as in range(5000) they can"
                )
            size *= math.perm(len(slot.values), len(own)) if slot.distinct else math.prod(own)
        if size > MAX_INPUTS:
            raise Unprovable("the task has over 10^300 inputs")
        return size

    def graph(self) -> Graph:
        one = np.zeros(1, np.int64)
        fixed = self._blank(1)
        self._add_layer(one, one, one, fixed)
        states = self._add_values() if self.table.automaton.order == "rising" else self._add_steps()
        self._add_end(states)

        rows, words = np.vstack(self.rows), np.concatenate([self.prompt, self.outputs])
        unfilled = np.flatnonzero((rows[:, : len(words)] == PAD).all(0))
        rows[0, unfilled] = words[unfilled]
        prompts, targets, numbers = np.hsplit(rows, [len(self.prompt), len(words)])
        tokens = np.hstack([prompts, self.layout.read_back(targets[:, :-1])])
        edges = np.hstack(self.edges)
        paths, count = _paths(edges)
        loose = None
        if self.table.automaton.order == "rising":
            # Forgetting which positions are taken lets a path use one twice, and loses none.
            likeness = _kinds(*np.hstack(self.likeness))[1]
            loose = _paths(_kinds(likeness[edges[0]], likeness[edges[1]], edges[2])[0])[0]
        assert math.isclose(count, self.size, rel_tol=1e-9), "the graph has lost some inputs"
        layer_of = np.repeat(np.arange(len(self.rows)), list(map(len, self.rows)))
        return Graph(
            self.table, paths, loose, self.size, layer_of, tokens, targets, numbers.clip(0)
        )

    # Layers

    def _add_layer(
        self, origins: Array, ends: Array, letters: Array, rows: Array, likeness: Array | int = 0
    ) -> None:
        """Edges from the last layer's nodes to new ones. All three are numbered from 0."""
        firsts = self.node_count - self.last_layer_size, self.node_count, sum(map(len, self.rows))
        edges = np.stack([origins, ends, letters]) + np.array(firsts)[:, None]
        self.edges.append(edges[:, np.argsort(origins, kind="stable")])
        self.rows.append(rows)
        self.last_layer_size = int(ends.max()) + 1
        self.node_count += self.last_layer_size
        self.likeness.append(np.full((2, self.last_layer_size), len(self.rows)))
        self.likeness[-1][1] = likeness
        if sum(edges.shape[1] for edges in self.edges) > 2 * MAX_TRANSITIONS:
            raise Unprovable("the automaton has too many states for a list of this length")

    def _add_steps(self) -> Array:
        """A layer for each step, whose nodes are the states. Returns each last node's state."""
        for index, step in enumerate(self.table.steps):
            origins, reads = np.nonzero(step.following != PAD)
            (read, written), letters = _kinds(reads, step.written[origins, reads])
            rows = self._blank(len(read))
            for piece, option in zip(step.pieces, np.unravel_index(read, step.shape), strict=True):
                self._read(rows, piece, np.take(piece.options, option))
            if self.table.automaton.write:
                self._write(rows, index, written)
            self._add_layer(origins, step.following[origins, reads], letters, rows)
        return np.arange(len(self.table.ends))

    def _add_values(self) -> Array:
        """For a list that is read sorted: a layer for each value, which goes to a free position or
        to none. A node is a state and the set of positions that are taken, as bits."""
        steps = self.table.steps
        taken = states = np.zeros(1, np.int64)
        if 2 ** len(steps) > MAX_TRANSITIONS:
            raise Unprovable("the automaton has too many states for a list of this length")
        for value in range(len(self.layout.columns[0][1].values)):
            ranks = np.bitwise_count(taken).astype(np.int64)
            following, written = np.full((2, len(taken)), PAD)
            for rank, step in enumerate(steps):
                here = ranks == rank
                following[here] = step.following[states[here], value]
                written[here] = step.written[states[here], value]
            free = (taken[:, None] >> np.arange(len(steps))) % 2 == 0
            origins, positions = np.nonzero(free & (following != PAD)[:, None])
            kinds, letters = _kinds(positions, ranks[origins], written[origins])
            rows = self._blank(kinds.shape[1] + 1)  # The last is for a value that is left out.
            for row, (position, rank, piece) in enumerate(kinds.T):
                self._read(rows[row : row + 1], steps[position].pieces[0], np.array([value]))
                if self.table.automaton.write:
                    self._write(rows[row : row + 1], rank, np.array([piece]))
            letters = np.append(letters, np.full(len(taken), len(rows) - 1))
            after = np.append(taken[origins] | 1 << positions, taken)
            origins = np.append(origins, np.arange(len(taken)))
            placed = following[origins[: len(positions)]]
            (taken, states), ends = _kinds(after, np.append(placed, states))
            self._add_layer(
                origins, ends, letters, rows, _kinds(np.bitwise_count(taken), states)[1]
            )
        return np.where(np.bitwise_count(taken) == len(steps), states, PAD)

    def _add_end(self, states: Array) -> None:
        """A layer for what `end` gives, from each node that has a last state."""
        answer, origins = self.layout.answer, np.flatnonzero(states != PAD)
        rests, letters = np.unique(self.table.ends[states[origins]], axis=0, return_inverse=True)
        rows = self._blank(len(rests))
        done = len(self.table.steps) if self.table.automaton.write else 0
        if is_number(answer):
            numbers = rests if self.table.automaton.write else answer.numbers_at(rests)
            rests = numbers // answer.base ** np.arange(most_pieces(answer) - done) % answer.base
            rests = rests[:, ::-1] if self._writes_backward else rests
        for index, pieces in enumerate(rests.T, done):
            self._write(rows, index, pieces)
        self._add_layer(origins, np.zeros_like(origins), letters.reshape(-1), rows)

    # Letters

    def _blank(self, letters: int) -> Array:
        width = len(self.prompt) + len(self.outputs) + len(self.layout.columns)
        if (letters + sum(map(len, self.rows))) * width > MAX_TABLE:
            raise Unprovable("the automaton reads too many different things at too many positions")
        return np.full((letters, width), PAD)

    def _read(self, rows: Array, piece: Piece, options: Array) -> None:
        """Put an input's piece in each row: its tokens, and its part of the input."""
        offset, symbols = _spelled(piece.slot, piece.index, options)
        tokens = self.layout.tokens_of(piece.name)[symbols]
        for start in self._starts(piece.name):
            rows[:, start + offset : start + offset + tokens.shape[1]] = tokens
        rows[:, len(self.prompt) + len(self.outputs) + piece.column] = options * piece.worth

    def _write(self, rows: Array, turn: int, options: Array) -> None:
        """Put in each row the piece of the answer that is given at this turn."""
        index = self.answer_pieces - 1 - turn if self._writes_backward else turn
        offset, symbols = _spelled(self.layout.answer, index, options)
        start = len(self.prompt) + offset
        rows[:, start : start + symbols.shape[1]] = self.layout.tokens_of(ANSWER)[symbols]

    @property
    def _writes_backward(self) -> bool:
        return self.table.automaton.order == "backward" and self.table.automaton.write is not None

    def _starts(self, name: str) -> Iterator[int]:
        """The positions at which an input begins. A layout may show it more than once."""
        position = 0
        for word in self.layout.prompt_words:
            if word == name:
                yield position
            if word in self.layout.varying:
                position += self.layout.inputs[word].tokens_for(self.table.length or 0)
            else:
                position += self.layout.span([word])


def _paths(edges: Array) -> tuple[Paths, float]:
    """From `(3, edge)`: each one's origin, end and letter, in the order of the origins."""
    origins, ends, letters = edges.astype(np.int32, order="C")
    starts = np.searchsorted(origins, np.arange(ends.max() + 2)).astype(np.int32)
    return kept(Paths(starts, ends, letters), np.ones(letters.max() + 1, bool))


def _spelled(slot: Slot, index: int, options: Array) -> tuple[int, Array]:
    """Where a piece begins among its slot's tokens, and its symbols `(option, token)`."""
    if is_number(slot):
        return index if slot.reverse else slot.span - 1 - index, options[:, None]
    return slot.tokens_for(index + 1) - slot.tokens_for(1), slot.spell(options[:, None])


def _kinds(*columns: Array) -> tuple[Array, Array]:
    """The distinct rows of these columns, as columns, and each row's number among them."""
    shifted = [column.astype(np.int64) - PAD for column in columns]
    shape = [column.max(initial=0) + 1 for column in shifted]
    keys, numbers = np.unique(np.ravel_multi_index(shifted, shape), return_inverse=True)
    return np.array(np.unravel_index(keys, shape)) + PAD, numbers
