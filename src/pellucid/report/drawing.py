"""What all charts share: their colours, their words, and how Matplotlib writes them."""

import io
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from markupsafe import Markup

from pellucid.core import files
from pellucid.core.errors import InputError, unknown
from pellucid.report.page import Block

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The light theme's colours. In a page each becomes its CSS variable, so a chart follows the theme.
COLOURS = {
    "ink": "#1c2430",
    "muted": "#5d6877",
    "line": "#dde2e9",
    "surface": "#ffffff",
    "series-0": "#2563c9",
    "series-1": "#d9611a",
    "series-2": "#16875a",
    "series-3": "#8a4fcf",
    "series-4": "#c2366b",
    "series-5": "#8a7410",
}
SERIES = [colour for name, colour in COLOURS.items() if name.startswith("series")]

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType. Many journals refuse the default, Type 3.
    "svg.hashsalt": "pellucid",
    "text.parse_math": False,
    "text.color": COLOURS["ink"],
    "axes.labelcolor": COLOURS["muted"],
    "axes.edgecolor": COLOURS["line"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": COLOURS["line"],
    "xtick.color": COLOURS["muted"],
    "ytick.color": COLOURS["muted"],
    "legend.frameon": False,
}
_LEAST_TEXT = 11
"""In pixels. A page never shrinks a drawing so far that its words are smaller."""
NARROW = 3.85
"""In inches: the width of a drawing that can be read on a phone, or in a third of a page."""
_SOMEWHAT_WIDER = 5.2
"""Up to this many inches, the narrow drawing serves on any screen."""
_MOST_IN_A_FIGURE = 256
_MOST_INCHES = 200
_STYLING = ("title", "x_label", "y_label", "value_label", "caption", "size")


class Drawing(NamedTuple):
    """A chart for a page, and the range of widths, in pixels, at which it can be shown."""

    svg: Markup
    least: int
    most: int


class Drawn(Block):
    """A chart, or a block that may hold some."""

    def save(self, path: str | Path, **styling: Any) -> Path:
        """Write this chart, or all the charts in this block, as one figure.

        Args:
            path: The file, whose suffix gives the format: `.svg`, `.pdf` or `.png`.
            styling: Any of `title`, `x_label`, `y_label`, `value_label` and `size`, as a chart has
                them. With several charts, the title and the size are the whole figure's.
        """
        return _save(self, Path(path).expanduser(), checked_styling(styling))


def checked_styling(styling: dict[str, Any]) -> dict[str, Any]:
    for name in styling:
        if name not in _STYLING:
            raise unknown("option of a chart", name, _STYLING)
    size = np.asarray(styling.get("size", (1, 1)))
    is_pair = size.shape == (2,) and np.issubdtype(size.dtype, np.number)
    if not (is_pair and (size > 0).all() and (size <= _MOST_INCHES).all()):
        raise InputError(
            f"a size is a width and a height of up to {_MOST_INCHES} inches, unlike "
            f"{styling['size']!r}; write size=(5.5, 3)"
        )
    return styling


@dataclass(repr=False)
class Chart(Drawn, ABC):
    """A figure that Matplotlib draws. A subclass that keeps to `COLOURS` suits both themes."""

    _: KW_ONLY
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    value_label: str = ""
    """What the numbers are, for a colour bar. The default is the title."""
    caption: str = ""
    size: tuple[float, float] = (4.8, 3.0)
    """In inches."""
    shaded: tuple[float, float] | None = None
    """A range of x to mark, such as the lengths that were trained on."""
    template = "chart.html"

    @abstractmethod
    def draw(self, axes: "Axes") -> None: ...

    def narrowed(self) -> "Chart | None":
        """The same chart, `NARROW` inches wide. None if that cannot be, so that it must scroll."""
        width, height = self.size
        return replace(self, size=(min(width, NARROW), min(height, 2.7)))

    def drawings(self) -> list[Drawing]:
        """One or two, widest first. A page shows the first that it has room for."""
        narrow = self.narrowed()
        is_wide = narrow is None or self.size[0] > _SOMEWHAT_WIDER
        return [chart.drawing() for chart in (self if is_wide else None, narrow) if chart]

    def drawing(self) -> Drawing:
        text = render([replace(self, title="")], "svg").decode()
        # Its style sheet would reach the whole page, and its metadata names web addresses.
        text = re.sub(r"<(metadata|style)\b.*?</\1>", "", text[text.index("<svg") :], flags=re.S)
        for name, colour in COLOURS.items():
            text = text.replace(f": {colour}", f": var(--{name})")
        fonts = re.findall(r'<text style="[^"]*?([\d.]+)px', text)
        smallest = min(map(float, fonts), default=_STYLE["font.size"])
        points = 72 * self.size[0]
        least = math.ceil(points * _LEAST_TEXT / smallest)
        return Drawing(Markup(text), least, max(least, round(1.5 * points)))


def _save(block: Block, path: Path, styling: dict[str, Any]) -> Path:
    charts = [part for part in block.walk() if isinstance(part, Chart)]
    if path.suffix.lower() not in (".svg", ".pdf", ".png"):
        raise InputError(f"cannot save a figure as {path.name}; use .svg, .pdf or .png")
    if not 1 <= len(charts) <= _MOST_IN_A_FIGURE:
        raise InputError(
            f"a figure holds from 1 to {_MOST_IN_A_FIGURE} charts, and this block has "
            f"{len(charts):,}; narrow it, or save it as a page with Report(title, blocks=[block])"
        )
    title = styling.pop("title", "") if len(charts) > 1 else ""
    size = styling.pop("size", None) if len(charts) > 1 else None
    charts = [replace(chart, **styling) for chart in charts]
    files.write_bytes(path, render(charts, path.suffix[1:].lower(), title, size))
    return path


def render(
    charts: Sequence[Chart], kind: str, title: str = "", size: tuple[float, float] | None = None
) -> bytes:
    """One figure: a row of up to four charts, or a grid of more."""
    import matplotlib  # Slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure

    across = max(min(len(charts), 4), math.isqrt(len(charts)))
    down = math.ceil(len(charts) / across)
    width, height = np.max([chart.size for chart in charts], axis=0)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(size or (across * width, down * height), layout="constrained")
        if title:
            figure.suptitle(title)
        for place, chart in enumerate(charts, 1):
            axes = figure.add_subplot(down, across, place)
            axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
            if chart.shaded:
                axes.axvspan(*chart.shaded, color=COLOURS["line"], alpha=0.6, linewidth=0, zorder=0)
            chart.draw(axes)
        buffer = io.BytesIO()
        undated = {"CreationDate": None} if kind == "pdf" else None  # Same figure, same bytes.
        figure.savefig(buffer, format=kind, transparent=True, dpi=200, metadata=undated)
    return buffer.getvalue()
