"""A task's inputs of one length, with their right outputs, as the paths through a graph."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from pellucid.core.task import Inputs
from pellucid.tasks.transitions import Transitions
from pellucid.verification.proof.paths import Array, Paths

MAX_TABLE = 2**26
"""The most numbers in any one of the prover's arrays."""


@dataclass(frozen=True)
class Graph:
    """Each input is one path, whose letters fill every position and every output once."""

    table: Transitions
    paths: Paths
    loose: Paths | None
    """A much smaller graph with the same letters, whose paths are those and more."""
    size: int
    """How many inputs there are."""
    layer_of: Array
    """`(letter)`."""
    tokens: Array
    """`(letter, position)`: what the model reads if it has been right so far, or `PAD`."""
    targets: Array
    """`(letter, output)`: what it should write, or `PAD`."""
    numbers: Array
    """`(letter, column)`: these add up to the input."""

    @property
    def layers(self) -> int:
        return int(self.layer_of[-1]) + 1

    def position_of(self, output: int) -> int:
        """Where an output is read."""
        return self.tokens.shape[1] - self.targets.shape[1] + output

    def spelled(self, routes: Array) -> tuple[Array, Array]:
        """The tokens and the right outputs of the inputs with these letters `(input, layer)`."""
        tokens, targets = (
            reduce(np.maximum, (table[letters] for letters in routes.T))
            for table in (self.tokens, self.targets)
        )
        return tokens, targets

    def inputs(self, routes: Array) -> Inputs:
        """The codes of the inputs with these letters `(input, layer)`."""
        return self.table.inputs_of(reduce(np.add, (self.numbers[letters] for letters in routes.T)))


def some_routes(paths: Paths, layers: int, most: int) -> Array:
    """`(path, layer)`: the letters of every path, or of the first `most` if there are more."""
    nodes, routes = np.zeros(1, np.int64), np.empty((1, 0), np.int32)
    for _ in range(layers):
        counts = paths.starts[nodes + 1] - paths.starts[nodes]
        edges = np.arange(counts.sum()) + (paths.starts[nodes + 1] - counts.cumsum()).repeat(counts)
        routes = np.column_stack([routes.repeat(counts, 0), paths.letters[edges]])[:most]
        nodes = paths.ends[edges[:most]]
    return routes
