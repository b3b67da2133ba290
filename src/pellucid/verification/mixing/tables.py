"""A small attention-only model, folded into tables over *places*: (position, token) pairs.

In the first layer a score depends only on two places, and what a head writes only on one. All that
the rest of the model reads from a position is linear in its residual stream. These *features* are
in *slices* of one width: each second-layer head's key, each one's value (as logits), each one's
query, and then the direct path's logits.

Attention over a prefix and a suffix is a mixture of attention over each alone, weighted by their
softmax denominators. So each side is tabulated apart, and only the mixing is done for each input.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.layers.attention import MultiHeadAttention
from pellucid.models.stack import Stack

FIRST_HEADS = 4
"""The kernel mixes this many first-layer heads. Fewer are padded with heads that write nothing."""
_SUFFIX_BATCH = 2048


class Shape(NamedTuple):
    heads: int
    """Of the second layer: none in a one-layer model."""
    width: int
    d_head: int
    vocabulary: int
    outputs: int
    length: int
    start: int
    """The suffix's first position."""
    tail: int
    """The first position at which siblings differ."""
    siblings: int


class SuffixTree(NamedTuple):
    """The suffixes as a tree, with its nodes in the order that a walk meets them."""

    first_new: Tensor
    """`(suffix,)`: the first position at which a suffix differs from the one before it."""
    nodes: Tensor
    """`(suffix, position)`."""
    place: Tensor
    """`(node,)`: an index into `places`."""
    log_weight: Tensor
    """`(node, head)`: the log of the softmax's denominator over the suffix alone."""
    written: Tensor
    """`(slice, node, feature × (1 + head))`: each feature if every head attends to the suffix
    alone, then what each head adds to it."""
    targets: Tensor
    """`(suffix, output)`."""
    places: Tensor


class PrefixSide(NamedTuple):
    """Each tensor has the prefixes on its first axis."""

    features: Tensor
    """`(position, feature)`."""
    written: Tensor
    """`(feature, head, position)`: what a head writes if it attends to that position alone."""
    pattern: Tensor
    """`(place, head, position)`: attention from each suffix place over the prefix alone."""
    log_weight: Tensor
    """`(place, head)`."""


class Tables:
    """Made in float64 and kept in float32. Scores are in powers of two, for the kernel's `exp2`."""

    def __init__(self, model: Stack, length: int, outputs: int) -> None:
        first, *second = model.attentions()
        self.tokens = model.embed.num_embeddings
        x = model.embed.weight.double().expand(length, -1, -1)
        if model.pos_embed is not None:
            x = x + model.pos_embed.weight[:length, None].double()
        x = x.flatten(0, 1)

        unembed = model.unembed.weight.double()
        slices, heads = [unembed], 0
        if second:
            q, k, v, o = _heads(second[0])
            slices, heads = [*k, *(unembed @ o @ v), *q, unembed], len(q)
        self.width = max(map(len, slices))
        readout = torch.cat([F.pad(rows, (0, 0, 0, self.width - len(rows))) for rows in slices])

        padding = (0, 0, 0, 0, 0, FIRST_HEADS - first.num_heads)
        q, k, v, o = (F.pad(weights, padding) for weights in _heads(first))
        self.heads, self.d_head, self.vocabulary = heads, first.d_head, len(unembed)
        self.outputs = outputs
        self.scores = torch.einsum("hdq,hdk->qhk", q @ x.T, k @ x.T).float().contiguous()
        self.written = torch.einsum("hfd,pd->phf", readout @ o @ v, x).float().contiguous()
        self.own = (x @ readout.T).float()

    def suffix_tree(self, answered: Tensor, start: int) -> SuffixTree:
        """From whole sequences that differ only from position `start` on."""
        places = self._places(answered[:, :-1])[:, start:]
        changed = torch.cat([torch.ones_like(places[:1]), places[1:] != places[:-1]]).cumsum(1) > 0
        suffix, depth = changed.nonzero(as_tuple=True)
        queries = places[suffix, depth]
        visible = torch.arange(places.shape[1]) <= depth[:, None]
        scores = self.scores[queries[:, None], :, places[suffix]]
        pattern, log_weight = _softmax(scores.where(visible[..., None], -torch.inf).mT)
        # NumPy asks for huge pages, which a table of this size is read faster from.
        size = self.own.shape[1] // self.width, len(queries), self.width, 1 + FIRST_HEADS
        written = torch.from_numpy(np.empty(size, np.float32))
        for rows in torch.arange(len(queries)).split(_SUFFIX_BATCH):
            spread = torch.zeros(len(rows), pattern.shape[1], len(self.own))
            spread.scatter_(2, places[suffix[rows], None].expand_as(pattern[rows]), pattern[rows])
            heads = torch.einsum("nhp,phf->nfh", spread, self.written)
            features = self.own[queries[rows]] + heads.sum(-1)
            both = torch.cat([features[..., None], heads], -1)
            written[:, rows] = both.unflatten(1, (-1, self.width)).transpose(0, 1)
        distinct, place = queries.unique(return_inverse=True)
        nodes = torch.zeros_like(places).masked_scatter(changed, torch.arange(len(queries)))
        return SuffixTree(
            first_new=start + (~changed).sum(1),
            nodes=F.pad(nodes.cummax(0).values, (start, 0)),
            place=place,
            log_weight=log_weight.contiguous(),
            written=written.flatten(2),
            targets=answered[:, -self.outputs :].contiguous(),
            places=distinct,
        )

    def prefix_side(self, tokens: Tensor, suffix_places: Tensor) -> PrefixSide:
        places = self._places(tokens)
        written = self.written[places]
        future = torch.full(2 * places.shape[1:], -torch.inf).triu(1)
        inner = self.scores[places[:, :, None], :, places[:, None]] + future[..., None]
        attended = torch.einsum("nqhk,nkhf->nqf", _softmax(inner.mT)[0], written)
        outer = self.scores[suffix_places[:, None], :, places[:, None]]
        return PrefixSide(
            self.own[places] + attended, written.permute(0, 3, 2, 1), *_softmax(outer.mT)
        )

    def shape(self, tree: SuffixTree, start: int, siblings: int) -> Shape:
        length = tree.nodes.shape[1]
        within_groups = tree.first_new.view(-1, siblings)[:, 1:].flatten().tolist()
        tail = min([length - self.outputs, *within_groups])
        sizes = self.heads, self.width, self.d_head, self.vocabulary, self.outputs
        return Shape(*sizes, length, start, tail, siblings)

    def _places(self, tokens: Tensor) -> Tensor:
        return torch.arange(tokens.shape[1]) * self.tokens + tokens


def _heads(attention: MultiHeadAttention) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Q, K and V as `(head, d_head, d_model)`, and O the other way. Q holds the scores' scale."""
    q, k, v, o = (
        weight.double().unflatten(0, (attention.num_heads, -1))
        for weight in (
            attention.W_q.weight,
            attention.W_k.weight,
            attention.W_v.weight,
            attention.W_o.weight.T,
        )
    )
    return q / (math.log(2) * attention.d_head**0.5), k, v, o.mT


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax in base two over the last axis, and the log of its denominator."""
    top = scores.amax(-1, keepdim=True)
    weights = (scores - top).exp2()
    total = weights.sum(-1, keepdim=True)
    return weights / total, (top + total.log2())[..., 0]
