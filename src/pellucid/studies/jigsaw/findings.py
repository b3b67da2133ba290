"""The report's findings. Each takes a survey, and gives a section and the numbers behind it."""

import itertools
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from pellucid.core.results import percent
from pellucid.report import Block, Heatmap, Prose, Row, Section, Table
from pellucid.studies.jigsaw.geometry import SIDES
from pellucid.studies.jigsaw.look_alikes import LOOK_ALIKE
from pellucid.studies.jigsaw.survey import Survey

Finding = tuple[Section, dict[str, float]]

_FLAT = 2
_A_FEW = 4


def neighbour_heads(survey: Survey) -> Finding:
    shares = survey.by_side.mean(0)
    layers, heads, _ = shares.shape
    names = [f"{layer}.{head}" for layer in range(layers) for head in range(heads)]
    shares, chance = shares.flatten(0, 1), 1 / survey.attempts.places.shape[1]
    sentences, metrics = [], {}
    for side, column in zip(SIDES, shares.T, strict=True):
        best = metrics[f"attention_on_{side}_neighbour"] = float(column.max())
        if best > 2 * chance:
            head = names[int(column.argmax())]
            sentences.append(f"Head {head} gives the **{side}** neighbour {percent(best)}.")
        else:
            sentences.append(f"No head gives the {side} neighbour over twice an even share.")
    text = (
        "Heads are named layer.head. Attention spread evenly would give each patch "
        f"{percent(chance)}. {' '.join(sentences)}"
    )
    if survey.first_guesses:
        text += (
            "\n\nThese shares include the seam scorer's bias, so they do not show that the heads "
            "find neighbours themselves. The first section gives the share without it."
        )
    chart = Heatmap(
        shares.T.numpy(),
        SIDES,
        names,
        limit=1,
        title="Attention on the true neighbour",
        x_label="head",
        size=(max(4.8, min(9.5, len(names) / 3)), 3.0),
        y_label="neighbour",
        caption="The mean over the patches that have a neighbour on that side.",
    )
    return Section("Which heads attend to which neighbour", [Prose(text), chart]), metrics


def failures(survey: Survey, across: int, names: Sequence[str]) -> Finding:
    """`names` says what picture each puzzle is from."""
    title, failed = "What the failures have in common", ~survey.attempts.solved
    count = int(failed.sum())
    if not count:
        return Section(title, [Prose(f"None of these {len(failed):,} puzzles failed.")]), {}
    kinds = _kinds_of_failure(survey, across)
    commonest = max(kinds, key=kinds.__getitem__)
    text = (
        f"{count:,} of {len(failed):,} puzzles have a patch whose likeliest place is wrong. "
        f"The commonest kind, with {kinds[commonest]:,}, is: **{commonest}**."
    )
    tables: list[Block] = [Table(["kind", "puzzles"], list(kinds.items()), "Kinds of failure")]
    metrics = {"failures": float(count)}
    if not failed.all():
        traits = {
            "has two identical patches": (survey.nearest == 0).any(-1),
            "has look-alikes": (survey.nearest < LOOK_ALIKE).any(-1),
            f"has a flat patch (deviation under {_FLAT} levels)": (survey.contrast < _FLAT).any(-1),
            "has a patch placed with under 90% confidence": (survey.confidence < 0.9).any(-1),
        }
        shares = {name: (_mean(has[failed]), _mean(has[~failed])) for name, has in traits.items()}
        rows = [[name, *map(percent, pair)] for name, pair in shares.items()]
        tables.append(Table(["the puzzle", "failed", "solved"], rows, "Failed beside solved"))
        metrics["failures_with_look_alikes"] = shares["has look-alikes"][0]
        of_failed, of_solved = map(percent, shares["has look-alikes"])
        if len(set(names)) == len(names):  # Among crops, this would only tell pictures apart.
            text += f" {of_failed} of the failed have look-alikes, and {of_solved} of the solved."
        else:
            text += " These are crops, so a trait may only mark the pictures that are hard."
    worst = Counter(itertools.compress(names, failed.tolist())).most_common(3)
    if repeated := [(name, times) for name, times in worst if times > 1]:
        tables.append(Table(["picture", "failures"], repeated, "The pictures that fail most often"))
    return Section(title, [Prose(text), Row(tables)]), metrics


def _kinds_of_failure(survey: Survey, across: int) -> dict[str, int]:
    """Each failed puzzle counts under the first kind that describes its matched solution."""
    got, true = survey.attempts.matched, survey.attempts.places
    offsets = (got // across - true // across) * 2 * across + (got % across - true % across)
    usual = offsets.mode(-1, keepdim=True).values
    kinds = {
        "matching mends it": survey.attempts.solved_by_matching,
        "only look-alikes changed places": (survey.displaced < LOOK_ALIKE).all(-1),
        f"at most {_A_FEW} patches are misplaced": (got != true).sum(-1) <= _A_FEW,
        "half or more slid together": ((offsets == usual) & (usual != 0)).float().mean(-1) >= 0.5,
        "scattered mistakes": torch.ones(len(got), dtype=torch.bool),
    }
    counts, left = {}, ~survey.attempts.solved
    for name, fits in kinds.items():
        counts[name], left = int((left & fits).sum()), left & ~fits
    return counts


def _mean(values: Tensor) -> float:
    return float(values.double().mean())
