"""What a model does with near-identical patches, compared within each picture.

Pooling all patches would compare pictures instead: a clear sky gives many look-alikes, and a star
field gives few, though it is much harder.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pellucid.core.results import counted, percent
from pellucid.report import Block, Prose, Section, Table
from pellucid.studies.jigsaw.survey import Survey

LOOK_ALIKE = 4
"""Patches closer than this, in RMS levels out of 255, are hard to tell apart by eye."""
_DISTANCE_BANDS = (0, 1, LOOK_ALIKE, 8, 16, 32, 256)
_BY_CHANCE = 0.05

# Each measure, and what to say of look-alikes where it is lower and where it is higher.
_CONFIDENCE, _SPREAD = "confidence", "patches attended to"
_FINDINGS = {
    _CONFIDENCE: ("the model is less sure of them", "the model is surer of them"),
    "placed right": ("they are placed right less often", "they are placed right more often"),
    "attention on neighbours": (
        "they attend less to their true neighbours",
        "they attend more to their true neighbours",
    ),
    _SPREAD: ("they attend to fewer patches", "they attend to more patches"),
}


@dataclass(frozen=True)
class Contrast:
    """One measure, over the pictures that have both look-alikes and other patches."""

    alike: float
    others: float
    """The means of those pictures' own means."""
    lower: int
    higher: int
    """In how many pictures it is lower, or higher, for the look-alikes."""

    @property
    def is_consistent(self) -> bool:
        """Whether the pictures agree more than tossed coins would, by the sign test."""
        from scipy.stats import binomtest

        differing = self.lower + self.higher
        return differing > 0 and binomtest(self.lower, differing).pvalue < _BY_CHANCE


@dataclass(frozen=True)
class LookAlikes:
    share: float
    pictures: int
    """How many have both kinds of patch."""
    contrasts: dict[str, Contrast]
    by_distance: dict[tuple[int, int], tuple[int, dict[str, float]]]
    """For each band of distances to the most similar patch, its patches and their means."""

    @property
    def metrics(self) -> dict[str, float]:
        metrics = {"look_alike_share": self.share}
        if sure := self.contrasts.get(_CONFIDENCE):
            metrics |= {"look_alike_confidence": sure.alike, "distinct_confidence": sure.others}
        return metrics


def measure(survey: Survey, names: Sequence[str], has_attention: bool = True) -> LookAlikes:
    """Compare the look-alikes with the other patches of the same pictures.

    Args:
        survey: A model's pass over some puzzles.
        names: The picture that each puzzle is from. Crops of one picture share its name.
        has_attention: Whether the survey's patterns are attention.
    """
    right = survey.attempts.argmax == survey.attempts.places
    measured = [survey.confidence, right]
    if has_attention:
        measured += [survey.on_neighbours, survey.spread]
    values = {name: x.double().numpy() for name, x in zip(_FINDINGS, measured, strict=False)}
    nearest = survey.nearest.numpy()  # (puzzle, patch), as are the values.
    alike, picture = nearest < LOOK_ALIKE, np.unique(list(names), return_inverse=True)[1]

    def by_picture(x: NDArray[np.generic]) -> NDArray[np.floating]:
        return np.bincount(picture, x.sum(1)).astype(float)

    has_both = (by_picture(alike) > 0) & (by_picture(~alike) > 0)
    contrasts = {}
    for name, x in values.items() if has_both.any() else ():
        own, others = (
            by_picture(x * k)[has_both] / by_picture(k)[has_both] for k in (alike, ~alike)
        )
        lower, higher = int((own < others).sum()), int((own > others).sum())
        contrasts[name] = Contrast(float(own.mean()), float(others.mean()), lower, higher)
    bands = {}
    for low, high in itertools.pairwise(_DISTANCE_BANDS):
        if (band := (nearest >= low) & (nearest < high)).any():
            bands[low, high] = (
                int(band.sum()),
                {n: float(x[band].mean()) for n, x in values.items()},
            )
    return LookAlikes(float(alike.mean()), int(has_both.sum()), contrasts, bands)


def section(found: LookAlikes) -> Section:
    """It says only what holds from picture to picture, and counts the exceptions.

    Args:
        found: What `measure` returned.
    """
    text = (
        f"A **look-alike** is a patch within {LOOK_ALIKE} levels out of 255 (root mean square) of "
        f"another in its puzzle. {percent(found.share)} of these patches are look-alikes."
    )
    tables: list[Block] = []
    if found.contrasts:
        text += (
            " They are compared with the other patches of the same picture, in the "
            f"{counted(found.pictures, 'picture')} with both kinds. {_what_holds(found)}"
        )
        rows = [
            [name, _written(name, c.alike), _written(name, c.others), c.lower, c.higher]
            for name, c in found.contrasts.items()
        ]
        columns = ["mean", "look-alikes", "others", "pictures where lower", "where higher"]
        tables.append(Table(columns, rows, "Within each picture"))
    names = next(iter(found.by_distance.values()))[1]
    rows = [
        [f"{low} to {high}", count, *itertools.starmap(_written, means.items())]
        for (low, high), (count, means) in found.by_distance.items()
    ]
    caption = "By distance to the most similar patch, with all pictures pooled"
    tables.append(Table(["distance", "patches", *names], rows, caption))
    return Section("Near-identical patches", [Prose(text), *tables])


def _what_holds(found: LookAlikes) -> str:
    sentences = []
    for name, contrast in found.contrasts.items():
        if contrast.is_consistent:
            fewer, more = sorted((contrast.lower, contrast.higher))
            finding = _FINDINGS[name][contrast.higher > contrast.lower]
            sentences.append(f"In {more:,} of them {finding}, and in {fewer:,} it is the reverse.")
    if len(sentences) < len(found.contrasts):
        which = "any other measure" if sentences else "any measure"
        sentences.append(f"The pictures are too few, or differ too much, to judge by {which}.")
    return " ".join(sentences)


def _written(name: str, value: float) -> str:
    return f"{value:.2f}" if name == _SPREAD else percent(value)
