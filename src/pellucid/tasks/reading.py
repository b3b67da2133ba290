"""Inputs as people type them."""

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any

from pellucid.core.errors import InputError
from pellucid.tasks.layout import Layout, brief
from pellucid.tasks.slots import Slot

_PUNCTUATION = ",;|[]()\"'"


class Reader:
    """Takes `12 30`, `12,30`, `[12, 30]` and `12+30=` alike, and `(())` for `( ( ) )`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        slots = layout.inputs.values()
        self._labels = {id(slot): _labels(slot) for slot in slots}
        markers = [*layout.markers, *(slot.separator for slot in slots if slot.separator)]
        symbols = {x for slot in slots for x in slot.symbols if x != slot.separator}
        signs = {marker for marker in markers if re.fullmatch(r"[^\w.-]", marker)}
        separators = {*_PUNCTUATION, *signs} - set("".join(symbols))
        self._word = re.compile(rf"[^\s{re.escape(''.join(separators))}]+")
        self._gap = re.compile(r'[\w"][,;\t] *[,;\t][\s,;"]*\w')
        self._markers = {marker.lower() for marker in markers if marker not in symbols}
        self._breaks = [marker for marker in layout.markers if marker not in symbols]
        self.letters = all(map(_has_letters, slots))
        """Whether every value is one character, so that they may be run together."""

    def value(self, *texts: str, order: list[int] | None = None) -> Any:
        """One input in the task's own values. A list that varies may have any length.

        Args:
            texts: The input as one text, as its words, or as a text for each slot.
            order: Where each column is in the text, if a header gave another order.
        """
        if self._gap.search(" ".join(texts)):
            raise InputError("a value is missing between two separators")
        cut = self._cut_varying if self.layout.varying else self._cut_fixed
        parts = []
        for (name, slot), words in zip(self.layout.inputs.items(), cut(texts, order), strict=True):
            values = [self._value(slot, word) for word in words]
            if None in values:
                column = values.index(None)
                name += f"[{column}]" if slot.length else ""
                raise InputError(f"{name} cannot be {words[column][:20]}; give {self.layout}")
            counted = slot.varies or len(values) == slot.width
            if not counted or (slot.distinct and len(set(values)) < len(values)):
                raise InputError(f"{name} cannot be {brief(values)}; give {self.layout}")
            parts.append(values if slot.length else values[0])
        return parts if len(parts) > 1 else parts[0]

    def fits(self, value: Any) -> bool:
        """Whether an input's lists have lengths that the task has."""
        slots = self.layout.inputs.values()
        parts = zip(slots, value if len(slots) > 1 else [value], strict=True)
        return all(len(part) in slot.lengths for slot, part in parts if slot.varies)

    def words(self, text: str) -> list[str]:
        return self._word.findall(text)

    def spread(self, words: list[str]) -> list[str]:
        """Without the layout's own tokens, and with letters that were run together set apart."""
        words = [word for word in words if word.lower() not in self._markers]
        letters = [letter for letter in "".join(words) if letter.lower() not in self._markers]
        fills = not self.layout.varying and len(letters) == len(self.layout.columns)
        return letters if self.letters and fills else words

    def is_value(self, word: str) -> bool:
        return any(self._value(slot, word) is not None for slot in self.layout.inputs.values())

    def _cut_fixed(self, texts: Sequence[str], order: list[int] | None) -> list[list[str]]:
        """Each slot's words."""
        words, count = self.spread(self.words(" ".join(texts))), len(self.layout.columns)
        if len(words) != count:
            raise InputError(f"an input has {count} values, not {len(words)}; give {self.layout}")
        rest = iter([words[place] for place in order] if order else words)
        return [list(islice(rest, slot.width)) for slot in self.layout.inputs.values()]

    def _cut_varying(self, texts: Sequence[str], order: list[int] | None) -> list[list[str]]:
        slots = list(self.layout.inputs.values())
        places = order or range(len(slots))
        if len(self.layout.varying) > 1:
            pieces = texts if len(texts) == len(slots) else self._pieces(" ".join(texts))
            groups = [self.spread(self.words(piece)) for piece in pieces]
        else:  # The one list that varies has the words that the other slots leave.
            words = self.spread(self.words(" ".join(texts)))
            spare = max(0, len(words) - sum(slot.width for slot in slots if not slot.varies))
            rest, typed = iter(words), [slots[places.index(place)] for place in range(len(slots))]
            groups = [list(islice(rest, spare if slot.varies else slot.width)) for slot in typed]
        groups = [groups[place] for place in places]
        for slot, group in zip(slots, groups, strict=True):
            if slot.length and len(group) == 1 and _has_letters(slot):
                group[:] = group[0]
        return groups

    def _pieces(self, text: str) -> list[str]:
        """A text for each slot, cut at the strongest kind of break that gives as many."""
        marks = [re.escape(x) if len(x) == 1 else rf"\b{re.escape(x)}\b" for x in self._breaks]
        closing = [rf"(?<={re.escape(sign)})" for sign in "])" if not self.is_value(sign)]
        for breaks in (marks, closing, [r"[|;\t]"], ['" *,'], [","], [r"\s"]):
            pieces = re.split("|".join(breaks) or "$", text, flags=re.I)
            pieces = [piece for piece in pieces if self.spread(self.words(piece)) or "[]" in piece]
            if len(pieces) == len(self.layout.inputs):
                return pieces
        raise InputError(f"it is not clear where each list ends; put each in [ ]: {self.layout}")

    def _value(self, slot: Slot, word: str) -> Any:
        labels = self._labels[id(slot)]
        for key in (word, word.lower()):
            if key in labels:
                return labels[key]
        number = number_in(word)
        return number if number is not None and _holds(slot, number) else None


def _labels(slot: Slot) -> dict[str, Any]:
    """Its values by label, and in lower case too unless case tells two of them apart."""
    if isinstance(slot.values, range):
        return {}
    exact = {str(value): value for value in slot.values}
    lower = {label.lower(): value for label, value in exact.items()}
    return exact | lower if len(lower) == len(exact) else exact


def _has_letters(slot: Slot) -> bool:
    return all(len(str(end)) == 1 for end in _extremes(slot))


def is_numeric(slot: Slot) -> bool:
    return all(type(value) in (int, float) for value in _extremes(slot))


def _extremes(slot: Slot) -> Any:
    return (slot.values[0], slot.values[-1]) if isinstance(slot.values, range) else slot.values


def _holds(slot: Slot, number: float) -> bool:
    # A range is searched one by one for anything but an integer.
    return (isinstance(number, int) or not isinstance(slot.values, range)) and number in slot.values


def number_in(word: str) -> int | float | None:
    try:
        number = Decimal(word)
    except InvalidOperation:
        return None
    if not number.is_finite() or number.adjusted() > 100:
        return None
    return int(number) if number == int(number) else float(number)
