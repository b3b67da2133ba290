"""The kernels as PyTorch operators, so that autograd and `torch.compile` know them.

The kernels are imported on first use, because Numba and Triton are slow to import.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.layers.scan.reference import CHUNK, Operands

SCAN_KERNELS = {"cpu": "cpu", "cuda": "gpu"}
"""The module that holds each device's scan."""

_SCAN = ", ".join(f"Tensor {name}" for name in Operands._fields) + ", Tensor? initial"
_CONV = "Tensor x, Tensor weight, Tensor bias"


def _operator(schema: str, devices: Sequence[str], fake: Callable[..., Any]) -> Any:
    """Register a function as an operator. `fake` gives results of the right shape, unfilled.

    `torch.library.custom_op` would do, but its first call spends a second importing the compiler.
    """

    def register(function: Callable[..., Any]) -> Any:
        name = f"pellucid::{function.__name__}"
        torch.library.define(name, schema)
        torch.library.impl(name, devices, function)
        torch.library.register_fake(name, fake)
        return getattr(torch.ops.pellucid, function.__name__).default

    return register


@functools.cache
def _kernels(module: str) -> Any:
    return importlib.import_module(f"{__package__}.{module}")


def _blanks(*tensors: Tensor) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors]


def _scan_results(
    x: Tensor, _gate: Tensor, _code: Tensor, B: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    batch, length, channels = x.shape
    chunks = (length + CHUNK - 1) // CHUNK
    return *_blanks(x), x.new_empty(batch, chunks, B.shape[-1], channels, dtype=torch.float32)


def _scan_gradients(_d_out: Tensor, _checkpoints: Tensor, *args: Any) -> list[Tensor]:
    given = Operands(*args[:-1])
    (batch, length, channels), states = given.x.shape, given.A.shape[0]
    shapes = [given.step_code.shape, (batch, length, 2 * states), given.step_weight.shape]
    shapes.append((states + 2, channels))
    floats = [given.x.new_empty(shape, dtype=torch.float32) for shape in shapes]
    return _blanks(given.x, given.x) + floats


def _scan_inputs(*args: Any) -> tuple[Operands, Tensor | None]:
    """The operands, with the gate in the dtype of `x`, and the first state if there is one."""
    x, gate, *small, initial = args
    return Operands(x, gate.to(x.dtype), *small), initial


def _require_scan_shapes(given: Operands, initial: Tensor | None) -> None:
    """The kernels do not check their indices. A batch of one first state serves all."""
    (batch, length, channels), states = given.x.shape, given.A.shape[0]
    rank = given.step_weight.shape[0]
    expected = [
        *((batch, length, size) for size in (channels, channels, rank, states, states)),
        *((rank, channels), (channels,), (states, channels), (channels,)),
    ]
    _require_shapes(given, expected)
    if initial is not None:
        _require_shapes([initial], [(1 if len(initial) == 1 else batch, states, channels)])


def _conv_inputs(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    _require_shapes((weight, bias), [(len(weight), x.shape[2]), (x.shape[2],)])
    return x.contiguous(), weight.float().contiguous(), bias.float().contiguous()


def _require_shapes(tensors: Sequence[Tensor], expected: list[tuple[int, ...]]) -> None:
    if (shapes := [tuple(tensor.shape) for tensor in tensors]) != expected:
        raise ValueError(f"expected tensors of shapes {expected}, not {shapes}")


@_operator(f"({_SCAN}) -> (Tensor, Tensor)", list(SCAN_KERNELS), _scan_results)
def selective_scan(*args: Any) -> tuple[Tensor, Tensor]:
    """The gated output, and the state after each chunk. Only the output has a gradient."""
    given, initial = _scan_inputs(*args)
    _require_scan_shapes(given, initial)
    out, checkpoints = _scan_results(*given)
    _kernels(SCAN_KERNELS[out.device.type]).forward(given, initial, out, checkpoints)
    return out, checkpoints


@_operator(
    f"(Tensor d_out, Tensor checkpoints, {_SCAN}) -> Tensor[]", list(SCAN_KERNELS), _scan_gradients
)
def selective_scan_backward(d_out: Tensor, checkpoints: Tensor, *args: Any) -> list[Tensor]:
    """The gradients by x, gate, step_code, B with C, step_weight, and A with D and step_bias.

    Those that a GPU adds up together come as one tensor, since an operator's results may not
    share memory. All but the first two are in float32; autograd gives each its operand's dtype.
    """
    kernels = _kernels(SCAN_KERNELS[d_out.device.type])
    return kernels.backward(*_scan_inputs(*args), checkpoints, d_out.contiguous())


@_operator(f"({_CONV}) -> Tensor", ["cpu"], lambda x, *_: _blanks(x)[0])
def causal_conv(*args: Tensor) -> Tensor:
    return _kernels("cpu_conv").forward(*_conv_inputs(*args))


@_operator(f"(Tensor d_out, {_CONV}) -> Tensor[]", ["cpu"], lambda _, *args: _blanks(*args))
def causal_conv_backward(d_out: Tensor, *args: Tensor) -> list[Tensor]:
    gradients = _kernels("cpu_conv").backward(*_conv_inputs(*args), d_out.contiguous())
    return [gradient.to(arg.dtype) for gradient, arg in zip(gradients, args, strict=True)]


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """A backward pass that refuses to be recorded for a second one.

    PyTorch's `once_differentiable` raises only in `backward()`; `autograd.grad` would go on, and
    leave out the kernel's share of the second derivative.
    """

    def checked(*args: Any) -> Any:
        if torch.is_grad_enabled():
            raise InputError(
                "Mamba's kernels have no second derivative; for create_graph, use model.double()"
            )
        return backward(*args)

    return checked


def _save_scan(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], *inputs)


@first_order
def _unscan(ctx: Any, d_out: Tensor, _d_checkpoints: None) -> tuple[Tensor | None, ...]:
    gradients = selective_scan_backward(d_out, *ctx.saved_tensors)
    d_x, d_gate, d_code, d_BC, d_weight, d_AD_bias = gradients
    d_A, d_D, d_bias = d_AD_bias[:-2], d_AD_bias[-2], d_AD_bias[-1]
    return d_x, d_gate, d_code, *d_BC.chunk(2, -1), d_weight, d_bias, d_A, d_D, None


torch.library.register_autograd(selective_scan, _unscan, setup_context=_save_scan)
torch.library.register_autograd(
    causal_conv,
    first_order(lambda ctx, d_out: tuple(causal_conv_backward(d_out, *ctx.saved_tensors))),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
