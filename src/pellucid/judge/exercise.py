"""What an exercise is made of.

An exercise's reference takes each of its steps as a keyword parameter. A known mistake is then the
reference with some arguments replaced, and two mistakes combine by replacing both sets.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from torch import Tensor

Draw = Callable[..., Tensor]
"""Gives standard normal numbers of a shape."""

Change = Mapping[str, Any] | Callable[[SimpleNamespace], Mapping[str, Any]]
"""Arguments of the reference to replace, or a function from the right ones to those."""


class Case(SimpleNamespace):
    """The sizes and options of one comparison. A positive integer, but for `dim`, may shrink.

    Every case has `magnitude` and `offset`, which scale and shift the inputs; `reused`, for an
    answer that has been called before; and `evaluating`, for a module in `eval()` mode.
    """

    def __init__(self, **values: Any) -> None:
        usual = {"magnitude": 1.0, "offset": 0.0, "reused": False, "evaluating": False}
        super().__init__(**usual | values)

    @property
    def extreme(self) -> bool:
        return self.magnitude > 1 or self.offset != 0

    def but(self, **values: Any) -> "Case":
        return Case(**vars(self) | values)

    def sizes(self) -> dict[str, int]:
        return {
            name: n for name, n in vars(self).items() if type(n) is int and n > 0 and name != "dim"
        }


@dataclass(frozen=True)
class Mistake:
    says: str
    hint: str
    changes: Sequence[Change] = ()
    """The ways of making it, the most usual first."""
    unknown: str = ""
    """Instead of changes: a parameter that is 1 when right, to be fitted to the answer."""
    common: bool = True
    """Whether to look for it together with a second mistake."""


def mistake(says: str, hint: str, *changes: Change, **steps: Any) -> Mistake:
    return Mistake(says, hint, [steps, *changes] if steps else changes)


def rare(*mistakes: Mistake) -> list[Mistake]:
    return [replace(each, common=False) for each in mistakes]


@dataclass(frozen=True)
class Assumption:
    """Something that a wrong answer takes for granted, if it passes once that is `granted`."""

    says: str
    hint: str
    granted: Callable[[Case], Case]


@dataclass(frozen=True)
class Exercise:
    summary: str
    names: tuple[str, ...]
    """What the answer is called, and other names that a file may give it."""
    statement: str
    stub: str
    cases: Sequence[Case]
    """The first two should be ordinary and have no size in common, as they tell mistakes apart."""
    timed: Case
    inputs: Callable[[Case, Draw], dict[str, Any]]
    """The answer's arguments, in order."""
    reference: Callable[..., Any]
    """Takes the inputs, the settings and the projections by name."""
    ours: Callable[..., Any]
    """Pellucid's own piece, in the form of an answer."""
    mistakes: Sequence[Mistake]
    assumptions: Sequence[Assumption] = ()
    settings: Callable[[Case], dict[str, int]] | None = None
    """For an exercise whose answer is a class: its constructor's arguments, in order."""
    projections: Callable[[Case], dict[str, tuple[int, int]]] = lambda case: {}
    """The `nn.Linear` members that the class must have, with their input and output widths."""
    drive: Callable[..., dict[str, Any]] = lambda forward, *inputs: {"output": forward(*inputs)}
    """Calls an answer or the reference, and names what comes back."""
    forbidden: Mapping[str, str] = field(default_factory=dict)
    """PyTorch functions that would do the work, by a part of `__name__`, and what to call them."""


def same(x: Tensor, *_: Any) -> Tensor:
    """A step that is left out."""
    return x


def overflow(hint: str) -> Assumption:
    return Assumption(
        "The answer is right for inputs near 1 in size, but not for large ones",
        hint,
        lambda case: case.but(magnitude=1.0, offset=0.0) if case.extreme else case,
    )


def one_of(size: str, says: str, hint: str) -> Assumption:
    return Assumption(says, hint, lambda case: case.but(**{size: 1}))


ONE_EXAMPLE = one_of(
    "batch",
    "The answer is right only for a batch of one",
    "No example may affect another. Look for a reshape, sum or index that touches the batch axis.",
)
UNUSED = Assumption(
    "The answer is right on its first call only, so it keeps state from an earlier call",
    "Inputs, sizes and weights all change between calls. Store nothing that is made from them.",
    lambda case: case.but(reused=False),
)
NONZERO = Assumption(
    "The answer is right for most inputs, but not for zeros",
    "Zero is a value like any other. Look for a comparison with it, or a division by it.",
    lambda case: case.but(magnitude=case.magnitude or 1.0),
)
TRAINING = Assumption(
    "The answer is right in training mode, but not after eval()",
    "Nothing in this exercise depends on the mode.",
    lambda case: case.but(evaluating=False),
)

EXP_HINT = (
    "exp overflows float32 above 88, and clamping changes the result. What can be subtracted "
    "from each row without changing its softmax?"
)
