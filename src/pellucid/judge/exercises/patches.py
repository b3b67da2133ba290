"""Cutting images into patches."""

import itertools

from torch import Tensor

from pellucid.judge.exercise import Assumption, Case, Exercise, mistake, one_of
from pellucid.layers.patches import cut_patches

# An image's axes once its height and width are each split: batch, channel, row of the grid,
# y within a patch, column of the grid, x within a patch.
_AXES = "bcrykx"


def _reference(images: Tensor, patch_size: int, order: str = "brkcyx") -> Tensor:
    batch, channels, height, width = images.shape
    tiles = images.reshape(batch, channels, height // patch_size, patch_size, -1, patch_size)
    tiles = tiles.permute(*map(_AXES.index, order))
    return tiles.reshape(batch, height * width // patch_size**2, -1)


def _orders(start: str, rest: str) -> list[dict[str, str]]:
    return [{"order": start + "".join(axes)} for axes in itertools.permutations(rest)]


_USUAL = Case(batch=2, channels=3, rows=4, columns=5, patch=2)
_TIMED = Case(batch=16, channels=3, rows=4, columns=4, patch=8)

PATCHES = Exercise(
    summary="Cutting images into patches",
    names=("cut_patches",),
    statement="Cut `images`, of shape `(batch, channel, height, width)`, into squares whose side "
    "`patch_size` divides both sides. Return `(batch, patch, channel * patch_size**2)`. Patches "
    "are numbered row by row. A patch's values run over channels, then rows, then columns.",
    stub="def cut_patches(images, patch_size):\n    raise NotImplementedError",
    cases=[
        _USUAL,
        Case(batch=3, channels=2, rows=2, columns=2, patch=3),
        _USUAL.but(batch=1, channels=1, rows=1, columns=1),
        _USUAL.but(patch=1, rows=5, columns=2),
        _USUAL.but(magnitude=255.0),
        _TIMED,
    ],
    timed=_TIMED,
    inputs=lambda c, draw: {
        "images": c.magnitude * draw(c.batch, c.channels, c.rows * c.patch, c.columns * c.patch),
        "patch_size": c.patch,
    },
    reference=_reference,
    ours=cut_patches,
    mistakes=[
        mistake(
            "The patches are right, but the values within each are in the wrong order",
            "Within a patch, the channel changes slowest and the column fastest.",
            *_orders("brk", "cyx"),
        ),
        mistake(
            "The patches are numbered column by column",
            "The second patch lies to the right of the first.",
            *_orders("bkr", "cyx"),
        ),
        mistake(
            "The image is reshaped without bringing each patch's pixels together",
            "A reshape never moves a value, and a patch's rows lie far apart in the image.",
            *_orders("b", "crykx"),
        ),
    ],
    assumptions=[
        Assumption(
            "The answer is right only for square images",
            "Check where the height is used, and where the width.",
            lambda case: case.but(rows=case.columns),
        ),
        one_of("channels", "The answer is right only for one channel", "Follow the channel axis."),
    ],
)
