"""A run's record of the examples that it was given to train on, by what they hold."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from pellucid.core import files
from pellucid.core.errors import InputError

Fingerprints = NDArray[np.int64]
"""`(example, way)`: hashes of what examples hold. Two that match in any way are copies."""


def fingerprints_of(contents: Iterable[bytes]) -> Fingerprints:
    """`(example, 1)`. Runs store these, so the hash can never change."""
    digests = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(digests, "<i8").reshape(-1, 1)


class Seen:
    """A set of examples. `known` is false for a run that was trained before runs kept theirs."""

    def __init__(self, known: bool = True) -> None:
        self.known = known
        self._sorted = np.empty(0, np.int64)

    def add(self, lots: Iterable[Fingerprints]) -> Self:
        self._sorted = np.unique(np.concatenate([self._sorted, *map(np.ravel, lots)]))
        return self

    def holds(self, fingerprints: Fingerprints) -> NDArray[np.bool_]:
        """For each example, whether it or a copy is in the set."""
        first = np.searchsorted(self._sorted, fingerprints, "left")
        past_last = np.searchsorted(self._sorted, fingerprints, "right")
        return np.asarray((past_last > first).any(-1))

    def digest(self) -> str | None:
        """One hash of the whole set, if it is known and has anything in it."""
        if not (self.known and len(self._sorted)):
            return None
        return hashlib.sha256(self._sorted.astype("<i8").tobytes()).hexdigest()

    def write(self, path: Path) -> None:
        """A set that is not known in full is not written, or it would be taken for the whole."""
        if self.known and len(self._sorted):
            files.write_tensors(path, {"fingerprints": torch.from_numpy(self._sorted)})

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = files.read_tensors(path)[0].get("fingerprints")
        if stored is None or stored.dtype != torch.int64:
            raise InputError(f"{path} is not a record of examples; restore it from a copy")
        seen = cls()
        seen._sorted = stored.numpy()
        return seen
