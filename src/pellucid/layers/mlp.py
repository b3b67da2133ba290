"""The MLP, and a mixture of experts made of several."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.linear import Linear
from pellucid.layers.tracing import is_transformed

Activation = Literal["gelu", "gelu_new", "relu", "silu", "swiglu"]


def _gelu_new(x: Tensor) -> Tensor:
    """GELU's tanh form, rounded step by step as Transformers rounds it.

    PyTorch's own rounds otherwise, which GPT-2's layers magnify to 0.004 in a logit.
    """
    tanh = x.pow(3).mul_(0.044715).add_(x).mul_(math.sqrt(2 / math.pi)).tanh_()
    if tanh.requires_grad:
        return (tanh + 1) * x * 0.5
    return tanh.add_(1).mul_(x).mul_(0.5)  # In place, it is about as fast as PyTorch's.


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": _gelu_new,
    "relu": F.relu,
    "silu": F.silu,
    "swiglu": F.silu,
}


class MLP(nn.Module):
    """Sites: `pre` and `post`, before and after the activation."""

    def __init__(
        self, d_model: int, d_mlp: int, activation: Activation = "gelu", bias: bool = True
    ) -> None:
        super().__init__()
        self.activation = activation
        self.W_in = Linear(d_model, d_mlp, bias)
        self.W_up = Linear(d_model, d_mlp, bias) if activation == "swiglu" else None
        self.W_out = Linear(d_mlp, d_model, bias)

    def forward(self, x: Tensor, *, tap: Tap = NO_TAP) -> Tensor:
        hidden = _ACTIVATIONS[self.activation](tap("pre", self.W_in(x), "batch position neuron"))
        if self.W_up is not None:
            hidden = hidden * self.W_up(x)
        return self.W_out(tap("post", hidden, "batch position neuron"))


class Experts(nn.Module):
    """Jamba's mixture: each token goes to its `per_token` likeliest MLPs, weighted by likelihood.

    Sites: `router`, the logits, and `weights`, which is zero for the experts left out.
    """

    def __init__(self, d_model: int, experts: Iterable[MLP], per_token: int = 2) -> None:
        super().__init__()
        self.experts = nn.ModuleList(experts)
        self.per_token = per_token
        self.router = Linear(d_model, len(self.experts), bias=False)

    def forward(self, x: Tensor, *, tap: Tap = NO_TAP) -> Tensor:
        logits = tap("router", self.router(x), "batch position expert")
        weights = logits.softmax(-1) * _chosen(logits, self.per_token)
        weights = tap("weights", weights, "batch position expert").flatten(0, -2)
        tokens = x.flatten(0, -2)
        out = torch.zeros_like(tokens)
        for expert, weight in zip(self.experts, weights.unbind(-1), strict=True):
            if is_transformed() or torch.compiler.is_exporting():
                # No shape may depend on the routing, so each expert reads every token.
                out = out + (expert(tokens) * weight[:, None]).to(out.dtype)
                continue
            routed = weight.nonzero().squeeze(1)
            written = expert(tokens.index_select(0, routed)) * weight[routed, None]
            out.index_add_(0, routed, written.to(out.dtype))
        return out.view_as(x)


def balance_loss(logits: Tensor, per_token: int) -> Tensor:
    """One router's imbalance (Fedus et al. 2022, equation 4). An even load gives `per_token`."""
    logits = logits.flatten(0, -2).float()
    load, likelihood = _chosen(logits, per_token).mean(0), logits.softmax(-1).mean(0)
    return logits.shape[-1] * (load * likelihood).sum()


def _chosen(logits: Tensor, count: int) -> Tensor:
    return torch.zeros_like(logits).scatter(-1, logits.topk(count).indices, 1)
