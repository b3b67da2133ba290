"""Whether any labels can be read from any site, by a linear probe at each place."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import BUDGET, Prompts, PromptsLike
from pellucid.core.results import percent
from pellucid.interp import controls
from pellucid.interp.activations import Activations, cache
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.naming import Sites, stacked
from pellucid.interp.probes import Sample, fit_linear, is_right
from pellucid.report import Block, Prose, Section

MAX_LABELS = 256
_APART = ("position", "query", "head")
"""Each place along these axes gets a probe of its own, which reads all the other axes."""
_EXAMPLES_SEEN = 25_000
_UNLABELLED = -1


@dataclass(frozen=True, repr=False)
class Probe:
    """How well some labels can be read at each place. All figures are of held-out prompts."""

    accuracy: Labelled
    commonest: float
    """The share of the commonest label, which is the best that guessing can do."""
    scored: int
    classes: list[Any]
    """The different labels, in the order of the axis `label`."""
    weights: Activations
    """For each site, the direction that each label is read along: `(..., label, feature)`."""
    _on_untrained: Callable[[], Labelled]

    @cached_property
    def untrained(self) -> Labelled:
        """The accuracy of the same probes, fitted to an untrained model."""
        return replace(self._on_untrained(), title="Probe accuracy, untrained")

    def __repr__(self) -> str:
        best = self.accuracy.top(1)[0]
        accuracy = best.pop("value")
        place = ", ".join(f"{axis} {label}" for axis, label in best.items())
        return (
            f"A probe reads {percent(accuracy)} of {self.scored:,} held-out labels"
            f"{f' at {place}' if place else ''}. In an untrained model the best reads "
            f"{percent(self.untrained.top(1)[0]['value'])}, and the commonest label is "
            f"{percent(self.commonest)} of them."
        )

    def chart(self) -> Block:
        return Section("Probe", [Prose(repr(self)), self.accuracy.chart(), self.untrained.chart()])

    def _repr_html_(self) -> str:
        return self.chart()._repr_html_()


def probe(
    model: ModelLike,
    prompts: PromptsLike,
    labels: Any,
    site: Sites = "resid_post",
    *,
    held_out: controls.HeldOut = 0.25,
    seed: int = 0,
    budget: float = BUDGET,
    **where: Index,
) -> Probe:
    """Fit a linear probe at each layer, position and head, and score it on other prompts.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        labels: One for each prompt: numbers, words or booleans. Or a row for each prompt, with
            a label or None for each position; one probe then serves all positions.
        site: A site's name, a pattern, or a list of them.
        held_out: The share of the prompts to score on and not fit on, or true or false for each.
        seed: Decides which prompts those are.
        budget: The bytes that the activations may use.
        where: The places to read, by axis, such as `position=-1`. The default is all.
    """
    subject = EditedModel.of(model)
    given = subject.prompts(prompts)
    classes, codes = _numbered(labels, given)
    if codes.ndim == 2 and "position" in where:
        raise InputError("these labels are by position; give None where to pass one over")
    rows = controls.held_out_rows(held_out, given.inputs, seed)
    is_held = rows.view(-1, *[1] * (codes.ndim - 1)).expand_as(codes)
    fitted, scored = (is_held != side for side in (True, False))
    fitted, scored = fitted & (codes != _UNLABELLED), scored & (codes != _UNLABELLED)
    if len(codes[fitted].unique()) < 2 or not scored.any():
        raise InputError(
            "a probe needs two different labels to fit on, and some to score; add more"
        )
    fitting = _Fitting(codes, [str(label) for label in classes], fitted, scored)

    def read(reader: EditedModel) -> tuple[Labelled, Activations]:
        activations = cache(reader, given, site, budget=budget, **where)
        found = {name: fitting.at(values) for name, values in activations.items()}
        accuracy = stacked({name: both[0] for name, both in found.items()}, site, "Probe accuracy")
        return accuracy, Activations({name: both[1] for name, both in found.items()})

    accuracy, weights = read(subject)
    count = int(scored.sum())
    commonest = int(codes[scored].bincount().max()) / count
    return Probe(
        accuracy, commonest, count, classes, weights, lambda: read(controls.untrained(subject))[0]
    )


@dataclass(frozen=True)
class _Fitting:
    codes: Tensor
    """Each label's number: `(prompt)` or `(prompt, position)`."""
    names: Sequence[str]
    fitted: Tensor
    scored: Tensor

    def at(self, site: Labelled) -> tuple[Labelled, Labelled]:
        """The accuracy and the weights at each of a site's places."""
        x, places = self._by_place(site)  # (place, *codes' axes, feature)
        train, test = x[:, self.fitted], x[:, self.scored]
        labels, true = self.codes[self.fitted, None], self.codes[self.scored, None]
        # A place that some prompts lack gets no probe, and one that never varies can only guess.
        exists = train.isfinite().flatten(1).all(1) & test.isfinite().flatten(1).all(1)
        varies = exists & (train != train[:, :1]).flatten(1).any(1)
        guessed = (true == labels.flatten().mode().values).double().mean()
        accuracy = torch.where(exists, guessed, torch.nan)
        weights = torch.zeros(len(x), len(self.names), x.shape[-1])
        if varies.any():
            passes = min(math.ceil(_EXAMPLES_SEEN / len(labels)), 100)
            probes = fit_linear([Sample(train[varies], labels)], 1, len(self.names), passes)
            accuracy[varies] = is_right(probes(test[varies]), true).double().mean((1, 2))
            weights[varies] = probes.weight[..., 0].mT
        shape, axes = list(places.values()), tuple(places)
        return Labelled(accuracy.view(shape), axes, site.names), Labelled(
            weights.view(*shape, *weights.shape[1:]),
            (*axes, "label", "feature"),
            {**site.names, "label": self.names},
            site.title,
        )

    def _by_place(self, site: Labelled) -> tuple[Tensor, Mapping[str, int]]:
        if self.codes.ndim == 2 and "position" not in site.axes:
            raise InputError(f"{site.title} has no positions; give one label for each prompt")
        examples = ["batch", "position"][: self.codes.ndim]
        places = {a: size for a, size in site.shape.items() if a in _APART and a not in examples}
        front = [site.axes.index(axis) for axis in (*places, *examples)]
        ordered = site.values.float().cpu().movedim(front, list(range(len(front))))
        return ordered.reshape(math.prod(places.values()), *self.codes.shape, -1), places


def _numbered(labels: Any, prompts: Prompts) -> tuple[list[Any], Tensor]:
    """The different labels, and each label's place among them."""
    labels = _plain(labels)
    if not isinstance(labels, Sequence) or len(labels) != len(prompts):
        raise InputError(f"there are {len(prompts):,} prompts; give a list with a label for each")
    labels = [_plain(label) for label in labels]
    shape: tuple[int, ...] = (len(labels),)
    if all(isinstance(label, list) for label in labels):
        lengths, width = prompts.lengths.tolist(), int(prompts.lengths.max())
        rows = list(zip(labels, lengths, strict=True))
        if any(len(row) not in (length, width) for row, length in rows):
            raise InputError("a row of labels needs one for each position of its prompt, or None")
        labels = [_plain(x) for row, n in rows for x in [*row[:n], *[None] * (width - n)]]
        shape = (len(rows), width)
    try:
        classes = [label for label in dict.fromkeys(labels) if label is not None]
    except TypeError:
        raise InputError("a label is a number, a word, a boolean or a tuple; convert it") from None
    if len(classes) > MAX_LABELS:
        raise InputError(
            f"there are {len(classes):,} different labels, and a probe reads at most "
            f"{MAX_LABELS}; round them, or group them"
        )
    numbers = {label: number for number, label in enumerate(classes)} | {None: _UNLABELLED}
    return classes, torch.tensor([numbers[label] for label in labels]).view(shape)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
