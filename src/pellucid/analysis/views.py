"""What a report can show of any residual stack, whatever its task."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pellucid import interp
from pellucid.core.run import Run
from pellucid.interp.parts import blocks
from pellucid.models.stack import Stack
from pellucid.report import Block, Prose, Row, Section, Stepper

_LARGEST_DRAWN_VOCABULARY = 128


def attention(run: Run, tokens: Tensor, labels: Sequence[str] = ()) -> Block:
    """Where each head, or each Mamba layer, looks on one prompt. `labels` name its positions."""
    with_heads, views = _attention_layers(run), {}
    for layer in range(len(blocks(stack_of(run)))):
        if layer in with_heads:
            site = f"blocks.{layer}.attn.pattern"
            looks = replace(interp.cache(run, tokens, site)[site], title=f"Layer {layer}")
        else:
            looks = interp.implicit_attention(run, tokens, layer)
        if labels:
            looks = replace(looks, names={"query": labels, "key": labels})
        views[f"Layer {layer}"] = looks.map(_blank_future).chart()
    return Stepper(views) if len(views) > 1 else views["Layer 0"]


def weights(run: Run) -> list[Section]:
    """The heads' circuits, if there are heads."""
    if not (layers := _attention_layers(run)):
        return []
    words = (
        "These come from the weights alone. **QK** is the score that a query's token gives to a "
        "key's token, and **OV** is what attending to a token adds to each logit."
    )
    stack, views = stack_of(run), dict[str, Block]()
    if max(stack.embed.num_embeddings, stack.unembed.out_features) <= _LARGEST_DRAWN_VOCABULARY:
        for layer in layers:
            views[f"QK, layer {layer}"] = interp.qk_circuit(run, layer).chart()
            views[f"OV, layer {layer}"] = interp.ov_circuit(run, layer).chart()
    else:
        words = "The vocabulary is too large to draw each head's QK and OV circuits."
    if len(layers) > 1:
        words += " **Composition** is how much of one head's output a later head reads."
        views["Composition"] = Row([interp.composition(run, into).chart() for into in "qkv"])
    return [Section("The weights", [Prose(words), *([Stepper(views)] if views else [])])]


def stack_of(run: Run) -> Stack:
    return interp.EditedModel.of(run).require_stack("this report")


def _attention_layers(run: Run) -> list[int]:
    return [layer for layer, block in enumerate(blocks(stack_of(run))) if block.attn is not None]


def _blank_future(looks: Tensor) -> Tensor:
    """A position cannot look ahead, which is not the same as choosing not to."""
    ahead = torch.ones_like(looks, dtype=torch.bool).triu(1)
    return looks.masked_fill(ahead & (looks == 0), torch.nan)
