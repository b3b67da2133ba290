"""From a TransformerLens state dict to a stack. The shapes give most of its settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.formats.checkpoint import CONFIG, Checkpoint
from pellucid.formats.foreign import ForeignModel
from pellucid.formats.transformer_lens import rotary, version_4
from pellucid.formats.transformer_lens.config import NORMS, USUAL, Config
from pellucid.formats.transformer_lens.variants import Named, Variant, settle
from pellucid.interp import Weights
from pellucid.models.stack import MAX_CONTEXT, Stack, StackSettings

_ACTIVATIONS = ("relu", "gelu", "gelu_new", "silu")
_ALIASES = {"swish": "silu", "gelu_fast": "gelu_new", "gelu_pytorch_tanh": "gelu_new"}
_BUFFERS = (".mask", ".IGNORE", ".rotary_sin", ".rotary_cos")

State = Mapping[str, Tensor]


def holds(state: State) -> bool:
    return "embed.W_E" in state or version_4.holds(state)


def read(
    checkpoint: Checkpoint,
    named: Named,
    accuracy_of: Callable[[ForeignModel], float] | None = None,
) -> tuple[ForeignModel, list[str]]:
    """The model, with no task, and a sentence for everything that had to be assumed.

    Args:
        checkpoint: From version 3 or 4. A `config.json` beside it, or one inside it, describes it.
        named: What the user said of the model.
        accuracy_of: Scores a model on its task, to settle what nothing else does.
    """
    path, config = checkpoint.path, Config.of(checkpoint)
    # Keys and values that several heads share are saved with an underscore.
    state = {name.replace("._", "."): t.float() for name, t in checkpoint.tensors.items()}
    if any(name.endswith(".mask") and not _is_causal(mask) for name, mask in state.items()):
        raise InputError(f"{path} has local attention, which Pellucid's models do not")
    is_newer = version_4.holds(state)
    config.require_usual(is_newer)

    def with_heads(heads: int) -> State:
        return version_4.to_version_3(state, heads, path) if is_newer else state

    def built(variant: Variant) -> ForeignModel:
        return _model(with_heads(variant.heads), path, variant, config, is_newer)

    counts = _possible_heads(state, path, config, named.heads)
    norms = _possible_norms(with_heads(counts[0]), path, config, named.norm)
    activations = _possible_activations(
        with_heads(counts[0]), path, named.activation or config.act_fn
    )
    variants = [
        Variant(norm, one, heads) for norm in norms for one in activations for heads in counts
    ]
    # What is wrong with every variant is told before the user is asked to choose one.
    first = built(variants[0])
    scorer = (lambda variant: accuracy_of(built(variant))) if accuracy_of else None
    chosen, assumptions = settle(variants, scorer, path.name)
    if not config.describes_a_model:
        assumptions.append(
            f"No {CONFIG} beside {path.name} describes it, so TransformerLens's defaults are "
            f"assumed: {USUAL}. A model that was built otherwise gives wrong logits here."
        )
    return first if chosen == variants[0] else built(chosen), assumptions


def _model(
    state: State, path: Path, variant: Variant, config: Config, is_newer: bool
) -> ForeignModel:
    theirs = {name: tensor for name, tensor in state.items() if not name.endswith(_BUFFERS)}
    heads, d_model, d_head = _shape(theirs, "blocks.0.attn.W_Q", 3, path)
    kv_heads = _shape(theirs, "blocks.0.attn.W_K", 3, path)[0]
    values: dict[str, Any] = {
        "layers": sum(name.endswith(".attn.W_Q") for name in theirs),
        "d_model": d_model,
        "heads": heads,
        "kv_heads": 0 if kv_heads == heads else kv_heads,
        "d_head": 0 if heads * d_head == d_model else d_head,
        "bias": any(".b_" in name and tensor.any() for name, tensor in theirs.items()),
        "norm": variant.norm,
        "eps": config.eps,
    }
    if variant.activation:
        values["d_mlp"] = _shape(theirs, "blocks.0.mlp.W_in", 2, path)[1]
        values["activation"] = variant.activation
    if turning := _turning(state, path, config, d_head, is_newer):
        theirs = turning.reordered(theirs, to_stack=True)
        values["positions"] = "rotary"
        values["rotary_base"] = turning.base
        values["rotary_share"] = turning.size / d_head
        values["context"] = min(config.n_ctx or MAX_CONTEXT, MAX_CONTEXT)
    else:
        values["context"] = _shape(theirs, "pos_embed.W_pos", 2, path)[0]
        values["positions"] = "learned" if theirs["pos_embed.W_pos"].any() else "none"
    settings = StackSettings.parse(values, f"{path}: ")
    config.require_fit(settings, path)

    tokens = _shape(theirs, "embed.W_E", 2, path)[0]
    outputs = _shape(theirs, "unembed.W_U", 2, path)[1]
    with torch.random.fork_rng(devices=[]):
        model = Stack(settings, tokens, settings.context, outputs)
    _fill(model, theirs, path)
    return ForeignModel.bare(settings, model.state_dict())


def _turning(
    state: State, path: Path, config: Config, d_head: int, is_newer: bool
) -> rotary.Turning | None:
    """The rotary positions, if the model has them."""
    if rotary.SINES in state:
        turning = rotary.from_tables(state, config.rotary_base, path)
    elif config.is_rotary:
        # Version 4 pairs neighbours, whatever its configuration says.
        adjacent = is_newer or config.rotary_adjacent_pairs
        turning = rotary.Turning(
            config.rotary_base or 10_000, config.rotary_dim or d_head, adjacent
        )
    elif "pos_embed.W_pos" in state:
        return None
    else:
        raise InputError(
            f"{path} has no learned positions, and does not record its rotary ones; save its "
            f"configuration beside it, as {CONFIG}"
        )
    if turning.size % 2 or not 0 < turning.size <= d_head:
        raise InputError(
            f"{path} has heads of {d_head}, and rotary_dim {turning.size} does not fit"
        )
    return turning


def _possible_heads(state: State, path: Path, config: Config, asked: int | None) -> list[int]:
    """The count that the user, the configuration or the shapes give; or all that fit."""
    if not version_4.holds(state):
        counts = [_shape(state, "blocks.0.attn.W_Q", 3, path)[0]]
    else:
        version_4.require_native(state, path)
        counts = version_4.possible_heads(state)
        if not counts:
            raise InputError(f"{path} has queries and keys whose sizes fit no number of heads")
        width = state["blocks.0.attn.q.bias"].numel()
        if stated := width // config.d_head if config.d_head else max(config.n_heads or 0, 0):
            counts = [stated] if stated in counts else counts[:1]  # `require_fit` names a misfit.
    if asked is None:
        return counts
    if asked not in counts:
        raise InputError(f"{path} cannot have {asked} heads; choose from {counts}")
    return [asked]


def _possible_activations(theirs: State, path: Path, named: str | None) -> list[str | None]:
    if "blocks.0.mlp.W_in" not in theirs:
        return [None]
    named = named and _ALIASES.get(named.lower(), named.lower())
    if named and named not in _ACTIVATIONS:
        raise unknown("activation", named, _ACTIVATIONS)
    if "blocks.0.mlp.W_gate" not in theirs:
        # No task's accuracy could tell gelu_new from gelu.
        return [named] if named else ["relu", "gelu", "silu"]
    if named != "silu":
        raise InputError(
            f"{path} has a gated MLP, which Pellucid has only with silu; add --activation silu "
            "if it was trained with that"
        )
    return ["swiglu"]


def _possible_norms(theirs: State, path: Path, config: Config, asked: str | None) -> list[str]:
    """The norm that the weights, the user or the configuration name, in that order; or all."""
    if asked and asked not in NORMS:
        raise unknown("norm", asked, NORMS)
    if "ln_final.w" in theirs:
        found = "layer" if "ln_final.b" in theirs or "blocks.0.ln1.b" in theirs else "rms"
        if asked and asked != found:
            raise InputError(f"{path} has the weights of the norm {found!r}; leave out --norm")
        return [found]
    if named := asked or config.norm:
        return [named]
    # Folding a LayerNorm into the weights leaves no entry, but centres all that read from it.
    reader = theirs["blocks.0.attn.W_Q"]
    centred = reader.mean(1).abs().max() < 1e-4 * reader.std()
    return ["layer", "none", "rms"] if centred else ["none", "layer", "rms"]


def _fill(model: Stack, theirs: dict[str, Tensor], path: Path) -> None:
    folded = "ln_final.w" not in theirs
    for name, view in Weights(model).items():
        if name.endswith(".b_gate"):
            view.values.zero_()
        elif name in theirs:
            if (found := tuple(theirs[name].shape)) != (needed := tuple(view.values.shape)):
                raise InputError(f"{path} has {name} in the shape {found}, where {needed} fits")
            view.values.copy_(theirs.pop(name))
        elif not (folded and name.endswith((".w", ".b"))):
            raise InputError(f"{path} lacks {name}; save the whole model's state_dict()")
    # What is left must be the zeros that stand for having no biases or positions.
    if extra := [name for name, tensor in theirs.items() if tensor.any()]:
        raise InputError(f"{path} has {extra[0]}, for which Pellucid's models have no place")
    for block in model.blocks:
        if model.settings.activation == "swiglu" and model.settings.bias:
            # Their gated MLP adds b_in after the product, where it is a part of b_out.
            mlp: Any = block.mlp
            mlp.W_out.bias.data += mlp.W_out.weight.data @ mlp.W_up.bias.data
            mlp.W_up.bias.data.zero_()


def _shape(theirs: State, name: str, axes: int, path: Path) -> torch.Size:
    if name not in theirs or theirs[name].ndim != axes or not theirs[name].numel():
        raise InputError(
            f"{path} lacks {name} with {axes} axes; save the whole model's state_dict()"
        )
    return theirs[name].shape


def _is_causal(mask: Tensor) -> bool:
    return mask.ndim == 2 and torch.equal(mask.bool(), torch.ones_like(mask).tril().bool())
