"""Varying training images. All take and give floats from 0 to 255, `(image, 3, row, column)`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def mirror(images: Tensor, rng: np.random.Generator) -> Tensor:
    return _half(images, images.flip(-1), rng)


def disguise(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Sixteen versions of each picture, whose seams all fit as well as the original's.

    A model cannot learn so many by heart, and has to compare the patches' edges instead.
    """
    images = _half(images, images.flip(-2), rng)  # Upside down.
    images = _half(images, images.mT, rng)  # On its side.
    images = _half(images, 255 - images, rng)  # As a negative.
    return _half(images, images.flip(1), rng)  # Red for blue.


def retake(images: Tensor, rng: np.random.Generator) -> Tensor:
    """As another camera might have taken them: zoomed in a little, sharper, paler or richer.

    Without this, a model leans on how one data set was scaled and compressed.
    """
    size = images.shape[-1]
    kept = round(size * rng.uniform(0.83, 0.98))
    top, left = rng.integers(size - kept + 1, size=2)
    images = scale(images[..., top : top + kept, left : left + kept], size)
    saturation, sharpening = torch.from_numpy(rng.random((2, len(images), 1, 1, 1), np.float32))
    images = images.mean(1, keepdim=True).lerp(images, (2 * saturation - 0.4).clamp(0, 1.3))
    detail = images - F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return (images + 2 * sharpening * detail).round().clamp(0, 255)


def scale(images: Tensor, size: int) -> Tensor:
    if images.shape[-2:] == (size, size):
        return images
    shrinking = images.shape[-1] > size
    return F.interpolate(images, size, mode="bicubic", antialias=shrinking).clamp(0, 255)


def _half(images: Tensor, changed: Tensor, rng: np.random.Generator) -> Tensor:
    """Each image or its changed version, by the toss of a coin."""
    return torch.where(torch.from_numpy(rng.random((len(images), 1, 1, 1)) < 0.5), changed, images)
