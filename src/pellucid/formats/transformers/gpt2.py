"""GPT-2. Its linear layers multiply from the right, and one of them holds Q, K and V."""

from typing import Any, Self

from pydantic import AliasChoices, Field, PositiveInt

from pellucid.formats.transformers.architecture import Architecture, under
from pellucid.models.stack import StackSettings

_ACTIVATIONS = {
    **{name: name for name in ("gelu", "gelu_new", "relu", "silu")},
    "gelu_pytorch_tanh": "gelu_new",
    "gelu_fast": "gelu_new",
    "swish": "silu",
}


class GPT2(Architecture):
    model_type = "gpt2"
    classes = ("GPT2LMHeadModel", "GPT2Model")
    body = "transformer."
    names = {
        **{"embed": "wte", "pos_embed": "wpe", "ln_final": "ln_f", "unembed": "lm_head"},
        **under("blocks.{}.", "h.{}.", {"ln1": "ln_1", "ln2": "ln_2", "attn.W_o": "attn.c_proj"}),
        **under("blocks.{}.attn.W_", "h.{}.attn.", dict.fromkeys("qkv", "c_attn")),
        **under("blocks.{}.mlp.", "h.{}.mlp.", {"W_in": "c_fc", "W_out": "c_proj"}),
    }
    only = {
        "activation_function": tuple(_ACTIVATIONS),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    }

    vocab_size: PositiveInt = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = Field(12, validation_alias=AliasChoices("num_attention_heads", "n_head"))
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5

    def stack(self) -> dict[str, Any]:
        return {
            "layers": self.n_layer,
            "d_model": self.n_embd,
            "heads": self.n_head,
            "d_mlp": self.n_inner or 4 * self.n_embd,
            "activation": _ACTIVATIONS[self.activation_function],
            "norm": "layer",
            "eps": self.layer_norm_epsilon,
            "bias": True,
            "context": self.n_positions,
        }

    @classmethod
    def like(cls, s: StackSettings) -> Self:
        return cls(
            n_positions=s.context,
            n_embd=s.d_model,
            n_layer=s.layers,
            n_head=s.heads,
            n_inner=s.d_mlp,
            activation_function=s.activation,
            layer_norm_epsilon=s.eps,
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), s.dropout),
        )

    def is_transposed(self, name: str) -> bool:
        return ".c_" in name and name.endswith(".weight")
