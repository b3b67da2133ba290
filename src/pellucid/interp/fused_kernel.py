"""A transformer block on groups of 16 sequences, one to a lane, that stay in a core's cache.

A group's activations are a table `(position, feature)` of lanes. So every step reads as it would
for one sequence, and weights are used where they lie, one number at a time.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import uintp

from pellucid.kernels.activations import gelu, sigmoid
from pellucid.kernels.compilation import LOG2_E, kernel
from pellucid.kernels.lanes import (
    LANES,
    aligned,
    as_lanes,
    exp2,
    inline,
    maximum,
    registers,
    scratch,
    splat,
    square_root,
)
from pellucid.kernels.threads import on_threads, parallel_kernel

# What becomes of a product.
SET, ADD, GELU, GELU_NEW, RELU = range(5)
# So many outputs are summed at once, which takes most of the registers.
_OUTPUTS = 12 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 6
# So many positions use each weight before the next is fetched.
_POSITIONS = 4


class Norm(NamedTuple):
    gain: Any
    """Empty for no norm."""
    shift: Any
    eps: float
    centred: bool


class Attention(NamedTuple):
    """The weights `(output, input)` and biases of queries, keys, values and the output."""

    W_q: Any
    b_q: Any
    W_k: Any
    b_k: Any
    W_v: Any
    b_v: Any
    W_o: Any
    b_o: Any
    d_head: int
    keys: Any
    """`(prompt, position, feature)` in the first run, which serve before a group's start."""
    values: Any


class MLP(NamedTuple):
    W_in: Any
    b_in: Any
    W_out: Any
    b_out: Any
    activation: int


class Groups(NamedTuple):
    streams: Any
    """`(group, position, d_model, lane)`, aligned. Only what follows a group's start is filled."""
    starts: Any
    """`(group)`: the first position at which any of its sequences differs from its prompt."""
    prompts: Any
    """`(group, lane)`: the prompt that each sequence is a changed copy of."""


@kernel
def fill(groups: Groups, x: Any, rows: Any) -> None:
    """Take the streams from these rows `(group, lane)` of `x`, which has their last positions."""
    absent = groups.streams.shape[1] - x.shape[1]
    for group, start in enumerate(groups.starts):
        _gather(x, rows[group], start - absent, groups.streams[group, start:])


@parallel_kernel
def run_block(
    threads: int, groups: Groups, ln1: Norm, attention: Attention, ln2: Norm, mlp: MLP, first: int
) -> None:
    """Add what the block writes, at no position before `first`. A half with no width is skipped."""
    on_threads(threads, _run_block, (groups, ln1, attention, ln2, mlp, first))


@kernel
def _run_block(
    thread: int,
    threads: int,
    groups: Groups,
    ln1: Norm,
    a: Attention,
    ln2: Norm,
    m: MLP,
    first: int,
) -> None:
    length, d_model = groups.streams.shape[1:3]
    width = a.keys.shape[2]
    numbers = aligned(2 * length * width * LANES).reshape(2, length, width, LANES)
    k, v = as_lanes(numbers[0], length, width), as_lanes(numbers[1], length, width)
    read, q = scratch(length, d_model), scratch(length, len(a.b_q))
    hidden = scratch(_POSITIONS, len(m.b_in))
    for group in range(thread, len(groups.starts), threads):
        x, start = as_lanes(groups.streams[group], length, d_model), groups.starts[group]
        wanted = max(start, first)
        if len(a.b_q):
            _gather(a.keys, groups.prompts[group], 0, numbers[0, :start])
            _gather(a.values, groups.prompts[group], 0, numbers[1, :start])
            _norm(x[start:], ln1, read[start:])
            _project(read[start:], a.W_k, a.b_k, k[start:], SET)
            _project(read[start:], a.W_v, a.b_v, v[start:], SET)
            _project(read[wanted:], a.W_q, a.b_q, q[wanted:], SET)
            _attend(q, k, v, wanted, a.d_head)
            _project(q[wanted:], a.W_o, a.b_o, x[wanted:], ADD)
        if len(m.b_in):
            for position in range(wanted, length, _POSITIONS):
                some = x[position : position + _POSITIONS]
                _norm(some, ln2, read)
                _project(read[: len(some)], m.W_in, m.b_in, hidden, m.activation)
                _project(hidden[: len(some)], m.W_out, m.b_out, some, ADD)


@kernel
def _gather(source: Any, rows: Any, skipped: int, out: Any) -> None:
    """`out[position, feature, lane] = source[rows[lane], skipped + position, feature]`."""
    for position in range(len(out)):
        for lane in range(LANES):
            row = uintp(rows[lane])
            for feature in range(out.shape[1]):
                out[position, feature, lane] = source[row, uintp(skipped + position), feature]


@kernel
def _project(x: Any, weight: Any, bias: Any, out: Any, then: int) -> None:
    """Map each position of `x`, and `SET` or `ADD` the result, or set it after an activation."""
    sums = registers(_OUTPUTS, 1)
    count, inputs = weight.shape
    for first in range(0, len(x), _POSITIONS):
        for top in range(0, count, _OUTPUTS):
            for position in range(first, min(first + _POSITIONS, len(x))):
                at = uintp(position)
                for i in range(_OUTPUTS):
                    sums[i, 0] = splat(bias[uintp(min(top + i, count - 1))])
                for j in range(inputs):
                    for i in range(_OUTPUTS):
                        sums[i, 0] += x[at, j] * weight[uintp(min(top + i, count - 1)), j]
                for i in range(_OUTPUTS):
                    if top + i < count:
                        before = out[at, uintp(top + i)] if then == ADD else splat(0)
                        out[at, uintp(top + i)] = before + sums[i, 0]
    if then > ADD:
        for position in range(len(x)):
            for output in range(count):
                out[position, output] = _activated(out[position, output], then)


@inline
def _activated(x: Any, kind: int) -> Any:
    if kind == RELU:
        return maximum(x, 0)
    if kind == GELU_NEW:
        return x * sigmoid(x * (1.5957691216 + 0.0713548163 * x * x))
    return gelu(x)


@kernel
def _norm(x: Any, norm: Norm, out: Any) -> None:
    width = x.shape[1]
    for position in range(len(x)):
        if not len(norm.gain):
            for j in range(width):
                out[position, j] = x[position, j]
            continue
        mean = squares = splat(0)
        for j in range(width if norm.centred else 0):
            mean += x[position, j]
        mean = mean / width
        for j in range(width):
            squares += (x[position, j] - mean) * (x[position, j] - mean)
        scale = 1 / square_root(squares / width + norm.eps)
        for j in range(width):
            out[position, j] = (x[position, j] - mean) * scale * norm.gain[j] + norm.shift[j]


@kernel
def _attend(q: Any, k: Any, v: Any, first: int, d_head: int) -> None:
    """Replace each query from position `first` on with its head's mix of the values so far."""
    heads, key_heads = q.shape[1] // d_head, k.shape[1] // d_head
    weights, sums = scratch(len(k), 1), registers(4, 1)
    for head in range(heads):
        own, shared = head * d_head, head * key_heads // heads * d_head
        for query in range(first, len(q)):
            at, highest = uintp(query), splat(-np.inf)
            for key in range(query + 1):
                for i in range(4):  # Four sums, so that none waits for the one before.
                    sums[i, 0] = splat(0)
                for j in range(0, d_head, 4):
                    for i in range(4):
                        sums[i, 0] += q[at, uintp(own + j + i)] * k[key, uintp(shared + j + i)]
                weights[key, 0] = (sums[0, 0] + sums[1, 0]) + (sums[2, 0] + sums[3, 0])
                highest = maximum(highest, weights[key, 0])
            whole = splat(0)
            for key in range(query + 1):
                weights[key, 0] = exp2((weights[key, 0] - highest) * (LOG2_E / math.sqrt(d_head)))
                whole += weights[key, 0]
            inverse = 1 / whole
            for j in range(0, d_head, 4):
                for i in range(4):
                    sums[i, 0] = splat(0)
                for key in range(query + 1):
                    for i in range(4):
                        sums[i, 0] += weights[key, 0] * v[key, uintp(shared + j + i)]
                for i in range(4):
                    q[at, uintp(own + j + i)] = sums[i, 0] * inverse
