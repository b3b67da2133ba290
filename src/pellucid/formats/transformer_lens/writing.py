"""From a stack to the state dict and configuration that TransformerLens loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.formats.checkpoint import CONFIG
from pellucid.formats.rewriting import Draft
from pellucid.formats.transformer_lens import version_4
from pellucid.formats.transformer_lens.config import NORMS
from pellucid.formats.transformer_lens.rotary import Turning
from pellucid.interp import Weights
from pellucid.layers.rotary import Rotary

WEIGHTS = "model.pt"
_TABLE_ROWS = 2048
"""How many positions of its rotary tables version 3 keeps."""


def write(run: Run, folder: Path) -> list[str]:
    """In version 3, `HookedTransformer(HookedTransformerConfig(**config))` loads the weights."""
    draft = _without_gate_biases(_filled(run))
    s, state = draft.settings, _state(draft, adjacent=False)
    if s.kv_heads:  # It saves shared keys and values with an underscore.
        for name in [name for name in state if name.endswith(("_K", "_V"))]:
            state[name.replace("attn.", "attn._")] = state.pop(name)
    for layer in range(s.layers):
        attention = f"blocks.{layer}.attn"
        rows = min(s.context, _TABLE_ROWS) if s.positions == "rotary" else s.context
        state[f"{attention}.mask"] = torch.ones(rows, rows).tril().bool()
        state[f"{attention}.IGNORE"] = torch.tensor(-torch.inf)
        if turning := _turning(draft, adjacent=False):
            state[f"{attention}.rotary_sin"] = turning.angles(rows).sin()
            state[f"{attention}.rotary_cos"] = turning.angles(rows).cos()
    return _save(draft, state, folder)


def write_version_4(run: Run, folder: Path) -> list[str]:
    """`TransformerBridge.boot_native(TransformerBridgeConfig(**config))` loads the state dict."""
    draft = _filled(run)
    if draft.settings.positions == "rotary" and draft.settings.rotary_base % 1:
        raise InputError("TransformerLens 4 has only whole numbers for rotary_base; try version 3")
    gated = _is_gated(draft)
    if gated and draft.has("W_out.bias"):
        draft = draft.with_a_bias_neuron().noting(
            "Its gated MLPs have no output bias, so each has one more neuron, which is always 1."
        )
    draft = _without_gate_biases(draft)
    state = _state(draft, adjacent=True)
    kept = {name: t for name, t in state.items() if not (gated and ".mlp.b_" in name)}
    return _save(draft, version_4.from_version_3(kept), folder)


def _filled(run: Run) -> Draft:
    """Their models always have biases and positions, for which zeros will do."""
    draft = Draft.of(run, "TransformerLens")
    s = draft.settings
    if "mamba" in s.mixers or s.experts:
        raise InputError(
            "TransformerLens holds transformers with no Mamba layer or experts; try --format "
            "transformers"
        )
    return draft.padded(
        bias=True,
        positions="rotary" if s.positions == "rotary" else "learned",
        kv_heads=s.kv_heads % s.heads,
        tied=False,
    )


def _is_gated(draft: Draft) -> bool:
    return draft.settings.activation == "swiglu" and draft.settings.d_mlp > 0


def _without_gate_biases(draft: Draft) -> Draft:
    if not (_is_gated(draft) and draft.has("W_in.bias", "W_up.bias")):
        return draft
    if draft.settings.norm != "layer":
        raise InputError(
            "TransformerLens's gated MLP has no biases, and only a LayerNorm could carry them; "
            "train with --model.bias false or --model.norm layer"
        )
    for layer in range(draft.settings.layers):
        block = f"blocks.{layer}"
        draft = draft.without_biases(f"{block}.ln2", f"{block}.mlp.W_in", f"{block}.mlp.W_up")
    return draft.noting(
        "TransformerLens's gated MLP has no input biases, so they are folded into ln2, W_gate and "
        "W_in. The neurons' activations are unchanged."
    )


def _turning(draft: Draft, adjacent: bool) -> Turning | None:
    s = draft.settings
    pairs = Rotary(s.rotary_base, s.rotary_share).pairs(s.head_size)
    return Turning(s.rotary_base, 2 * pairs, adjacent) if s.positions == "rotary" else None


def _state(draft: Draft, adjacent: bool) -> dict[str, Tensor]:
    """In the names of version 3."""
    model = draft.blank()
    model.load_state_dict(draft.weights, assign=True)
    state = {x: view.values for x, view in Weights(model).items() if not x.endswith(".b_gate")}
    turning = _turning(draft, adjacent)
    return turning.reordered(state, to_stack=False) if turning else state


def _save(draft: Draft, state: Mapping[str, Tensor], folder: Path) -> list[str]:
    s = draft.settings
    config: dict[str, Any] = {
        "n_layers": s.layers,
        "d_model": s.d_model,
        "n_ctx": s.context,
        "n_heads": s.heads,
        "d_head": s.head_size,
        "d_vocab": len(draft.weights["embed.weight"]),
        "d_vocab_out": len(draft.weights["unembed.weight"]),
        "normalization_type": NORMS[s.norm],
        "eps": s.eps,
        "attn_only": not s.d_mlp,
    }
    if s.kv_heads:
        config["n_key_value_heads"] = s.kv_heads
    if s.d_mlp:
        config["d_mlp"] = s.d_mlp
        config["act_fn"] = "silu" if _is_gated(draft) else s.activation
        config["gated_mlp"] = _is_gated(draft)
    if turning := _turning(draft, adjacent=False):
        config["positional_embedding_type"] = "rotary"
        config["rotary_base"] = turning.base if turning.base % 1 else int(turning.base)
        config["rotary_dim"] = turning.size
    torch.save({name: tensor.contiguous() for name, tensor in state.items()}, folder / WEIGHTS)
    files.write_text(folder / CONFIG, json.dumps(config, indent=2) + "\n")
    return list(draft.notes)
