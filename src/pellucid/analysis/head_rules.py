"""Rules for where a head might look, each of which can be checked on a single case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_FURTHEST_BACK, _MOST_NAMED = 4, 4
_LEAST_OVERLAP = 0.75


@dataclass(frozen=True)
class Cases:
    """Where a head was seen to matter. Each case is a prompt and a position in it."""

    tokens: Tensor
    """`(case, position)`, with any token after the end."""
    queries: Tensor
    ends: Tensor
    """The position at which each prompt's output is read."""

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self))

    @property
    def visible(self) -> Tensor:
        """`(case, position)`: what the head could look at."""
        return torch.arange(self.tokens.shape[1]) <= self.queries[:, None]


@dataclass(frozen=True)
class Rule:
    name: str
    """A word or two."""
    words: str
    """What follows "it looks at"."""
    keys: Tensor
    """`(case, position)`: the positions that it picks."""
    weights: Tensor | None = None
    """The same shape, if it also says how attention is shared."""

    @property
    def pattern(self) -> Tensor:
        """The attention of a head that does nothing else."""
        even = self.keys / self.keys.sum(1, keepdim=True).clamp(min=1)
        return even if self.weights is None else self.weights

    def holds(self, looks: Tensor) -> Tensor:
        """For each case, whether attention `(case, position)` follows the rule."""
        if self.weights is None:
            return (looks * self.keys).sum(1) > 0.5
        return looks.minimum(self.weights).sum(1) > _LEAST_OVERLAP


def rules(cases: Cases, vocabulary: Sequence[str], patterns: Tensor) -> Iterator[Rule]:
    """All that are tried, simplest first. Only the last is fitted, to `(case, query, key)`."""
    visible, back = cases.visible, cases.queries[:, None] - torch.arange(cases.tokens.shape[1])
    yield Rule("same position", "its own position", back == 0)
    yield Rule("previous token", "the previous token", back == 1)

    own = cases.tokens[cases.rows, cases.queries, None]
    matches = (cases.tokens == own) & (back > 0)
    yield Rule("after a match", "the token after an earlier copy of its own", matches.roll(1, 1))
    yield Rule("same token", "an earlier copy of its own token", matches)

    numbers = torch.tensor([_number(label) for label in vocabulary], dtype=torch.float64)
    values, is_number = numbers[cases.tokens], visible & ~numbers[cases.tokens].isnan()
    yield Rule("largest", "the largest number so far", _lowest(-values, is_number))
    yield Rule("smallest", "the smallest number so far", _lowest(values, is_number))
    larger = is_number & (values > numbers[own])
    yield Rule("next larger", "the smallest number above its own", _lowest(values, larger))

    if len(cases.queries.unique()) > 1:
        for distance in range(2, _FURTHEST_BACK + 1):
            yield Rule(f"{distance} back", f"the token {distance} places back", back == distance)
    yield _by_position(cases, patterns)


def _by_position(cases: Cases, patterns: Tensor) -> Rule:
    """Each position's mean attention. The words name what gets a third as much as its favourite."""
    reached = torch.arange(patterns.shape[1]) <= cases.ends[:, None]  # (case, query)
    usual = (patterns * reached[..., None]).sum(0) / reached.sum(0).clamp(min=1)[:, None]
    picked = usual >= usual.amax(1, keepdim=True) / 3  # (query, key)
    keys, weights = picked[cases.queries], usual[cases.queries]
    if torch.equal(keys, cases.visible):
        return Rule("all so far", "every position so far, whatever the tokens,", keys, weights)
    queries, counts = cases.queries.unique(return_counts=True)
    commonest = sorted(queries[counts.argsort(descending=True)[:_MOST_NAMED]].tolist())
    named = [f"from {q} at {_places(picked[q].nonzero()[:, 0].tolist())}" for q in commonest]
    if len(queries) > _MOST_NAMED:
        named.append("and so on")
    return Rule("fixed places", f"fixed positions ({'; '.join(named)})", keys, weights)


def _places(places: list[int]) -> str:
    if len(places) > 2 and places[-1] - places[0] == len(places) - 1:
        return f"{places[0]} to {places[-1]}"
    *others, final = map(str, places)
    return f"{', '.join(others)} and {final}" if others else final


def _lowest(values: Tensor, among: Tensor) -> Tensor:
    return among & (values == values.where(among, torch.inf).amin(1, keepdim=True))


def _number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return torch.nan
