"""What attention can read: a key and a value for each *cell*, which is a token at a position.

In one layer these depend on nothing else. Each comes with the most that float32 can move it,
by either of the two routes through `MultiHeadAttention`.
"""

import math
from typing import NamedTuple

import numpy as np

from pellucid.core.prompts import PAD
from pellucid.verification.proof.forms import NO_NORM, TINY, Affine, normalised, rounding
from pellucid.verification.proof.graph import MAX_TABLE, Graph
from pellucid.verification.proof.network import Network
from pellucid.verification.proof.paths import Array
from pellucid.verification.proof.refusal import Unprovable

SOFTMAX_ROUNDINGS = 320
"""What an exponential does to a weight. Its argument, and that of any rescaling, is rounded once,
and is above -104 unless the weight is lost altogether; the function itself errs by under 100."""
ELBOW_ROOM = 2.0**-34
"""Of the stream's largest entry, in every direction: for lost weights, and float64's own errors."""


class Rounded(NamedTuple):
    exact: Array
    error: Array
    """The most by which float32's result differs."""

    @property
    def size(self) -> Array:
        return abs(self.exact) + self.error


class Cells:
    def __init__(self, network: Network, graph: Graph) -> None:
        self.network = network
        filled = graph.tokens != PAD
        vocabulary, width = network.embed.shape
        keys = (np.arange(filled.shape[1]) * vocabulary + graph.tokens)[filled]
        keys, numbers = np.unique(keys, return_inverse=True)
        self.positions, self.tokens = np.divmod(keys, vocabulary)
        """Cells are numbered in the order of their positions."""
        self.of_letters = np.full(filled.shape, PAD, np.int32)
        """`(letter, position)`."""
        self.of_letters[filled] = numbers
        rows = max(len(keys) * network.heads, len(filled), len(graph.paths.starts))
        directions = max(2 * width, len(network.unembed.bias), len(network.keys.bias))
        if rows * directions > MAX_TABLE:
            raise Unprovable("the tokens, positions, heads and states are too many together")

        exact = network.embed[self.tokens]
        if network.positions is not None:
            exact = exact + network.positions[self.positions]
        embedded = Rounded(exact, rounding(1) * abs(exact))
        read = _normalised(embedded, network)
        head = len(network.keys.bias) // network.heads
        self.queries = self._turned(self._by_head(network.queries, read, 0))
        # The keys' errors take in the product with the query, and the values' the softmax's
        # division and the weighted sum, as either may come before the projection.
        self.keys = self._turned(self._by_head(network.keys, read, head + 4))
        values = self._by_head(network.values, read, 2 * filled.shape[1] + 24)

        merge = network.merge.weight.reshape(width, network.heads, head).transpose(1, 2, 0)
        summing = rounding(len(network.keys.bias) + 2)
        errors = (values.error + summing * values.size) @ abs(merge)
        self.values = Rounded(values.exact @ merge, errors)
        """`(head, cell, width)`: what a head would add to the stream if it read only that cell."""
        base = Rounded(exact + network.merge.bias, 3 * embedded.error)
        base.error[:] += summing * network.merge.bias_size
        self.sizes = base.size.max(0) + self.values.size.max(1).sum(0)
        """`(width)`: no entry of the stream after attention is larger, but for `room`."""
        self.room = ELBOW_ROOM * self.sizes.max() + TINY
        self.base = Rounded(base.exact, base.error + self.room)
        """`(cell, width)`: what the stream has at a cell besides the heads' outputs."""
        self.values_and_errors = np.concatenate(self.values, axis=2)
        self.bases_and_errors = np.concatenate(self.base, axis=1)

    def up_to(self, position: int) -> Array:
        """`(letter, any)`: each letter's cells that this position sees, and then `PAD`."""
        cells = -np.sort(-self.of_letters[:, : position + 1])
        return np.ascontiguousarray(cells[:, : np.count_nonzero(cells != PAD, axis=1).max()])

    def scores(self, query: int) -> Array:
        """`(head, cell, 2)`: the least and the most that the score of each cell can be."""
        exact, error = (part[:, query, :, None] for part in self.queries)
        scale = math.sqrt(exact.shape[1])
        scores = self.keys.exact @ exact / scale
        errors = (self.keys.error @ abs(exact) + self.keys.size @ error) / scale
        errors += rounding(SOFTMAX_ROUNDINGS)
        return np.concatenate([scores - errors, scores + errors], axis=2)

    def _by_head(self, layer: Affine, x: Rounded, further_roundings: int) -> Rounded:
        """`(head, cell, entry)`."""
        uncancelled = x.size @ layer.weight_size.T + layer.bias_size
        error = rounding(x.exact.shape[1] + 6 + further_roundings) * uncancelled + TINY
        both = x.exact @ layer.weight.T + layer.bias, x.error @ layer.weight_size.T + error
        return Rounded(*(a.reshape(len(a), self.network.heads, -1).swapaxes(0, 1) for a in both))

    def _turned(self, x: Rounded) -> Rounded:
        """By any rotary positions, whose angles float32 rounds too."""
        if (rotary := self.network.rotary) is None:
            return x
        pairs = rotary.pairs(x.exact.shape[-1])
        angles = self.positions[:, None] * rotary.base ** -(np.arange(pairs) / pairs)
        cos, sin = np.cos(angles), np.sin(angles)
        slip = rounding(math.log(rotary.base) + 16) * angles + rounding(16)
        exact, error = x.exact.copy(), x.error.copy()
        first, second = np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs]
        for own, other, sign in ((first, second, -1), (second, first, 1)):
            exact[own] = x.exact[own] * cos + sign * x.exact[other] * sin
            error[own] = x.error[own] * abs(cos) + x.error[other] * abs(sin)
            error[own] += slip * (x.size[own] + x.size[other])
        return Rounded(exact, error)


def _normalised(x: Rounded, network: Network) -> Rounded:
    if network.norm == NO_NORM:
        return x
    y = Rounded(x.exact.copy(), x.error.copy())
    normalised(*y, network.norm, network.eps)
    if not (y.error < 1).all():
        raise Unprovable("an embedding is so flat that its norm gives mostly rounding")
    return y
