"""Running a draft in PyTorch, so that its errors can be traced back to each term."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.prompts import PAD
from pellucid.programs.terms import Site, Step, Term, numbers_of, size, tested


@dataclass
class Batch:
    """Sequences, and what a site's softmax should give at their last positions."""

    tokens: Tensor
    """`(case, position)`, padded on the left."""
    target: Tensor
    """`(case, query, key)`. The queries are the last positions."""
    weight: Tensor
    """How much each query counts, `(case, query)`."""
    swap: tuple[Site, Tensor] | None = None
    """A head, and the tokens that its results are taken from."""
    known: dict[bool, dict[tuple[Step, int], Tensor]] = field(default_factory=dict)
    """Values that are kept between traces, on these tokens and on those swapped from."""


class Amounts:
    """Some amounts, computed together. Column 0 is always 1."""

    def __init__(self, amounts: Sequence[Step]) -> None:
        by_variable = defaultdict(list)
        for amount in dict.fromkeys(amounts):
            by_variable[tested(amount)].append(amount)
        ordered = [amount for own in by_variable.values() for amount in own]
        self.column = {amount: 1 + place for place, amount in enumerate(ordered)}
        self.numbers = {
            variable: torch.cat([numbers_of(amount) for amount in own], 1)
            for variable, own in by_variable.items()
        }

    def of(self, trace: "Trace", last: int | None) -> Tensor:
        """`(case, position, column)` at the last positions, or for None `(1, output, column)`."""
        if last is None:
            (numbers,) = self.numbers.values()
            return F.pad(numbers, (1, 0), value=1)[None]
        parts = [trace.value(variable, last) @ own for variable, own in self.numbers.items()]
        return torch.cat([torch.ones(len(trace.tokens), last, 1, dtype=torch.float64), *parts], -1)


class Sum:
    """A site's terms, arranged so that they take few operations."""

    def __init__(self, terms: Sequence[Term], outputs: Step | None) -> None:
        """`outputs` is the variable `output` if the keys are the outputs, and otherwise None."""
        self.outputs = outputs
        self.gates = Amounts([gate for term in terms for gate in term.gates])
        columns = [[*map(self.gates.column.get, term.gates), 0, 0][:2] for term in terms]
        self.first_gate, self.second_gate = torch.tensor(columns, dtype=torch.long).view(-1, 2).T

        plain = [place for place, term in enumerate(terms) if not term.key.is_relation]
        self.keys = Amounts([terms[place].key for place in plain])
        self.plain = torch.tensor(plain, dtype=torch.long)
        self.key_columns = torch.tensor([self.keys.column[terms[x].key] for x in plain]).long()

        groups: dict[tuple[tuple[Step, ...], Step, Step], list[int]] = defaultdict(list)
        for place, term in enumerate(terms):
            if term.key.is_relation:
                own, keys = term.key.operands
                groups[term.gates, own, keys].append(place)
        self.relations = [
            (own, keys, places, torch.stack([numbers_of(terms[place].key) for place in places]))
            for (_, own, keys), places in groups.items()
        ]

    def scores(self, trace: "Trace", weights: Tensor, last: int) -> Tensor:
        """`(case, query, key)`."""
        gates, span = self._gates(trace, last), None if self.outputs else trace.length
        width = size(self.outputs) if self.outputs else trace.length
        total = gates.new_zeros(*gates.shape[:2], width)
        if len(self.plain):
            keys = self.keys.of(trace, span)  # (case, key, column)
            wanted = gates.new_zeros(*gates.shape[:2], keys.shape[-1])
            wanted = wanted.index_add(-1, self.key_columns, (gates * weights)[..., self.plain])
            total = total + wanted @ (keys[0].T if self.outputs else keys.mT)
        for own, other, places, numbers in self.relations:
            related = trace.value(own, last) @ torch.tensordot(weights[places], numbers, 1)
            if span:
                related = related @ trace.value(other, span).mT
            total = total + gates[..., places[:1]] * related
        return total

    def slopes(self, trace: "Trace", pulls: Tensor) -> Tensor:
        """From slopes by score, `(seed, case, query, key)`, to slopes `(seed, case, term)`."""
        last, span = pulls.shape[2], None if self.outputs else trace.length
        gates = self._gates(trace, last)
        each = pulls.new_empty(*pulls.shape[:3], gates.shape[-1])  # Before the gates.
        if len(self.plain):
            each[..., self.plain] = weigh(pulls, self.keys.of(trace, span))[..., self.key_columns]
        for own, other, places, numbers in self.relations:
            by_value = weigh(pulls, trace.value(other, span)) if span else pulls
            for place, matrix in zip(places, numbers, strict=True):
                each[..., place] = (by_value * (trace.value(own, last) @ matrix)).sum(-1)
        return (each * gates).sum(2)

    def _gates(self, trace: "Trace", last: int) -> Tensor:
        amounts = self.gates.of(trace, last)
        return amounts[..., self.first_gate] * amounts[..., self.second_gate]


def weigh(pulls: Tensor, values: Tensor) -> Tensor:
    """`(seed, case, query, key)` by `(case, key, value)`, without copying either for each seed."""
    return torch.einsum("snqk,nkv->snqv", pulls, values)


class Visit(NamedTuple):
    """One computing of a site's scores."""

    site: Site
    trace: "Trace"
    scores: Tensor


class Trace:
    """A draft's values on some tokens, each computed when it is first asked for."""

    def __init__(
        self,
        tokens: Tensor,
        sums: dict[Site, tuple[Sum, Tensor]],
        known: dict[tuple[Step, int], Tensor],
        visits: list[Visit],
        swap: "tuple[Site, Trace] | None" = None,
    ) -> None:
        self.tokens = tokens
        self.length = tokens.shape[1]
        self.sums = sums
        self.known = known
        self.visits = visits
        self.swap = swap
        self._patterns: dict[tuple[Site, int], Tensor] = {}
        self._places = ((tokens != PAD).cumsum(1) - 1).clamp(min=0)

    @classmethod
    def of(cls, batch: Batch, sums: dict[Site, tuple[Sum, Tensor]], keep: bool) -> "Trace":
        """With `keep`, the values stay with the batch, as is right while no head changes."""
        known = batch.known if keep else {}
        visits: list[Visit] = []
        swap = None
        if batch.swap:
            swap = batch.swap[0], cls(batch.swap[1], sums, known.setdefault(True, {}), visits)
        return cls(batch.tokens, sums, known.setdefault(False, {}), visits, swap)

    def scores(self, site: Site, last: int) -> Tensor:
        """`(case, query, key)` for the last positions. A key that is hidden scores very low."""
        terms, weights = self.sums[site]
        scores = terms.scores(self, weights, last)
        if weights.requires_grad:
            self.visits.append(Visit(site, self, scores.requires_grad_()))
        if terms.outputs:
            return scores
        later = torch.arange(self.length) > torch.arange(self.length)[-last:, None]
        return scores.masked_fill(later | (self.tokens == PAD)[:, None], -1e30)

    def pattern(self, head: Site, last: int) -> Tensor:
        if (head, last) not in self._patterns:
            self._patterns[head, last] = self.scores(head, last).softmax(-1)
        return self._patterns[head, last]

    def value(self, variable: Step, last: int) -> Tensor:
        """`(case, position, value)` for the last positions."""
        if (variable, self.length) in self.known:
            return self.known[variable, self.length][:, -last:]
        if (variable, last) not in self.known:
            self.known[variable, last] = self._compute(variable, last)
        return self.known[variable, last]

    def _compute(self, variable: Step, last: int) -> Tensor:
        first = variable.args[0]
        match variable.name:
            case "token" | "position":
                values = self.tokens.clamp(min=0) if variable.name == "token" else self._places
                return torch.eye(size(variable), dtype=torch.float64)[values[:, -last:]]
            case "gather" if self.swap and self.swap[0] == first:
                return self.swap[1].value(variable, last)
            case "gather":
                return self.pattern(first, last) @ self.value(variable.args[1], self.length)
            case "here":
                own, other = (self.value(operand, last) for operand in first.operands)
                return (own @ numbers_of(first) * other).sum(-1, keepdim=True)
            case "plus":
                spectra = [
                    torch.fft.rfft(self.value(x, last), size(variable)) for x in variable.args
                ]
                return torch.fft.irfft(spectra[0] * spectra[1], size(variable))
        amount = self.value(tested(first), last) @ numbers_of(first)
        if variable.name == "threshold":
            return (amount - variable.args[1]).relu()
        exact = amount * (self._places[:, -last:, None] + 1)
        return (1 - (exact - torch.arange(size(variable))).abs()).relu()
