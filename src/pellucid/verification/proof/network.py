"""A one-layer transformer's weights in float64, if it is one that the prover can take."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pellucid.layers import MLP, Block, Linear, MultiHeadAttention, Norm
from pellucid.layers.rotary import Rotary
from pellucid.models.guest import is_plain_stack
from pellucid.models.stack import Stack
from pellucid.verification.proof.forms import ACTIVATIONS, LAYER_NORM, NO_NORM, RMS_NORM, Affine
from pellucid.verification.proof.paths import Array
from pellucid.verification.proof.refusal import Unprovable
from pellucid.verification.proof.tail import Tail

MAX_WIDTH, MAX_NEURONS = 512, 4096
_PARTS = (Stack, Block, MultiHeadAttention, MLP, Norm, Linear, nn.Embedding, nn.ModuleList)
_NORMS = {"none": NO_NORM, "rms": RMS_NORM, "layer": LAYER_NORM}
_LEAST_EPS, _LARGEST = 1e-20, 1e12  # Between these, no square or sum leaves float32's range.


@dataclass(frozen=True)
class Network:
    embed: Array
    positions: Array | None
    norm: int
    eps: float
    heads: int
    rotary: Rotary | None
    queries: Affine
    keys: Affine
    """With a row for each row of `queries`, even if heads share their keys. So for `values`."""
    values: Affine
    merge: Affine
    tail: Tail
    unembed: Affine

    @classmethod
    def of(cls, model: object) -> "Network":
        stack = _required(model)
        block = stack.blocks[0]
        assert isinstance(block, Block) and block.attn
        attn, mlp = block.attn, block.mlp
        width = stack.embed.embedding_dim
        # With shared keys, consecutive heads use the same rows.
        shared = np.arange(attn.num_kv_heads * attn.d_head).reshape(attn.num_kv_heads, -1)
        rows = shared.repeat(attn.num_heads // attn.num_kv_heads, 0).flatten()
        keys, values = (
            Affine(*(x[rows] for x in _affine(layer, block.ln1))) for layer in (attn.W_k, attn.W_v)
        )
        nothing = Affine(np.zeros((0, width)), np.zeros(0), np.zeros((0, width)), np.zeros(0))
        tail = Tail(
            norm=_NORMS[block.ln2.kind],
            eps=float(block.ln2.eps),
            activation=ACTIVATIONS.index(mlp.activation) if isinstance(mlp, MLP) else 0,
            into=_affine(mlp.W_in, block.ln2) if isinstance(mlp, MLP) else nothing,
            gate=_affine(mlp.W_up, block.ln2) if isinstance(mlp, MLP) and mlp.W_up else nothing,
            out=_affine(mlp.W_out) if isinstance(mlp, MLP) else nothing,
            final_norm=_NORMS[stack.ln_final.kind],
            final_eps=float(stack.ln_final.eps),
        )
        network = cls(
            embed=_array(stack.embed.weight),
            positions=_array(stack.pos_embed.weight) if stack.pos_embed else None,
            norm=_NORMS[block.ln1.kind],
            eps=float(block.ln1.eps),
            heads=attn.num_heads,
            rotary=attn.rotary,
            queries=_affine(attn.W_q, block.ln1),
            keys=keys,
            values=values,
            merge=_affine(attn.W_o),
            tail=tail,
            unembed=_affine(stack.unembed, stack.ln_final),
        )
        network._require_range()
        return network

    def differences(self, answer: int) -> Affine:
        """How far an output's logit is above each other's. It takes what the final norm divides
        and then its divisor, so that it gives the leads times that divisor."""
        weight, bias, weight_size, bias_size = self.unembed
        own, size = np.column_stack([weight, bias]), np.column_stack([weight_size, bias_size])
        zeros = np.zeros(len(bias) - 1)
        differences = own[answer] - np.delete(own, answer, 0)
        return Affine(differences, zeros, size[answer] + np.delete(size, answer, 0), zeros)

    def _require_range(self) -> None:
        """Refuse weights with which float32 might overflow, by bounds that cancel nothing."""
        width, tail, seen = self.embed.shape[1], self.tail, []

        def through(layer: Affine, size: float, norm: int = NO_NORM) -> float:
            read = size if norm == NO_NORM else 2 * math.sqrt(width)
            seen.append((layer.weight_size.sum(1) * read + layer.bias_size).max(initial=0))
            return float(seen[-1])

        stream = sum(np.abs(x).max() for x in (self.embed, self.positions) if x is not None)
        seen.append(
            through(self.queries, stream, self.norm) * through(self.keys, stream, self.norm)
        )
        stream += through(self.merge, through(self.values, stream, self.norm))
        hidden = through(tail.into, stream, tail.norm) * max(
            through(tail.gate, stream, tail.norm), 1
        )
        stream += through(tail.out, hidden)
        through(self.unembed, stream, tail.final_norm)
        if not np.max([*seen, hidden, stream]) < _LARGEST:
            raise Unprovable("the weights are so large that float32 might overflow")


def _required(model: object) -> Stack:
    if not isinstance(model, Stack):
        raise Unprovable("the model is not a plain residual stack, whose weights a proof can read")
    if len(model.blocks) > 1:
        raise Unprovable(f"the model has {len(model.blocks)} layers, and a proof takes one")
    block, settings = model.blocks[0], model.settings
    if block.attn is None:
        raise Unprovable("the model's layer is not attention, which is all that a proof takes")
    if settings.experts or settings.saturating:
        kind = "a mixture of experts" if settings.experts else "saturating logits"
        raise Unprovable(f"the model has {kind}, which a proof does not take")
    changed = any(type(x) not in _PARTS or "forward" in vars(x) for x in model.modules())
    if changed or not is_plain_stack(model):
        raise Unprovable("the model has a hook, or a part that a proof does not know")
    if any(x.dtype != torch.float32 or not x.isfinite().all() for x in model.parameters()):
        raise Unprovable("the weights are not all finite numbers in float32")
    norms = [x for x in model.modules() if isinstance(x, Norm) and x.kind != "none"]
    if any(norm.eps < _LEAST_EPS for norm in norms):
        raise Unprovable("a norm has an eps of 0, or nearly, so it might divide by 0")
    heads = settings.heads * settings.head_size
    if settings.d_model > MAX_WIDTH or max(settings.d_mlp, heads) > MAX_NEURONS:
        raise Unprovable(
            f"the model is over {MAX_WIDTH} wide, or a part of it over {MAX_NEURONS:,}"
        )
    if model.unembed.out_features < 2:
        raise Unprovable("the model has only one output to choose")
    return model


def _array(weight: Tensor) -> Array:
    return weight.detach().cpu().double().numpy()


def _affine(layer: nn.Linear, norm: Norm | None = None) -> Affine:
    weight = _array(layer.weight)
    outputs, inputs = weight.shape
    bias = np.zeros(outputs) if layer.bias is None else _array(layer.bias)
    gain = np.ones(inputs) if norm is None or norm.weight is None else _array(norm.weight)
    shift = np.zeros(inputs) if norm is None or norm.bias is None else _array(norm.bias)
    scaled = np.ascontiguousarray(weight * gain)
    return Affine(scaled, weight @ shift + bias, abs(scaled), abs(weight) @ abs(shift) + abs(bias))
