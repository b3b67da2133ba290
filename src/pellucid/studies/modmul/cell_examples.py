"""Random inputs of the cell, with their answers, weighted towards the hard ones."""

import numpy as np
import torch

from pellucid.core.task import Batch
from pellucid.studies.modmul import horner

_OPEN_SHARE = 0.8
_NEAR_ADDITIONS = 1 / 3
_NEAR_STEPS = 0.6
_LOPSIDED_STEPS = 0.5


def additions(widths: np.ndarray, rng: np.random.Generator) -> Batch:
    """Of `(x + gate * y) mod p`. Some sums are next to `p`, where the low bits decide."""
    n = len(widths)
    p = rng.integers(2, 1 << widths)
    x, y = rng.integers(0, p), rng.integers(0, p)
    near = (p - x + rng.integers(-2, 2, n)).clip(0, p - 1)
    y = np.where(rng.random(n) < _NEAR_ADDITIONS, near, y)
    gate = (rng.random(n) < _OPEN_SHARE).astype(int)
    return _batch(x, y, p, gate, (x + gate * y) % p, widths)


def whole_steps(widths: np.ndarray, rng: np.random.Generator) -> Batch:
    """Of `(2x + gate * y) mod p`. Most sums are next to `p` or `2p`, where the low bits decide."""
    n = len(widths)
    p = rng.integers(2, 1 << widths)
    x, y = rng.integers(0, p), rng.integers(0, p)

    # The largest carries and borrows need runs of like bits, which uniform numbers seldom have.
    lopsided = rng.random(n) < _LOPSIDED_STEPS
    top = 1 << widths - 1
    p = np.where(lopsided, _lopsided(widths, rng) | top, p)
    x = np.where(lopsided, _below(p, _lopsided(widths, rng), top), x)
    y = np.where(lopsided, _below(p, _lopsided(widths, rng), top), y)

    gate = (rng.random(n) < _OPEN_SHARE).astype(int)
    total = rng.integers(1, 2 + gate) * p + rng.integers(-2, 3, n)
    near = ((total - gate * y) // 2).clip(0, p - 1)
    x = np.where(rng.random(n) < _NEAR_STEPS, near, x)
    return _batch(x, y, p, gate, (2 * x + gate * y) % p, widths)


def _lopsided(widths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Numbers whose bits are tossed with a bent coin, a different one for each number."""
    positions = np.arange(widths.max())
    ones = rng.random((len(widths), len(positions))) < rng.beta(0.7, 0.7, (len(widths), 1))
    return (ones & (positions < widths[:, None])) @ (1 << positions)


def _below(p: np.ndarray, numbers: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Those that are not below `p` lose their `top` bit, which is also the top bit of `p`."""
    return np.where(numbers < p, numbers, numbers - top)


def _batch(
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    gate: np.ndarray,
    answer: np.ndarray,
    widths: np.ndarray,
) -> Batch:
    """The target is -1 at positions beyond an example's width."""
    positions = np.arange(widths.max())
    *inputs, result = (v[:, None] >> positions & 1 for v in (x, y, p, answer))
    return {
        "bits": horner.features(*map(torch.from_numpy, (*inputs, gate))),
        "target": torch.from_numpy(np.where(positions < widths[:, None], result, -1)),
    }
