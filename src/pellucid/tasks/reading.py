"""Inputs as people type them."""

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

from pellucid.core.errors import InputError
from pellucid.tasks.layout import Layout, brief
from pellucid.tasks.slots import Slot

_PUNCTUATION = ",;|[]()\"'"
_GAP = re.compile(r'[\w"][,;\t] *[,;\t][\s,;"]*\w')
EMPTY_LIST = re.compile(r"\[\s*\]")


class Reader:
    """Takes `12 30`, `12,30`, `[12, 30]` and `12+30=` alike, and `(())` for `( ( ) )`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._slots = slots = list(layout.inputs.values())
        symbols = {x for slot in slots for x in slot.symbols if x != slot.separator}
        markers = {*layout.markers, *(slot.separator for slot in slots if slot.separator)} - symbols
        signs = {marker for marker in markers if re.fullmatch(r"[^\w.-]", marker)}
        self._separators = {*_PUNCTUATION, *signs} - set("".join(symbols))
        self._word = re.compile(rf"[^\s{re.escape(''.join(self._separators))}]+")
        # Letter case counts only where it tells one of the layout's words from a value.
        self._minds_case = bool({x.lower() for x in markers} & {x.lower() for x in symbols})
        self._markers = set(map(self._folded, markers))
        self._labels = {id(slot): self._labels_of(slot) for slot in slots}
        self.letters = all(map(has_letters, slots))
        """Whether every value is one character, so that they may be run together."""

    def value(self, *texts: str, order: list[int] | None = None) -> Any:
        """One input in the task's own values. A list that varies may have any length.

        Args:
            texts: The input as one text, as its words, or as a text for each slot.
            order: Where each column is in the text, if a header gave another order. In a task
                with a list that varies, a whole slot is one column.
        """
        if self.layout.varying and len(texts) == 1 and texts[0].count("\t") == len(self._slots) - 1:
            texts = tuple(texts[0].split("\t"))
        if _GAP.search(" ".join(texts)):
            raise InputError("a value is missing between two separators")
        cut = self._cut_varying if self.layout.varying else self._cut_fixed
        named = zip(self.layout.inputs.items(), cut(texts, order), strict=True)
        parts = [self._filling(name, slot, words) for (name, slot), words in named]
        return parts if len(parts) > 1 else parts[0]

    def fits(self, value: Any) -> bool:
        """Whether an input's lists have lengths that the task has."""
        parts = zip(self._slots, value if len(self._slots) > 1 else [value], strict=True)
        return all(len(part) in slot.lengths for slot, part in parts if slot.varies)

    def words(self, text: str) -> list[str]:
        return self._word.findall(text)

    def spread(self, words: list[str]) -> list[str]:
        """Without the layout's own tokens, and with letters that were run together set apart."""
        words = [word for word in words if not self._is_marker(word)]
        letters = [letter for letter in "".join(words) if not self._is_marker(letter)]
        fills = not self.layout.varying and len(letters) == len(self.layout.columns)
        return letters if self.letters and fills else words

    def is_value(self, word: str) -> bool:
        return any(self._value(slot, word) is not None for slot in self._slots)

    def separates(self, sign: str) -> bool:
        """Whether a character stands between values, and is no part of any."""
        return sign.isspace() or sign in self._separators

    # Cutting a text into each slot's words

    def _cut_fixed(self, texts: Sequence[str], order: list[int] | None) -> list[list[str]]:
        words, count = self._unmarked(" ".join(texts)), len(self.layout.columns)
        if len(words) != count:
            raise InputError(f"an input has {count} values, not {len(words)}; give {self.layout}")
        if len(self._slots) > 1 and not order:
            self._require_widths(texts)
        rest = iter([words[place] for place in order] if order else words)
        return [list(islice(rest, slot.width)) for slot in self._slots]

    def _require_widths(self, texts: Sequence[str]) -> None:
        """Where the text sets each slot apart, no slot may borrow a value from the next."""
        marked = self._split(" ".join(texts), [*self._between, *self._brackets, "\t"])
        for pieces in (texts, marked):
            groups = [words for words in map(self._unmarked, pieces) if words]
            if len(groups) == len(self._slots):
                for (name, slot), words in zip(self.layout.inputs.items(), groups, strict=True):
                    if slot.width not in (len(words), len("".join(words)) if self.letters else 0):
                        raise self._refusal(name, " ".join(words))

    def _cut_varying(self, texts: Sequence[str], order: list[int] | None) -> list[list[str]]:
        places = order or range(len(self._slots))
        is_marked = any(self._is_marker(text.strip()) for text in texts)
        if len(texts) == len(self._slots) > 1 and not is_marked:
            groups = list(map(self._unmarked, texts))
        elif len(self.layout.varying) > 1:
            groups = list(map(self._unmarked, self._pieces(" ".join(texts))))
        else:
            typed = [self._slots[places.index(place)] for place in range(len(self._slots))]
            groups = self._around_the_list(" ".join(texts), typed)
        groups = [groups[place] for place in places]
        for slot, group in zip(self._slots, groups, strict=True):
            if slot.length and len(group) == 1 and has_letters(slot):
                group[:] = group[0]
        return groups

    def _around_the_list(self, text: str, slots: list[Slot]) -> list[list[str]]:
        """The one list that varies has the words that the other slots leave.

        No count can show a value too many or too few, so the signs between its values must.
        """
        first, may_be_empty = text.lstrip()[:1], slots[0].varies and len(slots) > 1
        if first in (",", ";") and self.separates(first) and not may_be_empty:
            raise InputError("a value is missing before the first separator")
        text = re.sub(rf"""(["'])({self._word.pattern})\1""", self._unquoted, text)
        found = [word for word in self._word.finditer(text) if not self._is_marker(word[0])]
        spare = max(0, len(found) - sum(slot.width for slot in slots if not slot.varies))
        rest, groups = iter(found), []
        for slot in slots:
            own = list(islice(rest, spare if slot.varies else slot.width))
            signs = {re.sub(r"[^\S\t]", "", text[a.end() : b.start()]) for a, b in pairwise(own)}
            if slot.varies and (len(signs) > 1 or any(x.strip('[]"') != x for x in signs)):
                raise InputError(
                    f"{text[own[0].start() : own[-1].end()][:40]} is not one list, as its values "
                    f"are not all set apart alike; give {self.layout}, and nothing else"
                )
            groups.append([word[0] for word in own])
        return groups

    def _unquoted(self, quoted: re.Match[str]) -> str:
        return quoted[2] if self.separates(quoted[1]) else quoted[0]

    def _pieces(self, text: str) -> list[str]:
        """A text for each slot, cut at the strongest kind of break that gives as many."""
        # Between two breaks that part slots, nothing at all is an empty list.
        kinds = [(self._between, True), (self._brackets, False)]
        if len(self._split(text, self._brackets)) == 1:
            signs = [re.escape(sign) for sign in "|;\t" if self.separates(sign)]
            commas = ['" *,', ', *"', ","] if self.separates(",") else []
            kinds += [(signs, True), *(([comma], True) for comma in commas), ([r"\s"], False)]
        for breaks, keeps_empty in kinds:
            pieces = self._split(text, breaks)
            if not (keeps_empty and len(pieces) == len(self._slots)):
                pieces = [x for x in pieces if self._unmarked(x) or EMPTY_LIST.search(x)]
            if len(pieces) == len(self._slots):
                return pieces
        raise InputError(f"it is not clear where each list ends; put each in [ ]: {self.layout}")

    def _split(self, text: str, breaks: list[str]) -> list[str]:
        flags = re.NOFLAG if self._minds_case else re.IGNORECASE
        return re.split("|".join(breaks), text, flags=flags) if breaks else [text]

    @cached_property
    def _between(self) -> list[str]:
        """A pattern for each of the layout's words that stand between two inputs."""
        words = self.layout.prompt_words
        places = [place for place, word in enumerate(words) if word in self.layout.inputs]
        inner = {*words[places[0] : places[-1]]} - {*self.layout.inputs}
        return [
            re.escape(word) if self.separates(word) else rf"(?<![\w.-]){re.escape(word)}(?![\w.-])"
            for word in sorted(inner - {slot.separator for slot in self._slots})
            if self._is_marker(word)
        ]

    @cached_property
    def _brackets(self) -> list[str]:
        """Patterns for the places before an opening bracket and after a closing one."""
        places = {"[": r"(?=\[)", "]": r"(?<=\])", "(": r"(?=\()", ")": r"(?<=\))"}
        return [place for sign, place in places.items() if self.separates(sign)]

    # Words and values

    def _unmarked(self, text: str) -> list[str]:
        return self.spread(self.words(text))

    def _is_marker(self, word: str) -> bool:
        return self._folded(word) in self._markers

    def _folded(self, word: str) -> str:
        return word if self._minds_case else word.lower()

    def _filling(self, name: str, slot: Slot, words: list[str]) -> Any:
        """What the words put in a slot."""
        values = [self._value(slot, word) for word in words]
        if None in values:
            column = values.index(None)
            raise self._refusal(f"{name}[{column}]" if slot.length else name, words[column][:20])
        if not values and 0 not in slot.lengths:
            raise self._refusal(name, "empty")
        counted = slot.varies or len(values) == slot.width
        if not counted or (slot.distinct and len(set(values)) < len(values)):
            raise self._refusal(name, brief(values))
        return values if slot.length else values[0]

    def _refusal(self, name: str, typed: str) -> InputError:
        return InputError(f"{name} cannot be {typed}; give {self.layout}")

    def _value(self, slot: Slot, word: str) -> Any:
        labels = self._labels[id(slot)]
        for key in (word, self._folded(word)):
            if key in labels:
                return labels[key]
        number = number_in(word)
        return number if number is not None and _holds(slot, number) else None

    def _labels_of(self, slot: Slot) -> dict[str, Any]:
        """Its values by label, and in lower case too unless case tells two of them apart."""
        if isinstance(slot.values, range):
            return {}
        exact = {str(value): value for value in slot.values}
        lower = {self._folded(label): value for label, value in exact.items()}
        return exact | lower if len(lower) == len(exact) else exact


def has_letters(slot: Slot) -> bool:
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
