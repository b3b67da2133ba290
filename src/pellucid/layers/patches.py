"""Cutting images into patches, shuffling the patches, and putting them back.

Patches are numbered row by row. A patch's values run over channels, then rows, then columns,
as in `torch.nn.functional.unfold`. Nothing here changes a value, so each step has an exact inverse.
"""

from torch import Tensor

from pellucid.core.errors import InputError


def cut_patches(images: Tensor, patch_size: int) -> Tensor:
    """`(batch, channel, height, width)` to `(batch, patch, channel * patch_size**2)`."""
    batch, channels, height, width = images.shape
    rows, columns = _grid(height, width, patch_size)
    tiles = images.reshape(batch, channels, rows, patch_size, columns, patch_size)
    return tiles.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


def join_patches(patches: Tensor, patch_size: int, height: int, width: int) -> Tensor:
    """The inverse of `cut_patches`."""
    batch, _, values = patches.shape
    rows, columns = _grid(height, width, patch_size)
    channels = values // patch_size**2
    tiles = patches.reshape(batch, rows, columns, channels, patch_size, patch_size)
    return tiles.permute(0, 3, 1, 4, 2, 5).reshape(batch, channels, height, width)


def shuffle_patches(patches: Tensor, places: Tensor) -> Tensor:
    """Slot `i` gets the patch from place `places[i]`. Each row of `places` is a permutation."""
    return patches.gather(1, places[..., None].expand_as(patches))


def unshuffle_patches(patches: Tensor, places: Tensor) -> Tensor:
    """The inverse of `shuffle_patches`: the patch in slot `i` goes to place `places[i]`."""
    return shuffle_patches(patches, places.argsort(-1))


def _grid(height: int, width: int, patch_size: int) -> tuple[int, int]:
    if patch_size < 1 or height % patch_size or width % patch_size:
        raise InputError(
            f"a patch size of {patch_size} does not divide a {width} x {height} image; "
            "change either size"
        )
    return height // patch_size, width // patch_size
