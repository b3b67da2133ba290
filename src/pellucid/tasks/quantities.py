"""Simple things that can be said of an input and its answer, such as a digit or the largest."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.reading import is_numeric
from pellucid.tasks.slots import MAX_NUMBER, Slot, lengths_of
from pellucid.tasks.token_task import TokenTask

_PLACES = ("ones", "tens", "hundreds", "thousands")
_MOST_COLUMNS, _MOST_PAIRED = 24, 4


@dataclass(frozen=True)
class Quantity:
    """A number for each input, which is NaN where the input has no such thing."""

    words: str
    """What comes before its value, such as "the tens sum to"."""
    values: NDArray[Any]
    labels: Sequence[Any] = ()
    """For values that are not ordered, what each stands for."""


def quantities(task: TokenTask, inputs: Inputs) -> Iterator[Quantity]:
    """What can be said of each of the `inputs` of a `task`, the plainest things first."""
    layout = task.layout
    slots = [(name, slot, slot.decode(codes)) for name, slot, codes in layout.cut(inputs)]
    numbers = [each for each in slots if each[1].length is None and _has_sums(each[1])]
    for first, second in itertools.combinations(numbers[:_MOST_PAIRED], 2):
        yield from _of_a_pair(*first, *second, alone=len(numbers) == 2)
    for name, slot, places in [
        *slots,
        ("the answer", layout.answer, task.definition.answers(inputs)),
    ]:
        if slot.length is None:
            yield from _of_a_value(name, slot, places[:, 0])
        elif places.shape[1]:
            yield from _of_a_list(name, slot, places)


def _of_a_value(name: str, slot: Slot, places: Inputs) -> Iterator[Quantity]:
    if not _has_sums(slot):
        yield Quantity(f"{name} is", _where_present(places, places), slot.values)
        return
    numbers = _numbers(slot, places)
    yield Quantity(f"{name} is", _where_present(places, numbers))
    if slot.digits and slot.digits > 1:
        for power in range(slot.digits):
            digits = _where_present(places, numbers // slot.base**power % slot.base)
            yield Quantity(f"the {_place(slot, power)} digit of {name} is", digits)


def _of_a_list(name: str, slot: Slot, places: Inputs) -> Iterator[Quantity]:
    lengths, rows = lengths_of(places), np.arange(len(places))
    if slot.varies:
        yield Quantity(f"the length of {name} is", lengths)
    present = places != PAD
    copies = (
        ((places[:, :, None] == places[:, None]).sum(2) * present) if _is_short(places) else None
    )
    if copies is not None and not slot.distinct:
        different = (present / np.maximum(copies, 1)).sum(1).round()
        yield Quantity(f"the number of different values in {name} is", different)
        yield Quantity(f"the count of the commonest value in {name} is", copies.max(1))
    if _has_sums(slot):
        yield from _of_numbers(name, slot, places)
    for column in range(min(places.shape[1], _MOST_COLUMNS)):
        yield from _of_a_value(f"{name.removeprefix('the ')}[{column}]", slot, places[:, column])
    if slot.varies or places.shape[1] > _MOST_COLUMNS:
        yield from _of_a_value(f"the last of {name}", slot, places[rows, lengths - 1])


def _of_numbers(name: str, slot: Slot, places: Inputs) -> Iterator[Quantity]:
    numbers = _where_present(places, _numbers(slot, places))
    falling = -np.sort(-numbers)  # Any NaN stays last.
    for words, values in (("largest", falling[:, 0]), ("smallest", np.fmin.reduce(numbers, 1))):
        yield Quantity(f"the {words} of {name} is", values)
        if slot.digits and slot.digits > 1:
            yield Quantity(f"the ones digit of the {words} of {name} is", values % slot.base)
    yield Quantity(f"the sum of {name} is", np.nansum(numbers, 1))
    if places.shape[1] > 1:
        gaps = falling[:, :-1] - falling[:, 1:]
        yield Quantity(f"the two largest of {name} differ by", gaps[:, 0])
        for words, extreme in (("smallest", np.fmin), ("largest", np.fmax)):
            yield Quantity(f"the {words} gap in sorted {name} is", extreme.reduce(gaps, 1))


def _of_a_pair(
    a: str, a_slot: Slot, a_places: Inputs, b: str, b_slot: Slot, b_places: Inputs, alone: bool
) -> Iterator[Quantity]:
    x, y = _numbers(a_slot, a_places[:, 0]), _numbers(b_slot, b_places[:, 0])
    if a_slot.digits and b_slot.digits and a_slot.base == b_slot.base:
        base, whose = a_slot.base, "" if alone else f" of {a} and {b}"
        for power in range(min(a_slot.digits, b_slot.digits)):
            unit, place = base**power, _place(a_slot, power)
            column = place if place in _PLACES else f"{place} digits"
            yield Quantity(f"the {column}{whose} sum to", x // unit % base + y // unit % base)
            if power:
                carries = x % unit + y % unit >= unit
                into = f"carry into the {column}{whose}"
                yield Quantity("there is", carries, (f"no {into}", f"a {into}"))
    yield Quantity(f"{a} − {b} is", x - y)
    yield Quantity(f"{a} + {b} is", x + y)


def _has_sums(slot: Slot) -> bool:
    """Whether its values are numbers that NumPy can add. Any others count as words."""
    values = slot.values
    ends = (values[0], values[-1]) if isinstance(values, range) else values
    return is_numeric(slot) and max(map(abs, ends)) < MAX_NUMBER


def _numbers(slot: Slot, places: Inputs) -> NDArray[Any]:
    if isinstance(slot.values, range):
        return slot.values.start + slot.values.step * places
    return np.array(slot.values)[places]


def _where_present(places: Inputs, values: NDArray[Any]) -> NDArray[Any]:
    return np.where(places == PAD, np.nan, values) if (places == PAD).any() else values


def _is_short(places: Inputs) -> bool:
    return places.shape[1] <= 2 * _MOST_COLUMNS


def _place(slot: Slot, power: int) -> str:
    return _PLACES[power] if slot.base == 10 and power < len(_PLACES) else f"{slot.base}^{power}"
