"""What a report can show of any residual stack, whatever its task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pellucid import interp
from pellucid.core.run import Run
from pellucid.interp.parts import Part, blocks, parts
from pellucid.models.stack import Stack
from pellucid.report import Bars, Block, Heatmap, Prose, Row, Section, Stepper
from pellucid.tasks.pairs import Pairs

_LARGEST_DRAWN_VOCABULARY = 128


def attention(run: Run, tokens: Tensor) -> dict[str, interp.Labelled]:
    """Where each head, or each Mamba layer, of `run` looks on one prompt of `tokens`."""
    with_heads, found = _attention_layers(run), {}
    for layer in range(len(blocks(stack_of(run)))):
        if layer in with_heads:
            site = f"blocks.{layer}.attn.pattern"
            looks = replace(interp.cache(run, tokens, site)[site], title=f"Layer {layer}")
        else:
            looks = interp.implicit_attention(run, tokens, layer)
        found[f"Layer {layer}"] = looks.map(_blank_future)
    return found


def attention_maps(found: Mapping[str, interp.Labelled]) -> Block:
    maps = {layer: looks.chart() for layer, looks in found.items()}
    return Stepper(maps) if len(maps) > 1 else maps["Layer 0"]


def bars(by_part: Mapping[str, float], title: str) -> Bars:
    size = max(4.8, len(by_part) / 4), 3
    return Bars(list(by_part), {title: list(by_part.values())}, title=title, size=size)


def keyed(prefix: str, by_part: Mapping[str, float]) -> dict[str, float]:
    """As metrics, such as `patching_head_0.1`."""
    return {f"{prefix}_{part.replace(' ', '_')}": value for part, value in by_part.items()}


def leads(run: Run, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """How far the clean answer's token leads the other's, on each clean and corrupted prompt."""
    clean, corrupted = (
        interp.logit_lens(run, prompts, pairs.metric).values[:, -1]
        for prompts in (pairs.clean, pairs.corrupted)
    )
    return clean, corrupted


def parts_of(run: Run) -> list[Part]:
    return parts(stack_of(run), embeddings=False)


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
        words += " **Composition** is how much of one head's output a later head reads, "
        words += "to make its queries (Q), its keys (K) or the values that it copies (V)."
        scores = [interp.composition(run, into).chart() for into in "qkv"]
        views["Composition"] = Row(on_one_scale(scores))
    return [Section("The weights", [Prose(words), *([Stepper(views)] if views else [])])]


def on_one_scale(charts: Sequence[Block]) -> list[Block]:
    """Heatmaps of one quantity, so that a colour means the same in each."""
    limit = max((chart.limit or 0 for chart in charts if isinstance(chart, Heatmap)), default=0)
    return [replace(c, limit=limit) if isinstance(c, Heatmap) else c for c in charts]


def stack_of(run: Run) -> Stack:
    return interp.EditedModel.of(run).require_stack("this report")


def _attention_layers(run: Run) -> list[int]:
    return [layer for layer, block in enumerate(blocks(stack_of(run))) if block.attn is not None]


def _blank_future(looks: Tensor) -> Tensor:
    """A position cannot look ahead, which is not the same as choosing not to."""
    ahead = torch.ones_like(looks, dtype=torch.bool).triu(1)
    return looks.masked_fill(ahead & (looks == 0), torch.nan)
