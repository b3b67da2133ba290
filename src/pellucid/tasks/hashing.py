"""Hashes of inputs, answers and code. Stored runs rest on them, so they must never change."""

import ast
import hashlib
import linecache
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pellucid.core.domain import side_by_side
from pellucid.core.task import Inputs


def scramble(rows: Inputs) -> NDArray[np.uint64]:
    """A hash of each row, which decides its split."""
    salts = mix(np.arange(rows.shape[1], dtype=np.uint64))
    return mix(mix(rows.astype(np.uint64) + salts).sum(1, dtype=np.uint64))


def digest(inputs: Inputs, answers: Inputs) -> int:
    """A sum of hashes of each input with its answer, in which their order plays no part."""
    rows = (side_by_side(inputs, answers) + 1).astype(np.int64, copy=False).view(np.uint64)
    weights = mix(np.arange(rows.shape[1], dtype=np.uint64)) | np.uint64(1)
    return int(mix(rows @ weights).sum(dtype=np.uint64))


def source_digest(files: Iterable[str]) -> str:
    """Of the code in these files or notebook cells, whatever its comments and spacing."""
    digest = hashlib.sha256()
    for file in dict.fromkeys(files):
        linecache.checkcache(file)
        digest.update(ast.unparse(ast.parse("".join(linecache.getlines(file)))).encode())
    return digest.hexdigest()[:16]


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's step."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
