"""The selective scan and the convolution before it. The device picks the kernel."""

import importlib.util

import torch
from torch import Tensor

from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.scan import operators, reference
from pellucid.layers.scan.reference import Operands
from pellucid.layers.tracing import is_transformed

__all__ = ["Operands", "causal_conv", "selective_scan"]

_KERNEL_DEVICES = ("cpu", "cuda") if importlib.util.find_spec("triton") else ("cpu",)
_KERNEL_DTYPES = (torch.float32, torch.bfloat16)


def selective_scan(
    given: Operands, initial: Tensor | None = None, *, keep_state: bool = False, tap: Tap = NO_TAP
) -> tuple[Tensor, Tensor | None]:
    """`reference.selective_scan`, by a kernel where one will do.

    The last state is returned only with `keep_state`.
    """
    # The kernels carry no gradient into the first state or out of the last.
    trains_across_calls = torch.is_grad_enabled() and (keep_state or initial is not None)
    if (
        trains_across_calls
        or given.x.device.type not in _KERNEL_DEVICES
        or given.x.dtype not in _KERNEL_DTYPES
        or any(map(tap.wants, reference.SITES))
        or _needs_reference()
    ):
        out, state = reference.selective_scan(given, initial, tap)
        return out, state if keep_state else None
    out, checkpoints = operators.selective_scan(*given, initial)
    return out, checkpoints[:, -1].contiguous() if keep_state else None


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`reference.causal_conv`, by a kernel where one will do."""
    if x.is_cpu and x.dtype in _KERNEL_DTYPES and not _needs_reference():
        return operators.causal_conv(x, weight, bias)
    # It comes with positions last in memory, and each of its readers would make a copy.
    return reference.causal_conv(x, weight, bias).contiguous()


def _needs_reference() -> bool:
    """ONNX knows no kernel, and in forward mode PyTorch would take one's derivative to be zero."""
    return is_transformed() or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export())
