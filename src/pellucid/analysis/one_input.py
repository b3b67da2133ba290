"""One input, taken apart."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pellucid import interp
from pellucid.analysis import habits, samples, views
from pellucid.analysis.attribution import rivals
from pellucid.core.prompts import PAD
from pellucid.core.run import Run
from pellucid.core.task import Inputs
from pellucid.core.verdict import Counterexample
from pellucid.models.stack import final_logits
from pellucid.report import Block, Prose, Row, Section
from pellucid.tasks.layout import brief
from pellucid.tasks.pairs import pair_up
from pellucid.tasks.token_task import TokenTask


@dataclass(frozen=True)
class Weakest:
    """The output at which the right token leads least. Of a right answer, one of its own."""

    number: int
    out_of: int
    right: str
    rival: str
    lead: float
    shares: interp.Labelled
    """Each part's direct share of the lead."""
    lens: interp.Labelled
    """The lead after each layer."""
    habits: list[habits.Habit]


@dataclass(frozen=True)
class Travel:
    """Where the difference from a near input with another answer is carried."""

    other: Any
    right: str
    wrong: str
    patched: interp.Labelled


@dataclass(frozen=True)
class OneInput:
    shown: str
    case: Counterexample
    attention: dict[str, interp.Labelled]
    weakest: Weakest | None
    """None if the answer is empty and no word follows it, so that there is no output."""
    travel: Travel | None


@torch.no_grad()
def measure(run: Run, input: Any = None) -> OneInput:
    """Follow one `input`, in the task's own values, through the model of `run`."""
    task = samples.task_of(run)
    one = samples.one(task, input)
    return OneInput(
        task.layout.show(one[0]),
        task.describe(run.model, one)[0],
        views.attention(run, task.solved(one)[0]),
        _weakest(run, task, one),
        _travel(run, task, one),
    )


def _weakest(run: Run, task: TokenTask, one: Inputs) -> Weakest | None:
    tokens, targets = task.solved(one)
    if (targets == PAD).all():
        return None
    span, right, wrong = targets.shape[1], targets[0], rivals(run, tokens, targets)[0]
    logits, each = final_logits(run.model, tokens, span)[0], torch.arange(span)
    leads = logits[each, right] - logits[each, wrong]
    # A fixed word after the answer is of interest only if it is wrong.
    answered = span - len(task.layout.ending)
    weakest = int(leads[:answered].argmin() if answered > 0 and leads.min() > 0 else leads.argmin())
    lead = interp.logit_difference(right[weakest], wrong[weakest], position=weakest - span)
    return Weakest(
        weakest + 1,
        span,
        task.output_vocabulary[int(right[weakest])],
        task.output_vocabulary[int(wrong[weakest])],
        float(leads[weakest]),
        interp.attribute_logits(run, tokens, lead).sel(batch=0),
        interp.logit_lens(run, tokens, lead),
        habits.measure(run, tokens[0, : tokens.shape[1] - span + weakest + 1]),
    )


def _travel(run: Run, task: TokenTask, one: Inputs) -> Travel | None:
    pair = pair_up(task.splits, one, np.random.default_rng(0))
    if not pair:
        return None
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
    return Travel(pair.inputs[0][1], right, wrong, swept)


def section(found: OneInput, title: str = "Inside one input") -> Section:
    case = found.case
    judgement = "is right" if case.got == case.expected else f"should be {brief(case.expected)}"
    words = Prose(
        f"For `{found.shown}` the model answers **{brief(case.got)}**, which {judgement}. Each row "
        "of a map shows where one position looks, with any earlier outputs filled in rightly."
    )
    blocks = [words, views.attention_maps(found.attention)]
    if found.weakest:
        blocks += _weakest_blocks(found.weakest)
    if travel := found.travel:
        words = Prose(
            f"On `{brief(travel.other)}` the model should write {travel.wrong} in the place of "
            f"{travel.right}. Each cell runs that input with one position's stream taken from "
            f"this one, and shows how far that moves the logit of {travel.right} against that of "
            f"{travel.wrong}."
        )
        blocks += [words, travel.patched.chart()]
    return Section(title, blocks)


def _weakest_blocks(weakest: Weakest) -> list[Block]:
    shares, ahead = weakest.shares, weakest.lead >= 0
    chief = int(shares.values.argmax() if ahead else shares.values.argmin())
    where = "Here"
    if weakest.out_of > 1:
        where = f"At output {weakest.number} of {weakest.out_of}, where the answer is least sure,"
    words = Prose(
        f"{where} the logit of **{weakest.right}** {'leads' if ahead else 'trails'} that of "
        f"{weakest.rival} by {abs(weakest.lead):.3g}. The part that writes most of that directly "
        f"is **{shares.labels('part')[chief]}**, with {abs(shares.values[chief]):.3g}."
    )
    return [words, Row([shares.chart(), weakest.lens.chart()]), *habits.blocks(weakest.habits)]
