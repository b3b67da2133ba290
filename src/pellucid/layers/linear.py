"""A linear map that takes the fastest route through PyTorch on the processor at hand."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# PyTorch gives float32 matrix products to MKL, which leaves AVX-512 unused on AMD processors,
# and convolutions to oneDNN, which uses it on all. A 1x1 convolution is the same product.
_CONVOLUTION_IS_FASTER = (
    torch.backends.mkl.is_available()
    and torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# Below this many multiplications, oneDNN's cost per call outweighs its speed.
_LARGE_PRODUCT = 2**23


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, equal up to rounding."""
    outputs, inputs = weight.shape
    if not (
        _CONVOLUTION_IS_FASTER
        and not torch.compiler.is_compiling()  # A graph serves any size and processor.
        and x.numel() * outputs >= _LARGE_PRODUCT
        and x.is_cpu
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    ):
        return F.linear(x, weight, bias)
    pixels = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    filters = weight.reshape(outputs, 1, 1, inputs).permute(0, 3, 1, 2)
    # Dilating a 1x1 filter changes nothing, but keeps PyTorch on oneDNN when it has one thread.
    mapped = F.conv2d(pixels, filters, bias, dilation=2)
    return mapped.permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)


class Linear(nn.Linear):
    """`torch.nn.Linear`, computed by `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
