"""The reduced model: a short rule in place of each head that matters, and nothing else.

Each position holds a few *features*: which digit it is, which position it is, and the *channels*
that earlier rules wrote there. A rule scores each key by a table of places plus a few products of a
query's and a key's features. It writes the attention-weighted mean of a few features as channels.
The logits are linear in the features. Nothing here knows what the right answer is.
"""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

DIGITS = 10


@dataclass(frozen=True)
class Rule:
    layer: int
    head: int
    queries: Tensor
    """The positions at which it acts. At the others, its head is mean-ablated."""
    places: Tensor
    """`(query, key)`: the part of the score that depends on the two positions alone."""
    query: Tensor
    """`(feature, term)`."""
    key: Tensor
    """`(feature, term)`."""
    value: Tensor
    """`(feature, channel)`."""

    @property
    def name(self) -> str:
        return f"{self.layer}.{self.head}"

    def scores(self, features: Tensor) -> Tensor:
        return self.places + (features[:, self.queries] @ self.query) @ (features @ self.key).mT

    def attend(self, features: Tensor) -> Tensor:
        future = torch.arange(features.shape[1]) > self.queries[:, None]
        return self.scores(features).masked_fill(future, -torch.inf).softmax(-1)

    def write(self, features: Tensor, pattern: Tensor) -> Tensor:
        written = features.new_zeros(*features.shape[:2], self.value.shape[1])
        return written.index_copy(1, self.queries, pattern @ (features @ self.value))


class Piece(NamedTuple):
    """Something that can be taken out of a rule, and replaced with its mean."""

    rule: str
    kind: Literal["rule", "queries", "term", "channel"]
    which: tuple[int, ...] = ()
    """Positions, or the columns of terms or channels."""


class Trace(NamedTuple):
    logits: Tensor
    features: Tensor
    patterns: dict[str, Tensor]


@dataclass(frozen=True)
class Reduced:
    rules: tuple[Rule, ...]
    readout: Tensor
    """`(feature, token)`."""
    length: int
    outputs: int

    def __call__(self, tokens: Tensor) -> Tensor:
        """The logits at the answer's positions, for prompts with all but its last token."""
        return self.trace(tokens).logits

    def trace(self, tokens: Tensor) -> Trace:
        digits = tokens[..., None] == torch.arange(DIGITS)
        positions = torch.eye(self.length).expand(len(tokens), -1, -1)
        features, patterns = torch.cat([digits, positions], -1), {}
        for _, rules in groupby(self.rules, lambda rule: rule.layer):
            written = []
            for rule in rules:
                patterns[rule.name] = rule.attend(features)
                written.append(rule.write(features, patterns[rule.name]))
            features = torch.cat([features, *written], -1)
        return Trace(features[:, -self.outputs :] @ self.readout, features, patterns)

    @property
    def size(self) -> int:
        """How many numbers it holds, without the rows for positions that never read them."""
        unread = self.length - self.outputs + (DIGITS if self.outputs == 1 else 0)
        count = (len(self.readout) - unread) * self.readout.shape[1]
        for rule in self.rules:
            queries = len(rule.query) - self.length + len(rule.queries)
            count += int((rule.queries + 1).sum()) + queries * rule.query.shape[1]
            count += rule.key.numel() + rule.value.numel()
        return count

    def channels(self, name: str) -> slice:
        """Where a rule's channels are among the features."""
        start = DIGITS + self.length
        for rule in self.rules:
            if rule.name == name:
                return slice(start, start + rule.value.shape[1])
            start += rule.value.shape[1]
        raise KeyError(name)

    def without(self, part: Piece, means: Tensor) -> "Reduced":
        """Mean-ablate a part, given the features' means at each position.

        A mean is a constant, so it goes into the rows for positions and adds no number.
        """
        rule = next(rule for rule in self.rules if rule.name == part.rule)
        index, channels = torch.tensor(part.which, dtype=torch.long), self.channels(part.rule)
        lost = torch.zeros_like(means, dtype=torch.bool)
        changed: Rule | None = None
        if part.kind == "term":
            seen = means[:, : len(rule.key)]
            product = (seen[rule.queries] @ rule.query[:, index]) @ (seen @ rule.key[:, index]).T
            query, key = _drop(rule.query.T, index).T, _drop(rule.key.T, index).T
            changed = replace(rule, places=rule.places + product, query=query, key=key)
        elif part.kind == "queries":
            kept = ~torch.isin(rule.queries, index)
            lost[index, channels] = True
            changed = replace(rule, queries=rule.queries[kept], places=rule.places[kept])
        elif part.kind == "channel":
            lost[:, channels.start + index] = True
            changed = replace(rule, value=_drop(rule.value.T, index).T)
        else:
            lost[:, channels] = True

        def fold(matrix: Tensor) -> Tensor:
            count = len(matrix)
            shift = (means * lost)[:, :count] @ matrix
            shifted = matrix + F.pad(shift, (0, 0, DIGITS, count - DIGITS - self.length))
            return shifted[~lost[:, :count].all(0)]

        rules = (changed if other is rule else other for other in self.rules)
        folded = (
            replace(r, query=fold(r.query), key=fold(r.key), value=fold(r.value))
            if r.layer > rule.layer
            else r
            for r in rules
            if r
        )
        return replace(self, rules=tuple(folded), readout=fold(self.readout))


def _drop(rows: Tensor, index: Tensor) -> Tensor:
    return rows[~torch.isin(torch.arange(len(rows)), index)]
