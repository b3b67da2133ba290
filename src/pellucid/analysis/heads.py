"""What each head looks at and what it copies, in words that are tested case by case.

A head may do one job at some positions and idle at others. So it is judged only where changing
its output moves the answer.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.analysis.head_claims import FEWEST_CASES, Claim, Examination, Head
from pellucid.analysis.head_rules import Cases
from pellucid.core.prompts import PAD
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.interp.parts import Part
from pellucid.report import Block, Prose, Section
from pellucid.tasks.pairs import Pairs

_PAIRS, _FEWEST_PATCHED = 200, 32
_MOST_WORK = 2**36
"""Past this many heads × positions × tokens × weights, patching is estimated from gradients."""
_MOST_HEADS, _MOST_CASES = 12, 200
_MOST_ATTENTION = 2**25
"""Cases × heads × positions², which is what one layer's patterns hold."""
_LEAST_EFFECT = 0.03
"""Of the difference between a pair's two leads."""


@dataclass(frozen=True)
class Heads:
    heads: dict[str, Head]
    """Those that matter, by names such as `0.1`."""
    pairs: int

    @property
    def metrics(self) -> dict[str, float]:
        return {"heads_described": sum(head.follows_rule for head in self.heads.values())}


@torch.no_grad()
def measure(run: Run, seed: int = 0) -> Heads | None:
    """Describe the heads of a model.

    None if it has none, if its inputs are too long, or if no two differ in their answers.

    Args:
        run: A run with a rule on tokens.
        seed: Fixes the pairs and the controls.
    """
    task, stack = samples.task_of(run), views.stack_of(run)
    parts = [part for part in views.parts_of(run) if part.head is not None]
    most = min(_MOST_CASES, _MOST_ATTENTION // (stack.settings.heads * task.context**2))
    if not parts or most < FEWEST_CASES:
        return None
    weights = sum(weight.numel() for weight in stack.blocks.parameters())
    affordable = _MOST_WORK // (max(8, len(parts)) * task.context**2 * weights)
    is_exact = affordable >= _FEWEST_PATCHED
    count = min(_PAIRS, affordable if is_exact else samples.sample_size(task))
    if not (pairs := task.pairs(count, seed)):
        return None

    sweep = interp.patch if is_exact else interp.attribution_patch
    places = _places(run, pairs, parts, sweep)
    leading = sorted(parts, key=lambda part: -len(places[part]))[:_MOST_HEADS]
    generator, heads = torch.Generator().manual_seed(seed), {}
    for part in (part for part in parts if part in leading and len(places[part]) >= FEWEST_CASES):
        chosen = torch.randperm(len(places[part]), generator=generator)[:most]
        rows, queries = places[part][chosen].T
        tokens = pairs.clean[rows]
        cases = Cases(tokens.clamp(min=0), queries, (tokens != PAD).sum(1) - 1)
        head = Examination(run, part, cases, generator).describe()
        heads[head.name] = head
    return Heads(heads, len(pairs))


def _places(
    run: Run, pairs: Pairs, parts: list[Part], sweep: Callable[..., interp.Labelled]
) -> dict[Part, Tensor]:
    """For each head, the `(pair, position)` of every place where its output moves the lead."""
    clean, corrupted = views.leads(run, pairs)
    gap = (clean - corrupted).abs().mean().clamp(min=1e-6)

    def moving(part: Part, prompts: Tensor, source: Tensor | str, before: Tensor) -> Tensor:
        over = "batch position"
        after = sweep(
            run, prompts, part.site, pairs.metric, source=source, over=over, head=part.head
        )
        effects = (after.values - before[:, None]).abs().nan_to_num(0) / gap
        # A place counts if it has a quarter of the head's effect at its strongest.
        least = max(_LEAST_EFFECT, float(effects.amax(1).quantile(0.9)) / 4)
        return (effects >= least).nonzero()

    places = {part: moving(part, pairs.corrupted, pairs.clean, corrupted) for part in parts}
    if (pairs.clean != pairs.clean[0]).any():
        # A head may carry what both inputs of every pair share, which only ablation shows.
        unseen = [part for part in parts if len(places[part]) < FEWEST_CASES]
        places |= {part: moving(part, pairs.clean, "mean", clean) for part in unseen}
    return places


def section(found: Heads) -> Section:
    title = "What each head does"
    if not found.heads:
        words = (
            f"Nothing was found. On {found.pairs:,} pairs of inputs, no head's output at any one "
            "position moves the answer often enough to be described."
        )
        return Section(title, [Prose(words)])
    opening = (
        "A **case** is an input and a position at which changing the head's output moves the "
        f"answer, among {found.pairs:,} pairs. Positions count from 0. Each description is "
        "checked in every case, and then by changing the model. At other positions, which do not "
        "move the answer, a head may look anywhere."
    )
    blocks: list[Block] = [Prose("\n\n".join([opening, *map(_paragraph, found.heads.values())]))]
    return Section(title, blocks)


def _paragraph(head: Head) -> str:
    title, looks, forced = f"**{head.title.capitalize()}**", head.looks, head.forced
    counted = (
        f"in {percent(looks.share)} of {head.cases} cases, where chance gives "
        f"{percent(looks.control)}"
    )
    tested = (
        f"When it is made to look only there, {percent(forced.share)} of the model's outputs "
        f"stay, beside {percent(forced.control)} when it is made to look elsewhere."
    )
    if head.follows_rule:
        words = f"{title} looks at {head.words} {counted}. {tested}"
    else:
        words = f"{title} follows none of the rules that were tried."
        if looks.share > max(0.5, looks.control):
            words += f" The nearest is that it looks at {head.words}, which holds {counted}."
        if looks.stands:
            words += f" {tested}"
    if head.writes and head.writes.stands:
        words += (
            " It **copies** the token that it looks at to the logits: shown another there, it "
            f"raises that one's most {_beside_a_guess(head.writes)}."
        )
    elif head.carries and head.carries.stands:
        words += (
            " It **passes on** the token that it looks at: shown another there, its output tells "
            f"which {_beside_a_guess(head.carries)}."
        )
    return words


def _beside_a_guess(claim: Claim) -> str:
    return f"{percent(claim.share)} of the time, where one guess gets {percent(claim.control)}"
