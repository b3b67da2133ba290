"""The blocks that hold words, and those that arrange other blocks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pellucid.core.spreadsheet import Sheet
from pellucid.report.drawing import Drawn
from pellucid.report.page import Block

_NUMBERS = re.compile(r"([-+−±\d.,e%\s]|to|\(of|\))*")
"""Such as `1,024`, `0.91 to 0.95` or `0.5 ± 0.1 (of 3)`."""
_ONE_NUMBER = re.compile(r"[-+−]?(0|[1-9]\d{0,2}(,\d{3})+|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?")


@dataclass(repr=False)
class Prose(Block):
    """Paragraphs, split at blank lines. `code` and **bold** work; everything else stays text."""

    text: str
    template = "prose.html"


@dataclass(repr=False)
class Code(Block):
    """Python, shown as text."""

    text: str
    template = "code.html"


@dataclass(repr=False)
class Banner(Block):
    """A finding that the reader must not miss."""

    headline: str
    details: Sequence[str] = ()
    tone: Literal["good", "bad", "neutral"] = "neutral"
    template = "banner.html"


@dataclass(repr=False)
class Opening(Block):
    """The three plain sentences with which a report on a model begins."""

    right: str
    """Is the model right?"""
    how: str
    """How does it work?"""
    evidence: str
    """How do we know?"""
    template = "opening.html"


@dataclass(repr=False)
class Figures(Block):
    """A strip of headline numbers, by label."""

    values: Mapping[str, str]
    template = "figures.html"


@dataclass(repr=False)
class Table(Block):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    template = "table.html"

    def cells(self) -> list[list[str]]:
        return [[_text(value) for value in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        """Which columns to align on the right."""
        columns = zip(self.columns, *self.cells(), strict=True)
        return [all(_NUMBERS.fullmatch(cell) for cell in c[1:]) for c in columns]

    def sheet(self) -> Sheet:
        return Sheet(self.columns, ([_cell(value) for value in row] for row in self.rows))


@dataclass(repr=False)
class Section(Drawn):
    title: str
    blocks: Sequence[Block]
    template = "section.html"

    def children(self) -> Sequence[Block]:
        return self.blocks


@dataclass(repr=False)
class Row(Drawn):
    """Blocks side by side, which wrap on a narrow screen."""

    blocks: Sequence[Block]
    template = "row.html"

    def children(self) -> Sequence[Block]:
        return self.blocks


@dataclass(repr=False)
class Stepper(Drawn):
    """One labelled frame at a time: tabs for a few, a slider for many."""

    frames: Mapping[str, Block]
    template = "stepper.html"
    assets = ("stepper.js",)

    def children(self) -> Sequence[Block]:
        return list(self.frames.values())


def _cell(value: object) -> object:
    """A number that was put into words for the page is a number again in a spreadsheet."""
    if isinstance(value, str) and _ONE_NUMBER.fullmatch(value):
        plain = value.replace(",", "").replace("−", "-")
        return int(plain) if plain.lstrip("+-").isdecimal() else float(plain)
    return value if isinstance(value, int | float | None) else str(value)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value)
