"""The kernel that runs encoded traces, in either precision. `tensors.py` is its reference."""

import zlib
from pathlib import Path
from typing import Any

from pellucid.kernels import lanes
from pellucid.kernels.activations import gelu, sigmoid, softplus
from pellucid.kernels.compilation import Kernel, kernel
from pellucid.kernels.lanes import exp2, inline, like, maximum, multiply_add
from pellucid.kernels.pointers import (
    Pointer,
    advanced,
    as_vectors,
    keep_loops_rolled,
    lane_count,
    start_of,
)
from pellucid.kernels.traces import products, rows
from pellucid.kernels.traces.instruction import OUTER_PRODUCT, TABLE, WIDTH, WORDS, operand
from pellucid.kernels.traces.recording import LARGEST_GAP, Op

Array = Any


def _compiled(version: int) -> Kernel:
    """Numba's cache sees a change to this file alone, or to a value that the kernel closes over."""

    @kernel
    def interpret(
        code: Array,
        starts: Array,
        stops: Array,
        tables: Array,
        memory: Array,
        spare: Array,
        offsets: Array,
        inputs: Array,
        given: int,
        results: Array,
        wanted: int,
    ) -> int:
        """Each turn runs `code[start:stop]`. The lasting cells lie just before `memory`.

        `spare` and `offsets` are room to work in. `Machine.run` explains the last four.
        """
        keep_loops_rolled()
        numbers = start_of(memory)
        cells, count = as_vectors(numbers), lane_count(numbers)
        turns = len(starts)
        read, written = start_of(inputs), start_of(results)
        for turn in range(turns):
            for i in range(len(inputs) * count):
                numbers[given * count + i] = read[i * turns + turn]
            for line in range(starts[turn], stops[turn]):
                word = advanced(start_of(code), line * WORDS)
                table = advanced(start_of(tables), word[TABLE])
                if word[0] == OUTER_PRODUCT:
                    products.outer_product(word, cells)
                elif word[0] < Op.LARGEST.value:
                    _each_alone(word, cells)
                elif word[0] == Op.LARGEST.value:
                    _largest(word, cells)
                elif word[0] == Op.DOT.value:
                    products.dot(word, cells)
                elif word[0] == Op.LINEAR.value:
                    products.linear(word, cells, table)
                elif word[0] == Op.LOOK_UP.value:
                    rows.look_up(word, numbers, table, start_of(offsets))
                elif word[0] == Op.MIX_ROWS.value:
                    rows.mix(word, numbers, table, start_of(spare), start_of(offsets))
                else:
                    _scan(word, numbers, table, start_of(spare))
            for i in range(len(results) * count):
                written[i * turns + turn] = numbers[wanted * count + i]
        return version

    return interpret


_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
interpret = _compiled(zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES)))


@inline
def _each_alone(word: Pointer, cells: Pointer) -> None:
    """The commonest have loops of their own, with no choice to make inside."""
    keep_loops_rolled()
    op, length = word[0], word[3]
    out, out_i, out_j, out_k = operand(word, cells, 0)
    xs, x_i, x_j, x_k = operand(word, cells, 1)
    ys, y_i, y_j, y_k = operand(word, cells, 2)
    for i in range(word[1]):
        for j in range(word[2]):
            z = advanced(out, i * out_i + j * out_j)
            x, y = advanced(xs, i * x_i + j * x_j), advanced(ys, i * y_i + j * y_j)
            if op == Op.MULTIPLY.value:
                for k in range(length):
                    z[k * out_k] = x[k * x_k] * y[k * y_k]
            elif op == Op.ADD.value:
                for k in range(length):
                    z[k * out_k] = x[k * x_k] + y[k * y_k]
            elif op == Op.WEIGHT.value:
                for k in range(length):
                    z[k * out_k] = exp2(maximum(x[k * x_k] - y[k * y_k], -LARGEST_GAP))
            elif op == Op.GELU.value:
                for k in range(length):
                    z[k * out_k] = gelu(x[k * x_k])
            else:
                for k in range(length):
                    z[k * out_k] = _rarer(op, x[k * x_k], y[k * y_k])


@inline
def _rarer(op: int, x: Any, y: Any) -> Any:
    if op == Op.SUBTRACT.value:
        return x - y
    if op == Op.DIVIDE.value:
        return x / y
    if op == Op.ROOT.value:
        return lanes.square_root(x)
    if op == Op.MAXIMUM.value:
        return lanes.maximum_or_nan(x, y)
    if op == Op.GREATER.value:
        return lanes.is_greater(x, y)
    if op == Op.EQUAL.value:
        return lanes.is_equal(x, y)
    if op == Op.EXP2.value:
        return exp2(x)
    if op == Op.SIGMOID.value:
        return sigmoid(x)
    if op == Op.SOFTPLUS.value:
        return softplus(x)
    return x


@inline
def _largest(word: Pointer, cells: Pointer) -> None:
    keep_loops_rolled()
    out, out_i, out_j, _ = operand(word, cells, 0)
    xs, x_i, x_j, x_k = operand(word, cells, 1)
    for i in range(word[1]):
        for j in range(word[2]):
            x = advanced(xs, i * x_i + j * x_j)
            top = x[0]
            for k in range(1, word[3]):
                top = lanes.maximum_or_nan(top, x[k * x_k])
            out[i * out_i + j * out_j] = top


@inline
def _scan(word: Pointer, numbers: Pointer, A: Pointer, spare: Pointer) -> None:
    keep_loops_rolled()
    channels, states, count, cells = word[2], word[3], lane_count(numbers), as_vectors(numbers)
    vectors = (states + count - 1) // count
    after, before = operand(word, cells, 0)[0], operand(word, cells, 1)[0]
    step, drive = operand(word, cells, 2)[0], operand(word, cells, 3)[0]
    B, C = operand(word, cells, 4)[0], operand(word, cells, 5)[0]
    decays = advanced(spare, states * count)
    for channel in range(channels):
        old = advanced(before, channel * (states + 1))
        rates = advanced(A, channel * vectors * count)
        out = advanced(after, channel * (states + 1))
        new = out if word[WIDTH] > 1 else as_vectors(spare)
        delta, driven = step[channel], drive[channel]
        reading = like(delta, 0)
        # In the first layer a step depends on the last few tokens alone, which lanes often share.
        if lanes.is_uniform(delta):
            for v in range(vectors):
                as_vectors(decays)[v] = exp2(delta * as_vectors(rates)[v])
            for n in range(states):
                new[n] = state = multiply_add(decays[n], old[n], driven * B[n])
                reading = multiply_add(state, C[n], reading)
        else:
            for n in range(states):
                decay = exp2(delta * rates[n])
                new[n] = state = multiply_add(decay, old[n], driven * B[n])
                reading = multiply_add(state, C[n], reading)
        out[word[WIDTH] - 1] = reading
