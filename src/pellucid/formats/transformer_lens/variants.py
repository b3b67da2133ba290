"""Choosing among the models that one file of weights could be, by their accuracy on a task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pellucid.core.errors import InputError
from pellucid.core.results import percent

_CHANCE_ERRORS = 0.0015
"""A share of wrong answers that is too small to count against a variant: 3 in 2,000."""
_NEVER_GUESSED = (
    ("activation", "MLP's activation", "gelu_new is gelu's tanh form"),
    ("heads", "number of heads", "or save its configuration beside it, as config.json"),
)


class Named(NamedTuple):
    """What the user said of the parts of a model that its weights do not show."""

    activation: str | None = None
    norm: str | None = None
    heads: int | None = None

    def require_none(self, reason: str) -> None:
        for option, value in self._asdict().items():
            if value is not None:
                raise InputError(f"{reason}; leave out --{option}")


class Variant(NamedTuple):
    """The parts of a model that need no weights."""

    norm: str
    activation: str | None
    """None for a model with no MLPs."""
    heads: int


def settle(
    variants: Sequence[Variant], accuracy_of: Callable[[Variant], float] | None, name: str
) -> tuple[Variant, list[str]]:
    """The variant to import, and a sentence for each part of it that the file left open.

    Args:
        variants: All that the file could be, with the likeliest norm first.
        accuracy_of: Scores a variant on the model's task. None if there is no task.
        name: The file's name, for messages.
    """
    accuracies: dict[Variant, float] = {}
    if accuracy_of and len(variants) > 1:
        accuracies = {variant: accuracy_of(variant) for variant in variants}
    plausible = _plausible(accuracies) if accuracies else variants

    tied = ", and the task's accuracy does not settle it" if accuracies else ""
    for part, words, hint in _NEVER_GUESSED:
        values = list(dict.fromkeys(getattr(variant, part) for variant in plausible))
        if len(values) > 1:
            raise InputError(
                f"{name} does not record its {words}{tied}; add --{part} "
                f"{' or '.join(map(str, values))}, whichever it was trained with ({hint})"
            )
    likeliest = [variant for variant in plausible if variant.norm == variants[0].norm]
    chosen = likeliest[0] if likeliest else max(plausible, key=accuracies.__getitem__)

    notes = []
    if any(variant.heads != chosen.heads for variant in variants):
        notes.append(_won(chosen, "heads", accuracies, name))
    if any(variant.activation != chosen.activation for variant in variants):
        notes.append(_won(chosen, "activation", accuracies, name))
        if chosen.activation == "gelu":
            notes.append("Accuracy cannot tell gelu from its tanh form, --activation gelu_new.")
    if len(plausible) > 1:
        notes.append(
            f"{name} does not record its norm{tied}, so --norm {chosen.norm} is a guess. If it is "
            "wrong, import again with --norm none, layer (for LNPre) or rms (for RMSPre)."
        )
    elif any(variant.norm != chosen.norm for variant in variants):
        notes.append(_won(chosen, "norm", accuracies, name))
    return chosen, notes


def _plausible(accuracies: dict[Variant, float]) -> list[Variant]:
    """A variant is ruled out if it makes over twice the errors of the best one.

    So a model that is poor in every variant, whose scores differ by luck, settles nothing.
    """
    most_errors = 2 * (1 - max(accuracies.values())) + _CHANCE_ERRORS
    return [variant for variant, accuracy in accuracies.items() if 1 - accuracy <= most_errors]


def _won(chosen: Variant, part: str, accuracies: dict[Variant, float], name: str) -> str:
    value = getattr(chosen, part)
    rival = max(score for other, score in accuracies.items() if getattr(other, part) != value)
    return (
        f"{name} does not record its {part}, so the task chose --{part} {value}: with it the "
        f"model is right on {percent(accuracies[chosen])} of a sample, and with any other on at "
        f"most {percent(rival)}."
    )
