"""The report's findings. Each takes a survey, and gives a section and the numbers behind it."""

import itertools
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from pellucid.core.results import percent
from pellucid.report import Block, Heatmap, Prose, Row, Section, Table
from pellucid.studies.jigsaw.geometry import SIDES
from pellucid.studies.jigsaw.survey import Survey

Finding = tuple[Section, dict[str, float]]

LOOK_ALIKE = 4
"""Patches closer than this, in RMS levels out of 255, are hard to tell apart by eye."""
_DISTANCE_BANDS = (0, 1, LOOK_ALIKE, 8, 16, 32, 256)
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


def look_alikes(survey: Survey, has_attention: bool = True) -> Finding:
    right = survey.attempts.argmax == survey.attempts.places
    measures = (survey.confidence, right, survey.on_neighbours, survey.spread)
    rows = []
    for low, high in itertools.pairwise(_DISTANCE_BANDS):
        if (band := (survey.nearest >= low) & (survey.nearest < high)).any():
            *shares, attended = (_mean(measure[band]) for measure in measures)
            rows.append(
                [f"{low} to {high}", int(band.sum()), *map(percent, shares), f"{attended:.2f}"]
            )
    columns = ["distance", "patches", "confidence", "placed right", "attention on neighbours"]
    columns = [*columns, "patches attended to"] if has_attention else columns[:-1]
    rows = [row[: len(columns)] for row in rows]
    table = Table(columns, rows, "By distance to the most similar patch")

    alike = survey.nearest < LOOK_ALIKE
    metrics = {"look_alike_share": _mean(alike)}
    text = (
        f"A **look-alike** is a patch within {LOOK_ALIKE} levels out of 255 (root mean square) of "
        f"another in its puzzle. {percent(_mean(alike))} of these patches are look-alikes."
    )
    if alike.any() and not alike.all():
        sure, placed, focus, spread = ((_mean(m[alike]), _mean(m[~alike])) for m in measures)
        metrics |= {"look_alike_confidence": sure[0], "distinct_confidence": sure[1]}
        text += (
            f" The model gives their likeliest place {_against(sure)} for the rest, and is right "
            f"for {_against(placed)}."
        )
        if has_attention:
            text += (
                f" A head spreads its attention over {spread[0]:.1f} patches, against "
                f"{spread[1]:.1f}, and the true neighbours get {_against(focus)}."
            )
    return Section("Near-identical patches", [Prose(text), table]), metrics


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
        text += (
            f" {of_failed} of the failed puzzles have look-alikes, and {of_solved} of the solved."
        )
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


def _against(shares: tuple[float, float]) -> str:
    return f"{percent(shares[0])}, against {percent(shares[1])}"
