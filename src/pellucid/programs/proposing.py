"""Which of the very many possible terms are worth a closer look.

A term's promise is its slope squared over its curvature, as if it alone were added. Both are sums
over rows, one for each case and query, so a few matrix products give them for every term at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pellucid.programs.terms import Site, Step, Term, fees, numbers_of, reach, size, step, tested
from pellucid.programs.tracing import Visit, weigh
from pellucid.programs.tuning import Entry, Problem
from pellucid.programs.vocabulary import Vocabulary, comparable, shapes, tests

_MOST_GATES, _MOST_BENT = 4, 2
_QUERIES_A_CASE = 3
_FEW_PLACES = 4
_FLOOR = 1e-9


@dataclass
class Rows:
    """A site's rows."""

    own: dict[Step, Tensor]
    """Each variable at the query, `(row, value)`."""
    pulls: dict[Step, Tensor]
    """The slopes by each variable's values at the keys, `(seed, row, value)`."""

    @property
    def mass(self) -> Tensor:
        """How much is at stake in each row."""
        return next(iter(self.pulls.values()))[1:].square().sum((0, 2)).sqrt()

    def amount(self, test: Step) -> Tensor:
        return self.own[tested(test)] @ numbers_of(test)[:, 0]


def propose(problem: Problem, vocabulary: Vocabulary, price: float, most: int) -> list[Entry]:
    """The most promising terms for the sites that are being fitted."""
    paid = {thing for entry in problem.entries() for thing in fees(*entry)}
    ranked = []
    for site, rows in _rows(problem, vocabulary).items():
        gates = _gates(rows, list(problem.draft[site]), vocabulary, site[0])
        found = [*_products(rows, gates, most), *_relations(rows, gates, vocabulary, most // 8)]
        for term, gain in found:
            if gain > price / 8 and term not in problem.draft[site]:
                due = sum(fee for thing, fee in fees(site, term).items() if thing not in paid)
                # A fee that later terms may share is not held fully against the first.
                ranked.append((float(f"{gain / max(due, 1) ** 0.5:.5e}"), (site, term)))
    ranked.sort(key=lambda pair: -pair[0])
    relations = [entry for _, entry in ranked if entry[1].key.is_relation]
    products = [entry for _, entry in ranked if not entry[1].key.is_relation]
    return relations[: most // 6] + products[:most]


def bends(problem: Problem, vocabulary: Vocabulary) -> list[Step]:
    """What an MLP might make of the gathered amounts that the outputs lean on most."""
    strengths: dict[Step, float] = defaultdict(float)
    for term, weight in problem.draft[problem.goal].items():
        for gate in term.gates:
            if tested(gate).name == "gather":
                strengths[gate] += abs(weight) * reach(term)
    amounts = sorted(strengths, key=lambda x: -strengths[x])[:_MOST_BENT]
    if not (vocabulary.has_mlps and amounts):
        return []
    traces = [trace for _, trace, _ in problem.scores(problem.batches)]
    found = []
    for amount in amounts:
        values = torch.cat([x.value(tested(amount), 1) @ numbers_of(amount) for x in traces])
        levels = np.quantile(values.numpy(), [0.2, 0.4, 0.6, 0.8]).round(2).tolist()
        found += [step("threshold", amount, x) for x in dict.fromkeys(levels) if x > 0]
        if amount.name != "mean":
            found.append(step("count", amount, size(vocabulary.position)))
    return found


def _rows(problem: Problem, vocabulary: Vocabulary) -> dict[Site, Rows]:
    own = {site: vocabulary.variables(problem.draft, site[0]) for site in problem.sites()}
    keys = dict(own)
    if problem.outputs:
        own[problem.goal] = own[problem.goal] + vocabulary.sums(problem.draft)
        keys[problem.goal] = [problem.outputs]
    parts: dict[Site, list[Rows]] = defaultdict(list)
    for _, visits in problem.pulls():
        for visit, pulls in visits:
            parts[visit.site].append(_some_rows(visit, pulls, own[visit.site], keys[visit.site]))
    return {
        site: Rows(
            {x: torch.cat([part.own[x] for part in some]) for x in own[site]},
            {x: torch.cat([part.pulls[x] for part in some], 1) for x in keys[site]},
        )
        for site, some in sorted(parts.items())
    }


def _some_rows(visit: Visit, pulls: Tensor, own: list[Step], keys: list[Step]) -> Rows:
    """The rows of each case's most telling queries."""
    trace, last = visit.trace, pulls.shape[2]
    telling = pulls[1:].square().sum((0, 3)).float()  # (case, query)
    queries = telling.argsort(dim=1, descending=True, stable=True)[:, :_QUERIES_A_CASE]
    cases = torch.arange(len(queries))[:, None]
    pulls = pulls[:, cases, queries]
    by_value = (
        pulls if x.name == "output" else weigh(pulls, trace.value(x, trace.length)) for x in keys
    )
    return Rows(
        {x: trace.value(x, last)[cases, queries].flatten(0, 1) for x in own},
        {x: values.flatten(1, 2) for x, values in zip(keys, by_value, strict=True)},
    )


def _gates(rows: Rows, terms: Sequence[Term], vocabulary: Vocabulary, layer: int) -> list[Step]:
    """What may switch a term on: the kind of position, or after an MLP an amount already in use."""
    mass = rows.mass

    def best(amounts: Sequence[Step]) -> list[Step]:
        shares = {x: float(rows.amount(x) @ mass / (mass.sum() + _FLOOR)) for x in amounts}
        useful = [x for x in shares if 0.01 < shares[x] < 0.99]
        return sorted(useful, key=lambda x: round(abs(shares[x] - 0.5), 6))[:_MOST_GATES]

    places = rows.own[vocabulary.position].sum(0).nonzero()[:, 0].tolist()
    roles = [step("is_", vocabulary.token, marker) for marker in vocabulary.markers]
    if len(places) <= _FEW_PLACES:
        roles = [step("is_", vocabulary.position, place) for place in places]
    used = [gate for term in terms for gate in term.gates if gate not in roles]
    if not (vocabulary.has_mlps and layer):
        return best(roles + [x for x in used if tested(x) == vocabulary.position])
    return best(roles) + best([x for x in used if x.name != "mean"])


def _products(rows: Rows, gates: list[Step], most: int) -> Iterator[tuple[Term, float]]:
    """Terms that multiply a gate, an amount at the query, and an amount at the key."""
    own = [x for x in rows.own if x.name != "plus"]
    lefts: list[tuple[Step, ...]] = [(), *((test,) for x in own for test in tests(x))]
    rights = [test for x in rows.pulls for test in tests(x)]
    left = torch.cat([rows.own[x] @ _all_tests(x) for x in own], 1)
    left = torch.nn.functional.pad(left, (1, 0), value=1)  # (row, test), with a first that is 1
    right = torch.cat([pulls @ _all_tests(x) for x, pulls in rows.pulls.items()], 2)
    slopes, curvatures = right[0], right[1:].square().sum(0)  # (row, test)
    for gate in [None, *gates]:
        level = left[:, 0] if gate is None else rows.amount(gate)
        on = level.nonzero()[:, 0]
        gated = left[on] * level[on, None]
        gains = (gated.T @ slopes[on]).square() / (gated.square().T @ curvatures[on] + _FLOOR) / 2
        gains[1:] *= _varies(left[on, 1:], rows.mass[on] * level[on])[:, None]
        # Those with no amount at the query are the cheapest, and must not be crowded out.
        for first, some in ((0, gains[:1]), (1, gains[1:])):
            for (row, column), gain in _top(some, most // 2):
                shared = () if gate is None or (gate,) == lefts[first + row] else (gate,)
                yield Term((*shared, *lefts[first + row]), rights[column]), gain


def _varies(amounts: Tensor, mass: Tensor) -> Tensor:
    """Which amounts `(row, amount)` are more than a constant in disguise."""
    return (mass @ amounts).square() < 0.98 * mass.sum() * (mass @ amounts.square())


def _relations(
    rows: Rows, gates: list[Step], vocabulary: Vocabulary, most: int
) -> Iterator[tuple[Term, float]]:
    """Terms that multiply a gate and a relation."""
    levels = torch.stack([rows.own[vocabulary.token].sum(1), *map(rows.amount, gates)])
    for keys, pulls in rows.pulls.items():
        if not (alike := [x for x in rows.own if comparable(x, keys)]):
            continue
        width = size(keys) + max(map(size, alike))
        spectrum = torch.fft.rfft(pulls, width)
        for own in alike:
            relations, by_gap = _by_gap(own, keys, tuple(vocabulary.waves), width)
            own_spectrum = torch.fft.rfft(rows.own[own], width)
            # (seed, row, gap): the slope by "the key's value is the own plus this gap".
            gaps = torch.fft.irfft(spectrum * own_spectrum.conj(), width)
            each = [gaps @ by_gap]
            if own.name != "plus":
                each += [gaps, torch.fft.irfft(spectrum * own_spectrum, width)]
            both = torch.cat(each, 2)
            curvature = levels.square() @ both[1:].square().sum(0) + _FLOOR
            gains = (levels @ both[0]).square() / curvature / 2
            # With one or two values at the query, a relation is only a table in disguise.
            spread = (levels * rows.mass) @ rows.own[own]
            few = spread.topk(2).values.sum(1) > 0.9 * spread.sum(1)
            gains[few, : len(relations)] = gains[few, len(relations) + 1 :] = 0
            gains[spread.amax(1) > 0.9 * spread.sum(1)] = 0
            for (gate, column), gain in _top(gains, most):
                kind, place = divmod(column - len(relations), width)
                gap = place if place < size(keys) else place - width
                if column < len(relations):
                    relation = relations[column]
                elif kind == 1:
                    relation = step("mirror", own, keys, place)
                else:
                    relation = step("offset", own, keys, gap) if gap else step("same", own, keys)
                yield Term(tuple(gates[gate - 1 : gate] if gate else ()), relation), gain


@lru_cache(maxsize=256)
def _all_tests(variable: Step) -> Tensor:
    return torch.cat([numbers_of.__wrapped__(test) for test in tests(variable)], 1)


@lru_cache(maxsize=1024)
def _by_gap(
    own: Step, keys: Step, waves: tuple[tuple[int, int], ...], width: int
) -> tuple[list[Step], Tensor]:
    """The shapes, and their numbers `(gap, shape)`. A gap below 0 counts back from the width."""
    relations = shapes(own, keys, waves)
    numbers = torch.zeros(width, len(relations), dtype=torch.float64)
    for column, relation in enumerate(relations):
        matrix = numbers_of(relation)
        numbers[: size(keys), column] = matrix[0]
        numbers[width - size(own) + 1 :, column] = matrix[1:, 0].flip(0)
    return relations, numbers


def _top(gains: Tensor, most: int) -> Iterator[tuple[tuple[int, int], float]]:
    """The places and sizes of the largest gains. Ties go to the first, whatever the rounding."""
    flat = gains.flatten().numpy()
    if len(flat) > most:
        places = np.flatnonzero(flat >= max(np.partition(flat, -most)[-most] * (1 - 1e-4), _FLOOR))
    else:
        places = np.flatnonzero(flat >= _FLOOR)
    order = np.argsort(-flat[places].astype(np.float32), kind="stable")[:most]
    for place in np.sort(places[order]).tolist():
        yield divmod(place, gains.shape[1]), float(flat[place])
