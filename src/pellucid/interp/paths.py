"""Path patching (Wang et al. 2022): a part's effect on one receiver, by no other route."""

from collections import defaultdict

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import Metric, MetricLike
from pellucid.core.prompts import BUDGET, Chunk, PromptsLike, rows_at_once
from pellucid.interp.changes import Rewriting, within
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.naming import LOGITS, Sites, find
from pellucid.interp.partners import fitted
from pellucid.interp.parts import parts
from pellucid.interp.sources import Source, SourceLike


@torch.no_grad()
def path_patch(
    model: ModelLike,
    prompts: PromptsLike,
    receiver: Sites,
    metric: MetricLike,
    *,
    source: SourceLike,
    reference: PromptsLike = None,
    seed: int = 0,
    budget: float = BUDGET,
    **where: Index,
) -> Labelled:
    """The mean metric when the receiver alone sees each earlier part as it is on `source`.

    The receiver is a site narrowed by `where`, such as `"1.attn.k"` with `head=2`, or `"logits"`.
    All that follows it is computed afresh, norms included, so the result is exact.

    Args:
        model: A run, a stack or an edited stack.
        prompts: What the model reads.
        receiver: The site that sees the change.
        metric: What to measure.
        source: Where the new activation comes from, as for `ablate`.
        reference: The prompts for `"mean"` and `"resample"`, if not the prompts themselves.
        seed: Decides, with each prompt, which reference prompt it is resampled from.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
        where: Narrows the receiver, such as `head=2`.
    """
    subject = EditedModel.of(model)
    measure = Metric.of(metric, subject.output_vocabulary)
    stack, given = subject.require_stack("path patching"), subject.prompts(prompts)
    known = subject.survey(given.longest)
    order, receivers = list(known), find(receiver, known)
    readers = defaultdict(list)  # Each receiver reads the last stream before it.
    for name in receivers:
        streams = [site for site in order[: order.index(name) + 1] if ".resid_" in site]
        if not streams:
            raise InputError(f"no part writes to {name}; choose a later receiver")
        readers[streams[-1]].append(name)
    senders = {
        part: streams
        for part in parts(stack)
        if (streams := [s for s in readers if order.index(part.site) < order.index(s)])
    }
    sites = list(dict.fromkeys(part.site for part in senders))
    draw = Source(subject, source, sites, given, reference, seed, budget)
    per_prompt = 3 * pass_bytes(known, [*sites, *receivers])

    def through(chunk: Chunk, change: Tensor, streams: list[str]) -> Tensor:
        received: dict[str, Tensor] = {}
        for stream in streams:
            adding = Rewriting([stream], lambda name, value, axes: value + change)
            received |= subject.read(chunk, readers[stream], adding)
        places = dict.fromkeys(received, where)
        patching = Rewriting(list(received), within(places, lambda name, *_: received[name]))
        return measure.on(chunk, subject.run(chunk, patching)).cpu().double().sum()

    totals = torch.zeros(len(senders) + 1, dtype=torch.float64)
    for chunk in given.chunks(rows_at_once(budget, 0, per_prompt, given.longest.length)):
        old, new = draw.beside(chunk, [LOGITS])
        totals[-1] += measure.on(chunk, old[LOGITS]).cpu().double().sum()
        for index, (part, streams) in enumerate(senders.items()):
            change = fitted(part.site, new[part.site], old[part.site]) - old[part.site]
            totals[index] += through(chunk, part.write(stack, change), streams)
    means = (totals / len(given)).to(torch.promote_types(stack.embed.weight.dtype, torch.float32))
    target = ", ".join([*receivers, *(f"{axis} {index}" for axis, index in where.items())])
    title = f"The {measure.name} with each path to {target} {draw.verb}"
    names = {"part": [part.name for part in senders]}
    return Labelled(means[:-1], ("part",), names, title, float(means[-1]))
