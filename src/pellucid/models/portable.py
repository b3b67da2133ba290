"""A model as plain data, which a report's scripts can run: see `report/assets/stack.js`."""

import base64
from typing import Any

import torch
from torch import Tensor, nn

from pellucid.core.task import Model
from pellucid.layers import Experts, MambaMixer, MultiHeadAttention
from pellucid.layers.block import Norm
from pellucid.layers.mlp import MLP
from pellucid.models.guest import is_plain_stack

MOST_IN_A_PAGE = 4_000_000
"""Weights. Each takes 5.3 bytes of the page, and a multiplication for each token that is read."""


def runs_in_page(model: Model) -> bool:
    """Whether this is a residual stack that is small enough for a page, and has no user's code."""
    return isinstance(model, nn.Module) and is_plain_stack(model) and fits_in_page(model)


def fits_in_page(model: nn.Module) -> bool:
    return sum(weight.numel() for weight in _weights(model).values()) <= MOST_IN_A_PAGE


def portable(model: nn.Module) -> dict[str, Any]:
    """The weights by name, and what else each layer needs, in JSON's own types."""
    layers = {name: _options(layer) for name, layer in model.named_modules()}
    settings = getattr(model, "settings", None)
    return {
        "settings": settings.model_dump(mode="json") if settings else {},
        "layers": {name: options for name, options in layers.items() if options},
        "weights": {name: portable_tensor(weight) for name, weight in _weights(model).items()},
    }


def portable_tensor(tensor: Tensor) -> dict[str, Any]:
    """Its shape, and its numbers as base64 of little-endian float32."""
    numbers = tensor.detach().to("cpu", torch.float32).numpy().astype("<f4")
    return {"shape": list(tensor.shape), "numbers": base64.b64encode(numbers.tobytes()).decode()}


def _weights(model: nn.Module) -> dict[str, Tensor]:
    """The weights as the layers read them: a table that is built from parts is given whole."""
    weights = {name: w for name, w in model.state_dict().items() if "parametrizations" not in name}
    for name, layer in model.named_modules():
        for built in getattr(layer, "parametrizations", ()):
            weights[f"{name}.{built}"] = getattr(layer, built)
    return weights


def _options(layer: nn.Module) -> dict[str, Any]:
    match layer:
        case MultiHeadAttention(rotary=rotary):
            turns = rotary and {"base": rotary.base, "pairs": rotary.pairs(layer.d_head)}
            sizes = {"heads": layer.num_heads, "size": layer.d_head}
            return sizes | {"causal": layer.causal, "rotary": turns}
        case MambaMixer():
            return {"sizes": layer.selection_sizes}
        case MLP():
            return {"activation": layer.activation}
        case Experts():
            return {"perToken": layer.per_token}
        case Norm(kind="layer" | "rms"):
            return {"centred": layer.kind == "layer", "eps": layer.eps}
        case nn.LayerNorm() | nn.RMSNorm():
            return {"centred": isinstance(layer, nn.LayerNorm), "eps": layer.eps}
    return {}
