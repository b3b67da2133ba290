"""One input, taken apart."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import views
from pellucid.core.run import Run
from pellucid.core.task import Inputs
from pellucid.models.stack import final_logits
from pellucid.report import Block, Prose, Row, Section
from pellucid.tasks.layout import brief
from pellucid.tasks.pairs import pair_up
from pellucid.tasks.token_task import TokenTask


def rivals(run: Run, tokens: Tensor, targets: Tensor) -> Tensor:
    """For each token of each answer, the wrong output that the model likes best."""
    logits = final_logits(run.model, tokens, targets.shape[1])
    return logits.scatter(-1, targets[..., None], -torch.inf).argmax(-1)


def section(run: Run, task: TokenTask, one: Inputs, title: str) -> Section:
    tokens, targets = task.solved(one)
    case = task.describe(run.model, one)[0]
    judgement = "is right" if case.got == case.expected else f"should be {brief(case.expected)}"
    forced = ", with the right answer's tokens filled in" * bool(task.layout.fed_back)
    words = Prose(
        f"For `{task.layout.show(one[0])}` the model answers **{brief(case.got)}**, which "
        f"{judgement}. Each row of a map shows where one position looks{forced}."
    )
    blocks = [words, views.attention(run, tokens), *_weakest_token(run, task, tokens, targets)]
    return Section(title, [*blocks, *_patched(run, task, one)])


def _weakest_token(run: Run, task: TokenTask, tokens: Tensor, targets: Tensor) -> list[Block]:
    span, right, wrong = targets.shape[1], targets[0], rivals(run, tokens, targets)[0]
    logits, each = final_logits(run.model, tokens, span)[0], torch.arange(span)
    leads = logits[each, right] - logits[each, wrong]
    weakest = int(leads.argmin())
    lead = interp.logit_difference(right[weakest], wrong[weakest], position=weakest - span)
    direct = interp.attribute_logits(run, tokens, lead).sel(batch=0)
    ahead = leads[weakest] >= 0
    chief = int(direct.values.argmax() if ahead else direct.values.argmin())
    labels = [task.output_vocabulary[int(token[weakest])] for token in (right, wrong)]
    where = (
        f"At the answer's weakest token, number {weakest + 1} of {span}," if span > 1 else "Here"
    )
    words = Prose(
        f"{where} the logit of **{labels[0]}** {'leads' if ahead else 'trails'} that of "
        f"{labels[1]} by {abs(leads[weakest]):.3g}. The part that writes most of that directly is "
        f"**{direct.labels('part')[chief]}**, with {abs(direct.values[chief]):.3g}."
    )
    return [words, Row([direct.chart(), interp.logit_lens(run, tokens, lead).chart()])]


def _patched(run: Run, task: TokenTask, one: Inputs) -> list[Block]:
    pair = pair_up(task.pool, one, np.random.default_rng(0))
    if not pair:
        return []
    stream = ["blocks.0.resid_pre", "resid_post"]
    swept = interp.patch(
        run, pair.corrupted, stream, pair.metric, source=pair.clean, over="position"
    )
    depths = ["embedding", *(f"layer {layer}" for layer in range(len(swept.values) - 1))]
    places = [f"{i}:{task.vocabulary[token]}" for i, token in enumerate(pair.clean[0])]
    swept = replace(
        swept,
        axes=("after", "position"),
        names={"after": depths, "position": places},
        title="Where the difference travels",
    )
    right, wrong = (task.output_vocabulary[int(token)] for token in (pair.right, pair.wrong))
    words = Prose(
        f"On `{brief(pair.inputs[0][1])}` the model should write {wrong} in the place of {right}. "
        "Each cell runs that input with one position's stream taken from this one, and shows how "
        f"far that moves the logit of {right} against that of {wrong}."
    )
    return [words, swept.chart()]
