"""What a model answers when it is left to itself, and how that compares with the right answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.prompts import PAD
from pellucid.core.results import Prediction
from pellucid.core.task import Inputs, Model
from pellucid.models.stack import room_of
from pellucid.tasks.layout import Layout
from pellucid.tasks.scoring import Margins, forced_margins, lowest, write
from pellucid.tasks.slots import Slot, lengths_of

TIE = "(a tie)"
"""Stands for an output at which the model has two favourites."""
STRAY = "(not an output)"
"""Stands for a favourite that is none of the task's outputs, or for logits that are not numbers."""


class WorkedPrediction(Prediction):
    working: str
    """What the model wrote before its answer."""

    def __str__(self) -> str:
        return f"{super().__str__()}\nIts working: {self.working}"


@dataclass(frozen=True)
class Scores:
    """How a model did on some inputs."""

    outputs: Margins
    """The margin of each right output, given the right ones before it."""
    margin: NDArray[Any]
    """Above zero where the answer is right, after whatever working the model writes."""
    working: NDArray[np.bool_]
    """Whether that working is the task's."""


def score(
    model: Model, layout: Layout, prompts: Inputs, preambles: Inputs, targets: Inputs
) -> Scores:
    """Hold a model to the right `targets`, which the right `preambles` would come before."""
    each = forced_margins(model, layout, prompts, layout.joined(preambles, targets))
    margin = lowest(each)
    is_working = np.arange(each.shape[1]) < lengths_of(preambles)[:, None]
    astray = ((each <= 0) & is_working).any(1)
    if astray.any():
        margin[astray] = _after_own_working(model, layout, prompts[astray], targets[astray])
    return Scores(each, margin, np.asarray(~astray))


def _after_own_working(model: Model, layout: Layout, prompts: Inputs, targets: Inputs) -> Margins:
    """The right answer's margin, or that of any choice in the working that was closer."""
    written, leads = own_working(model, layout, prompts)
    worked = layout.continued(prompts, written)
    usable = lengths_of(worked) + lengths_of(targets) - 1 <= room_of(model)
    usable &= _has_ended(layout, written)
    margin = np.zeros(len(prompts), np.float32)  # Where it never gets as far as an answer.
    answer = lowest(forced_margins(model, layout, worked[usable], targets[usable]))
    margin[usable] = np.minimum(answer, lowest(leads[usable]))
    return margin


def own_working(model: Model, layout: Layout, prompts: Inputs) -> tuple[Inputs, Margins]:
    stop = _stop(layout.working, layout.preamble[1:])
    return write(model, layout, prompts, layout.span(layout.preamble), stop)


def _has_ended(layout: Layout, workings: Inputs) -> NDArray[np.bool_]:
    """A working of varying length must end in its word. No answer follows one that does not."""
    if stop := _stop(layout.working, layout.preamble[1:]):
        return np.asarray((workings == layout.output_vocabulary.index(stop)).any(1))
    return np.ones(len(workings), bool)


def own_answers(
    model: Model, layout: Layout, prompts: Inputs, counts: Inputs | None, ending: Sequence[str]
) -> list[Any]:
    """The answers as values, or as words where the tokens spell none.

    Args:
        model: Any callable from tokens to logits.
        layout: The task's layout.
        prompts: Tokens, padded on the right.
        counts: How many tokens each answer has, where it varies and no word ends it.
        ending: The words that must follow the answer.
    """
    weakest = np.ones(len(prompts))  # The smallest lead in the working, if there is any.
    most = layout.answer.span + len(ending) if counts is None else counts
    if layout.working:
        written, leads = own_working(model, layout, prompts)
        prompts = layout.continued(prompts, written)
        weakest = lowest(leads)
        # A working that ran on may leave too little room, which makes the answer wrong.
        most = np.clip(room_of(model) - lengths_of(prompts) + 1, 0, most)
        most = np.where(_has_ended(layout, written), most, 0)
    outputs, leads = write(model, layout, prompts, most, _stop(layout.answer, ending[::-1]))
    labels = (
        labels_of(layout, own, gaps) if lead > 0 else [STRAY if lead else TIE]
        for own, gaps, lead in zip(outputs, leads, weakest, strict=True)
    )
    return [_value(layout.answer, own, ending) for own in labels]


def prediction(
    model: Model, layout: Layout, prompt: Inputs, output: Any, expected: Any
) -> Prediction:
    """The answer to one prompt, with any working that the model wrote before it."""
    if not layout.working:
        return Prediction(output=output, expected=expected)
    written, leads = own_working(model, layout, prompt)
    working = " ".join(labels_of(layout, written[0], leads[0]))
    return WorkedPrediction(output=output, expected=expected, working=working)


def labels_of(layout: Layout, outputs: Inputs, leads: Margins) -> list[str]:
    pairs = zip(outputs.tolist(), leads.tolist(), strict=True)
    names = layout.output_vocabulary
    return [names[x] if lead > 0 else STRAY if lead else TIE for x, lead in pairs if x != PAD]


def _value(slot: Slot, labels: list[str], ending: Sequence[str]) -> Any:
    end = len(labels) - len(ending)
    if labels[end:] == list(ending) and (slot.varies or end == slot.span):
        with suppress(ValueError):
            return slot.read(labels[:end])
    return " ".join(labels) or "nothing"


def _stop(slot: Slot | None, after: Sequence[str]) -> str | None:
    """The word that tells the end of a slot whose length does not."""
    return after[0] if slot and slot.varies and after else None
