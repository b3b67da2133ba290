"""Which heads matter and where, and a first program for where each looks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from pellucid.core.prompts import PAD
from pellucid.core.taps import NO_TAP, Cache
from pellucid.programs.observing import Observer, Transcripts, swapping
from pellucid.programs.terms import Site
from pellucid.programs.tracing import Batch

_ENTRIES_AT_ONCE = 150_000
_SLIGHT = 0.02
_MOST_KEPT = 10
_SWAP_WEIGHT = 0.5


@dataclass(frozen=True)
class _Seen:
    tokens: Tensor
    other: Tensor
    """The tokens that an earlier head's result was swapped from, if one was."""
    pattern: Tensor
    """`(input, query, key)`."""
    effect: Tensor
    """How much the outputs depend on the head's result at each position, `(input, query)`."""


def watch(observer: Observer, n: int, rng: Generator) -> dict[Site, list[Batch]]:
    """The attention of the heads that matter, with each query weighed by how much it does.

    A head is also watched while an earlier one is swapped. That shows where it looks when what it
    usually finds is not there.
    """
    inputs = observer.draw(n, rng)
    seen = _look(
        observer, ((x, x) for x in observer.transcripts(inputs)), observer.heads, None, rng
    )
    totals = {head: float(sum(x.effect.sum() for x in own)) for head, own in seen.items()}
    ranked = sorted(totals, key=lambda head: -round(totals[head], 6))[:_MOST_KEPT]
    kept = sorted(head for head in ranked if totals[head] > _SLIGHT * totals[ranked[0]])
    batches = {head: _batches(seen[head], None, 1) for head in kept}
    early = [head for head in kept if head[0] < kept[-1][0]]
    for place, swapped in enumerate(early):
        some = inputs[place :: len(early)]
        pairs = observer.pairs(some, observer.task.mutate(some, rng))
        later = [head for head in kept if head[0] > swapped[0]]
        for head, own in _look(observer, pairs, later, swapped, rng).items():
            batches[head] += _batches(own, swapped, _SWAP_WEIGHT / len(early))
    return batches


def _look(
    observer: Observer,
    pairs: Iterable[tuple[Transcripts, Transcripts]],
    heads: list[Site],
    swapped: Site | None,
    rng: Generator,
) -> dict[Site, list[_Seen]]:
    seen = defaultdict(list)
    for own, other in pairs:
        tap, cache = NO_TAP, Cache("*.attn.pattern", "*.attn.z")
        if swapped:
            observer.logits(other, results := Cache("*.attn.z"))
            tap = swapping(swapped, results)
        favourites = observer.logits(own, tap + cache).argmax(-1)[..., None]
        strangers = Cache()
        strangers.values = {site: values.roll(1, 0) for site, values in cache.values.items()}
        for head in heads:
            pattern = cache[f"blocks.{head[0]}.attn.pattern"][:, head[1]]
            # The effect is how fast the outputs' leads change as the head's result moves to another
            # input's. It is taken part of the way there, as at either end a later softmax is flat.
            way = torch.from_numpy(rng.random((len(pattern), 1, 1))).repeat(1, pattern.shape[1], 1)
            with torch.enable_grad():
                logits = observer.logits(own, tap + swapping(head, strangers, way.requires_grad_()))
                rivals = logits.scatter(-1, favourites, -torch.inf).logsumexp(-1, keepdim=True)
                (effect,) = torch.autograd.grad((logits.gather(-1, favourites) - rivals).sum(), way)
            seen[head].append(_Seen(own.tokens, other.tokens, pattern, effect[..., 0].abs()))
    return seen


def _batches(seen: Sequence[_Seen], swapped: Site | None, weight: float) -> list[Batch]:
    """Padded together, shortest first. No query counts for far more than the others that matter."""
    effects = torch.cat([x.effect.flatten() for x in seen])
    if not effects.any():
        return []
    typical = effects.square().sum() / effects.sum()
    weight /= float((effects / typical).clamp(max=1).square().sum())
    groups: list[list[_Seen]] = [[]]
    for some in seen:
        if sum(x.pattern.numel() for x in groups[-1]) > _ENTRIES_AT_ONCE:
            groups.append([])
        groups[-1].append(some)
    batches = []
    for group in groups:
        queries, keys = (max(x.pattern.shape[axis] for x in group) for axis in (1, 2))
        tokens = torch.cat([_padded(x.tokens, [keys], PAD) for x in group])
        others = torch.cat([_padded(x.other, [keys], PAD) for x in group])
        patterns = torch.cat([_padded(x.pattern, [queries, keys], 0) for x in group])
        effects = torch.cat([_padded(x.effect, [queries], 0) for x in group])
        weights = weight * (effects / typical).clamp(max=1).square()
        batches.append(Batch(tokens, patterns, weights, swapped and (swapped, others)))
    return batches


def _padded(values: Tensor, sizes: list[int], filler: int) -> Tensor:
    """With its last axes filled out on the left to these sizes."""
    before = [wanted - has for wanted, has in zip(sizes, values.shape[1:], strict=True)]
    return F.pad(values, [side for amount in before[::-1] for side in (amount, 0)], value=filler)
