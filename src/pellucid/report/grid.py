"""Linked grids of cells: views of one picture's patches, or of one board's squares.

Cells that share a `link` show the same thing. Pointing at one, or reaching it by keyboard, marks
them all, and shades every other cell by the scene's overlay. The reader picks an option for each
of the block's choices, and a scene, grid or overlay is shown only `when` those options suit it.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from pellucid.report.page import Block

When = Sequence[Mapping[str, Sequence[str]]]
"""Alternatives, each listing the options that suit for some of the choices. Empty suits always."""


@dataclass(frozen=True)
class Mark:
    """A kind of mark on a cell, as the legend explains it."""

    meaning: str
    shape: Literal["frame", "corner", "dot"] = "frame"
    tone: Literal["bad", "warning", "good", "accent"] = "bad"


@dataclass(frozen=True)
class Cell:
    place: int
    """Counted row by row. Cells may share a place, and a place may have none."""
    link: int
    picture: int | None = None
    """An index into the scene's pictures."""
    label: str = ""
    marks: Sequence[str] = ()
    """Keys of the block's marks."""
    note: str = ""
    """Shown under the grids while the cell is marked."""
    shade: float = 0.0
    """A tint of its own, from -1 to 1, for when no overlay shows."""


@dataclass(frozen=True)
class Grid:
    title: str
    rows: int
    columns: int
    cells: Sequence[Cell]
    when: When = ()


@dataclass(frozen=True)
class Overlay:
    values: ArrayLike
    """`values[marked link][other link]`, from -1 to 1. NaN is blank."""
    when: When = ()


@dataclass(frozen=True)
class Scene:
    """Grids that are linked to each other. The first overlay that suits is the one shown."""

    title: str
    grids: Sequence[Grid]
    pictures: Sequence[ArrayLike] = ()
    """Each is bytes, `(row, column)` for grey or `(row, column, 3)` for colour."""
    overlays: Sequence[Overlay] = ()
    when: When = ()


@dataclass(repr=False)
class Grids(Block):
    scenes: Sequence[Scene]
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each choice's options, the first being chosen: buttons for a few, a slider for many."""
    marks: Mapping[str, Mark] = field(default_factory=dict)
    nothing: str = "Nothing to show."
    """What to say when no scene suits."""
    chosen: Mapping[str, str] = field(default_factory=dict)
    """Options to start with, in place of the first."""
    template = "grid.html"
    assets: ClassVar[tuple[str, ...]] = ("grid.css", "grid.js")

    def data(self) -> dict[str, Any]:
        scenes = [
            {
                "title": scene.title,
                "when": _plain(scene.when),
                "grids": _plain(scene.grids),
                "pictures": [_data_url(picture) for picture in scene.pictures],
                "overlays": [
                    {"when": _plain(overlay.when), "values": _rounded(overlay.values)}
                    for overlay in scene.overlays
                ],
            }
            for scene in self.scenes
        ]
        return {"scenes": scenes, **controls(self.choices, self.chosen, self.marks)}


def controls(
    choices: Mapping[str, Sequence[str]], chosen: Mapping[str, str], marks: Mapping[str, Mark]
) -> dict[str, Any]:
    """What `grid.js` needs of any block, beside its scenes."""
    first = {name: options[0] for name, options in choices.items()}
    return _plain({"choices": choices, "chosen": first | dict(chosen), "marks": marks})


def _plain(value: Any) -> Any:
    """JSON's own types. A field at its default is left out, which keeps the page small."""
    if is_dataclass(value):
        given = ((f.name, getattr(value, f.name), f.default) for f in fields(value))
        always = isinstance(value, Mark)
        return {name: _plain(v) for name, v, default in given if always or v != default}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _rounded(values: ArrayLike) -> list[list[float | None]]:
    matrix = np.asarray(values, float).round(4)
    return np.where(np.isfinite(matrix), matrix, None).tolist()  # type: ignore[call-overload]


def _data_url(picture: ArrayLike) -> str:
    from PIL import Image

    png = io.BytesIO()
    Image.fromarray(np.asarray(picture, np.uint8)).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
