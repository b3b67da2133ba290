"""What heads do by their weights alone: QK and OV circuits, and composition."""

import math
from typing import Literal

import torch
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.core.prompts import BUDGET
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.parts import blocks
from pellucid.interp.weights import Weights
from pellucid.layers import Norm

Side = Literal["token", "position"]
_ALL = slice(None)


@torch.no_grad()
def qk_circuit(
    model: ModelLike,
    layer: int,
    query: Side = "token",
    key: Side = "token",
    *,
    head: Index = _ALL,
    rows: Index = _ALL,
    columns: Index = _ALL,
    budget: float = BUDGET,
) -> Labelled:
    """`(head, query, key)`: the score that each head gives, from tokens or positions alone.

    As in all these circuits, a norm's centring and gain are folded in; its scale, which depends
    on the input, and the biases are left out.

    Args:
        model: A residual stack, or its run.
        layer: The number of an attention layer.
        query: Whether the queries are each `"token"` or each `"position"`.
        key: The same for the keys.
        head: The heads to compute, chosen as in `Labelled.sel`. By default, all.
        rows: Likewise the queries.
        columns: Likewise the keys.
        budget: The most bytes that the result may take.
    """
    subject = EditedModel.of(model)
    W_Q, W_K, _, _ = _head_weights(subject, layer)
    queries = _projected(subject, query, W_Q / W_Q.shape[-1] ** 0.5, "query")
    keys = _projected(subject, key, W_K, "key")
    title = f"QK of layer {layer}, {query} to {key}"
    return _product(
        queries.sel(head=head, query=rows), keys.sel(head=head, key=columns), title, budget
    )


@torch.no_grad()
def ov_circuit(
    model: ModelLike,
    layer: int,
    source: Side = "token",
    *,
    head: Index = _ALL,
    rows: Index = _ALL,
    columns: Index = _ALL,
    budget: float = BUDGET,
) -> Labelled:
    """`(head, source, output)`: what each head adds to the logits when it attends to a source.

    Args:
        model: A residual stack, or its run.
        layer: The number of an attention layer.
        source: Whether the sources are each `"token"` or each `"position"`.
        head: The heads to compute, chosen as in `Labelled.sel`. By default, all.
        rows: Likewise the sources.
        columns: Likewise the outputs.
        budget: The most bytes that the result may take.
    """
    subject = EditedModel.of(model)
    stack = subject.require_stack("a circuit")
    _, _, W_V, W_O = _head_weights(subject, layer)
    values = _projected(subject, source, W_V, "source")
    # (head, d_head, d_model) @ (d_model, output): what each dimension of a head adds to each logit.
    effects = W_O @ _folded(stack.ln_final, stack.unembed.weight.T)
    names = {"output": subject.output_vocabulary}
    outputs = Labelled(effects.mT, ("head", "output", "d_head"), names)
    title = f"OV of layer {layer}"
    return _product(
        values.sel(head=head, source=rows), outputs.sel(head=head, output=columns), title, budget
    )


def _projected(subject: EditedModel, side: Side, weight: Tensor, axis: str) -> Labelled:
    """`(head, axis, d_head)`: each token's or position's embedding, as each head reads it."""
    names = {axis: subject.vocabulary} if side == "token" else {}
    return Labelled(_table(subject, side) @ weight, ("head", axis, "d_head"), names)


def _product(left: Labelled, right: Labelled, title: str, budget: float) -> Labelled:
    """For each head, every row of `left` times every row of `right`, summed over `d_head`.

    Either may have lost its first two axes to a single choice, and the result then lacks them.
    """
    shape = left.shape | right.shape
    del shape["d_head"]
    if (size := math.prod(shape.values()) * left.values.element_size()) > budget:
        raise InputError(
            f"the {title} would take {size / 2**30:,.3g} GiB, over the budget of "
            f"{budget / 2**30:,.3g} GiB; compute a part, as with head=0, rows=range(100) or "
            "columns=range(100), or raise budget="
        )
    # Axes are told apart by their initials: h, then q and k or s and o, then d.
    a, b, kept = ("".join(axis[0] for axis in axes) for axes in (left.axes, right.axes, shape))
    values = torch.einsum(f"{a},{b}->{kept}", left.values, right.values)
    return Labelled(values, tuple(shape), {**left.names, **right.names}, title)


@torch.no_grad()
def composition(model: ModelLike, into: str) -> Labelled:
    """`(writer, reader)`: how much of a head's output a later head reads (Elhage et al. 2021).

    It is read `into` the `"q"`, `"k"` or `"v"` input. With A the writer's OV matrix and B the
    reader's QK or OV, the score is `|AB| / (|A| |B|)` in Frobenius norms. Unrelated heads score
    about `d_model ** -0.5`.

    Args:
        model: A run, a stack or an edited stack.
        into: The reader's input: `"q"`, `"k"` or `"v"`.
    """
    subject = EditedModel.of(model)
    stack, into_ = subject.require_stack("composition"), into.lower()
    if into_ not in ("q", "k", "v"):
        raise unknown("input", into, "qkv")
    layers = [layer for layer, block in enumerate(blocks(stack)) if block.attn is not None]
    if len(layers) < 2:
        raise InputError("composition is between attention layers; this model has fewer than two")
    writes, reads, names = [], [], []
    for layer in layers:
        W_Q, W_K, W_V, W_O = _head_weights(subject, layer)
        if stack.ln_final.kind == "layer":  # Nothing can read what is the same in every dimension.
            W_O = W_O - W_O.mean(-1, keepdim=True)
        near, far = {"q": (W_Q, W_K), "k": (W_K, W_Q), "v": (W_V, W_O.mT)}[into_]
        # An orthogonal factor changes no norm, so of each outer matrix only R is needed.
        writes.append(torch.linalg.qr(W_V).R @ W_O)
        reads.append(near @ torch.linalg.qr(far).R.mT)
        names += [f"{layer}.{head}" for head in range(len(W_Q))]
    heads, norm = len(writes[0]), torch.linalg.matrix_norm
    A, B = torch.cat(writes[:-1]), torch.cat(reads[1:])
    scores = torch.stack([norm(a @ B) / (norm(a) * norm(B)) for a in A]).nan_to_num(0)
    depth = torch.arange(len(A), device=A.device) // heads
    labels = {"writer": names[:-heads], "reader": names[heads:]}
    scores = scores.where(depth[:, None] <= depth, torch.nan)
    return Labelled(scores, ("writer", "reader"), labels, f"{into_.upper()}-composition")


def _head_weights(subject: EditedModel, layer: int) -> list[Tensor]:
    """W_Q, W_K, W_V and W_O for each query head, with the layer's norm folded in."""
    layers = blocks(subject.require_stack("a circuit"))
    attending = [index for index, block in enumerate(layers) if block.attn is not None]
    if layer not in attending:
        raise InputError(f"layer {layer} has no attention; the layers that do are {attending}")
    weights = Weights(subject)
    *reads, W_O = (weights[f"blocks.{layer}.attn.W_{kind}"].values for kind in "QKVO")
    shared = (W.repeat_interleave(len(W_O) // len(W), 0) for W in reads)
    return [*(_folded(layers[layer].ln1, W) for W in shared), W_O]


def _folded(norm: Norm, weight: Tensor) -> Tensor:
    """A weight `(..., d_model, n)` that does its norm's linear work too."""
    if norm.weight is not None:
        weight = norm.weight[:, None] * weight
    return weight - weight.mean(-2, keepdim=True) if norm.kind == "layer" else weight


def _table(subject: EditedModel, side: str) -> Tensor:
    stack = subject.require_stack("a circuit")
    tables = {"token": stack.embed, "position": stack.pos_embed}
    if (table := tables.get(side)) is None:
        raise unknown("embedding", side, (name for name, has in tables.items() if has))
    return table.weight
