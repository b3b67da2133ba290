"""Between the state dicts of the two versions.

Version 3 has a matrix for each head, which multiplies from the right. Version 4 has PyTorch's
linear layers, with the heads one under another, so its shapes do not show how many there are.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from pellucid.core.errors import InputError

_NAMES = {
    "embed.weight": "embed.W_E",
    "pos_embed.weight": "pos_embed.W_pos",
    **{f"{norm}.weight": f"{norm}.w" for norm in ("ln1", "ln2", "ln_final")},
    **{f"{norm}.bias": f"{norm}.b" for norm in ("ln1", "ln2", "ln_final")},
    **{f"attn.{letter}.weight": f"attn.W_{letter.upper()}" for letter in "qkvo"},
    **{f"attn.{letter}.bias": f"attn.b_{letter.upper()}" for letter in "qkvo"},
    **{f"mlp.{part}.weight": f"mlp.W_{part}" for part in ("in", "gate", "out")},
    **{f"mlp.{part}.bias": f"mlp.b_{part}" for part in ("in", "out")},
    "unembed.weight": "unembed.W_U",
    "unembed.bias": "unembed.b_U",
}
_TRANSPOSED = ("W_in", "W_gate", "W_out", "W_U")
_QUERIES = "blocks.0.attn.q.weight"
WRAPPED_MEND = "import the Transformers model itself, from its folder or as hf:OWNER/REPO"


def holds(state: Mapping[str, Tensor]) -> bool:
    return "embed.weight" in state and _QUERIES in state


def require_native(state: Mapping[str, Tensor], path: Path) -> None:
    """A bridge around a Transformers model has these names too, for other arithmetic."""
    biased = all(f"blocks.0.attn.{letter}.bias" in state for letter in "qkvo")
    inner = state.get("blocks.0.mlp.in.weight")
    if not biased or (inner is not None and inner.shape[-1:] != state["embed.weight"].shape[-1:]):
        raise InputError(
            f"{path} is from a TransformerLens bridge around another library's model, and not "
            f"from boot_native; {WRAPPED_MEND}"
        )


def possible_heads(state: Mapping[str, Tensor]) -> list[int]:
    """Every count of heads that the shapes allow."""
    queries, keys = (state[f"blocks.0.attn.{letter}.bias"].numel() for letter in "qk")
    counts = range(1, min(queries, 256) + 1)
    return [heads for heads in counts if queries % heads == 0 and keys % (queries // heads) == 0]


def to_version_3(state: Mapping[str, Tensor], heads: int, path: Path) -> dict[str, Tensor]:
    by_head = (-1, state["blocks.0.attn.q.bias"].numel() // heads)
    older = {}
    for name, tensor in state.items():
        block, part = _split(name)
        renamed = _NAMES.get(part, part)
        try:
            if renamed.endswith(("W_Q", "W_K", "W_V")):
                tensor = tensor.unflatten(0, by_head).mT  # (head, d_model, d_head)
            elif renamed.endswith(("b_Q", "b_K", "b_V")):
                tensor = tensor.unflatten(0, by_head)  # (head, d_head)
            elif renamed.endswith("W_O"):
                tensor = tensor.mT.unflatten(0, by_head)  # (head, d_head, d_model)
            elif renamed.endswith(_TRANSPOSED):
                tensor = tensor.mT
        except (RuntimeError, IndexError):
            raise InputError(f"{path} has {name} in a shape that fits no other weight") from None
        older[block + renamed] = tensor
        if renamed == "mlp.W_gate":  # Its gated MLP has no biases.
            older.setdefault(block + "mlp.b_in", torch.zeros(tensor.shape[1]))
            older.setdefault(block + "mlp.b_out", torch.zeros(tensor.shape[0]))
    return older


def from_version_3(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    newer_names = {older: newer for newer, older in _NAMES.items()}
    newer = {}
    for name, tensor in state.items():
        block, part = _split(name)
        if part.endswith(("W_Q", "W_K", "W_V")):
            tensor = tensor.mT.flatten(0, 1)
        elif part.endswith(("b_Q", "b_K", "b_V")):
            tensor = tensor.flatten()
        elif part.endswith("W_O"):
            tensor = tensor.flatten(0, 1).T
        elif part.endswith(_TRANSPOSED):
            tensor = tensor.T
        newer[block + newer_names[part]] = tensor
    return newer


def _split(name: str) -> tuple[str, str]:
    """Such as `blocks.0.` and `attn.W_Q`. Outside the blocks, the first is empty."""
    part = re.sub(r"^blocks\.\d+\.", "", name)
    return name.removesuffix(part), part
