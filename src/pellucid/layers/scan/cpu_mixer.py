"""The whole Mamba mixer as one step of autograd, for training in float32.

With a small batch, the forty calls into PyTorch that `MambaMixer.forward` and its gradient make
take as long as their arithmetic. This runs the same stages on NumPy views, kernel after kernel.
`d_name` is the loss's gradient by `name`.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pellucid.kernels.lanes import LANES, arrays
from pellucid.kernels.threads import thread_count
from pellucid.layers.scan.cpu import scan, unscan
from pellucid.layers.scan.cpu_conv import convolve, unconvolve
from pellucid.layers.scan.cpu_product import project, unproject
from pellucid.layers.scan.operators import first_order
from pellucid.layers.scan.reference import CHUNK, Operands


class Mixer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        """`given` is the input and then the parameters, in the order that they are named here."""
        x, W_in, W_gate, W_select, W_out, *rest = arrays(*(each.contiguous() for each in given))
        filters, conv_bias, W_step, step_bias, A_log, D = rest
        filters, W_step, A = filters[:, 0].T.copy(), W_step.T.copy(), -np.exp(A_log.T.copy())
        threads, (batch, length, _), (states, channels) = thread_count(), x.shape, A.shape

        def linear(source: Any, weight: Any) -> Any:
            out = _empty(batch, length, len(weight))
            project(threads, source, weight, out)
            return out

        gate, inputs = linear(x, W_gate), linear(x, W_in)
        mixed, gated = _empty(*gate.shape), _empty(*gate.shape)
        convolve(threads, inputs, filters, conv_bias, mixed)
        selection = linear(mixed, W_select)
        parts = np.s_[: -2 * states, -2 * states : -states, -states:]
        code, B, C = (selection[..., part].copy() for part in parts)
        operands = Operands(mixed, gate, code, B, C, W_step, step_bias, A, D)
        initial = np.zeros((1, states, channels), np.float32)
        checkpoints = _empty(batch, -(-length // CHUNK), states, channels)
        scan(threads, operands, initial, gated, checkpoints)

        # Autograd frees what it saves once it is used, and checks that `given` was not changed.
        activations = (x, inputs, gated, checkpoints, *operands[:5])
        ctx.save_for_backward(*map(torch.from_numpy, activations), *given)
        ctx.constants = (W_in, W_gate, W_select, W_out, filters, conv_bias, initial, operands[5:])
        return torch.from_numpy(linear(gated, W_out))

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        x, inputs, gated, checkpoints, *rest = arrays(*ctx.saved_tensors[:9])
        W_in, W_gate, W_select, W_out, filters, conv_bias, initial, parameters = ctx.constants
        threads, operands = thread_count(), Operands(*rest, *parameters)

        def unlinear(source: Any, weight: Any, d_result: Any, d_source: Any, add: bool) -> Tensor:
            """Set `d_source`, or add to it, and return the weight's gradient."""
            parts = _empty(threads, *weight.shape)
            unproject(threads, source, weight, d_result, d_source, add, parts)
            # Over so few parts, this is faster than `sum`.
            return functools.reduce(torch.add, map(torch.from_numpy, parts))

        def per_thread(*parameters: Any) -> list[Any]:
            return [np.zeros((threads, *each.shape), np.float32) for each in parameters]

        d_gated, d_x = _empty(*gated.shape), _empty(*x.shape)
        d_W_out = unlinear(gated, W_out, d_out.contiguous().numpy(), d_gated, add=False)
        d: Any = Operands(*(_empty(*each.shape) for each in rest), *per_thread(*parameters))
        unscan(threads, operands, initial, checkpoints, d_gated, d)
        d_W_gate = unlinear(x, W_gate, d.gate, d_x, add=False)
        d_W_select = unlinear(operands.x, W_select, np.concatenate(d[2:5], axis=2), d.x, add=True)
        d_inputs, d_conv = d_gated, per_thread(filters, conv_bias)  # The buffer is free again.
        unconvolve(threads, inputs, filters, conv_bias, d.x, d_inputs, *d_conv)
        d_W_in = unlinear(x, W_in, d_inputs, d_x, add=True)

        d_filters, d_conv_bias, d_W_step, d_step_bias, d_A, d_D = (
            sums.sum(0).T.copy() for sums in (*d_conv, *d[5:])
        )
        small = (d_filters[:, None], d_conv_bias, d_W_step, d_step_bias, d_A * operands.A.T, d_D)
        large = (torch.from_numpy(d_x), d_W_in, d_W_gate, d_W_select, d_W_out)
        return *large, *map(torch.from_numpy, small)


def _empty(*shape: int) -> Any:
    """Memory that starts on a cache line. Unlike PyTorch, NumPy asks Linux for huge pages."""
    size = math.prod(shape)
    numbers = np.empty(size + LANES, np.float32)
    start = -numbers.ctypes.data // 4 % LANES
    return numbers[start : start + size].reshape(shape)
