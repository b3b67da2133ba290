"""Reading the residual stream through the unembedding: part by part, and layer by layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import Metric, MetricLike
from pellucid.core.prompts import BUDGET, Chunk, PromptsLike, rows_at_once
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.labelled import Labelled
from pellucid.interp.naming import LOGITS, corner
from pellucid.interp.parts import blocks, parts
from pellucid.layers.linear import linear

_SCALE = "ln_final.scale"


def attribute_logits(
    model: ModelLike,
    prompts: PromptsLike,
    metric: MetricLike | None = None,
    *,
    budget: float = BUDGET,
) -> Labelled:
    """What each part writes directly to the logits: `(batch, part, position, token)`.

    With a metric, which must be linear, the axes are `(batch, part)`. The parts sum to the
    logits: the final norm divides each by the scale of the whole stream, `bias` holds every
    constant, `saturation` what a saturating model's log-sigmoid takes away, and in an edited
    model `edits` holds what the edits add outside any part.

    Args:
        model: A run, a stack or an edited stack.
        prompts: What the model reads.
        metric: A linear measure of the logits. Without one, every position and token.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
    """
    subject = EditedModel.of(model)
    stack = subject.require_stack("logit attribution")
    writers, norm, unembed = parts(stack), stack.ln_final, stack.unembed
    output_biases = [block.attn.W_o.bias for block in blocks(stack) if block.attn is not None]
    names = [part.name for part in writers]
    names += ["bias"] * (unembed.bias is not None or norm.bias is not None)
    names += ["saturation"] * stack.settings.saturating
    names += ["edits"] * bool(subject.changes)

    def shares(values: dict[str, Tensor]) -> Iterator[Tensor]:
        def read_out(written: Tensor) -> Tensor:
            if norm.kind == "layer":
                written = written - written.mean(-1, keepdim=True)
            if norm.weight is not None:
                written = written / values[_SCALE] * norm.weight
            return linear(written, unembed.weight)

        found = [read_out(part.write(stack, values[part.site])) for part in writers]
        if "bias" in names:
            zero = torch.zeros_like(values["embed"])
            constant = unembed(zero if norm.bias is None else zero + norm.bias)
            found.append(
                constant + read_out(sum((b for b in output_biases if b is not None), zero))
            )
        if "saturation" in names:
            linear_part = torch.stack(found).sum(0)
            found.append(F.logsigmoid(linear_part) - linear_part)
        if "edits" in names:
            found.append(values[LOGITS] - sum(found))
        return iter(found)

    sites = [*(part.site for part in writers), LOGITS, *[_SCALE] * (norm.weight is not None)]
    result = _read(subject, prompts, metric, sites, shares, "part", names, budget, additive=True)
    return replace(result, title=f"Direct attribution of the {result.title}")


def logit_lens(
    model: ModelLike,
    prompts: PromptsLike,
    metric: MetricLike | None = None,
    *,
    budget: float = BUDGET,
) -> Labelled:
    """The logits if the model stopped after each layer: `(batch, after, position, token)`.

    With a metric, the axes are `(batch, after)`. The final norm rescales each layer's stream.

    Args:
        model: A run, a stack or an edited stack.
        prompts: What the model reads.
        metric: What to measure. Without one, every position and token.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
    """
    subject = EditedModel.of(model)
    stack = subject.require_stack("the logit lens")
    layers = range(len(stack.blocks))
    sites = ["blocks.0.resid_pre", *(f"blocks.{layer}.resid_post" for layer in layers)]
    names = ["embedding", *(f"layer {layer}" for layer in layers)]

    def views(values: dict[str, Tensor]) -> Iterator[Tensor]:
        return (stack.read_out(values[site]) for site in sites)

    result = _read(subject, prompts, metric, sites, views, "after", names, budget)
    return replace(result, title=f"The {result.title} through the lens")


@torch.no_grad()
def _read(
    subject: EditedModel,
    given: PromptsLike,
    metric: MetricLike | None,
    sites: Sequence[str],
    logits_of: Callable[[dict[str, Tensor]], Iterator[Tensor]],
    axis: str,
    names: list[str],
    budget: float,
    additive: bool = False,
) -> Labelled:
    """Several sets of logits for each prompt, or their scores, along a new axis."""
    prompts = subject.prompts(given)
    measure = None if metric is None else Metric.of(metric, subject.output_vocabulary)
    known, sites = subject.survey(prompts.longest), list(dict.fromkeys(sites))
    output, last = known[LOGITS], measure.last if measure else None
    reserved = len(prompts) * len(names) * (output.item_bytes if measure else output.bytes)
    share_read = min(1, last / prompts.longest.length) if last else 1
    per_prompt = pass_bytes(known, sites) + 2 * len(names) * output.bytes * share_read
    size = rows_at_once(budget, reserved, per_prompt, prompts.longest.length)
    shape = (len(prompts), len(names), *(() if measure else output.shape[1:]))
    result = next(subject.module.parameters()).new_full(shape, torch.nan)
    for chunk in prompts.chunks(size):
        values = {name: x[:, -(last or 0) :] for name, x in subject.read(chunk, sites).items()}
        found = list(logits_of(values))
        if measure:
            found = [measure.on(chunk, logits) for logits in found]
            if additive:
                _require_additive(measure, chunk, values[LOGITS], torch.stack(found))
        piece = torch.stack(found, 1)
        result[corner(piece.shape[1:], chunk.rows)] = piece
    axes = ("batch", axis, *(() if measure else output.axes[1:]))
    labels = {**subject.names(prompts), axis: names}
    return Labelled(result, axes, labels, measure.name if measure else "logits")


def _require_additive(metric: Metric, chunk: Chunk, logits: Tensor, shares: Tensor) -> None:
    slack = torch.finfo(logits.dtype).eps ** 0.5 * (1 + shares.abs().sum(0))
    if ((shares.sum(0) - metric.on(chunk, logits)).abs() > slack).any():
        raise InputError(
            f"the {metric.name} is not linear in the logits, so it has no shares; "
            "use interp.logit or interp.logit_difference"
        )
