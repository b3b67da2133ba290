"""The renderer: blocks in, one HTML file out, which needs no network."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import jinja2
from markupsafe import Markup, escape

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.seals import write_sealed
from pellucid.core.spreadsheet import Sheet

_ASSETS = Path(__file__).parent / "assets"


class Block:
    """Part of a report. A kind of block is a dataclass, a template, and any assets it needs."""

    template: ClassVar[str]
    """A file in `templates/`, which sees the block as `block`."""
    assets: ClassVar[tuple[str, ...]] = ()
    """Style sheets and scripts, in `assets/` or by full path, inlined once in any page with it."""

    def children(self) -> Sequence["Block"]:
        return ()

    def walk(self) -> Iterator["Block"]:
        yield self
        for child in self.children():
            yield from child.walk()

    def sheet(self) -> Sheet | None:
        """The numbers that a chart or a table shows."""
        return None

    def to_frame(self) -> Any:
        """Those numbers as a pandas `DataFrame`."""
        if (sheet := self.sheet()) is None:
            raise InputError("only one chart or table makes a data frame; pick one from .walk()")
        return sheet.to_frame()

    def __html__(self) -> str:
        return _templates().get_template(self.template).render(block=self)

    def _repr_html_(self) -> str:
        return Report("", blocks=[self])._repr_html_()


@dataclass(repr=False)
class Report:
    title: str
    subtitle: str = ""
    blocks: list[Block] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    """The measurements behind the prose, for programs."""

    def html(self) -> str:
        needed = (name for top in self.blocks for block in top.walk() for name in block.assets)
        names = dict.fromkeys(["page.css", "page.js", *needed])
        assets = {name: Markup(files.read_text(_ASSETS / name)) for name in names}
        return _templates().get_template("page.html").render(report=self, assets=assets)

    def save(self, path: str | Path) -> Path:
        write_sealed(Path(path), self.html())
        return Path(path)

    def _repr_html_(self) -> str:
        return framed(self.html())


def framed(html: str) -> str:
    """A page for a notebook, in a frame so that neither's styles reach the other."""
    style = "width:100%;height:480px;border:0"
    return f'<div><iframe title="Pellucid" style="{style}" srcdoc="{escape(html)}"></iframe></div>'


def _emphasis(text: str) -> Markup:
    """Escape the text, then honour `code` and **bold**."""
    safe = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))
    return Markup(re.sub(r"\*\*(.+?)\*\*", r"<strong>\1</strong>", safe))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pellucid.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["emphasis"] = _emphasis
    return environment
