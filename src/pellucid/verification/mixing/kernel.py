"""The margins of every suffix after every prefix, from the tables in `tables.py`.

Sixteen prefixes lie along the vector lanes, and walk the suffixes together. Suffixes come in small
groups of *siblings*, which differ only in their last few positions, the *tail*. The speed is set by
memory, so a group goes through one head at a time: what its siblings share is then read once.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from pellucid.kernels.compilation import Kernel, kernel
from pellucid.kernels.lanes import LANES, as_lanes, exp2, inline, maximum, prefetch, scratch, splat
from pellucid.kernels.traces.recording import LARGEST_GAP
from pellucid.verification.mixing.tables import FIRST_HEADS, Shape

Array = Any

_NODES_AHEAD = 16


class _FirstLayer(NamedTuple):
    """Both sides of the first layer's attention."""

    tree: Any
    from_prefix: Array
    """`(place, feature × head)`."""
    log_weight: Array
    """`(place, head)`."""


class _Group(NamedTuple):
    first: _FirstLayer
    nodes: Array
    """`(sibling, position)`."""
    shares: Array
    """`(sibling × position, head)`: the share of a head's attention that the prefix gets."""


@cache
def walker(shape: Shape) -> Kernel:
    """The kernel for one shape. Its loops are short, so it pays to compile their lengths in."""
    heads, width, d_head, vocabulary, outputs, length, start, tail, siblings = shape

    @kernel
    def walk(
        tree: Any, features: Array, written: Array, pattern: Array, log_weight: Array, out: Array
    ) -> None:
        """The prefix side's arrays, and the margins, have blocks first and their lanes last."""
        for block in range(len(out)):
            sizes = Shape(heads, width, d_head, vocabulary, outputs, length, start, tail, siblings)
            first = _FirstLayer(
                tree,
                _attend_to_prefix(written[block], pattern[block], start),
                as_lanes(log_weight[block], log_weight.shape[1], FIRST_HEADS),
            )
            _walk(sizes, first, features[block], as_lanes(out[block], out.shape[1], 1))

    return walk


@inline
def _attend_to_prefix(written: Array, pattern: Array, positions: int) -> Array:
    """What each head writes from each suffix place if it attends to the prefix alone."""
    values = as_lanes(written, len(written) * FIRST_HEADS, positions)
    weights = as_lanes(pattern, len(pattern) * FIRST_HEADS, positions)
    result = scratch(len(pattern), len(values))
    for feature in range(len(written)):
        for place in range(len(pattern)):
            for head in range(FIRST_HEADS):
                row, column = place * FIRST_HEADS + head, feature * FIRST_HEADS + head
                total = splat(0)
                for position in range(positions):
                    total += weights[row, position] * values[column, position]
                result[place, column] = total
    return result


@inline
def _walk(shape: Any, first: Any, features: Array, margins: Array) -> None:
    """A group's queries, scores and logits have two rows a sibling: its first and last output."""
    heads, width, rows = shape.heads, shape.width, 2 * shape.siblings
    shared = scratch(2 * heads, (shape.tail + 1) * width + 1)  # Keys, then values, before the tail.
    known = as_lanes(features, shape.start, (3 * heads + 1) * width)
    for part in range(2 * heads):
        for position in range(shape.start):
            for i in range(width):
                shared[part, position * width + i] = known[position, part * width + i]
    shares = scratch(shape.siblings * shape.length, FIRST_HEADS)
    queries, logits = scratch(rows, width), scratch(rows, width + 1)
    scores = scratch(rows, shape.length + 1)

    for begin in range(0, len(margins), shape.siblings):
        group = _Group(first, first.tree.nodes[begin : begin + shape.siblings], shares)
        changed = min(first.tree.first_new[begin], shape.tail)
        for sibling in range(shape.siblings):
            for position in range(shape.tail if sibling else changed, shape.length):
                _weigh(shape, group, sibling, position)
        for position in range(changed, shape.tail):
            for part in range(2 * heads):
                source = _source(shape, group, 0, position, part)
                for i in range(width):
                    shared[part, position * width + i] = _mix(source, i)

        _at_outputs(shape, group, 3 * heads, shape.vocabulary, logits)
        for head in range(heads):
            _at_outputs(shape, group, 2 * heads + head, shape.d_head, queries)
            _score_shared(shape, queries, shared[head], scores)
            _score_tail(shape, queries, group, head, scores)
            for sibling in range(shape.siblings):
                _softmax(scores[2 * sibling], shape.length - shape.outputs + 1, shape.length)
                _softmax(scores[2 * sibling + 1], shape.length, shape.length)
            _add_shared(shape, scores, shared[heads + head], logits)
            _add_tail(shape, scores, group, heads + head, logits)

        for sibling in range(shape.siblings):
            targets = first.tree.targets[begin + sibling]
            early = _shortfall(logits[2 * sibling], shape.vocabulary, targets[0])
            late = _shortfall(logits[2 * sibling + 1], shape.vocabulary, targets[-1])
            margins[begin + sibling, 0] = 0 - maximum(early, late)


@inline
def _weigh(shape: Any, group: Any, sibling: int, position: int) -> None:
    """Find how much of each first-layer head's attention falls on the prefix."""
    first, node = group.first, group.nodes[sibling, position]
    for head in range(FIRST_HEADS):
        lead = first.log_weight[first.tree.place[node], head] - first.tree.log_weight[node, head]
        share = 1 / (1 + exp2(0 - maximum(lead, -LARGEST_GAP)))
        group.shares[sibling * shape.length + position, head] = share


@inline
def _source(shape: Any, group: Any, sibling: int, position: int, part: int) -> Any:
    """What `_mix` needs for one slice of a position's features."""
    first, node = group.first, numba.uintp(group.nodes[sibling, position])
    prefix = first.from_prefix[first.tree.place[node], part * shape.width * FIRST_HEADS :]
    suffix, row = first.tree.written[part, node], shape.width * (1 + FIRST_HEADS)
    for offset in range(0, row, LANES):
        prefetch(suffix, _NODES_AHEAD * row + offset)
    shares = group.shares[sibling * shape.length + position]
    return prefix, suffix, shares[0], shares[1], shares[2], shares[3]


@inline
def _mix(source: Any, feature: int) -> Any:
    """The first layer: move each head from the suffix's side towards the prefix's, by its share."""
    prefix, suffix, a, b, c, d = source
    i, j = feature * FIRST_HEADS, feature * (1 + FIRST_HEADS)
    x = suffix[j] + a * (prefix[i] - suffix[j + 1]) + b * (prefix[i + 1] - suffix[j + 2])
    return x + c * (prefix[i + 2] - suffix[j + 3]) + d * (prefix[i + 3] - suffix[j + 4])


@inline
def _at_outputs(shape: Any, group: Any, part: int, count: int, out: Array) -> None:
    """One slice of every sibling's first and last output."""
    for row in range(2):
        position = shape.length - (1 if row else shape.outputs)
        for sibling in range(shape.siblings):
            source = _source(shape, group, sibling, position, part)
            for i in range(count):
                out[2 * sibling + row, i] = _mix(source, i)


@inline
def _score_shared(shape: Any, queries: Array, keys: Array, scores: Array) -> None:
    """Two queries by two keys at a time, so that each load is used twice."""
    for pair in range((shape.tail + 1) // 2):
        k, m = keys[2 * pair * shape.width :], keys[(2 * pair + 1) * shape.width :]
        for sibling in range(shape.siblings):
            q, r = queries[2 * sibling], queries[2 * sibling + 1]
            qk = qm = rk = rm = splat(0)
            for i in range(shape.d_head):
                qk, qm = qk + q[i] * k[i], qm + q[i] * m[i]
                rk, rm = rk + r[i] * k[i], rm + r[i] * m[i]
            scores[2 * sibling, 2 * pair], scores[2 * sibling, 2 * pair + 1] = qk, qm
            scores[2 * sibling + 1, 2 * pair], scores[2 * sibling + 1, 2 * pair + 1] = rk, rm


@inline
def _score_tail(shape: Any, queries: Array, group: Any, part: int, scores: Array) -> None:
    for position in range(shape.tail, shape.length):
        for sibling in range(shape.siblings):
            source = _source(shape, group, sibling, position, part)
            early = late = splat(0)
            for i in range(shape.d_head):
                key = _mix(source, i)
                early += queries[2 * sibling, i] * key
                late += queries[2 * sibling + 1, i] * key
            scores[2 * sibling, position], scores[2 * sibling + 1, position] = early, late


@inline
def _softmax(scores: Array, visible: int, length: int) -> None:
    top, total = scores[0], splat(0)
    for key in range(visible):
        top = maximum(top, scores[key])
    for key in range(visible):
        scores[key] = exp2(maximum(scores[key] - top, -LARGEST_GAP))
        total += scores[key]
    scale = 1 / total
    for key in range(length):
        scores[key] = scores[key] * scale if key < visible else splat(0)


@inline
def _add_shared(shape: Any, pattern: Array, values: Array, logits: Array) -> None:
    """Two outputs by two tokens at a time."""
    for pair in range((shape.vocabulary + 1) // 2):
        columns = values[2 * pair :]
        for sibling in range(shape.siblings):
            p, q = pattern[2 * sibling], pattern[2 * sibling + 1]
            early, late = logits[2 * sibling, 2 * pair :], logits[2 * sibling + 1, 2 * pair :]
            px, py, qx, qy = early[0], early[1], late[0], late[1]
            for key in range(shape.tail):
                x, y = columns[key * shape.width], columns[key * shape.width + 1]
                px, py, qx, qy = px + p[key] * x, py + p[key] * y, qx + q[key] * x, qy + q[key] * y
            early[0], early[1], late[0], late[1] = px, py, qx, qy


@inline
def _add_tail(shape: Any, pattern: Array, group: Any, part: int, logits: Array) -> None:
    for position in range(shape.tail, shape.length):
        for sibling in range(shape.siblings):
            source = _source(shape, group, sibling, position, part)
            early, late = pattern[2 * sibling, position], pattern[2 * sibling + 1, position]
            for token in range(shape.vocabulary):
                value = _mix(source, token)
                logits[2 * sibling, token] += early * value
                logits[2 * sibling + 1, token] += late * value


@inline
def _shortfall(logits: Array, vocabulary: int, target: int) -> Any:
    """The margin's negative: how far the best rival leads."""
    rival = splat(-np.inf)
    for token in range(vocabulary):
        if token != target:
            rival = maximum(rival, logits[token])
    return rival - logits[target]
