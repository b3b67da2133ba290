"""The `config.json` beside a TransformerLens file: what it adds to the weights' shapes."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.settings import first_problem
from pellucid.formats.checkpoint import CONFIG, Checkpoint
from pellucid.formats.transformer_lens.version_4 import WRAPPED_MEND
from pellucid.models.stack import StackSettings

NORMS = {"none": None, "layer": "LN", "rms": "RMS"}
USUAL = (
    "attention is causal, with scores divided by the square root of d_head; positions are added "
    "to the embeddings (not shortformer); each MLP comes after its layer's attention; any norms "
    "are all of one kind, with eps 1e-5; and no score or logit is capped or clipped"
)
"""TransformerLens's defaults, in words. They leave no trace in the weights."""

_EPS, _UNSET = 1e-5, -1.0
_FIXED = (
    "attention_dir",
    "shortformer_pos",
    "use_attn_scale",
    "scale_attn_by_inverse_layer_idx",
    "use_local_attn",
    "use_logn_attn",
    "clip_qkv",
    "parallel_attn_mlp",
    "post_embedding_ln",
    "use_normalization_before_and_after",
    "use_NTK_by_parts_rope",
    "use_yarn_rope",
    "use_dynamic_ntk_rope",
    "rotary_scaling_factor",
    "rope_scaling",
    "rmsnorm_uses_offset",
)
"""The keys for which a stack can follow only the default."""
_NormName = Literal["LN", "LNPre", "RMS", "RMSPre"] | None


class Config(BaseModel):
    """The configuration of either version, as far as a stack can follow it."""

    n_layers: int | None = None
    d_model: int | None = None
    d_head: int | None = None
    n_heads: int | None = None
    n_ctx: int | None = None
    architecture: str | None = None
    rotary_base: float | None = None
    rotary_dim: int | None = None
    rotary_adjacent_pairs: bool = False
    use_NTK_by_parts_rope: bool = False
    use_yarn_rope: bool = False
    use_dynamic_ntk_rope: bool = False
    rotary_scaling_factor: float = 1.0
    rope_scaling: dict[str, Any] | None = None
    rmsnorm_uses_offset: bool = False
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
    _source: object = CONFIG
    """What to call it in a refusal."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        """The configuration in the checkpoint's file or else in its folder, or an empty one."""
        try:
            config = cls.model_validate(checkpoint.config)
        except ValidationError as error:
            raise InputError(f"{checkpoint.path}: {first_problem(error)}") from None
        config._source = f"the configuration in {checkpoint.path}"
        if not config.describes_a_model and (path := checkpoint.path.with_name(CONFIG)).exists():
            config = files.read_json(path, cls)
            config._source = path
        return config

    @property
    def is_rotary(self) -> bool:
        return self.positional_embedding_type.lower() == "rotary"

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

    def require_usual(self, is_version_4: bool) -> None:
        """Refuse the options with which a stack would compute something else."""
        if is_version_4 and self.architecture not in (None, "TransformerLensNative"):
            raise InputError(
                f"{self._source} is for a bridge around a {self.architecture}; {WRAPPED_MEND}"
            )
        usual = {key: getattr(self, key) == Config.model_fields[key].default for key in _FIXED}
        usual |= {
            "positional_embedding_type": self.is_rotary
            or self.positional_embedding_type.lower() == "standard",
            "attn_scores_soft_cap": self.attn_scores_soft_cap <= 0,
            "output_logits_soft_cap": self.output_logits_soft_cap <= 0,
        }
        self._require(usual)

    def require_fit(self, settings: StackSettings, weights: Path) -> None:
        """Refuse another model's configuration, and the options that only sizes show unusual."""
        sizes = {
            "n_layers": settings.layers,
            "d_model": settings.d_model,
            "d_head": settings.head_size,
            "n_heads": settings.heads,
        }
        for key, size in sizes.items():
            if getattr(self, key) not in (None, _UNSET, size):
                raise InputError(
                    f"{self._source} sets {key} to {getattr(self, key)}, but {weights.name} has "
                    f"{size}; keep the weights with their own configuration, or with none"
                )
        scale = math.sqrt(settings.head_size)
        usual = {
            "final_rms": not self.final_rms or settings.norm != "layer",
            "attn_scale": self.attn_scale == _UNSET
            or math.isclose(self.attn_scale, scale, rel_tol=1e-6),
        }
        self._require(usual)

    def _require(self, usual: dict[str, bool]) -> None:
        for key, is_usual in usual.items():
            if not is_usual:
                raise InputError(
                    f"{self._source} sets {key} to {getattr(self, key)}, which Pellucid's models "
                    "cannot follow; only a model with the default can be imported"
                )
