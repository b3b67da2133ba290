"""The causal convolution and its SiLU in Numba, forward and backward.

Each thread takes whole sequences, a tile of positions by `LANES` channels at a time.
Indices: b sequence, t position, c channel, and k the filter's tap, oldest first.
"""

from typing import Any

import torch
from numba import uintp
from torch import Tensor

from pellucid.kernels import activations
from pellucid.kernels.compilation import kernel
from pellucid.kernels.lanes import LANES, accumulate, arrays, inline, load, scratch, splat, store
from pellucid.kernels.threads import on_threads, parallel_kernel, share, thread_count

_TILE = 32
# The rows of a tile. X starts `width - 1` positions early, so that every window is whole.
X, MIXED, D_X = range(3)


def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    convolve(min(thread_count(), len(x)), *arrays(x, weight, bias, out))
    return out


def backward(x: Tensor, weight: Tensor, bias: Tensor, d_out: Tensor) -> list[Tensor]:
    """The gradients by `x`, `weight` and `bias`."""
    threads = thread_count()
    d_x = torch.empty_like(x)
    d_weight, d_bias = (each.new_zeros(threads, *each.shape) for each in (weight, bias))
    unconvolve(threads, *arrays(x, weight, bias, d_out, d_x, d_weight, d_bias))
    return [d_x, d_weight.sum(0), d_bias.sum(0)]


@parallel_kernel
def convolve(threads: int, x: Any, weight: Any, bias: Any, out: Any) -> None:
    """`forward`, on arrays."""
    on_threads(threads, _forward, (x, weight, bias, out))


@parallel_kernel
def unconvolve(
    threads: int, x: Any, weight: Any, bias: Any, d_out: Any, d_x: Any, d_weight: Any, d_bias: Any
) -> None:
    """`backward`, on arrays. It adds the parameters' gradients up for each thread apart."""
    on_threads(threads, _backward, (x, weight, bias, d_out, d_x, d_weight, d_bias))


@inline
def _mix(tile: Any, x: Any, weight: Any, bias: Any, start: int, count: int, c: int) -> None:
    """Fill X, and MIXED with the convolution before its SiLU."""
    first = start - (len(weight) - 1)
    for t in range(first, start + count):
        tile[X, uintp(t - first)] = load(x[uintp(t)], c) if t >= 0 else splat(0)
    offset = load(bias, c)
    for t in range(count):
        tile[MIXED, t] = offset
    for k in range(len(weight)):
        factor = load(weight[k], c)
        for t in range(count):
            tile[MIXED, t] += factor * tile[X, uintp(t + k)]


@kernel
def _forward(thread: int, threads: int, x: Any, weight: Any, bias: Any, out: Any) -> None:
    batch, length, channels = x.shape
    tile = scratch(2, _TILE + len(weight))
    for b in range(*share(batch, thread, threads)):
        for start in range(0, length, _TILE):
            rows = out[b, start : start + _TILE]
            for c in range(0, channels, LANES):
                _mix(tile, x[b], weight, bias, start, len(rows), c)
                for t in range(len(rows)):
                    store(rows[t], c, activations.silu_and_slope(tile[MIXED, t])[0])


@kernel
def _backward(
    thread: int,
    threads: int,
    x: Any,
    weight: Any,
    bias: Any,
    d_out: Any,
    d_x: Any,
    d_weight: Any,
    d_bias: Any,
) -> None:
    (batch, length, channels), reach = x.shape, len(weight) - 1
    tile = scratch(3, _TILE + len(weight))
    for b in range(*share(batch, thread, threads)):
        for start in range(0, length, _TILE):
            d_rows = d_out[b, start : start + _TILE]
            count = len(d_rows)
            for c in range(0, channels, LANES):
                _mix(tile, x[b], weight, bias, start, count, c)
                d_offset = splat(0)
                for t in range(count):  # MIXED becomes its own gradient.
                    tile[MIXED, t] = (
                        load(d_rows[t], c) * activations.silu_and_slope(tile[MIXED, t])[1]
                    )
                    d_offset += tile[MIXED, t]
                accumulate(d_bias[thread], c, d_offset)
                for t in range(reach + count):
                    tile[D_X, t] = splat(0)
                for k in range(len(weight)):
                    factor, d_factor = load(weight[k], c), splat(0)
                    for t in range(count):
                        d_factor += tile[MIXED, t] * tile[X, uintp(t + k)]
                        tile[D_X, uintp(t + k)] += tile[MIXED, t] * factor
                    accumulate(d_weight[thread, k], c, d_factor)
                for t in range(max(0, start - reach), start):
                    accumulate(d_x[b, t], c, tile[D_X, t - start + reach])
                for t in range(count):
                    store(d_x[b, uintp(start + t)], c, tile[D_X, uintp(reach + t)])
