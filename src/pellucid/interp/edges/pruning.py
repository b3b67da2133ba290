"""Pruning, by cutting edges and running what is left."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pellucid.interp.edges.gradients import Scores, integrated
from pellucid.interp.edges.shrinking import shrink
from pellucid.interp.edges.trials import Demands, Paired, Trial
from pellucid.models.circuit.graph import Graph, Mask
from pellucid.models.circuit.passes import Pass

_MOST_WORK = 10**12
"""Edges are tried one by one while edges × tokens × weights is below this: some ten seconds."""
_MOST_TRIED = 500
_FIRST_STRAIN = 0.25
"""Edges that go in groups may use only this much of the allowance."""
_SMALLEST_GROUP = 4


@dataclass(frozen=True)
class Attempt:
    mask: Mask
    strain: float
    """The largest share of its allowance that any trial uses. Up to 1, the circuit will do."""
    passes: dict[tuple[Trial, int], Pass]


def attempt(
    demands: Demands, mask: Mask, near: Attempt | None = None, limit: float = np.inf
) -> Attempt:
    """Run a circuit, with the work that it shares with a `near` one. Past `limit`, give up."""
    strain, passes = 0.0, {}
    for trial, allowed in demands.items():
        total = 0.0
        for number in range(len(trial.batches)):
            earlier = near.passes.get((trial, number)) if near else None
            walk = earlier.rewired(mask) if earlier else trial.start(number, mask)
            total += float(trial.misses(number, walk).nan_to_num(np.inf).sum())
            if trial.can_hold_passes:
                passes[trial, number] = walk
            strain = max(strain, total / trial.count / allowed)
            if strain > limit:
                return Attempt(mask, strain, {})
    return Attempt(mask, strain, passes)


def prune(graph: Graph, demands: Demands, scores: Scores, most: int, seed: int) -> Mask:
    """A circuit that meets the demands. If it is small, no one edge can go from it.

    If that has more than the `most` edges, the least missed go until it has not.
    """
    worth = np.zeros_like(scores)
    for trial in demands:
        sizes = np.abs(scores if isinstance(trial, Paired) else integrated(trial, steps=1))
        worth += np.nan_to_num(sizes) / (np.nansum(sizes) or 1)
    weights = sum(weight.numel() for weight in graph.stack.blocks.parameters())
    affordable = min(_MOST_TRIED, _MOST_WORK / weights / sum(trial.tokens for trial in demands))
    mask = graph.every
    if mask.sum() > affordable:
        mask = shrink(graph, demands, worth, most, seed)
        if mask.sum() > affordable:
            return mask

    pruner = _Pruner(graph, demands, mask)
    edges = np.flatnonzero(mask)
    pruner.cut_in_groups(edges[np.argsort(worth.flat[edges], kind="stable")])
    pruner.cut_singly(1.0)
    while (excess := int(pruner.best.mask.sum()) - most) > 0:
        strains = sorted(pruner.strains(np.inf).values())
        pruner.cut_singly(strains[min(excess, len(strains)) // 4], most)
    return pruner.best.mask


class _Pruner:
    """Edges are numbered as the cells of a mask."""

    def __init__(self, graph: Graph, demands: Demands, mask: Mask) -> None:
        self.graph = graph
        self.demands = demands
        self.best = attempt(demands, mask)

    def cut_in_groups(self, edges: NDArray[np.int64]) -> None:
        """Cut them all or, failing that, try each half. Most have no effect, and go at once."""
        edges = edges[self.best.mask.flat[edges]]
        if len(edges) >= _SMALLEST_GROUP and not self._cut(edges, _FIRST_STRAIN):
            for half in np.array_split(edges, 2):
                self.cut_in_groups(half)

    def cut_singly(self, limit: float, fewest: int = 0) -> None:
        """Cut the least missed first, for as long as any can go within the `limit`."""
        while self.best.mask.sum() > fewest:
            strains = self.strains(limit)
            ranked = sorted(strains, key=strains.__getitem__)
            spare = [edge for edge in ranked if strains[edge] <= limit]
            if not spare:
                return
            # Each could go alone, but two may be each other's backup, so each is tried again.
            self._cut(spare[0], np.inf)
            for edge in spare[1:]:
                if self.best.mask.flat[edge] and self.best.mask.sum() > fewest:
                    self._cut(edge, limit)

    def strains(self, limit: float) -> dict[int, float]:
        """The strain without each edge that is left."""
        edges = np.flatnonzero(self.best.mask).tolist()
        return {edge: self._without(edge, limit).strain for edge in edges}

    def _cut(self, edges: int | NDArray[np.int64], limit: float) -> bool:
        tried = self._without(edges, limit)
        if tried.strain <= limit:
            self.best = tried
        return tried.strain <= limit

    def _without(self, edges: int | NDArray[np.int64], limit: float) -> Attempt:
        mask = self.best.mask.copy()
        mask.flat[edges] = False
        return attempt(self.demands, self.graph.reaching_logits(mask), self.best, limit)
