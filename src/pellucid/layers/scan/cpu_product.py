"""A matrix product for AVX-512, as fast as oneDNN's and without its cost per call."""

from typing import Any

from numba import uintp

from pellucid.kernels.compilation import kernel
from pellucid.kernels.lanes import LANES, aligned, as_lanes, inline, load, registers, splat, store
from pellucid.kernels.threads import on_threads, parallel_kernel, share

# A tile of sums takes 24 of AVX-512's 32 registers.
_ROWS, _VECTORS = 6, 4
_COLUMNS = _VECTORS * LANES
# A panel, this many rows of a tile's columns of `b`, stays in the first-level cache.
_DEPTH = 128


@parallel_kernel
def project(threads: int, x: Any, weight: Any, out: Any) -> None:
    """`out = x @ weight.T`."""
    on_threads(threads, _forward, (x, weight, out))


@parallel_kernel
def unproject(
    threads: int, x: Any, weight: Any, d_out: Any, d_x: Any, add: bool, d_weight: Any
) -> None:
    """Set `d_x`, or add to it, and set each thread's part of the weight's gradient.

    Threads keep to their own rows, because fetching from another core's cache is slow.
    """
    on_threads(threads, _backward, (x, weight, d_out, d_x, add, d_weight))


@kernel
def _forward(thread: int, threads: int, x: Any, weight: Any, out: Any) -> None:
    _product(_rows(x, thread, threads), weight, _rows(out, thread, threads), False, True, False)


@kernel
def _backward(
    thread: int, threads: int, x: Any, weight: Any, d_out: Any, d_x: Any, add: bool, d_weight: Any
) -> None:
    d_rows = _rows(d_out, thread, threads)
    _product(d_rows, weight, _rows(d_x, thread, threads), False, False, add)
    _product(d_rows, _rows(x, thread, threads), d_weight[thread], True, False, False)


@inline
def _rows(x: Any, thread: int, threads: int) -> Any:
    """One thread's positions of `(batch, position, feature)`, as the rows of a matrix."""
    positions = x.reshape(x.shape[0] * x.shape[1], x.shape[2])
    return positions[slice(*share(len(positions), thread, threads))]


@kernel
def _product(a: Any, b: Any, out: Any, transpose_a: bool, transpose_b: bool, add: bool) -> None:
    """`out = a @ b`, or with `add`, `out += a @ b`. All three are contiguous, in float32."""
    left = a.T if transpose_a else a
    numbers = aligned(_DEPTH * _COLUMNS)
    panel, sums = as_lanes(numbers, _DEPTH, _VECTORS), registers(_ROWS, _VECTORS)
    (rows, depth), columns = left.shape, out.shape[1]
    for column in range(0, columns, _COLUMNS):
        for start in range(0, max(1, depth), _DEPTH):
            count = min(_DEPTH, depth - start)
            if transpose_b:
                for j in range(min(_COLUMNS, columns - column)):
                    for k in range(count):
                        numbers[uintp(k * _COLUMNS + j)] = b[uintp(column + j), uintp(start + k)]
            else:
                for k in range(count):
                    for j in range(_VECTORS):
                        panel[k, j] = load(b[start + k], column + j * LANES)
            for row in range(0, rows, _ROWS):
                for i in range(_ROWS):
                    for j in range(_VECTORS):
                        sums[i, j] = splat(0)
                for k in range(count):
                    for i in range(_ROWS):
                        factor = left[uintp(min(row + i, rows - 1)), uintp(start + k)]
                        for j in range(_VECTORS):
                            sums[i, j] += factor * panel[k, j]
                for i in range(_ROWS):
                    for j in range(_VECTORS):
                        if row + i < rows:
                            line, c = out[uintp(row + i)], column + j * LANES
                            before = load(line, c) if add or start else splat(0)
                            store(line, c, before + sums[i, j])
