"""Turning `--data` into images: CIFAR-10 in either edition, or a folder of pictures."""

import hashlib
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.folders import Listing, Part, list_files
from pellucid.core.progress import progress_bar
from pellucid.core.seen import Seen, fingerprints_of
from pellucid.core.splitting import Lot, Mask, Selection, Splitter
from pellucid.studies.jigsaw import cifar, pictures

MAX_BYTES = 4 * 2**30
MAX_VALIDATION = 1000
_ONE_IN_CIFAR = 30
_ONE_IN_PICTURES = 10


@dataclass(frozen=True)
class ImageSet:
    images: Tensor
    """`(image, 3, row, column)`, as bytes."""
    names: list[str]
    source: str

    def __len__(self) -> int:
        return len(self.names)

    def only(self, chosen: Mask) -> "ImageSet":
        return self if chosen.all() else self.pick(np.flatnonzero(chosen))

    def pick(self, indices: np.ndarray) -> "ImageSet":
        return ImageSet(self.images[indices], [self.names[index] for index in indices], self.source)


def read_images(data: Path, size: int, seen: Seen | None = None) -> ImageSet:
    """The images to score: those of a test or validation part, or all if there is none.

    Args:
        data: CIFAR-10, a folder of pictures, or one picture.
        size: The pixels across a picture, once it is scaled.
        seen: What a run was trained on, which is left out of such a part, and otherwise counted.
    """
    return _described(_splitter(data, size, seen or Seen()).asked_for())


def read_held_out(data: Path, size: int, seen: Seen, by_content: bool = True) -> ImageSet:
    """What a run that was trained on this data never saw. If it saw all, the source says so."""
    splitter = _splitter(data, size, seen, by_content)
    if held_out := splitter.held_out():
        return _described(held_out)
    found = _described(splitter.asked_for())
    return replace(found, source=f"the training images, none held out: {found.source}")


def read_for_training(
    data: Path, size: int, seen: Seen, by_content: bool = True
) -> tuple[ImageSet, ImageSet | None]:
    """The images to train on, which are added to `seen`, and any to validate on."""
    splitter = _splitter(data, size, seen, by_content)
    [(training, share)] = splitter.for_training(validates=True)
    if len(training) + len(share) == 1:
        raise InputError(f"{training.source}: one image is too few to train on; give --data more")
    if not training:
        raise InputError(f"{training.source}: too few pictures to train on; give --data more")
    if named := splitter.unseen("validation"):
        return training, _described(named)
    return training, share or None


def _described(selection: Selection[ImageSet]) -> ImageSet:
    [found] = selection
    is_share = selection.held_out and selection.part == "train"
    source = f"those kept out of training from {found.source}" if is_share else found.source
    return replace(found, source=source + selection.remark())


def _splitter(data: Path, size: int, seen: Seen, by_content: bool = True) -> Splitter[ImageSet]:
    """Each part is one lot, which is read once however often it is asked for."""
    listing = list_files(data, cifar.is_cifar)
    is_cifar = any(cifar.is_cifar(file) or file.suffix.lower() == ".bin" for file in listing.parts)
    if not is_cifar:
        listing = list_files(data, pictures.is_picture)
    if not listing.parts:
        raise InputError(
            f"{data} holds no pictures or CIFAR-10 batches{_passed_over(listing)}; "
            "pass --data a folder with JPEG or PNG files"
        )
    if not seen.known:  # A run with no record is from when a `val` folder was trained on.
        listing.parts.update(dict.fromkeys(listing.files("validation"), "train"))
    if is_cifar:
        read = partial(_read_cifar, listing, by_content)
    else:
        read = partial(_read_pictures, data, listing, size)

    @cache
    def lots(part: Part) -> list[Lot[ImageSet]]:
        return [_with_a_share(lot) if seen.known else lot for lot in read(part)]

    return Splitter(data, lots, seen)


def _with_a_share(lot: Lot[ImageSet]) -> Lot[ImageSet]:
    """The checksum may pick none of a few images, and then every score would be of trained ones."""
    if lot.in_share.any():
        return lot
    hashes = lot.fingerprints[:, -1]
    return replace(lot, in_share=hashes == hashes.min())


def _read_cifar(listing: Listing, by_content: bool, part: Part) -> Iterator[Lot[ImageSet]]:
    # Beside loose batches, an archive is the one that they came from.
    files = [file for file in listing.parts if not cifar.is_archive(file)] or list(listing.parts)

    def is_in_part(file: Path, batch: str) -> bool:
        return part == ("test" if batch == cifar.TEST_BATCH else listing.parts[file])

    # Only a folder makes a validation part, so no archive is searched for one in vain.
    if part == "validation":
        files = [file for file in files if listing.parts[file] == part]
    if not (batches := cifar.read_batches(files, is_in_part)):
        return
    names = [f"{name} #{index}" for name, batch in batches.items() for index in range(len(batch))]
    images = torch.from_numpy(np.concatenate(list(batches.values())))
    found = ImageSet(images, names, f"CIFAR-10's {', '.join(batches)}{_passed_over(listing)}")
    if part == "train" and not by_content:
        found = found.pick(np.random.default_rng(0).permutation(len(found)))
        in_share = np.arange(len(found)) < min(max(1, len(found) // 10), MAX_VALIDATION)
    else:
        in_share = np.array([zlib.crc32(pixels) % _ONE_IN_CIFAR == 0 for pixels in _pixels(found)])
    yield Lot(found, fingerprints_of(_pixels(found)), in_share)


def _read_pictures(data: Path, listing: Listing, size: int, part: Part) -> Iterator[Lot[ImageSet]]:
    if not (files := listing.files(part)):
        return
    if len(files) * 3 * size**2 > MAX_BYTES:
        raise InputError(
            f"{data}: {len(files):,} pictures would take over {MAX_BYTES >> 30} GB; "
            "use fewer, or a smaller task.image_size"
        )
    images = np.empty((len(files), 3, size, size), np.uint8)
    with (
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        progress_bar("Reading pictures", len(files)) as update,
    ):
        for index, square in enumerate(pool.map(lambda f: pictures.read_square(f, size), files)):
            images[index] = square
            update(index + 1)
    kind = "pictures" if part == "train" else f"{part} pictures"
    source = f"the {kind} in {data.resolve().name}{_passed_over(listing)}"
    names = [file.name if file == data else file.relative_to(data).as_posix() for file in files]
    found = ImageSet(torch.from_numpy(images), names, data.name if data.is_file() else source)

    # Its pixels know a picture in another format, and its bytes under another version of Pillow.
    digests = [hashlib.sha256(file.read_bytes()).digest() for file in files]
    fingerprints = np.hstack([fingerprints_of(_pixels(found)), fingerprints_of(digests)])
    in_share = np.array([int.from_bytes(digest) % _ONE_IN_PICTURES == 0 for digest in digests])
    yield Lot(found, fingerprints, in_share)


def _pixels(found: ImageSet) -> Iterator[bytes]:
    return (image.tobytes() for image in found.images.numpy())


def _passed_over(listing: Listing) -> str:
    return f" (other files passed over: {listing.passed_over:,})" if listing.passed_over else ""
