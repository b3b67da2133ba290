"""The pre-norm residual block, with its norms and MLP."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.attention import MultiHeadAttention

NormKind = Literal["none", "layer", "rms"]
Activation = Literal["gelu", "relu", "swiglu"]

RESIDUAL = "batch position d_model"
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "relu": F.relu,
    "swiglu": F.silu,
}


class Norm(nn.Module):
    """LayerNorm, RMSNorm or nothing. Sites: `scale`, and `normalized`, before gain and bias."""

    def __init__(self, d_model: int, kind: NormKind = "layer", eps: float = 1e-5) -> None:
        super().__init__()
        self.kind = kind
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(d_model)) if kind != "none" else None
        self.bias = nn.Parameter(torch.zeros(d_model)) if kind == "layer" else None

    def forward(self, x: Tensor, *, tap: Tap = NO_TAP) -> Tensor:
        if self.weight is None:
            return x
        if not (tap.wants("scale") or tap.wants("normalized")):
            if self.kind == "rms":
                return F.rms_norm(x, self.weight.shape, self.weight, self.eps)
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)
        if self.kind == "layer":
            x = x - x.mean(-1, keepdim=True)
        scale = (x.square().mean(-1, keepdim=True) + self.eps).sqrt()
        scale = tap("scale", scale, "batch position scale")
        x = tap("normalized", x / scale, RESIDUAL) * self.weight
        return x if self.bias is None else x + self.bias


class MLP(nn.Module):
    """Sites: `pre` and `post`, before and after the activation."""

    def __init__(
        self, d_model: int, d_mlp: int, activation: Activation = "gelu", bias: bool = True
    ) -> None:
        super().__init__()
        self.activation = activation
        self.W_in = nn.Linear(d_model, d_mlp, bias)
        self.W_up = nn.Linear(d_model, d_mlp, bias) if activation == "swiglu" else None
        self.W_out = nn.Linear(d_mlp, d_model, bias)

    def forward(self, x: Tensor, *, tap: Tap = NO_TAP) -> Tensor:
        hidden = _ACTIVATIONS[self.activation](tap("pre", self.W_in(x), "batch position neuron"))
        if self.W_up is not None:
            hidden = hidden * self.W_up(x)
        return self.W_out(tap("post", hidden, "batch position neuron"))


class Block(nn.Module):
    """Self-attention, then an MLP if there is one, each added to the residual stream."""

    def __init__(
        self,
        d_model: int,
        attn: MultiHeadAttention,
        mlp: MLP | None = None,
        norm: NormKind = "layer",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.ln1 = Norm(d_model, norm)
        self.attn = attn
        self.ln2 = Norm(d_model, norm if mlp else "none")
        self.mlp = mlp
        self.dropout = dropout

    def forward(
        self,
        x: Tensor,
        *,
        score_bias: Tensor | None = None,
        last: int | None = None,
        tap: Tap = NO_TAP,
    ) -> Tensor:
        """With `last`, only that many final positions are computed and returned."""
        x = tap("resid_pre", x, RESIDUAL)
        keys = queries = self.ln1(x, tap=tap.scope("ln1"))
        if last:
            x, queries = x[:, -last:], keys[:, -last:]
        mixed = self.attn(queries, keys, keys, score_bias=score_bias, tap=tap.scope("attn"))
        x = x + self._drop(tap("attn_out", mixed, RESIDUAL))
        if self.mlp is not None:
            x = tap("resid_mid", x, RESIDUAL)
            written = self.mlp(self.ln2(x, tap=tap.scope("ln2")), tap=tap.scope("mlp"))
            x = x + self._drop(tap("mlp_out", written, RESIDUAL))
        return tap("resid_post", x, RESIDUAL)

    def _drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout, self.training)
