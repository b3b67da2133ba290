"""Pruning a large graph, where there is no time to try each edge.

Scores alone choose badly, as an edge's worth depends on which others are there. So each step runs
the present circuit on one batch, and the gradient of its real miss reorders the edges.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch

from pellucid.interp.edges.gradients import Scores, all_moves, at_receivers, products
from pellucid.interp.edges.trials import Demands, Trial
from pellucid.models.circuit.graph import Graph, Mask

_STEPS, _SETTLING_STEPS = 48, 16
_RATE = 0.2
"""How far a step moves the logarithm of an edge's priority."""
_FIRST_SHARE, _FEWEST_AT_FIRST = 0.08, 300
"""An edge is found to matter only once its path is whole, so the circuit starts large."""
_FASTEST_SHRINKING, _GROWTH = 0.1, 1.2
_TINY = 1e-12


def shrink(graph: Graph, demands: Demands, worth: Scores, most: int, seed: int) -> Mask:
    """About the fewest edges that meet the demands, or else the best `most` that were found."""
    priorities = np.log(worth + _TINY)
    squares = np.zeros_like(worth)
    total = int(graph.every.sum())
    limit = min(most, total)
    size = min(total, max(_FIRST_SHARE * total, _FEWEST_AT_FIRST, 2 * most))
    batches = {trial: _shuffled(len(trial.batches), seed) for trial in demands}
    for step in range(_STEPS):
        mask = graph.strongest(priorities, round(size))
        strain, slope = 0.0, np.zeros_like(worth)
        for trial, allowed in demands.items():
            miss, gradient = _miss_and_gradient(trial, next(batches[trial]), mask)
            strain = max(strain, miss / allowed)
            slope += gradient / max(miss, allowed)
        # As in Adam, each edge's step is scaled by its own usual slope.
        squares += slope**2
        rate = _RATE * min(1, (_STEPS - step) / _SETTLING_STEPS)
        priorities -= rate * slope / (np.sqrt(squares / (step + 1)) + _TINY)

        if (left := _STEPS - _SETTLING_STEPS - step) > 0:
            wanted = size * np.exp(_FASTEST_SHRINKING * np.clip(strain - 1, -1, 1))
            on_course = size * (limit / size) ** (1 / left) if size > limit else limit
            size = max(1, min(wanted, on_course))

    while True:
        mask = graph.strongest(priorities, min(limit, round(size)))
        if size >= limit or all(t.mean_miss(mask) <= allowed for t, allowed in demands.items()):
            return mask
        size = size * _GROWTH + 1


def _miss_and_gradient(trial: Trial, number: int, mask: Mask) -> tuple[float, Scores]:
    """A batch's mean miss, and how fast that grows as each edge, kept or cut, is let through."""
    walk = trial.start(number, mask, watched=True)
    with torch.enable_grad():
        miss = trial.misses(number, walk).mean()
        gradients = at_receivers(walk, miss)
    return float(miss.detach()), np.nan_to_num(products(walk, all_moves(walk), gradients))


def _shuffled(batches: int, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    for _ in count():
        yield from rng.permutation(batches).tolist()
