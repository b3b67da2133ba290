"""A *case*: one output, its right answer, and the token at which it is read.

The query is then fixed, so each cell has a fixed weight and value, and a head's output is a
weighted mean over an input's cells. A *family* is the cases of one output and one answer.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pellucid.core.prompts import PAD
from pellucid.verification.proof.cells import Cells
from pellucid.verification.proof.forms import NO_NORM, TINY
from pellucid.verification.proof.graph import Graph
from pellucid.verification.proof.paths import Array, Paths, kept, merged
from pellucid.verification.proof.polytope import Polytope
from pellucid.verification.proof.tail import Leads, leads_in

_NUDGE = 1e-9


class Directions(NamedTuple):
    both: Array
    """`(direction, 2 * width)`: each, and then its absolute values, which meet the errors."""
    values: Array
    """`(head, cell, direction)`: the most that each cell's value can be."""
    nudge: Array

    @property
    def vectors(self) -> Array:
        return self.both[:, : self.both.shape[1] // 2]


class Plane(NamedTuple):
    """Each lead, times the divisor, is at least `offsets - directions.vectors @ stream`."""

    directions: Directions
    offsets: Array
    divisor: float


class Output:
    """What the families of one output share."""

    def __init__(self, graph: Graph, cells: Cells, index: int) -> None:
        self.graph = graph
        self.cells = cells
        self.index = index
        self.position = graph.position_of(index)
        self.cells_of = cells.up_to(self.position)
        self.scores = lru_cache(256)(cells.scores)
        self.answers: list[int] = _present(graph.targets[:, index])

    def project(self, vectors: Array) -> Directions:
        both = np.hstack([vectors, abs(vectors)])
        assert np.isfinite(both).all()
        seen = np.searchsorted(self.cells.positions, self.position, side="right")
        values = self.cells.values_and_errors[:, :seen] @ both.T
        return Directions(both, values, _NUDGE * abs(vectors) @ self.cells.sizes + TINY)


class Family:
    def __init__(self, output: Output, answer: int) -> None:
        self.output = output
        self.answer = answer
        self.tail = output.cells.network.tail
        self.differences = output.cells.network.differences(answer)
        biased = self.tail.final_norm != NO_NORM and self.differences.weight[:, -1].any()
        self.bends = bool(len(self.tail.into.bias) or biased)
        """If not, one plane is as good as the tail."""

        graph = output.graph
        targets = graph.targets[:, output.index]
        allowed = (targets == PAD) | (targets == answer)
        # Given the answer, many states are alike, as all that are below a maximum are.
        own, self.size = kept(graph.paths, allowed)
        self.paths: Paths = kept(merged(own), allowed)[0]
        self.loose = graph.loose and kept(graph.loose, allowed)[0]
        self.closest = np.inf
        """The lowest lead that the loose graph has given so far."""
        letters = np.flatnonzero(np.bincount(self.paths.letters))
        self.queries = tuple(_present(output.cells.of_letters[letters, output.position]))
        self._in_use = _present(output.cells_of[letters].flatten())

    def letters_for(self, queries: tuple[int, ...]) -> Array:
        """`(letter)`: whether each is allowed, if the output is read at one of these cells."""
        cells = self.output.cells
        wanted = np.zeros(len(cells.tokens) + 1, bool)
        wanted[[*queries, PAD]] = True
        return wanted[cells.of_letters[:, self.output.position]]

    def scores(self, queries: tuple[int, ...]) -> Array:
        """`(head, cell, 2)`: the least and the most that a score can be, for any of the queries."""
        if len(queries) == 1:
            return self.output.scores(queries[0])
        each = np.stack([self.output.scores(query) for query in queries])
        # A softmax is blind to a shift of all scores, and this one brings the queries together.
        each -= each[:, :, self._in_use, 1].max(2)[..., None, None]
        return np.stack([each[..., 0].min(0), each[..., 1].max(0)], axis=2)

    def leads(self, boxes: Array) -> Leads:
        return leads_in(self.tail, self.differences, boxes)

    def plane(self, polytope: Polytope) -> Plane:
        """For the streams in a polytope's box."""
        (box,) = polytope.boxes(polytope.low[None], polytope.high[None])
        (centres,), (slopes,), (slack,), (divisor,) = self.leads(box[None])
        gradients = slopes / polytope.halves(polytope.low, polytope.high) @ polytope.axes
        offsets = centres - gradients @ box[:, 0] - slack
        return Plane(self.output.project(-gradients), offsets, divisor)

    @cached_property
    def whole_plane(self) -> Plane:
        """For every stream that attention can give."""
        cells = self.output.cells
        width, sizes = len(cells.sizes), cells.sizes + 2 * cells.room
        no_faces = np.zeros((0, width)), np.zeros(0)
        return self.plane(Polytope(np.zeros(width), np.eye(width), -sizes, sizes, *no_faces, 0.0))

    def influence(self, axes: Array) -> Array:
        """Roughly how much a step along each axis bends the tail."""
        if not len(self.tail.into.bias):
            return np.ones(len(axes))
        loudness = np.linalg.norm(self.tail.out.weight, axis=0)
        return loudness @ abs(self.tail.into.weight @ axes.T) + TINY


def _present(numbers: Array) -> list[int]:
    """The distinct ones, without `PAD`."""
    return np.flatnonzero(np.bincount(numbers[numbers != PAD])).tolist()
