"""The outputs that a program is fitted to: the model's own, with and without swaps.

A *case* is one output. Most are soon easy, so fitting works on a sample that favours the hard ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pellucid.core.prompts import PAD
from pellucid.programs.observing import RARE, Swaps
from pellucid.programs.terms import Site
from pellucid.programs.tracing import Batch

_SHARPNESS = 2.0
"""The model's logits are multiplied by this: its choices matter more than its doubts."""
_MOST_PLAIN, _MOST_SWAPPED = 16_000, 2_000
_PLAIN_WEIGHT, _SWAP_WEIGHT = 2.0, 0.25
_FEWEST = 50
"""A head's counted swaps weigh together as much as any other's, if there are this many."""
_NUMBERS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Cases:
    """Cases in which one head is swapped, or none, from the shortest to the longest."""

    tokens: Tensor
    """Up to the position of the output, and padded on the left: `(case, position)`."""
    other: Tensor
    target: Tensor
    weight: Tensor
    counted: Tensor
    """Whether the swap changes the output, and the model is sure of the new one."""
    source: Tensor
    """The number of the input that the case is from."""

    def __len__(self) -> int:
        return len(self.tokens)

    def batches(
        self, head: Site | None, rows: Tensor, weight: Tensor, width: int
    ) -> Iterator[Batch]:
        """These rows, in order. A position takes about `width` numbers to compute."""
        lengths = (self.tokens[rows] != PAD).sum(1)
        parts = lengths.cumsum(0) * width // _NUMBERS_AT_ONCE
        for some in torch.arange(len(rows)).split(parts.unique(return_counts=True)[1].tolist()):
            own, length = rows[some], int(lengths[some].max())
            swap = None if head is None else (head, self.other[own, -length:])
            yield Batch(
                self.tokens[own, -length:], self.target[own, None], weight[some, None], swap
            )


Pool = dict[Site | None, Cases]


def collect(observed: Iterable[Swaps], context: int, scale: float, rng: Generator) -> Pool:
    """Some of each kind of case, up to bounds times `scale`, weighted to stand for them all."""
    parts: dict[Site | None, list[Cases]] = defaultdict(list)
    inputs = 0
    for some in observed:
        count, outputs = some.logits.shape[:2]
        own, other = (_prefixes(x.tokens, outputs, context) for x in (some.own, some.other))
        source = (inputs + torch.arange(count)).repeat_interleave(outputs)
        never = torch.zeros(len(own), dtype=torch.bool)
        ones = torch.ones(len(own), dtype=torch.float64)
        parts[None].append(Cases(own, own, _target(some.logits), ones, never, source))
        parts[None].append(
            Cases(other, other, _target(some.other_logits), ones, never, source + count)
        )
        for head, logits in some.swapped.items():
            counted = (some.changed(head) & some.sure(head)).flatten()
            parts[head].append(Cases(own, other, _target(logits), ones, counted, source))
        inputs += 2 * count
    return {head: _thinned(own, head is None, inputs, scale, rng) for head, own in parts.items()}


def _prefixes(tokens: Tensor, outputs: int, context: int) -> Tensor:
    """`(input and output, context)`: what the model has read by each of its outputs."""
    padded = torch.nn.functional.pad(tokens, (context - 1, 0), value=PAD)
    return padded.unfold(1, context, 1)[:, -outputs:].flatten(0, 1)


def _target(logits: Tensor) -> Tensor:
    return (_SHARPNESS * logits).softmax(-1).flatten(0, 1)


def _thinned(parts: list[Cases], plain: bool, inputs: int, scale: float, rng: Generator) -> Cases:
    whole = {x.name: torch.cat([getattr(part, x.name) for part in parts]) for x in fields(Cases)}
    counted, weight = whole["counted"], whole["weight"]
    if plain:  # Inputs are kept whole, since an answer agrees only if all its outputs do.
        share = min(1, scale * _MOST_PLAIN / len(weight))
        kept = torch.from_numpy(rng.random(inputs) < share)[whole["source"]]
        weight *= _PLAIN_WEIGHT / inputs / share
    else:
        if counted.sum() < RARE * inputs / 2:  # So few could only be learned by heart.
            counted[:] = False
        # Swaps that leave the model in doubt are rare, and show where its choice turns.
        doubtful = ~counted & (whole["target"].amax(1) < 0.99)
        kept = torch.zeros_like(counted)
        for kind in (counted, doubtful, ~counted & ~doubtful):
            share = min(1, scale * _MOST_SWAPPED / max(int(kind.sum()), 1))
            kept |= kind & torch.from_numpy(rng.random(len(kind)) < share)
            weight[kind] /= share
        weight[counted] *= _SWAP_WEIGHT / max(int(counted.sum()), _FEWEST)
        weight[~counted] *= _SWAP_WEIGHT / 2 / max(int((~counted).sum()), 1)
    rows = kept.nonzero()[:, 0]
    rows = rows[(whole["tokens"][rows] != PAD).sum(1).argsort(stable=True)]
    return Cases(**{name: values[rows] for name, values in whole.items()})


def sample(
    pool: Pool, hardness: dict[Site | None, Tensor], n: float, width: int, rng: Generator
) -> list[Batch]:
    """About `n` cases, the harder the likelier, and weighted to make up for that."""
    claims = {head: cases.weight * (hardness[head] + 0.02) for head, cases in pool.items()}
    everything, scale = torch.cat(list(claims.values())), 0.0
    for _ in range(20):  # No chance can pass 1, so the others rise until there are enough.
        scale += float((n - (everything * scale).clamp(max=1).sum()) / everything.sum())
    batches: list[Batch] = []
    for head, cases in pool.items():
        chances = (claims[head] * scale).clamp(max=1)
        rows = torch.from_numpy(np.flatnonzero(rng.random(len(cases)) < chances.numpy()))
        if len(rows):
            batches += cases.batches(head, rows, (cases.weight / chances)[rows], width)
    return batches
