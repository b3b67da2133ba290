"""Blocks that draw numbers. Each can also be saved as SVG or PDF, for a paper."""

import io
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from pellucid.core import files
from pellucid.core.errors import InputError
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
_DASHES = ("-", "--", ":", "-.")
STYLES = len(SERIES) * len(_DASHES)
"""How many lines can be told apart."""
_WIDEST_ON_A_PHONE = 5.2
"""In inches. A wider chart scrolls sideways, where shrinking would make its words too small."""
_LEAST_PIXELS_PER_INCH = 70
_MOST_IN_A_FIGURE = 256


class Drawn(Block):
    """A chart, or a block that may hold some."""

    def save(self, path: str | Path) -> Path:
        """Write this chart, or all the charts in this block, as one figure.

        Args:
            path: The file, whose suffix gives the format: `.svg`, `.pdf` or `.png`.
        """
        return _save(self, Path(path))


@dataclass(repr=False)
class Chart(Drawn, ABC):
    """A figure that Matplotlib draws. A subclass that keeps to `COLOURS` suits both themes."""

    _: KW_ONLY
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    caption: str = ""
    size: tuple[float, float] = (4.8, 3.0)
    """In inches."""
    shaded: tuple[float, float] | None = None
    """A range of x to mark, such as the lengths that were trained on."""
    template = "chart.html"

    @abstractmethod
    def draw(self, axes: "Axes") -> None: ...

    def svg(self) -> Markup:
        text = _render([replace(self, title="")], "svg").decode()
        # Its style sheet would reach the whole page, and its metadata names web addresses.
        text = re.sub(r"<(metadata|style)\b.*?</\1>", "", text[text.index("<svg") :], flags=re.S)
        for name, colour in COLOURS.items():
            text = text.replace(f": {colour}", f": var(--{name})")
        if self.size[0] > _WIDEST_ON_A_PHONE:
            least = f"min-width: {self.size[0] * _LEAST_PIXELS_PER_INCH:.0f}px"
            text = f'<div class="scroll"><div style="{least}">{text}</div></div>'
        return Markup(text)


def _save(block: Block, path: Path) -> Path:
    charts = [part for part in block.walk() if isinstance(part, Chart)]
    if path.suffix.lower() not in (".svg", ".pdf", ".png"):
        raise InputError(f"cannot save a figure as {path.name}; use .svg, .pdf or .png")
    if not 1 <= len(charts) <= _MOST_IN_A_FIGURE:
        raise InputError(
            f"a figure holds from 1 to {_MOST_IN_A_FIGURE} charts, and this block has "
            f"{len(charts):,}; narrow it, or save it as a page with Report(title, blocks=[block])"
        )
    files.write_bytes(path, _render(charts, path.suffix[1:].lower()))
    return path


def _render(charts: Sequence[Chart], kind: str) -> bytes:
    """One figure: a row of up to four charts, or a grid of more."""
    import matplotlib  # Slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure

    across = max(min(len(charts), 4), math.isqrt(len(charts)))
    down = math.ceil(len(charts) / across)
    width, height = np.max([chart.size for chart in charts], axis=0)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((across * width, down * height), layout="constrained")
        for place, chart in enumerate(charts, 1):
            axes = figure.add_subplot(down, across, place)
            axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
            if chart.shaded:
                axes.axvspan(*chart.shaded, color=COLOURS["line"], alpha=0.6, linewidth=0, zorder=0)
            chart.draw(axes)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, transparent=True, dpi=200)
    return buffer.getvalue()


@dataclass(repr=False)
class Curve(Chart):
    """Named lines over one list of x values."""

    x: ArrayLike
    lines: Mapping[str, ArrayLike]
    log_x: bool = False
    log_y: bool = False

    def draw(self, axes: "Axes") -> None:
        marker = "o" if np.size(self.x) <= 16 else None
        for index, (name, y) in enumerate(self.lines.items()):
            axes.plot(self.x, y, label=name, marker=marker, markersize=3.5, **_line_style(index))
        if np.issubdtype(np.asarray(self.x).dtype, np.integer):  # There is no layer 2.5.
            axes.locator_params("x", integer=True)
        _scale(axes, self.log_x, self.log_y)
        if len(self.lines) > 1:
            axes.legend()


class Band(NamedTuple):
    """A line, and the range around it."""

    x: ArrayLike
    y: ArrayLike
    low: ArrayLike
    high: ArrayLike


@dataclass(repr=False)
class Bands(Chart):
    """Named lines, each over its own x values. The legend goes below, and adds to the height."""

    lines: Mapping[str, Band | None]
    """None keeps a name's colour free, so that several charts can share their colours."""
    log_x: bool = False
    log_y: bool = False

    def draw(self, axes: "Axes") -> None:
        drawn, names = [], []
        for index, (name, band) in enumerate(self.lines.items()):
            if band:
                style, marker = _line_style(index), "o" if np.size(band.x) <= 16 else None
                drawn += axes.plot(band.x, band.y, marker=marker, markersize=3.5, **style)
                axes.fill_between(
                    band.x, band.low, band.high, color=style["color"], alpha=0.15, linewidth=0
                )
                names.append(textwrap.fill(name, 52))
        _scale(axes, self.log_x, self.log_y)
        axes.xaxis.set_major_formatter(lambda x, _: _short(x))
        if len(self.lines) > 1 and (figure := axes.figure.figure):
            columns = 2 if max(map(len, names)) <= 22 else 1
            rows = math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
            figure.set_figheight(self.size[1] + 0.2 * rows)
            # Made blank and named afterwards, since Matplotlib may drop a name like `_a`.
            legend = figure.legend(
                drawn, [""] * len(drawn), loc="outside lower left", ncols=columns
            )
            for text, name in zip(legend.get_texts(), names, strict=True):
                text.set_text(name)


def _line_style(index: int) -> dict[str, Any]:
    dashes, colour = divmod(index % STYLES, len(SERIES))
    return {"color": SERIES[colour], "linestyle": _DASHES[dashes]}


def _scale(axes: "Axes", log_x: bool, log_y: bool) -> None:
    for logarithmic, set_scale, axis in (
        (log_x, axes.set_xscale, axes.xaxis),
        (log_y, axes.set_yscale, axes.yaxis),
    ):
        if logarithmic:
            set_scale("log")
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    axes.grid(axis="y")


def _short(x: float) -> str:
    size, suffix = (1e6, "M") if x >= 1e6 else (1e3, "k") if x >= 1e3 else (1, "")
    return f"{x / size:g}{suffix}"


@dataclass(repr=False)
class Bars(Chart):
    """Named series of bars over shared labels."""

    labels: Sequence[str]
    series: Mapping[str, ArrayLike]

    def draw(self, axes: "Axes") -> None:
        places, width = np.arange(len(self.labels)), 0.8 / len(self.series)
        for index, (name, heights) in enumerate(self.series.items()):
            centres = places - 0.4 + (index + 0.5) * width
            axes.bar(centres, heights, width, label=name, color=SERIES[index % len(SERIES)])
        crowded = len(self.labels) * max(map(len, self.labels)) > 11 * self.size[0]
        axes.set_xticks(places, self.labels, rotation=90 if crowded else 0)
        axes.grid(axis="y")
        if len(self.series) > 1:
            axes.legend()


@dataclass(repr=False)
class Heatmap(Chart):
    """A matrix whose cells show their values on hover. NaN is blank; negative is another colour."""

    values: ArrayLike
    rows: Sequence[str]
    columns: Sequence[str]
    limit: float | None = None
    """The magnitude that gets the full colour: by default, the largest."""
    shades: ArrayLike | None = None
    """What to colour by, if not the values themselves."""
    template = "heatmap.html"
    assets = ("heatmap.css", "heatmap.js")

    def strengths(self) -> np.ndarray:
        """Each cell's colour, from -1 to 1."""
        shades = np.asarray(self.values if self.shades is None else self.shades, float)
        limit = self.limit or np.abs(shades[np.isfinite(shades)]).max(initial=0) or 1
        return np.clip(shades / limit, -1, 1)

    def data(self) -> dict[str, Any]:
        def listed(matrix: np.ndarray, digits: int) -> list[list[float | None]]:
            return [
                [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in row]
                for row in matrix.tolist()
            ]

        values = np.asarray(self.values, float)
        whole = np.array_equal(values, values.round(), equal_nan=True)
        return {
            "values": listed(values, 15 if whole else 4),
            "strengths": listed(self.strengths().round(2), 2),
            "rows": list(self.rows),
            "columns": list(self.columns),
            "axes": [self.y_label, self.x_label],
        }

    def draw(self, axes: "Axes") -> None:
        from matplotlib.colors import LinearSegmentedColormap

        ramp = LinearSegmentedColormap.from_list("", [SERIES[1], COLOURS["surface"], SERIES[0]])
        plain = self.shades is None
        shown = np.asarray(self.values, float) if plain else self.strengths()
        limit = (plain and self.limit) or np.abs(np.nan_to_num(shown)).max() or 1
        image = axes.imshow(shown, cmap=ramp, vmin=-limit, vmax=limit, aspect="auto")
        if plain:
            axes.figure.colorbar(image).ax.set_ylim(min(0, np.nanmin(shown)), limit)
        for axis, labels, turn in ((axes.xaxis, self.columns, 90), (axes.yaxis, self.rows, 0)):
            every = math.ceil(len(labels) / 20)
            axis.set_ticks(range(0, len(labels), every), list(labels)[::every], rotation=turn)
