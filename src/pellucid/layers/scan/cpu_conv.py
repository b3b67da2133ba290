"""The causal convolution and its SiLU in Numba, forward and backward.

Each thread takes whole sequences. Indices: b sequence, t position, c channel, and `lag`, how
many positions back.
"""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from pellucid.core import lanes
from pellucid.core.kernels import kernel, parallel_kernel, thread_count
from pellucid.core.lanes import LANES, accumulate, arrays, inline, load, scratch, store


def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    _all_forward(thread_count(), *arrays(x, weight, bias, out))
    return out


def backward(x: Tensor, weight: Tensor, bias: Tensor, d_out: Tensor) -> list[Tensor]:
    """The gradients by `x`, `weight` and `bias`."""
    threads = thread_count()
    d_x, per_thread = torch.empty_like(x), weight.new_zeros(threads, len(weight) + 1, len(bias))
    _all_backward(threads, *arrays(x, weight, bias, d_out, d_x, per_thread))
    return [d_x, per_thread[:, :-1].sum(0), per_thread[:, -1].sum(0)]


@parallel_kernel
def _all_forward(threads: int, x: Any, weight: Any, bias: Any, out: Any) -> None:
    for thread in prange(threads):
        for b in range(thread, len(x), threads):
            _forward(x[b], weight, bias, out[b])


@parallel_kernel
def _all_backward(
    threads: int, x: Any, weight: Any, bias: Any, d_out: Any, d_x: Any, per_thread: Any
) -> None:
    for thread in prange(threads):
        for b in range(thread, len(x), threads):
            _backward(x[b], weight, bias, d_out[b], d_x[b], per_thread[thread])


@inline
def _convolve(x: Any, weight: Any, bias: Any, t: int, mixed: Any) -> None:
    for i in range(len(mixed)):
        mixed[i] = load(bias, i * LANES)
    for lag in range(min(len(weight), t + 1)):
        factors, earlier = weight[-1 - lag], x[t - lag]
        for i in range(len(mixed)):
            mixed[i] += load(factors, i * LANES) * load(earlier, i * LANES)


@kernel
def _forward(x: Any, weight: Any, bias: Any, out: Any) -> None:
    mixed = scratch(1, (len(bias) + LANES - 1) // LANES)[0]
    for t in range(len(x)):
        _convolve(x, weight, bias, t, mixed)
        for i in range(len(mixed)):
            store(out[t], i * LANES, lanes.silu_and_slope(mixed[i])[0])


@kernel
def _backward(x: Any, weight: Any, bias: Any, d_out: Any, d_x: Any, d_parameters: Any) -> None:
    """`d_parameters` has a row for each of the weight's, and then one for the bias."""
    d_weight, d_bias = d_parameters[:-1], d_parameters[-1]
    mixed = scratch(1, (len(bias) + LANES - 1) // LANES)[0]
    for t in range(len(x)):
        _convolve(x, weight, bias, t, mixed)
        for i in range(len(mixed)):
            mixed[i] = load(d_out[t], i * LANES) * lanes.silu_and_slope(mixed[i])[1]
            accumulate(d_bias, i * LANES, mixed[i])
        d_x[t] = 0
        for lag in range(min(len(weight), t + 1)):
            factors, earlier = weight[-1 - lag], x[t - lag]
            d_factors, d_earlier = d_weight[-1 - lag], d_x[t - lag]
            for i in range(len(mixed)):
                accumulate(d_factors, i * LANES, mixed[i] * load(earlier, i * LANES))
                accumulate(d_earlier, i * LANES, mixed[i] * load(factors, i * LANES))
