"""Blocks that draw numbers. Each can also be saved as SVG or PDF, for a paper."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pellucid.core.spreadsheet import Sheet
from pellucid.report.drawing import COLOURS, NARROW, SERIES, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_DASHES = ("-", "--", ":", "-.")
STYLES = len(SERIES) * len(_DASHES)
"""How many lines can be told apart."""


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
            axes.locator_params("x", integer=True, nbins=round(1.4 * self.size[0]))
        _scale(axes, self.log_x, self.log_y)
        if len(self.lines) > 1:
            axes.legend()

    def sheet(self) -> Sheet:
        return _side_by_side(self.x_label, self.x, self.lines)


def _side_by_side(name: str, shared: ArrayLike, series: Mapping[str, ArrayLike]) -> Sheet:
    columns = [np.asarray(column).tolist() for column in (shared, *series.values())]
    return Sheet([name or "x", *series], zip(*columns, strict=True))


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
                names.append(textwrap.fill(name, round(11.5 * self.size[0])))
        _scale(axes, self.log_x, self.log_y)
        axes.xaxis.set_major_formatter(lambda x, _: _short(x))
        if len(self.lines) > 1 and (figure := axes.figure.figure):
            columns = 2 if max(map(len, names)) <= 4.7 * self.size[0] else 1
            rows = math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
            figure.set_figheight(self.size[1] + 0.2 * rows)
            # Made blank and named afterwards, since Matplotlib may drop a name like `_a`.
            legend = figure.legend(
                drawn, [""] * len(drawn), loc="outside lower left", ncols=columns
            )
            for text, name in zip(legend.get_texts(), names, strict=True):
                text.set_text(name)

    def sheet(self) -> Sheet:
        bands = ((name, np.array(band, float).T) for name, band in self.lines.items() if band)
        rows = ([name, *point] for name, points in bands for point in points.tolist())
        return Sheet(["line", self.x_label or "x", self.y_label or "y", "low", "high"], rows)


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
    sideways: bool = False
    """Whether the bars lie one under another, which leaves room for any number of labels."""

    def draw(self, axes: "Axes") -> None:
        places, width = np.arange(len(self.labels)), 0.8 / len(self.series)
        draw_bars = axes.barh if self.sideways else axes.bar
        for index, (name, heights) in enumerate(self.series.items()):
            centres = places - 0.4 + (index + 0.5) * width
            draw_bars(centres, heights, width, label=name, color=SERIES[index % len(SERIES)])
        if self.sideways:
            axes.set_yticks(places, [label.replace("\n", ", ") for label in self.labels])
            axes.set(xlabel=self.y_label, ylabel=self.x_label, ylim=(len(places) - 0.4, -0.6))
        else:
            axes.set_xticks(places, self.labels, rotation=90 if self._crowd(self.size[0]) else 0)
        axes.grid(axis="x" if self.sideways else "y")
        if len(self.series) > 1:
            axes.legend()

    def narrowed(self) -> Chart | None:
        if not self._crowd(NARROW):
            return super().narrowed()
        height = max(2.2, 0.7 + 0.18 * len(self.labels), 0.7 + 0.075 * len(self.x_label))
        return replace(self, size=(NARROW, height), sideways=True)

    def _crowd(self, inches: float) -> bool:
        """Whether the labels would run into each other, side by side in that width."""
        longest = max(len(line) for label in self.labels for line in label.split("\n"))
        return len(self.labels) * (longest + 0.5) > 10.5 * inches

    def sheet(self) -> Sheet:
        return _side_by_side(self.x_label, list(self.labels), self.series)


@dataclass(repr=False)
class Heatmap(Chart):
    """A matrix with a colour key. NaN is blank, and negative is another colour."""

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
            "limit": float(self.limit or 0),
            "strengths": None if self.shades is None else listed(self.strengths().round(2), 2),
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
        self._draw_colour_bar(axes, image, shown)
        for axis, labels, turn in ((axes.xaxis, self.columns, 90), (axes.yaxis, self.rows, 0)):
            every = math.ceil(len(labels) / 20)
            axis.set_ticks(range(0, len(labels), every), list(labels)[::every], rotation=turn)

    def _draw_colour_bar(self, axes: "Axes", image: "AxesImage", shown: np.ndarray) -> None:
        if not (exists := np.isfinite(shown)).any():
            return
        label = textwrap.fill(self.value_label or self.title or "value", round(12 * self.size[1]))
        bar = axes.figure.colorbar(image, label=label)
        low, high = min(0, shown[exists].min()), max(0, shown[exists].max())
        if self.shades is None:
            bar.ax.set_ylim(low, image.get_clim()[1])
        elif low < high:  # Shades are not values, so the bar is marked with two cells' own.
            bar.ax.set_ylim(low, high)
            ends = [shown[exists].argmin(), shown[exists].argmax()]
            values = np.asarray(self.values, float)[exists][ends]
            bar.set_ticks(shown[exists][ends].tolist(), labels=[f"{x:,.4g}" for x in values])

    def sheet(self) -> Sheet:
        rows = zip(self.rows, np.asarray(self.values, float).tolist(), strict=True)
        corner = " by ".join(filter(None, (self.y_label, self.x_label)))
        return Sheet([corner, *self.columns], ([label, *row] for label, row in rows))
