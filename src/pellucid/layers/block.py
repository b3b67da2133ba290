"""The pre-norm residual block, and its norms."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.attention import MultiHeadAttention
from pellucid.layers.gru import GRUMixer
from pellucid.layers.mamba import MambaMixer
from pellucid.layers.memory import Memory
from pellucid.layers.mlp import MLP, Experts

NormKind = Literal["none", "layer", "rms"]

RESIDUAL = "batch position d_model"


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


class Block(nn.Module):
    """A mixer, then an MLP if there is one, each added to the residual stream.

    The mixer is `attn` if it is attention and `ssm` if it is Mamba or a GRU; the other is None.
    """

    def __init__(
        self,
        d_model: int,
        mixer: MultiHeadAttention | MambaMixer | GRUMixer,
        mlp: MLP | Experts | None = None,
        norm: NormKind = "layer",
        dropout: float = 0.0,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.ln1 = Norm(d_model, norm, eps)
        self.attn = mixer if isinstance(mixer, MultiHeadAttention) else None
        self.ssm = mixer if isinstance(mixer, MambaMixer | GRUMixer) else None
        self.ln2 = Norm(d_model, norm if mlp else "none", eps)
        self.mlp = mlp
        self.dropout = dropout

    def forward(
        self,
        x: Tensor,
        *,
        score_bias: Tensor | None = None,
        last: int | None = None,
        memory: Memory | None = None,
        tap: Tap = NO_TAP,
    ) -> Tensor:
        """With `last`, only that many final positions are computed and returned."""
        return self.feed(
            self.mix(x, score_bias=score_bias, last=last, memory=memory, tap=tap), tap=tap
        )

    def mix(
        self,
        x: Tensor,
        *,
        score_bias: Tensor | None = None,
        last: int | None = None,
        memory: Memory | None = None,
        tap: Tap = NO_TAP,
    ) -> Tensor:
        """The first half: from `resid_pre`, through the mixer."""
        x = tap("resid_pre", x, RESIDUAL)
        read = self.ln1(x, tap=tap.scope("ln1"))
        if self.attn is not None:
            queries, inner = _final(read, last), tap.scope("attn")
            mixed = self.attn(queries, read, read, score_bias=score_bias, memory=memory, tap=inner)
            mixed = tap("attn_out", mixed, RESIDUAL)
        elif self.ssm is not None:
            mixed = self.ssm(read, memory=memory, tap=tap.scope("ssm"))
            mixed = tap("ssm_out", _final(mixed, last), RESIDUAL)
        return _final(x, last) + self._drop(mixed)

    def feed(self, x: Tensor, *, tap: Tap = NO_TAP) -> Tensor:
        """The second half: through the MLP, to `resid_post`."""
        if self.mlp is not None:
            x = tap("resid_mid", x, RESIDUAL)
            written = self.mlp(self.ln2(x, tap=tap.scope("ln2")), tap=tap.scope("mlp"))
            x = x + self._drop(tap("mlp_out", written, RESIDUAL))
        return tap("resid_post", x, RESIDUAL)

    def _drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout, self.training)


def _final(x: Tensor, positions: int | None) -> Tensor:
    return x[:, -positions:] if positions else x
