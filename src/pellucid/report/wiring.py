"""A drawing of a circuit: parts in rows, with edges that run upwards from one to another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from pellucid.report.charts import COLOURS, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Point = tuple[float, float]

# In pixels. A lane is where a sender's edges pass a row, so that none runs behind a part.
_BOX_WIDTH, _BOX_HEIGHT, _GAP, _LANE, _ROW, _MARGIN = 104, 46, 14, 12, 104, 8
_PIXELS_PER_INCH = 96
_PORTS = {"q": -28, "k": 0, "v": 28}
_COLOURS = {"q": "series-0", "k": "series-1", "v": "series-2", "": "muted"}


@dataclass(frozen=True)
class Box:
    name: str
    note: str
    x: float
    y: float
    """The middle of the box, from the top left."""
    ports: Mapping[str, int]
    """How far each of a head's inputs is from the middle."""
    used: bool


@dataclass(frozen=True)
class Wire:
    sender: str
    receiver: str
    score: float
    points: list[Point]
    """The start, and then three for each cubic Bézier curve."""
    width: float
    colour: str

    @property
    def path(self) -> str:
        start, *rest = (f"{x:.0f},{y:.0f}" for x, y in self.points)
        return f"M{start} C{' '.join(rest)}"


@dataclass(repr=False)
class Wiring(Chart):
    """In a page, each part has `data-part`, and each edge `data-sender` and `data-receiver`.

    Args:
        rows: The names of the parts, from the embedding's row to that of the logits.
        edges: `(sender, receiver, score)`. A receiver is a part, or a head's input, as `1.3.k`.
        notes: A word or two to write under a part's name.
    """

    rows: Sequence[Sequence[str]]
    edges: Sequence[tuple[str, str, float]]
    notes: Mapping[str, str] = field(default_factory=dict)
    template = "wiring.html"
    assets = ("wiring.css",)
    box = _BOX_WIDTH, _BOX_HEIGHT

    def __post_init__(self) -> None:
        self._row_of = {name: row for row, names in enumerate(self.rows) for name in names}
        self._places = self._arranged()
        self.width = 2 * max(map(abs, self._places.values())) + _BOX_WIDTH + 2 * _MARGIN
        self.height = (len(self.rows) - 1) * _ROW + _BOX_HEIGHT + 2 * _MARGIN
        self.size = self.width / _PIXELS_PER_INCH, self.height / _PIXELS_PER_INCH

    @cached_property
    def boxes(self) -> list[Box]:
        used = {_split(end)[0] for sender, receiver, _ in self.edges for end in (sender, receiver)}
        return [
            Box(
                name,
                self.notes.get(name, ""),
                *self._middle(name, row),
                ports=_PORTS if name[0].isdigit() else {},
                used=name in used,
            )
            for name, row in self._row_of.items()
        ]

    @cached_property
    def wires(self) -> list[Wire]:
        """The thickest first, so that none is hidden."""
        largest = max((abs(score) for _, _, score in self.edges), default=0) or 1
        wires = []
        for sender, receiver, score in sorted(self.edges, key=lambda edge: -abs(edge[2])):
            width = 1.2 + 5 * (abs(score) / largest) ** 0.5
            colour = _COLOURS[_split(receiver)[1]]
            wires.append(
                Wire(sender, receiver, score, self._route(sender, receiver), width, colour)
            )
        return wires

    def draw(self, axes: "Axes") -> None:
        from matplotlib.patches import PathPatch, Rectangle
        from matplotlib.path import Path

        for wire in self.wires:
            path = Path(wire.points, [Path.MOVETO] + [Path.CURVE4] * (len(wire.points) - 1))
            dashes = "--" if wire.score < 0 else "-"
            colour = COLOURS[wire.colour]
            axes.add_patch(PathPatch(path, fill=False, color=colour, lw=wire.width / 2, ls=dashes))
        for box in self.boxes:
            ink = COLOURS["ink" if box.used else "line"]
            corner = box.x - _BOX_WIDTH / 2, box.y - _BOX_HEIGHT / 2
            axes.add_patch(Rectangle(corner, *self.box, fill=False, color=ink))
            words = f"{box.name}\n{box.note}".strip()
            axes.text(box.x, box.y - 4, words, ha="center", va="center", size=7, color=ink)
            for port, offset in box.ports.items():
                axes.text(box.x + offset, box.y + 20, port, ha="center", size=6, color=ink)
        axes.set(xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()

    def _arranged(self) -> dict[tuple[str, int], float]:
        """How far from the centre each part is in its own row, and its lane in those above."""
        reach: dict[str, int] = {}
        for sender, receiver, _ in self.edges:
            reach[sender] = max(reach.get(sender, 0), self._row_of[_split(receiver)[0]])
        places: dict[tuple[str, int], float] = {}
        for row, names in enumerate(self.rows):
            lanes = [name for name in reach if self._row_of[name] < row < reach[name]]
            # A lane goes on from where it was, and the parts keep their order about the centre.
            wishes = {name: places[name, row - 1] for name in lanes}
            middle = fmean(range(len(names)))
            wishes |= {name: (i - middle) * (_BOX_WIDTH + _GAP) for i, name in enumerate(names)}
            widths = {name: _LANE if name in lanes else _BOX_WIDTH + _GAP for name in wishes}
            left = -sum(widths.values()) / 2
            for name in sorted(wishes, key=wishes.__getitem__):
                places[name, row] = left + widths[name] / 2
                left += widths[name]
        return places

    def _middle(self, name: str, row: int) -> Point:
        y = self.height - _MARGIN - _BOX_HEIGHT / 2 - row * _ROW
        return self.width / 2 + self._places[name, row], y

    def _route(self, sender: str, receiver: str) -> list[Point]:
        part, port = _split(receiver)
        stops: list[Point] = []
        for row in range(self._row_of[sender], self._row_of[part]):
            x, y = self._middle(sender, row)
            stops += [(x, y + _BOX_HEIGHT / 2), (x, y - _BOX_HEIGHT / 2)]
        x, y = self._middle(part, self._row_of[part])
        stops = [*stops[1:], (x + _PORTS.get(port, 0), y + _BOX_HEIGHT / 2)]
        points = stops[:1]
        for (x0, y0), (x1, y1) in pairwise(stops):
            points += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
        return points


def _split(receiver: str) -> tuple[str, str]:
    """The part, and which of a head's inputs it is, if any."""
    part, _, port = receiver.rpartition(".")
    return (part, port) if port in _PORTS else (receiver, "")
