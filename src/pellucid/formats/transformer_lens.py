"""TransformerLens state dicts. The shapes give all but the activation, and a weightless norm."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError, unknown
from pellucid.core.run import Run
from pellucid.formats.foreign import ForeignModel
from pellucid.formats.transformer_lens_config import CONFIG, USUAL, Config
from pellucid.formats.variants import Variant, settle
from pellucid.interp import Weights
from pellucid.models.stack import Stack, StackSettings

WEIGHTS = "model.pt"
NO_STUDY = "imported"
_ACTIVATIONS = ("relu", "gelu", "gelu_new", "silu")
_NORMS = {"none": None, "layer": "LN", "rms": "RMS"}


def holds(state: Mapping[str, Tensor]) -> bool:
    return "embed.W_E" in state


def read(
    state: Mapping[str, Tensor],
    path: Path,
    activation: str | None,
    norm: str | None,
    accuracy_of: Callable[[ForeignModel], float] | None = None,
) -> tuple[ForeignModel, list[str]]:
    """The model, with no task, and a sentence for everything that had to be assumed.

    Args:
        state: The state dict.
        path: The file that it was read from. A `config.json` beside that describes it.
        activation: The MLPs' activation, if the user named it.
        norm: The kind of norm, if the user named it.
        accuracy_of: Scores a model on its task, to settle what nothing else does.
    """
    config = Config.beside(path)
    theirs = {n: t.float() for n, t in state.items() if not n.endswith((".mask", ".IGNORE"))}
    if any(n.endswith(".mask") and not _is_causal(mask) for n, mask in state.items()):
        raise InputError(f"{path} has local attention, which Pellucid's models do not")
    norms = _possible_norms(theirs, path, config, norm)
    activations = _possible_activations(theirs, path, activation or config.act_fn)
    variants = [Variant(one, other) for one in norms for other in activations]
    # What is wrong with every variant is told before the user is asked to choose one.
    config.require_fit(_settings(theirs, path, variants[0], config), path)

    def built(variant: Variant) -> ForeignModel:
        return _checkpoint(theirs, path, _settings(theirs, path, variant, config))

    scorer = (lambda variant: accuracy_of(built(variant))) if accuracy_of else None
    chosen, assumptions = settle(variants, scorer, path.name)
    config.require_fit(_settings(theirs, path, chosen, config), path)
    if not config.describes_a_model:
        assumptions.append(
            f"No {CONFIG} beside {path.name} describes it, so TransformerLens's defaults are "
            f"assumed: {USUAL}. A model that was built otherwise gives wrong logits here."
        )
    return built(chosen), assumptions


def write(run: Run, folder: Path) -> None:
    """`HookedTransformer(HookedTransformerConfig(**config))` loads the state dict."""
    model = run.model
    if not isinstance(model, Stack) or "mamba" in model.settings.mixers or model.settings.experts:
        raise InputError(
            "TransformerLens holds transformers on tokens, with no Mamba layer or experts; "
            "this model's weights are in its run's weights.safetensors"
        )
    s = model.settings
    if s.positions == "rotary" or s.eps != StackSettings().eps:
        raise InputError("rotary positions, and a norm with another eps, cannot be exported")
    if s.saturating:
        raise InputError("TransformerLens's logits do not saturate; use --model.saturating false")
    gated = s.activation == "swiglu" and s.d_mlp > 0
    if gated and s.bias:
        raise InputError("TransformerLens's gated MLP has no such biases; use --model.bias false")
    ours = {name: view.values for name, view in Weights(model).items()}
    outputs = model.unembed.out_features
    config = {
        "n_layers": s.layers,
        "d_model": s.d_model,
        "n_ctx": model.context,
        "n_heads": s.heads,
        "d_head": ours["blocks.0.attn.W_Q"].shape[-1],
        "d_vocab": model.embed.num_embeddings,
        "d_vocab_out": outputs,
        "normalization_type": _NORMS[s.norm],
        "attn_only": not s.d_mlp,
    }
    if s.d_mlp:
        config |= {"d_mlp": s.d_mlp, "act_fn": "silu" if gated else s.activation}
        config |= {"gated_mlp": gated}
    # Their models always have biases, positions and a key for each head: zeros and copies do.
    full = s.replace(bias=True, positions="learned", kv_heads=0, tied=False)
    with torch.device("meta"):
        shapes = Weights(Stack(full, len(ours["embed.W_E"]), model.context, outputs))
    theirs = {}
    for name, view in shapes.items():
        tensor = ours.get(name, torch.zeros(view.values.shape)).cpu()
        theirs[name] = tensor.repeat_interleave(len(view.values) // len(tensor), 0).contiguous()
    for layer in range(s.layers):
        theirs.pop(f"blocks.{layer}.mlp.b_gate", None)
        theirs[f"blocks.{layer}.attn.mask"] = torch.ones(model.context, model.context).tril().bool()
        theirs[f"blocks.{layer}.attn.IGNORE"] = torch.tensor(-torch.inf)
    torch.save(theirs, folder / WEIGHTS)
    files.write_text(folder / CONFIG, json.dumps(config, indent=2) + "\n")


def _checkpoint(theirs: Mapping[str, Tensor], path: Path, settings: StackSettings) -> ForeignModel:
    tokens, outputs = len(theirs["embed.W_E"]), _shape(theirs, "unembed.W_U", 2, path)[1]
    with torch.random.fork_rng(devices=[]):
        model = Stack(settings, tokens, settings.context, outputs)
    _fill(model, dict(theirs), path)
    task = {"tokens": tokens, "outputs": outputs, "context": settings.context}
    return ForeignModel(
        NO_STUDY, {"task": task, "model": settings.model_dump()}, model.state_dict()
    )


def _settings(
    theirs: Mapping[str, Tensor], path: Path, variant: Variant, config: Config
) -> StackSettings:
    _shape(theirs, "embed.W_E", 2, path)
    heads, d_model, d_head = _shape(theirs, "blocks.0.attn.W_Q", 3, path)
    values: dict[str, Any] = {
        "layers": sum(name.endswith(".attn.W_Q") for name in theirs),
        "d_model": d_model,
        "heads": heads,
        "d_head": 0 if heads * d_head == d_model else d_head,
        "context": _shape(theirs, "pos_embed.W_pos", 2, path)[0],
        "positions": "learned" if theirs["pos_embed.W_pos"].any() else "none",
        "bias": any(".b_" in name and tensor.any() for name, tensor in theirs.items()),
        "norm": variant.norm,
        "eps": config.eps,
    }
    if variant.activation:
        values["d_mlp"] = _shape(theirs, "blocks.0.mlp.W_in", 2, path)[1]
        values["activation"] = variant.activation
    return StackSettings.parse(values, f"{path}: ")


def _possible_activations(
    theirs: Mapping[str, Tensor], path: Path, named: str | None
) -> list[str | None]:
    if "blocks.0.mlp.W_in" not in theirs:
        return [None]
    if named and (named := named.lower()) not in _ACTIVATIONS:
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


def _possible_norms(
    theirs: Mapping[str, Tensor], path: Path, config: Config, asked: str | None
) -> list[str]:
    """The norm that the weights, the user or the configuration name, in that order; or all."""
    if asked and (asked := asked.lower()) not in _NORMS:
        raise unknown("norm", asked, _NORMS)
    if "ln_final.w" in theirs:
        found = "layer" if "ln_final.b" in theirs else "rms"
        if asked and asked != found:
            raise InputError(f"{path} has the weights of the norm {found!r}; leave out --norm")
        return [found]
    if named := asked or config.norm:
        return [named]
    # Folding a LayerNorm into the weights leaves no entry, but centres all that read from it.
    _shape(theirs, "blocks.0.attn.W_Q", 3, path)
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


def _shape(theirs: Mapping[str, Tensor], name: str, axes: int, path: Path) -> torch.Size:
    if name not in theirs or theirs[name].ndim != axes or not theirs[name].numel():
        raise InputError(
            f"{path} has no {name} with {axes} axes; Pellucid reads transformers with learned "
            "positions"
        )
    return theirs[name].shape


def _is_causal(mask: Tensor) -> bool:
    return mask.ndim == 2 and torch.equal(mask.bool(), torch.ones_like(mask).tril().bool())
