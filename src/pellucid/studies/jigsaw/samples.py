"""The photographs that ship with the study, so that a report needs no download."""

import csv
from pathlib import Path

import numpy as np
import torch

from pellucid.core import files
from pellucid.studies.jigsaw.data import ImageSet
from pellucid.studies.jigsaw.pictures import open_picture, read_square, to_planes

_FOLDER = Path(__file__).parent / "photographs"
_CROPS_OF_EACH = 100


def photo_credits() -> list[list[str]]:
    """Each photograph's file, subject, author and terms."""
    return list(csv.reader(files.read_text(_FOLDER / "credits.tsv").splitlines(), delimiter="\t"))


def photographs(size: int) -> ImageSet:
    rows = photo_credits()
    images = np.stack([read_square(_FOLDER / row[0], size) for row in rows])
    return ImageSet(torch.from_numpy(images), [row[1] for row in rows], "the bundled photographs")


def crops(size: int) -> ImageSet:
    """Fixed random squares from each photograph: enough puzzles to measure something on."""
    rng, rows = np.random.default_rng(0), photo_credits()
    images, names = [], []
    for file, subject, *_ in rows:
        picture = open_picture(_FOLDER / file)
        for side in rng.integers(picture.width // 2, picture.width, _CROPS_OF_EACH):
            x, y = rng.integers(picture.width - side, size=2)
            images.append(to_planes(picture.resize((size, size), box=(x, y, x + side, y + side))))
            names.append(subject)
    source = f"overlapping crops of the {len(rows)} bundled photographs"
    return ImageSet(torch.from_numpy(np.stack(images)), names, source)
