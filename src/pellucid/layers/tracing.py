"""Whether one of PyTorch's own tools is running the model, and so needs its plainest path."""

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether this is forward mode, or a function of `torch.func` such as `vmap` or `hessian`.

    No fused kernel has the derivatives or the batching rules that these need.
    """
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def can_look() -> bool:
    """Whether Python may branch on a tensor's values, as it may not while a graph is recorded."""
    return not (torch.compiler.is_compiling() or is_transformed())
