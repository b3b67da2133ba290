"""CIFAR-10 (Krizhevsky, 2009): reading either edition, and downloading it."""

import io
import pickle
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.files import cache_folder
from pellucid.core.progress import progress_bar, say

Images = NDArray[np.uint8]
"""`(image, channel, row, column)`, red, green and blue."""

TEST_BATCH = "test_batch"

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"

MAX_BATCH_BYTES = 2**30

_ARCHIVE_BYTES = 170_052_171
_VALUES = 3 * 32 * 32
# Copies get words before or after the name: "Copy of test_batch", "test_batch (1).bin".
_BATCH_NAME = re.compile(r"[^.]*?(data_batch_\d+|test_batch)(.*\.bin|[^.]*)", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"cifar-10-.*\.(tar|tar\.gz|tgz)", re.IGNORECASE)


def is_cifar(file: Path) -> bool:
    return bool(_BATCH_NAME.fullmatch(file.name)) or is_archive(file)


def is_archive(file: Path) -> bool:
    return bool(_ARCHIVE_NAME.fullmatch(file.name))


def read_batches(
    files: Iterable[Path], is_wanted: Callable[[Path, str], bool]
) -> dict[str, Images]:
    """Batches by name. Files of one name, in any edition, give the images that they share once.

    Args:
        files: Batches, and archives of them.
        is_wanted: Takes one of those files and the name of a batch in it.
    """
    batches: dict[str, Images] = {}
    for file in sorted(files, key=lambda file: len(file.stem)):  # Originals before their copies.
        for path, content in _contents(file, partial(is_wanted, file)):
            parse = _parse_binary if path.suffix.lower() == ".bin" else _parse_pickle
            name, images = _batch_name(path), parse(content, path).reshape(-1, 3, 32, 32)
            batches[name] = _merged(batches[name], images) if name in batches else images
    return dict(sorted(batches.items()))


def _merged(first: Images, second: Images) -> Images:
    known = {image.tobytes() for image in first}
    return np.concatenate([first, second[[image.tobytes() not in known for image in second]]])


def cached_archive() -> Path:
    """Where `download` leaves the archive."""
    return cache_folder() / Path(URL).name


def download() -> Path:
    """The binary edition's archive, fetched once into the cache and checked on every use."""
    import pooch
    import requests

    def fetch(url: str, draft: str, _: object) -> None:
        with requests.get(url, stream=True, timeout=20) as reply, Path(draft).open("wb") as file:
            reply.raise_for_status()
            say(f"Downloading CIFAR-10 from {url}")
            size = int(reply.headers.get("content-length", _ARCHIVE_BYTES))
            with progress_bar("CIFAR-10", size) as update:
                for chunk in reply.iter_content(2**20):
                    file.write(chunk)
                    update(file.tell())

    pooch.get_logger().setLevel("WARNING")
    mend = "pass --data with a CIFAR-10 folder or a folder of your own pictures"
    archive = cached_archive()
    try:
        return Path(pooch.retrieve(URL, SHA256, archive.name, archive.parent, downloader=fetch))
    except requests.RequestException:
        raise InputError(f"CIFAR-10 could not be downloaded from {URL}; {mend}") from None
    except ValueError:
        raise InputError(
            f"the download of {URL} has the wrong checksum; retry, or {mend}"
        ) from None


def _batch_name(path: Path) -> str:
    named = _BATCH_NAME.fullmatch(path.name)
    return (named[1] if named else path.stem).lower()


def _contents(file: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[Path, bytes]]:
    """The wanted batches in a file. An archive is read in place, never unpacked."""
    if not is_archive(file):
        if is_wanted(_batch_name(file)):
            _require_batch_sized(file, file.stat().st_size)
            yield file, file.read_bytes()
        return
    try:
        with tarfile.open(file) as archive:
            for member in archive:
                path = file / Path(member.name).name
                is_batch = member.isfile() and _BATCH_NAME.fullmatch(path.name)
                if is_batch and is_wanted(_batch_name(path)):
                    _require_batch_sized(path, member.size)
                    yield path, archive.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, zlib.error, OSError):
        raise InputError(f"{file} is truncated or damaged; download it again") from None


def _require_batch_sized(path: Path, size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise InputError(
            f"{path} is over {MAX_BATCH_BYTES >> 30} GB, and a CIFAR-10 batch is 30 MB; remove it"
        )


def _parse_binary(content: bytes, path: Path) -> Images:
    record = 1 + _VALUES
    if not content or len(content) % record:
        raise InputError(
            f"{path} is truncated: its {len(content):,} bytes are not whole CIFAR-10 records of "
            f"{record:,}; download it again"
        )
    return np.frombuffer(content, np.uint8).reshape(-1, record)[:, 1:]


def _parse_pickle(content: bytes, path: Path) -> Images:
    try:
        batch = _DataUnpickler(io.BytesIO(content), encoding="latin1").load()
        return (batch.get("data") or batch[b"data"]).images()
    except Exception:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} is truncated, or holds more than a CIFAR-10 batch; download it again"
        ) from None


class _Recorded:
    """Stands in for each callable that a pickled array names, and only notes what it was given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def images(self) -> Images:
        if self.state:
            _, shape, _, is_fortran, content = self.state
        else:  # Pickle protocol 5.
            content, _, shape, order = self.arguments
            is_fortran = order == "F"
        if isinstance(content, str):
            content = content.encode("latin1")
        values = np.frombuffer(content, np.uint8)
        return values.reshape((shape[0], _VALUES), order="F" if is_fortran else "C")


class _DataUnpickler(pickle.Unpickler):
    """Imports nothing and calls nothing, not even NumPy."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "encode":  # Python 3's bytes in protocol 2. Like Python 2's, they stay text.
            return lambda text, _: text
        if name not in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"{module}.{name} is not part of an array")
        return _Recorded
