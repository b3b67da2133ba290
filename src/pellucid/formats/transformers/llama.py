"""Llama, and the many models that are published as one."""

from typing import Any, Self

from pydantic import PositiveInt

from pellucid.formats.transformers.architecture import (
    ATTENTION,
    GATED_MLP,
    SILU,
    Architecture,
    under,
)
from pellucid.models.stack import MAX_CONTEXT, StackSettings


class Llama(Architecture):
    model_type = "llama"
    classes = ("LlamaForCausalLM", "LlamaModel")
    body = "model."
    names = {
        **{"embed": "embed_tokens", "ln_final": "norm", "unembed": "lm_head"},
        "blocks.{}.ln1": "layers.{}.input_layernorm",
        "blocks.{}.ln2": "layers.{}.post_attention_layernorm",
        **under("blocks.{}.", "layers.{}.self_attn.", ATTENTION),
        **under("blocks.{}.mlp.", "layers.{}.mlp.", GATED_MLP),
    }
    only = {"hidden_act": SILU, "partial_rotary_factor": (1, None)}

    vocab_size: PositiveInt = 32000
    tie_word_embeddings: bool = False
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_theta: float = 10_000
    # Transformers 4 has the first of these, and 5 the second, with `rope_theta` inside it.
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None

    def stack(self) -> dict[str, Any]:
        rope = self.rope_scaling or self.rope_parameters or {}
        return {
            "layers": self.num_hidden_layers,
            "d_model": self.hidden_size,
            "heads": self.num_attention_heads,
            "kv_heads": self.num_key_value_heads or 0,
            "d_head": self.head_dim or 0,
            "d_mlp": self.intermediate_size,
            "activation": "swiglu",
            "norm": "rms",
            "eps": self.rms_norm_eps,
            "bias": self.attention_bias or self.mlp_bias,
            "positions": "rotary",
            "rotary_base": rope.get("rope_theta", self.rope_theta),
            "context": min(self.max_position_embeddings, MAX_CONTEXT),
        }

    @classmethod
    def like(cls, s: StackSettings) -> Self:
        return cls(
            hidden_size=s.d_model,
            intermediate_size=s.d_mlp,
            num_hidden_layers=s.layers,
            num_attention_heads=s.heads,
            num_key_value_heads=s.kv_heads or s.heads,
            head_dim=s.head_size,
            max_position_embeddings=s.context,
            rms_norm_eps=s.eps,
            attention_bias=s.bias,
            mlp_bias=s.bias,
            rope_theta=s.rotary_base,
        )

    def lacks(self, name: str) -> bool:
        has_bias = self.mlp_bias if ".mlp." in name else self.attention_bias
        return super().lacks(name) or (name.endswith(".bias") and not has_bias)

    def unfollowed(self) -> dict[str, Any]:
        found = super().unfollowed()
        for option in ("rope_scaling", "rope_parameters"):
            rope = getattr(self, option) or {}
            kind = rope.get("rope_type", rope.get("type", "default"))
            if kind != "default" or rope.get("partial_rotary_factor") not in (1, None):
                found[option] = rope
        return found
