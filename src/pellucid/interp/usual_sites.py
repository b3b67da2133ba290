"""The stack's names, such as `blocks.1.attn.z`, on a live Transformers or TransformerLens model."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pellucid.core.taps import Tap
from pellucid.interp.naming import split
from pellucid.layers.attention import attend
from pellucid.layers.block import RESIDUAL

_STREAMS = ("embed", "pos_embed", "resid_pre", "resid_mid", "resid_post")
_AXES = {
    **dict.fromkeys([*_STREAMS, "attn_out", "ssm_out", "mlp_out"], RESIDUAL),
    **dict.fromkeys(["attn.q", "attn.k", "attn.v", "attn.z"], "batch position head d_head"),
    **dict.fromkeys(["attn.attn_scores", "attn.pattern"], "batch head query key"),
    **dict.fromkeys(["mlp.pre", "mlp.post"], "batch position neuron"),
}


@dataclass(frozen=True)
class _Family:
    """What one kind of Transformers model calls its parts."""

    layers: str
    mixer: str
    projections: tuple[str, ...] = ()
    """Attention's maps: to queries, keys and values, as three or as one, and then its output."""
    mlp: tuple[str, ...] = ()
    """The MLP's first and last maps."""
    positions: str = ""
    fused_by_head: bool = False
    """Whether a single map gives each head's query, key and value together."""


_LLAMA = _Family(
    "layers", "self_attn", ("q_proj", "k_proj", "v_proj", "o_proj"), ("gate_proj", "down_proj")
)
_FAMILIES = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], _LLAMA),
    "gpt2": _Family("h", "attn", ("c_attn", "c_proj"), ("c_fc", "c_proj"), positions="wpe"),
    "gpt_neox": _Family(
        "layers",
        "attention",
        ("query_key_value", "dense"),
        ("dense_h_to_4h", "dense_4h_to_h"),
        fused_by_head=True,
    ),
    "mamba": _Family("layers", "mixer"),
}


def add_usual_sites(model: Any, tap: Tap, prompts: int, hooks: ExitStack) -> None:
    """Hook those that the tap wants, until `hooks` closes. Any other kind of model has none."""
    if _is_transformer_lens(model):
        _hook_transformer_lens(model, tap, prompts, hooks)
    elif family := _family_of(model):
        base = model.base_model
        tables = {"embed": base.get_input_embeddings()}
        if family.positions:
            tables["pos_embed"] = base.get_submodule(family.positions)
        for name, table in tables.items():
            _on_output(table, _visitor(tap, name, prompts), hooks)
        for index, layer in enumerate(base.get_submodule(family.layers)):
            _hook_layer(layer, family, model.config, tap.scope(f"blocks.{index}"), prompts, hooks)


def hides(model: nn.Module, name: str) -> bool:
    """Whether a submodule is no site, because its name would be taken for a usual one."""
    if name.endswith(".resid_dropout"):
        return _family_of(model) is not None or _is_transformer_lens(model)
    clashes = split(name)[1] in _AXES or "._original_component" in name
    return clashes and _is_transformer_lens(model)


def vocabulary_size(model: Any) -> int | None:
    if _is_transformer_lens(model):
        return model.cfg.d_vocab
    return model.config.vocab_size if _family_of(model) else None


def _is_transformer_lens(model: nn.Module) -> bool:
    from_there = any(kind.__module__.startswith("transformer_lens") for kind in type(model).mro())
    return from_there and hasattr(model, "hooks") and hasattr(model, "cfg")


def _family_of(model: Any) -> _Family | None:
    kind = getattr(getattr(model, "config", None), "model_type", None)
    return _FAMILIES.get(kind) if isinstance(kind, str) and hasattr(model, "base_model") else None


def _visitor(tap: Tap, site: str, prompts: int) -> Callable[[Tensor], Tensor]:
    """Shows an activation to the tap, with a row for each prompt."""

    def visit(value: Tensor) -> Tensor:
        if not tap.wants(site):
            return value
        # Both are copies, since the model may work in place.
        seen = value.expand(prompts, *value.shape[1:]).clone()
        if site.endswith("attn_scores"):  # Other libraries hide a key with a very low number.
            seen.masked_fill_(seen < torch.finfo(seen.dtype).min / 2, -torch.inf)
        new = tap(site, seen, _AXES[split(site)[1]])
        return value if new is seen else new.clone(memory_format=torch.contiguous_format)

    return visit


def _hook_transformer_lens(model: Any, tap: Tap, prompts: int, hooks: ExitStack) -> None:
    chosen = []
    for theirs in model.hook_dict:
        site = theirs.replace("hook_", "")
        if split(site)[1] in _AXES and tap.wants(site):
            visit = _visitor(tap, site, prompts)
            chosen.append((theirs, lambda value, hook, visit=visit: visit(value)))
    hooks.enter_context(model.hooks(fwd_hooks=chosen))


def _hook_layer(
    layer: nn.Module, family: _Family, config: Any, tap: Tap, prompts: int, hooks: ExitStack
) -> None:
    visit = {kind: _visitor(tap, kind, prompts) for kind in _AXES}
    mixer = layer.get_submodule(family.mixer)
    stream: list[Tensor] = []

    def enter(x: Tensor) -> Tensor:
        stream[:] = [visit["resid_pre"](x)]
        return stream[0]

    def after_attention(written: Tensor) -> Tensor:
        written = visit["attn_out"](written)
        # Where attention and the MLP read the same stream, there is none between them.
        if not tap.wants("resid_mid") or getattr(config, "use_parallel_residual", False):
            return written
        # No submodule returns this stream, so a change to it is added to what attention writes.
        middle = stream[0] + written
        return written + (visit["resid_mid"](middle) - middle)

    _on_input(layer, enter, hooks)
    _on_output(layer, visit["resid_post"], hooks)
    if not family.projections:
        _on_output(mixer, visit["ssm_out"], hooks)
        return
    _on_output(mixer, after_attention, hooks)
    _hook_heads(mixer, family, config, visit, hooks)
    if tap.wants("attn.attn_scores") or tap.wants("attn.pattern"):
        _OpenedAttention(tap, prompts).during(mixer, hooks)
    mlp = layer.get_submodule("mlp")
    _on_output(mlp.get_submodule(family.mlp[0]), visit["mlp.pre"], hooks)
    _on_input(mlp.get_submodule(family.mlp[1]), visit["mlp.post"], hooks)
    _on_output(mlp, visit["mlp_out"], hooks)


def _hook_heads(
    attention: nn.Module,
    family: _Family,
    config: Any,
    visit: dict[str, Callable[[Tensor], Tensor]],
    hooks: ExitStack,
) -> None:
    d_head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    *inward, outward = map(attention.get_submodule, family.projections)

    def by_head(kind: str) -> Callable[[Tensor], Tensor]:
        return lambda x: visit[f"attn.{kind}"](x.unflatten(-1, (-1, d_head))).flatten(-2)

    def fused(x: Tensor) -> Tensor:
        # The last axis holds (head, kind, d_head) or (kind, head, d_head).
        sizes, dim = ((-1, 3, d_head), -2) if family.fused_by_head else ((3, -1, d_head), -3)
        pieces = zip("qkv", x.unflatten(-1, sizes).unbind(dim), strict=True)
        return torch.stack([visit[f"attn.{kind}"](x) for kind, x in pieces], dim).flatten(-3)

    if len(inward) == 1:
        _on_output(inward[0], fused, hooks)
    else:
        for kind, projection in zip("qkv", inward, strict=True):
            _on_output(projection, by_head(kind), hooks)
    _on_input(outward, by_head("z"), hooks)


class _OpenedAttention(TorchFunctionMode):
    """No submodule returns the scores or the pattern, so this steps into the calls themselves."""

    def __init__(self, tap: Tap, prompts: int) -> None:
        super().__init__()
        self.tap = tap
        self.prompts = prompts
        self.inside = False

    def during(self, attention: nn.Module, hooks: ExitStack) -> None:
        def mark(inside: bool) -> Callable[..., None]:
            return lambda *_: setattr(self, "inside", inside)

        hooks.enter_context(attention.register_forward_pre_hook(mark(True)))
        hooks.enter_context(attention.register_forward_hook(mark(False)))
        hooks.enter_context(self)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.inside and func is F.scaled_dot_product_attention:
            return self._written_out(*args, **kwargs)
        if self.inside and func is F.softmax:
            scores, *rest = args
            scores = _visitor(self.tap, "attn.attn_scores", self.prompts)(scores)
            return _visitor(self.tap, "attn.pattern", self.prompts)(func(scores, *rest, **kwargs))
        return func(*args, **kwargs)

    def _written_out(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        scale: float | None = None,
        **_: Any,
    ) -> Tensor:
        if is_causal:
            attn_mask = q.new_ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = q.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -torch.inf)
        if scale is not None:  # `attend` divides by the root of a head's size.
            q = q * (scale * q.shape[-1] ** 0.5)
        return attend(q, k, v, attn_mask, tap=self.tap.scope("attn"))


def _on_input(part: nn.Module, visit: Callable[[Tensor], Tensor], hooks: ExitStack) -> None:
    hooks.enter_context(part.register_forward_pre_hook(lambda _, xs: (visit(xs[0]), *xs[1:])))


def _on_output(part: nn.Module, visit: Callable[[Tensor], Tensor], hooks: ExitStack) -> None:
    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        return (visit(output[0]), *output[1:]) if isinstance(output, tuple) else visit(output)

    hooks.enter_context(part.register_forward_hook(hook))
