"""Mamba, and Jamba, which has the same mixer."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt

from pellucid.formats.transformers.architecture import (
    ATTENTION,
    GATED_MLP,
    SILU,
    Architecture,
    under,
)
from pellucid.models.stack import MAX_CONTEXT, StackSettings

_MIXER = {
    "ssm.W_in": "in_proj",
    "ssm.W_gate": "in_proj",
    "ssm.conv": "conv1d",
    "ssm.W_select": "x_proj",
    "ssm.W_step": "dt_proj",
    "ssm.W_out": "out_proj",
    "ssm.A_log": "A_log",
    "ssm.D": "D",
    "ssm.step_norm": "dt_layernorm",
    "ssm.B_norm": "b_layernorm",
    "ssm.C_norm": "c_layernorm",
}


class Mamba(Architecture):
    model_type = "mamba"
    classes = ("MambaForCausalLM", "MambaModel")
    body = "backbone."
    names = {
        **{"embed": "embeddings", "ln_final": "norm_f", "unembed": "lm_head"},
        "blocks.{}.ln1": "layers.{}.norm",
        **under("blocks.{}.", "layers.{}.mixer.", _MIXER),
    }
    only = {"hidden_act": SILU, "use_bias": (False,)}

    vocab_size: PositiveInt = 50280
    hidden_size: int = 768
    num_hidden_layers: int = 32
    state_size: int = 16
    expand: int = 2
    conv_kernel: int = 4
    time_step_rank: int | Literal["auto"] = "auto"
    use_conv_bias: bool = True
    layer_norm_epsilon: float = 1e-5

    def stack(self) -> dict[str, Any]:
        return {
            "mixers": ("mamba",),
            "layers": self.num_hidden_layers,
            "d_model": self.hidden_size,
            "d_state": self.state_size,
            "expand": self.expand,
            "d_conv": self.conv_kernel,
            "d_rank": 0 if self.time_step_rank == "auto" else self.time_step_rank,
            "norm": "rms",
            "eps": self.layer_norm_epsilon,
            "positions": "none",
            "context": MAX_CONTEXT,
        }

    @classmethod
    def like(cls, s: StackSettings) -> Self:
        return cls(
            hidden_size=s.d_model,
            num_hidden_layers=s.layers,
            state_size=s.d_state,
            expand=s.expand,
            conv_kernel=s.d_conv,
            time_step_rank=s.d_rank or "auto",
            layer_norm_epsilon=s.eps,
        )

    def lacks(self, name: str) -> bool:
        return super().lacks(name) or (name.endswith("conv1d.bias") and not self.use_conv_bias)


class Jamba(Architecture):
    model_type = "jamba"
    classes = ("JambaForCausalLM", "JambaModel")
    body = "model."
    names = {
        **{"embed": "embed_tokens", "ln_final": "final_layernorm", "unembed": "lm_head"},
        "blocks.{}.ln1": "layers.{}.input_layernorm",
        "blocks.{}.ln2": "layers.{}.pre_ff_layernorm",
        "blocks.{}.mlp.router": "layers.{}.feed_forward.router",
        **under("blocks.{}.", "layers.{}.self_attn.", ATTENTION),
        **under("blocks.{}.", "layers.{}.mamba.", _MIXER),
        **under("blocks.{}.mlp.", "layers.{}.feed_forward.", GATED_MLP),
        **under("blocks.{}.mlp.experts.{}.", "layers.{}.feed_forward.experts.{}.", GATED_MLP),
    }
    only = {
        "hidden_act": SILU,
        "mamba_proj_bias": (False,),
        "mamba_conv_bias": (True,),
        "sliding_window": (None,),
    }

    vocab_size: PositiveInt = 65536
    tie_word_embeddings: bool = False
    hidden_size: int = 4096
    intermediate_size: int = 14336
    num_hidden_layers: int = Field(32, le=10**4)
    num_attention_heads: int = 32
    num_key_value_heads: int | None = 8
    rms_norm_eps: float = 1e-6
    num_experts: int = 16
    num_experts_per_tok: int = 2
    expert_layer_period: int = 2
    expert_layer_offset: int = 1
    attn_layer_period: PositiveInt = 8
    attn_layer_offset: int = 4
    mamba_d_state: int = 16
    mamba_d_conv: int = 4
    mamba_expand: int = 2
    mamba_dt_rank: int | Literal["auto"] = "auto"

    def stack(self) -> dict[str, Any]:
        period = range(min(self.attn_layer_period, self.num_hidden_layers))
        has_experts = self.num_experts > 1 and self.expert_layer_offset < self.num_hidden_layers
        return {
            "mixers": ["attention" if i == self.attn_layer_offset else "mamba" for i in period],
            "layers": self.num_hidden_layers,
            "d_model": self.hidden_size,
            "heads": self.num_attention_heads,
            "kv_heads": self.num_key_value_heads or 0,
            "d_state": self.mamba_d_state,
            "expand": self.mamba_expand,
            "d_conv": self.mamba_d_conv,
            "d_rank": 0 if self.mamba_dt_rank == "auto" else self.mamba_dt_rank,
            "inner_norms": True,
            "d_mlp": self.intermediate_size,
            "activation": "swiglu",
            "experts": self.num_experts if has_experts else 0,
            "experts_per_token": self.num_experts_per_tok,
            "expert_period": self.expert_layer_period,
            "norm": "rms",
            "eps": self.rms_norm_eps,
            "positions": "none",
            "context": MAX_CONTEXT,
        }

    @classmethod
    def like(cls, s: StackSettings) -> Self:
        return cls(
            hidden_size=s.d_model,
            intermediate_size=s.d_mlp,
            num_hidden_layers=s.layers,
            num_attention_heads=s.heads,
            num_key_value_heads=s.kv_heads or s.heads,
            rms_norm_eps=s.eps,
            num_experts=s.experts or 1,
            num_experts_per_tok=s.experts_per_token,
            expert_layer_period=s.expert_period,
            expert_layer_offset=s.expert_period - 1,
            attn_layer_period=len(s.mixers),
            attn_layer_offset=s.mixers.index("attention"),
            mamba_d_state=s.d_state,
            mamba_d_conv=s.d_conv,
            mamba_expand=s.expand,
            mamba_dt_rank=s.d_rank or "auto",
            use_mamba_kernels=False,  # Their kernels are an extra package, for a GPU.
        )

    def unfollowed(self) -> dict[str, Any]:
        found = super().unfollowed()
        if self.num_experts > 1 and self.expert_layer_offset != self.expert_layer_period - 1:
            found["expert_layer_offset"] = self.expert_layer_offset
        return found
