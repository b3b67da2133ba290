"""Inputs as people type them, or keep them in a file."""

import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import numpy as np

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.task import Inputs
from pellucid.tasks.layout import Layout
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
        self._letters = all(len(str(end)) == 1 for slot in slots for end in _extremes(slot))

    def parse(self, text: str) -> Inputs:
        """One input, as a row of codes."""
        return self.layout.from_values([self.value(text)])[0]

    def read(self, path: Path) -> dict[str, Inputs]:
        """An input a line, from a file or a folder of files, each by where it was found."""
        paths = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        found = dict(pair for file in paths if file.is_file() for pair in self._read_file(file))
        if not found:
            raise InputError(f"{path} holds no inputs; on each line write {self.layout}")
        return found

    def _read_file(self, path: Path) -> Iterator[tuple[str, Inputs]]:
        lines = [
            (f"{path}, line {number}", line)
            for number, line in enumerate(files.read_text(path).splitlines(), 1)
            if self._word.search(line) and not self._is_comment(line)
        ]
        order, start = self._top(lines)
        for origin, line in lines[start:]:
            try:
                yield origin, self.layout.from_values([self.value(line, order)])[0]
            except InputError as error:
                raise InputError(f"{origin}: {error}") from None

    def _top(self, lines: list[tuple[str, str]]) -> tuple[list[int] | None, int]:
        """Where each column is in a row, if a header says, and how many lines are not inputs."""
        titles = None
        for index, (origin, line) in enumerate(lines):
            words = self._word.findall(line)
            order, is_input = self._order(words, origin), self._is_input(line)
            numbering = [str(column) for column in range(len(self.layout.columns))]
            if is_input and index == 0 and numbering[1:] and line == ",".join(numbering):
                raise InputError(
                    f"{origin}: {line} could be an input or the columns' numbers; remove it, or "
                    "put a title above it"
                )
            if is_input and order:
                raise InputError(
                    f"{origin}: {line} could be an input or a header; put # before a header, or "
                    "another input above this one"
                )
            if order:
                return order, index + 1
            if titles is None and not self._is_title(words):
                titles = index
            if is_input:
                break
        return None, len(lines) if titles is None else titles

    def _order(self, words: list[str], origin: str) -> list[int] | None:
        """If the words are the columns' names, the place of each column among them."""
        given = [_plain(word) for word in words]
        names = [_plain(name) for name, _ in self.layout.columns]
        if len(given) != len(names):
            return None
        if sorted(given) == sorted(names):
            return [given.index(name) for name in names] if given != names else [*range(len(names))]
        pairs = zip(given, names, strict=True)
        moved = [word for word, name in pairs if word != name and word in names]
        if moved and not self._is_input(" ".join(words)):
            raise InputError(
                f"{origin}: this header has {moved[0]} in another column, and does not name all "
                f"the others; call them {', '.join(name for name, _ in self.layout.columns)}"
            )
        return None

    def _is_comment(self, line: str) -> bool:
        return line.lstrip().startswith("# ") and not self._is_value("#")

    def _is_input(self, line: str) -> bool:
        try:
            self.parse(line)
        except InputError:
            return False
        return True

    def _is_title(self, words: list[str]) -> bool:
        """Whether a line above the first input is too unlike one to be one with a slip in it."""
        words, columns = self._spread(words), self.layout.columns
        if not words or _number(words[0]) is not None:
            return not words
        values = sum(map(self._is_value, words))
        if len(words) == len(columns):
            # Words can be told from numbers, but not from other words that are mistyped.
            return not values and any(_is_numeric(slot) for _, slot in columns)
        letters = "".join(words) if self._letters else ""
        if 2 * sum(map(self._is_value, letters)) > len(letters):
            return False
        return not self._is_value(words[0]) and 2 * values < len(columns)

    def _is_value(self, word: str) -> bool:
        return any(self._value(slot, word) is not None for slot in self.layout.inputs.values())

    def _spread(self, words: list[str]) -> list[str]:
        """Without the layout's own tokens, and with letters that were run together set apart."""
        words = [word for word in words if word.lower() not in self._markers]
        letters = [letter for letter in "".join(words) if letter.lower() not in self._markers]
        return letters if self._letters and len(letters) == len(self.layout.columns) else words

    def value(self, text: str, order: list[int] | None = None) -> Any:
        """One input in the task's own values. `order` is where each column is in the text."""
        if self._gap.search(text):
            raise InputError("a value is missing between two separators")
        words, columns = self._spread(self._word.findall(text)), self.layout.columns
        if len(words) != len(columns):
            raise InputError(
                f"an input has {len(columns)} values, not {len(words)}; give {self.layout}"
            )
        values = []
        words = [words[place] for place in order] if order else words
        for word, (name, slot) in zip(words, columns, strict=True):
            if (value := self._value(slot, word)) is None:
                raise InputError(f"{name} cannot be {word[:20]}; give {self.layout}")
            values.append(value)
        cut = self.layout.cut(np.array([values], object))
        parts = [own[0].tolist() if slot.length else own[0, 0] for _, slot, own in cut]
        return parts if len(parts) > 1 else parts[0]

    def _value(self, slot: Slot, word: str) -> Any:
        labels = self._labels[id(slot)]
        for key in (word, word.lower()):
            if key in labels:
                return labels[key]
        number = _number(word)
        return number if number is not None and _holds(slot, number) else None


def _labels(slot: Slot) -> dict[str, Any]:
    """Its values by label, and in lower case too unless case tells two of them apart."""
    if isinstance(slot.values, range):
        return {}
    exact = {str(value): value for value in slot.values}
    lower = {label.lower(): value for label, value in exact.items()}
    return exact | lower if len(lower) == len(exact) else exact


def _plain(name: str) -> str:
    """`xs[0]`, `xs_0` and `XS0` are one name."""
    return re.sub(r"[\W_]", "", name.lower())


def _is_numeric(slot: Slot) -> bool:
    return all(type(value) in (int, float) for value in _extremes(slot))


def _extremes(slot: Slot) -> Any:
    return (slot.values[0], slot.values[-1]) if isinstance(slot.values, range) else slot.values


def _holds(slot: Slot, number: float) -> bool:
    # A range is searched one by one for anything but an integer.
    return (isinstance(number, int) or not isinstance(slot.values, range)) and number in slot.values


def _number(word: str) -> int | float | None:
    try:
        number = Decimal(word)
    except InvalidOperation:
        return None
    if not number.is_finite() or number.adjusted() > 100:
        return None
    return int(number) if number == int(number) else float(number)
