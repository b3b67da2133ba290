"""The header of a file of inputs, which says what each column holds."""

import csv
import re
from dataclasses import dataclass
from typing import Any, Self

from pellucid.core.errors import InputError
from pellucid.tasks.layout import Layout
from pellucid.tasks.reading import Reader


@dataclass(frozen=True)
class Header:
    """It names every input: a list as `xs`, or as `xs_0`, `xs_1` and so on."""

    reader: Reader
    delimiter: str
    count: int
    """How many columns it has. Those that name no input are passed over."""
    columns: list[list[int]]
    """Each slot's."""

    @classmethod
    def of(cls, reader: Reader, line: str) -> Self | None:
        """None if the line does not name every input."""
        delimiter = _delimiter(reader, line)
        for names in (_cells(line, delimiter), reader.spread(reader.words(line))):
            columns = _columns(reader.layout, names)
            taken = [column for own in columns for column in own]
            # Only cells can hold a column that is no input's. Among words, that would be a title.
            is_plain = bool(delimiter) or len(taken) == len(names)
            if all(columns) and len(set(taken)) == len(taken) and is_plain:
                return cls(reader, delimiter, len(names), columns)
            delimiter = ""
        return None

    def read(self, line: str) -> Any:
        """The input in a row."""
        cells = _cells(line, self.delimiter)
        has_others = self.count > sum(map(len, self.columns))
        fewest = 0 if has_others or self.reader.layout.varying else self.count
        if self.delimiter and fewest <= len(cells) <= self.count:
            cells += [""] * (self.count - len(cells))
            texts = (self.delimiter.join(cells[column] for column in own) for own in self.columns)
            return self.reader.value(*texts)
        if has_others:
            raise InputError(
                f"this row has {len(cells)} columns, and the header has {self.count}; put any "
                "list in quotes"
            )
        return self.reader.value(line, order=self._order)

    @property
    def _order(self) -> list[int]:
        """As `Reader.value` takes it."""
        layout = self.reader.layout
        if layout.varying:
            keys = [(own[0], 0) for own in self.columns]
        else:
            both = zip(self.columns, layout.inputs.values(), strict=True)
            keys = [(own[i % len(own)], i) for own, slot in both for i in range(slot.width)]
        place = {key: place for place, key in enumerate(sorted(keys))}
        return [place[key] for key in keys]


def require_harmless(reader: Reader, line: str, below: str) -> None:
    """Refuse a header that does not name every input, if the rows under it could be misread."""
    layout, delimiter = reader.layout, _delimiter(reader, line)
    mend = f"call them {', '.join(layout.inputs)}"
    given = list(map(_plain, reader.words(line)))
    for columns in (layout.inputs, [name for name, _ in layout.columns]):
        names = list(map(_plain, columns))
        pairs = zip(given, names, strict=True) if len(given) == len(names) else ()
        if moved := [word for word, name in pairs if word != name and word in names]:
            raise InputError(
                f"this header has {moved[0]} in another column, and does not name all the others; "
                + mend
            )
    # A list that varies would take in the values of any other column.
    cells = _cells(line, delimiter)
    is_header = len(cells) > 1 and line.count(delimiter) <= below.count(delimiter)
    kinds = {_plain(cell).rstrip("0123456789") for cell in cells}
    if layout.varying and is_header and len(kinds) > len(layout.inputs):
        raise InputError(f"it is not clear which of this header's columns hold the inputs; {mend}")


def _columns(layout: Layout, names: list[str]) -> list[list[int]]:
    """For each slot, the columns that are named after it, in the order of their numbers."""
    plain, found = list(map(_plain, names)), []
    for name, slot in layout.inputs.items():
        whole = [column for column, given in enumerate(names) if given.strip() == name]
        whole = whole or [column for column, given in enumerate(plain) if given == _plain(name)]
        parts = (re.fullmatch(rf"{re.escape(_plain(name))}(\d+)", given) for given in plain)
        numbered = sorted((int(part[1]), column) for column, part in enumerate(parts) if part)
        if len(whole) != 1 and slot.length and (slot.varies or len(numbered) == slot.width):
            found.append([column for _, column in numbered])
        else:
            found.append(whole if len(whole) == 1 else [])
    return found


def _delimiter(reader: Reader, line: str) -> str:
    return next((sign for sign in "\t;,|" if sign in line and reader.separates(sign)), "")


def _cells(line: str, delimiter: str) -> list[str]:
    """Without any empty ones at the end."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter or "\t", skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"this line cannot be read as a row of a table ({error})") from None
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _plain(name: str) -> str:
    """`xs_0` and `XS0` are one name."""
    return re.sub(r"[\W_]", "", name.lower())
