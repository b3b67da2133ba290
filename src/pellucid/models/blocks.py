"""The blocks of a residual stack, as its settings describe them."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pellucid.core.recipe import ModelSettings
from pellucid.core.results import counted
from pellucid.layers import MLP, Block, Experts, GRUMixer, MambaMixer, MultiHeadAttention
from pellucid.layers.block import NormKind
from pellucid.layers.mlp import Activation
from pellucid.layers.rotary import Rotary

Mixer = Annotated[
    Literal["attention", "mamba", "gru"], BeforeValidator(lambda name: str(name).lower())
]
_KINDS = {
    frozenset({"attention"}): "transformer",
    frozenset({"mamba"}): "Mamba",
    frozenset({"attention", "mamba"}): "Jamba",
    frozenset({"gru"}): "recurrent network",
}


class BlockSettings(ModelSettings):
    """Those of a stack's settings that its blocks depend on."""

    layers: int = Field(1, ge=1, le=256)
    mixers: tuple[Mixer, ...] = Field(("attention",), min_length=1)
    """Repeated through the layers: `attention`, `mamba`, `gru`, or a list of them."""
    d_model: int = Field(64, ge=1, le=16_384)
    heads: int = Field(4, ge=1, le=256)
    kv_heads: int = Field(0, ge=0, le=256)
    """How many key and value heads the query heads share; 0 for one each."""
    d_head: int = Field(0, ge=0, le=4096)
    """0 for `d_model / heads`."""
    d_state: int = Field(16, ge=1, le=256)
    """The size of each Mamba channel's state."""
    expand: int = Field(2, ge=1, le=16)
    """Mamba's or a GRU's channels, as a multiple of `d_model`."""
    d_conv: int = Field(4, ge=1, le=64)
    """How many positions Mamba's convolution sees."""
    d_rank: int = Field(0, ge=0, le=4096)
    """How many numbers Mamba's steps are computed through; 0 for `d_model / 16`."""
    step_scale: float = Field(1.0, gt=0, le=100)
    """Multiplies Mamba's initial steps, which the paper spreads from 0.001 to 0.1."""
    inner_norms: bool = False
    """Jamba's RMSNorms inside the Mamba mixer."""
    d_mlp: int = Field(0, ge=0, le=65_536)
    """0 for no MLPs."""
    activation: Activation = "gelu"
    experts: int = Field(0, ge=0, le=256)
    """How many MLPs make a mixture of experts; 0 for plain MLPs."""
    experts_per_token: int = Field(2, ge=1)
    expert_period: int = Field(1, ge=1)
    """One layer in this many has experts, the last of each group."""
    balance_weight: float = Field(0.01, ge=0)
    """The weight in training of the loss that spreads tokens over the experts."""
    norm: NormKind = "none"
    eps: float = Field(1e-5, ge=0, le=1)
    """What a norm adds to the variance."""
    bias: bool = False
    positions: Literal["learned", "rotary", "none"] = "learned"
    rotary_base: float = Field(10_000.0, gt=1, le=1e12)
    """With rotary positions, the slowest pair of a head turns by about one over this a position."""
    rotary_share: float = Field(1.0, gt=0, le=1)
    """The share of each head that rotary positions turn."""
    dropout: float = Field(0.0, ge=0, lt=1)

    @model_validator(mode="after")
    def _every_setting_takes_effect(self) -> Self:
        if (
            needed := max(len(self.mixers), self.expert_period if self.experts else 1)
        ) > self.layers:
            raise ValueError(f"mixers or expert_period spans {needed} layers; raise layers to that")
        if self.experts and not self.d_mlp:
            raise ValueError("experts are MLPs; give them a size with d_mlp")
        if 0 < self.experts < self.experts_per_token:
            raise ValueError(f"there are only {self.experts} experts; lower experts_per_token")
        return self

    @property
    def head_size(self) -> int:
        return self.d_head or self.d_model // self.heads

    @property
    def kind(self) -> str:
        """What such a model is called, such as "transformer"."""
        return _KINDS.get(frozenset(self.mixers), "hybrid network")

    @property
    def described(self) -> str:
        """Such as "a transformer with 2 layers"."""
        return f"a {self.kind} with {counted(self.layers, 'layer')}"


def build_block(s: BlockSettings, layer: int) -> Block:
    """That layer's block, with random weights."""
    mixer = _mixer(s, s.mixers[layer % len(s.mixers)])
    return Block(s.d_model, mixer, _mlp(s, layer) if s.d_mlp else None, s.norm, s.dropout, s.eps)


def _mixer(s: BlockSettings, name: str) -> MultiHeadAttention | MambaMixer | GRUMixer:
    if name == "gru":
        return GRUMixer(s.d_model, expand=s.expand)
    return _mamba(s) if name == "mamba" else _attention(s)


def _attention(s: BlockSettings) -> MultiHeadAttention:
    rotary = Rotary(s.rotary_base, s.rotary_share) if s.positions == "rotary" else None
    return MultiHeadAttention(
        s.d_model,
        s.heads,
        causal=True,
        bias=s.bias,
        d_head=s.d_head,
        num_kv_heads=s.kv_heads,
        rotary=rotary,
    )


def _mamba(s: BlockSettings) -> MambaMixer:
    mixer = MambaMixer(
        s.d_model,
        d_state=s.d_state,
        expand=s.expand,
        d_conv=s.d_conv,
        d_rank=s.d_rank,
        step_scale=s.step_scale,
        inner_norms=s.inner_norms,
        eps=s.eps,
    )
    # As in the authors' models, the stream's initial spread does not grow with depth.
    mixer.W_out.weight.data /= math.sqrt(s.layers * (2 if s.d_mlp else 1))
    return mixer


def _mlp(s: BlockSettings, layer: int) -> MLP | Experts:
    mixed = s.experts and (layer + 1) % s.expert_period == 0
    mlps = [MLP(s.d_model, s.d_mlp, s.activation, s.bias) for _ in range(s.experts if mixed else 1)]
    return Experts(s.d_model, mlps, s.experts_per_token) if mixed else mlps[0]


def parameters_in_blocks(s: BlockSettings) -> int:
    """Roughly how many parameters the blocks have, without building them."""
    attention = 4 * (s.d_head * s.heads or s.d_model)
    mamba = s.expand * (3 * s.d_model + 3 * s.d_state + s.d_conv)
    sizes = {"attention": attention, "mamba": mamba, "gru": 4 * s.expand * s.d_model}
    mixer = max(sizes[name] for name in s.mixers)
    mlp = (3 if s.activation == "swiglu" else 2) * s.d_mlp
    return s.layers * s.d_model * (mixer + mlp * max(1, s.experts // s.expert_period))
