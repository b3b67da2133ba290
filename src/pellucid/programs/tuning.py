"""Fitting a draft's weights, and adding and dropping its terms, by one second-order method.

The aim is the least *loss* plus a *price* for each number that the program has. The loss is how
far one site's softmax is from the model's. Near the present weights it is taken to be quadratic,
which tells both where to move them and what a new term would gain.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pellucid.programs.terms import Draft, Site, Step, Term, fees, live_sites, reach
from pellucid.programs.tracing import Batch, Sum, Trace, Visit

Entry = tuple[Site, Term]

_PROBES = 2
_FORGIVEN = 2.0
"""A divergence counts for less as it passes this, so that what cannot be fitted is let go."""
_NEGLIGIBLE = 0.02
"""A term that can add no more than this to a score is dropped."""
_DAMPING = 2e-3
_BITS = 14


@dataclass
class Problem:
    """To make the softmax of one site, the goal, like the targets of some batches."""

    draft: Draft
    goal: Site
    outputs: Step | None
    """The variable `output` if the goal chooses outputs, or None if it is a head."""
    batches: list[Batch]
    rng: Generator
    whole: bool = False
    """Whether the heads that the goal depends on are fitted too."""

    def sites(self) -> list[Site]:
        return live_sites(self.draft, self.goal) if self.whole else [self.goal]

    def entries(self) -> list[Entry]:
        return [(site, term) for site in self.sites() for term in self.draft[site]]

    def weights(self) -> Tensor:
        return _vector([self.draft[site][term] for site, term in self.entries()])

    def set_weights(self, entries: Sequence[Entry], weights: Tensor) -> None:
        """Weights are kept to a few bits, so that machines' rounding errors cannot build up."""
        mantissas, exponents = np.frexp(weights.numpy())
        rounded = np.ldexp(np.round(mantissas * 2**_BITS), exponents - _BITS)
        for (site, term), weight in zip(entries, rounded.tolist(), strict=True):
            self.draft[site][term] = weight

    def sum_of(self, site: Site, terms: Sequence[Term]) -> Sum:
        return Sum(terms, self.outputs if site == self.goal else None)

    def scores(
        self, batches: Sequence[Batch], keep: bool = True, traced: bool = False
    ) -> Iterator[tuple[Batch, Trace, Tensor]]:
        """The goal's scores on each batch. With `traced`, the fitted sites' have gradients."""
        fitted, sums = self.sites() if traced else [], {}
        for site, terms in self.draft.items():
            weights = _vector(list(terms.values())).requires_grad_(site in fitted)
            sums[site] = self.sum_of(site, list(terms)), weights
        for batch in batches:
            trace = Trace.of(batch, sums, keep and not self.whole)
            with torch.set_grad_enabled(traced):
                scores = trace.scores(self.goal, batch.target.shape[1])
            yield batch, trace, scores

    def loss(self) -> float:
        each = ((x.weight * losses(x, scores)).sum() for x, _, scores in self.scores(self.batches))
        return float(sum(each))

    def pulls(self) -> Iterator[tuple[float, list[tuple[Visit, Tensor]]]]:
        """For each batch its loss, and slopes `(seed, case, query, key)` by each fitted score.

        Seed 0 gives the loss's slope. The squares of the others add up to about its curvature:
        they are random probes of the softmax, and the slope again, which keeps a few cases that
        are far wrong from promising too much.
        """
        for batch, trace, scores in self.scores(self.batches, traced=True):
            loss = losses(batch, scores.detach())
            weight = (batch.weight * (-loss / _FORGIVEN).exp())[..., None]
            shares = scores.detach().softmax(-1)
            signs = torch.from_numpy(self.rng.integers(2, size=(_PROBES, *shares.shape)) * 2.0 - 1)
            noise = signs * shares.sqrt()
            probes = (noise - shares * noise.sum(-1, keepdim=True)) * (weight / _PROBES).sqrt()
            visits = list(trace.visits)
            by_seed = [
                torch.autograd.grad(scores, [x.scores for x in visits], seed, retain_graph=True)
                for seed in (weight * (shares - batch.target), *probes)
            ]
            again = (2 * weight.sum(1, keepdim=True)).clamp(min=1e-30).rsqrt()
            stacked = (torch.stack([*own, own[0] * again]) for own in zip(*by_seed, strict=True))
            with torch.no_grad():
                yield float((batch.weight * loss).sum()), list(zip(visits, stacked, strict=True))

    def quadratic(self, entries: Sequence[Entry]) -> tuple[float, Tensor, Tensor]:
        """The loss, and its slope and curvature by these terms' weights. A new term's is 0."""
        places: dict[Site, list[int]] = {}
        for place, (site, _) in enumerate(entries):
            places.setdefault(site, []).append(place)
        sums = {
            site: self.sum_of(site, [entries[x][1] for x in own]) for site, own in places.items()
        }
        total, slope = 0.0, torch.zeros(len(entries), dtype=torch.float64)
        curvature = torch.zeros(len(entries), len(entries), dtype=torch.float64)
        for loss, visits in self.pulls():
            each = slope.new_zeros(*visits[0][1].shape[:2], len(entries))  # (seed, case, term)
            for visit, pulls in visits:
                if visit.site in sums:
                    each[..., places[visit.site]] += sums[visit.site].slopes(visit.trace, pulls)
            total += loss
            slope += each[0].sum(0)
            curvature.addmm_(each[1:].flatten(0, 1).T, each[1:].flatten(0, 1))
        return total, slope, curvature


def losses(batch: Batch, scores: Tensor) -> Tensor:
    """`(case, query)`: the Kullback-Leibler divergence, with large ones partly forgiven."""
    each = torch.xlogy(batch.target, batch.target) - batch.target * scores.log_softmax(-1)
    return _FORGIVEN * (each.sum(-1).clamp(min=0) / _FORGIVEN).log1p()


class Charge:
    """A smooth stand-in for a program's length, which pulls the weights that do little to zero.

    Each thing that has a fee is charged by the logarithm of the size of the weights that need it.
    """

    def __init__(self, entries: Sequence[Entry], price: float) -> None:
        things: dict[Any, int] = {}
        amounts, needs = [], []
        for place, entry in enumerate(entries):
            for thing, fee in fees(*entry).items():
                if thing not in things:
                    things[thing] = len(things)
                    amounts.append(fee)
                needs.append((things[thing], place))
        self.fees = price * _vector(amounts)
        self.needs = torch.zeros(len(things), len(entries), dtype=torch.float64)
        self.needs[tuple(torch.tensor(needs, dtype=torch.long).view(-1, 2).T)] = 1
        self.reaches = _vector([reach(term) for _, term in entries])

    def __call__(self, weights: Tensor) -> float:
        return float(self.fees @ self._sizes(weights).log()) / 4

    def stiffness(self, weights: Tensor) -> Tensor:
        """The charge's slope by each weight, divided by that weight."""
        return (self.fees / self._sizes(weights)) @ self.needs * self.reaches.square() / 2

    def _sizes(self, weights: Tensor) -> Tensor:
        return self.needs @ (weights * self.reaches).square() + _NEGLIGIBLE**2


def tune(problem: Problem, price: float, steps: int) -> None:
    """Take damped Newton steps, and drop the terms whose weights have all but vanished."""
    for _ in range(steps):
        if not (entries := problem.entries()):
            return
        weights, charge = problem.weights(), Charge(entries, price)
        loss, slope, curvature = problem.quadratic(entries)
        stiffness = charge.stiffness(weights)
        # Where a softmax is saturated the loss has no curvature, but a large weight still matters.
        caution = stiffness * (weights.abs() / 3).clamp(max=3) + _damping(curvature)
        matrix = curvature + (stiffness + caution).diag()
        move = -torch.linalg.solve(matrix, slope + stiffness * weights)
        gain = _search(problem, entries, weights, move, charge, loss)
        _drop_negligible(problem, entries)
        if gain < price / 4:
            return


def grow(problem: Problem, candidates: Sequence[Entry], price: float, most: int) -> int:
    """Add the candidates that are worth their fees, best first, and say how many there were.

    Each is valued by what it gains once the terms before it have adjusted to it.
    """
    present = problem.entries()
    entries = [*present, *(x for x in dict.fromkeys(candidates) if x[1] not in problem.draft[x[0]])]
    loss, slope, curvature = problem.quadratic(entries)
    weights = torch.cat([problem.weights(), slope.new_zeros(len(entries) - len(present))])
    reaches = _vector([reach(term) for _, term in entries])
    curvature += (_damping(curvature) + price * reaches.square() / 1e3).diag()
    paid = {thing for entry in present for thing in fees(*entry)}
    left, rest, chosen = slope.clone(), curvature.clone(), list(range(len(present)))

    def settle(place: int) -> None:
        """Eliminate a term: what is left is the others' slope and curvature once it adjusts."""
        ratios = rest[place] / rest[place, place]
        left.sub_(ratios * left[place].item())
        rest.sub_(ratios.outer(rest[place]))

    for place in chosen:
        settle(place)
    waiting = list(range(len(present), len(entries)))
    while waiting and len(chosen) < len(present) + most:
        gains = left[waiting].square() / rest.diagonal()[waiting] / 2
        due = [sum(y for x, y in fees(*entries[z]).items() if x not in paid) for z in waiting]
        worth = gains / _vector(due).clamp(min=1) / price
        if worth.max() < 1 / 3:
            break
        # Of terms that are worth the same but for rounding errors, take the first.
        best = waiting.pop(int((worth >= worth.max() * (1 - 1e-6)).nonzero()[0]))
        chosen.append(best)
        paid.update(fees(*entries[best]))
        settle(best)
    if len(chosen) > len(present):
        move = -torch.linalg.solve(curvature[chosen][:, chosen], slope[chosen])
        kept = [entries[place] for place in chosen]
        _search(problem, kept, weights[chosen], move, Charge(kept, 0), loss)
    return len(chosen) - len(present)


def prune(problem: Problem, price: float) -> None:
    """Drop the terms that are not worth their fees, once the others have adjusted."""
    if not (entries := problem.entries()):
        return
    weights = problem.weights()
    loss, _, curvature = problem.quadratic(entries)
    # As in `tune`, a large weight is not to be thought useless for having saturated its softmax.
    inverse = (curvature + (_damping(curvature) + price / 10).diag()).inverse()
    users = Counter(thing for entry in entries for thing in fees(*entry))
    left, saved = list(range(len(entries))), 0.0
    stages = []  # The weights after each further term is dropped, and the fees saved by then.
    while left:
        harm = weights[left].square() / inverse.diagonal()[left] / 2
        own = [sum(y for x, y in fees(*entries[z]).items() if users[x] == 1) for z in left]
        worth = harm / _vector(own) / price
        if worth.min() > 1:
            break
        place = int((worth <= worth.min() * (1 + 1e-6)).nonzero()[0])
        worst = left.pop(place)
        ratios = inverse[worst] / inverse[worst, worst]
        weights, inverse = weights - ratios * weights[worst], inverse - ratios.outer(inverse[worst])
        users.subtract(list(fees(*entries[worst])))
        saved += own[place]
        stages.append((weights, saved))
    before = problem.weights()
    while stages:
        problem.set_weights(entries, stages[-1][0])
        if problem.loss() < loss + price * stages[-1][1]:
            _drop_negligible(problem, entries)
            return
        del stages[len(stages) * 2 // 3 :]
    problem.set_weights(entries, before)


def _drop_negligible(problem: Problem, entries: Sequence[Entry]) -> None:
    for site, term in entries:
        if abs(problem.draft[site][term]) * reach(term) < _NEGLIGIBLE:
            del problem.draft[site][term]


def _search(
    problem: Problem,
    entries: Sequence[Entry],
    weights: Tensor,
    move: Tensor,
    charge: Charge,
    loss: float,
) -> float:
    """Make some multiple of the move that truly helps, if any does, and return what it gained."""
    costs = {0.0: loss + charge(weights)}

    def helps(multiple: float) -> bool:
        best = min(costs.values())
        problem.set_weights(entries, weights + multiple * move)
        costs[multiple] = problem.loss() + charge(weights + multiple * move)
        return costs[multiple] < best - 1e-10

    taken = next((multiple for multiple in (1, 1 / 3, 1 / 10, 1 / 40) if helps(multiple)), 0)
    # Near a hard choice the quadratic is too timid, so a move that gained much is tried farther.
    while 1 <= taken < 8 and costs[0] - costs[taken] > loss / 10 and helps(2 * taken):
        taken *= 2
    problem.set_weights(entries, weights + taken * move)
    return costs[0] - costs[taken]


def _damping(curvature: Tensor) -> Tensor:
    return _DAMPING * curvature.diagonal() + 1e-10


def _vector(numbers: Sequence[float]) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float64)
