"""Solving one picture, and writing the result at the picture's own resolution."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.results import Prediction
from pellucid.studies.jigsaw.pictures import SUFFIXES, is_picture, open_picture, to_planes


class Solution(Prediction):
    """`output` is the place given to each patch of the puzzle, both numbered row by row."""

    image: Path
    """The reassembled picture."""
    puzzle: Path
    """The shuffled picture."""

    def __str__(self) -> str:
        if self.expected is None:
            return f"Reassembled {self.puzzle} as {self.image}."
        right = sum(a == b for a, b in zip(self.output, self.expected, strict=True))
        hint = "" if right == len(self.output) else " If it came shuffled, pass --shuffled."
        return (
            f"Shuffled the picture into {self.puzzle} and reassembled it as {self.image}.\n"
            f"{right} of {len(self.output)} patches are back where they were.{hint}"
        )


def solve_picture(
    path: Path,
    solve: Callable[[Tensor], Tensor],
    across: int,
    patch_size: int,
    rng: np.random.Generator | None,
    out: Path | None,
) -> Solution:
    """`solve` maps a small shuffled image to its patches' places. With `rng`, shuffle first."""
    picture = open_picture(path)
    if min(picture.size) < across:
        raise InputError(f"{path} is too small to cut {across} by {across}; use a larger picture")
    out = out.expanduser() if out else files.unused(Path(f"{path.stem}-solved.png"))
    if not is_picture(out):
        raise InputError(f"--out {out} must end in one of {', '.join(sorted(SUFFIXES))}")
    if out.exists() and out.samefile(path):
        raise InputError(f"--out {out} is the picture itself; choose another name")

    tiles, truth, puzzle = _cut(picture, across), None, path
    if rng:
        truth = rng.permutation(len(tiles)).tolist()
        tiles = [tiles[place] for place in truth]
    small = _join([_to_patch(tile, patch_size) for tile in tiles], across)
    places = solve(torch.tensor(to_planes(small)))
    image = _save(_join([tiles[slot] for slot in places.argsort()], across), out)
    if rng:  # Saved second, so that it cannot take the name of `out`.
        puzzle = _save(
            _join(tiles, across), files.unused(out.with_name(f"{path.stem}-shuffled.png"))
        )
    return Solution(output=places.tolist(), expected=truth, image=image, puzzle=puzzle)


def _cut(picture: Image.Image, across: int) -> list[Image.Image]:
    """Equal tiles of the picture's own shape. The few pixels left over are dropped."""
    width, height = picture.width // across, picture.height // across
    corners = ((x * width, y * height) for y in range(across) for x in range(across))
    return [picture.crop((x, y, x + width, y + height)) for x, y in corners]


def _to_patch(tile: Image.Image, size: int) -> Image.Image:
    """Scale a tile from its own pixels alone, with the outermost samples centred on its edges.

    Ordinary scaling would average away the edges, which are what shows that two tiles fit.
    """
    x_margin, y_margin = (((side - 1) / max(1, size - 1) - 1) / 2 for side in tile.size)
    x_pad, y_pad = (math.ceil(2 * max(margin, 0)) + 1 for margin in (x_margin, y_margin))
    padded = Image.fromarray(np.pad(np.asarray(tile), ((y_pad,), (x_pad,), (0,)), "edge"))
    left, top = x_pad - x_margin, y_pad - y_margin
    box = (left, top, padded.width - left, padded.height - top)
    return padded.resize((size, size), Image.Resampling.BILINEAR, box)


def _join(tiles: Sequence[Image.Image], across: int) -> Image.Image:
    width, height = tiles[0].size
    picture = Image.new("RGB", (across * width, across * height))
    for place, tile in enumerate(tiles):
        picture.paste(tile, (place % across * width, place // across * height))
    return picture


def _save(picture: Image.Image, path: Path) -> Path:
    with files.replacing(path) as draft:
        picture.save(draft, compress_level=1, quality=95)
    return path
