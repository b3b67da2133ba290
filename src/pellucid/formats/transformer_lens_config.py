"""The `config.json` beside a TransformerLens file: what it adds to the weights' shapes."""

import math
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.models.stack import StackSettings

CONFIG = "config.json"
USUAL = (
    "attention is causal, with scores divided by the square root of d_head; positions are added "
    "to the embeddings (not shortformer); each MLP comes after its layer's attention; any norms "
    "are all of one kind, with eps 1e-5; and no score or logit is capped or clipped"
)
"""TransformerLens's defaults, in words. They leave no trace in the weights."""

_EPS, _UNSET = 1e-5, -1.0
_FIXED = (
    "attention_dir",
    "positional_embedding_type",
    "shortformer_pos",
    "use_attn_scale",
    "scale_attn_by_inverse_layer_idx",
    "use_local_attn",
    "use_logn_attn",
    "clip_qkv",
    "parallel_attn_mlp",
    "post_embedding_ln",
    "use_normalization_before_and_after",
)
"""The keys for which a stack can follow only the default."""
_NormName = Literal["LN", "LNPre", "RMS", "RMSPre"] | None


class Config(BaseModel):
    """A `HookedTransformerConfig`, as far as a stack can follow it."""

    n_layers: int | None = None
    d_model: int | None = None
    d_head: int | None = None
    act_fn: str | None = None
    normalization_type: _NormName = None
    attention_dir: str = "causal"
    positional_embedding_type: str = "standard"
    use_attn_scale: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    use_local_attn: bool = False
    use_logn_attn: bool = False
    clip_qkv: float | None = None
    parallel_attn_mlp: bool = False
    post_embedding_ln: bool = False
    use_normalization_before_and_after: bool = False
    final_rms: bool = False
    eps: float = _EPS
    attn_scale: float = _UNSET
    attn_scores_soft_cap: float = _UNSET
    output_logits_soft_cap: float = _UNSET
    # The older names of `normalization_type` and `positional_embedding_type`.
    normalization: _NormName = None
    shortformer_pos: bool = False

    @classmethod
    def beside(cls, weights: Path) -> "Config":
        """The configuration in the folder of these weights, or an empty one."""
        path = weights.with_name(CONFIG)
        return files.read_json(path, cls) if path.exists() else cls()

    @property
    def describes_a_model(self) -> bool:
        """Whether it has the sizes that TransformerLens requires, so what it omits is a default."""
        return None not in (self.n_layers, self.d_model, self.d_head)

    @property
    def norm(self) -> str | None:
        """The stack's name for the norm, or None if the configuration does not name one."""
        for key in ("normalization", "normalization_type"):
            if key in self.model_fields_set:
                name = getattr(self, key)
                if name is None:
                    return "none"
                return "rms" if name.startswith("RMS") else "layer"
        return None

    def require_fit(self, settings: StackSettings, weights: Path) -> None:
        """Refuse another model's configuration, and what a stack would compute in another way."""
        path = weights.with_name(CONFIG)
        d_head = settings.d_head or settings.d_model // settings.heads
        sizes = {"n_layers": settings.layers, "d_model": settings.d_model, "d_head": d_head}
        for key, size in sizes.items():
            if getattr(self, key) not in (None, size):
                raise InputError(
                    f"{path} sets {key} to {getattr(self, key)}, but {weights.name} has {size}; "
                    "put the weights in a folder with their own configuration, or with none"
                )
        usual = {key: getattr(self, key) == Config.model_fields[key].default for key in _FIXED}
        usual |= {
            "final_rms": not self.final_rms or settings.norm != "layer",
            "attn_scale": self.attn_scale == _UNSET
            or math.isclose(self.attn_scale, math.sqrt(d_head), rel_tol=1e-6),
            "attn_scores_soft_cap": self.attn_scores_soft_cap <= 0,
            "output_logits_soft_cap": self.output_logits_soft_cap <= 0,
        }
        for key, is_usual in usual.items():
            if not is_usual:
                raise InputError(
                    f"{path} sets {key} to {getattr(self, key)}, which Pellucid's models cannot "
                    "follow; only a model with the default can be imported"
                )
