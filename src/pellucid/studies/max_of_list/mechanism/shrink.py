"""Shrinking the rules while they keep the model's behaviour.

Where it is enough, only parts that change no answer are taken out, and every number left comes from
the weights. Otherwise the least missed parts go in rounds, and after each the rest is refitted to
the model's own logits and attention.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pellucid.core.fitting import fit
from pellucid.studies.max_of_list.mechanism.behaviour import Behaviour
from pellucid.studies.max_of_list.mechanism.rules import Piece, Reduced

Roles = Sequence[tuple[int, ...]]
"""The positions in groups. A rule acts at all of a group's positions, or at none."""

_KEPT_VARIANCE, _KEPT_ANSWERS = 0.98, 0.998
_FIRST_CUT = 8
_SMALL_SAMPLE, _HELD_BACK = 256, 2048
_ROUNDS, _CUT_PER_ROUND = 10, 0.25
_ROUND_STEPS, _FINAL_STEPS = 100, 800
_BATCH, _RATE = 128, 0.03
_VARIANCE_WEIGHT, _ATTENTION_WEIGHT = 3.0, 0.1


def shrink(reduced: Reduced, model: Behaviour, roles: Roles, budget: int) -> tuple[Reduced, bool]:
    """Rules of at most `budget` numbers if that can be had, and whether they were refitted."""
    if all(rule.layer == 0 for rule in reduced.rules):
        # Asking for half of each lead guards the near ties that the sample does not hold.
        for share_of_lead in (0.5, 0.0):
            reduced = _prune_freely(reduced, model, roles, share_of_lead)
            if reduced.size <= budget:
                return reduced, False
    return _prune_and_refit(reduced, model, roles, budget), True


def _prune_freely(reduced: Reduced, model: Behaviour, roles: Roles, share: float) -> Reduced:
    needed = share * model.lead(model.logits)

    def harmless(_: Reduced, smaller: Reduced) -> bool:
        logits = smaller(model.tokens)
        return bool(
            (model.lead(logits) >= needed).all() and model.explained(logits) >= _KEPT_VARIANCE
        )

    return _prune(reduced, model[:_SMALL_SAMPLE], roles, harmless)


def _prune_and_refit(reduced: Reduced, model: Behaviour, roles: Roles, budget: int) -> Reduced:
    """Cut down to the budget, and on below it for as long as the rules stay faithful."""
    small, held_back, fitted = model[:_SMALL_SAMPLE], model[:_HELD_BACK], model[_HELD_BACK:]
    generator = torch.Generator().manual_seed(0)
    for rule in reduced.rules:
        weak = [
            Piece(rule.name, "term", tuple(range(_FIRST_CUT, rule.key.shape[1]))),
            Piece(rule.name, "channel", tuple(range(_FIRST_CUT, rule.value.shape[1]))),
        ]
        for part in weak:
            reduced = reduced.without(part, _means(reduced, small))
    for _ in range(_ROUNDS):
        goal = max(reduced.size * (1 - _CUT_PER_ROUND), budget if reduced.size > budget else 0)
        smaller = _prune(reduced, small, roles, lambda now, _, goal=goal: now.size > goal)
        if not smaller.rules:
            break
        smaller = _refit(smaller, fitted, _ROUND_STEPS, generator)
        logits = smaller(held_back.tokens)
        faithful = held_back.agrees(logits).float().mean() >= _KEPT_ANSWERS
        if reduced.size <= budget and not (
            faithful and held_back.explained(logits) >= _KEPT_VARIANCE
        ):
            break
        reduced = smaller
    return _refit(reduced, fitted, _FINAL_STEPS, generator)


def _prune(reduced: Reduced, model: Behaviour, roles: Roles, allow: Callable[..., bool]) -> Reduced:
    """Offer each part to `allow(before, after)`, those that cost least for their size first."""
    means, loss = _means(reduced, model), _loss(model, reduced(model.tokens))

    def cost(part: Piece) -> float:
        smaller = reduced.without(part, means)
        return float(_loss(model, smaller(model.tokens)) - loss) / (reduced.size - smaller.size)

    waiting = sorted(_parts(reduced, roles), key=cost)
    while waiting:
        part = waiting.pop(0)
        if allow(reduced, smaller := reduced.without(part, means)):
            reduced, means = smaller, _means(smaller, model)
            offered = set(_parts(reduced, roles))
            waiting = [p for p in (_renumbered(p, part) for p in waiting) if p in offered]
    return reduced


def _means(reduced: Reduced, model: Behaviour) -> Tensor:
    return reduced.trace(model.tokens).features.mean(0)


def _parts(reduced: Reduced, roles: Roles) -> Iterator[Piece]:
    for rule in reduced.rules:
        yield Piece(rule.name, "rule")
        acting = [role for role in roles if role[0] in rule.queries]
        if len(acting) > 1:
            yield from (Piece(rule.name, "queries", role) for role in acting)
        if rule.value.shape[1] > 1:
            yield from (Piece(rule.name, "channel", (i,)) for i in range(rule.value.shape[1]))
        yield from (Piece(rule.name, "term", (i,)) for i in range(rule.key.shape[1]))


def _renumbered(part: Piece, gone: Piece) -> Piece:
    """Terms and channels are known by their columns, which close up when one goes."""
    if part[:2] == gone[:2] and part.kind in ("term", "channel") and part.which > gone.which:
        return part._replace(which=(part.which[0] - 1,))
    return part


def _refit(reduced: Reduced, model: Behaviour, steps: int, generator: torch.Generator) -> Reduced:
    weights: list[Tensor] = []

    def free(tensor: Tensor) -> Tensor:
        weights.append(tensor.contiguous().clone())
        return weights[-1]

    rules = tuple(
        replace(r, places=free(r.places), query=free(r.query), key=free(r.key), value=free(r.value))
        for r in reduced.rules
    )
    reduced = replace(reduced, rules=rules, readout=free(reduced.readout))

    def loss_of(batch: Behaviour) -> Tensor:
        trace = reduced.trace(batch.tokens)
        loss = _loss(batch, trace.logits)
        # This keeps each rule a rule for its own head, and not just any way to the answer.
        for rule in rules:
            error = trace.patterns[rule.name] - batch.patterns[rule.name][:, rule.queries]
            loss = loss + _ATTENTION_WEIGHT * error.square().sum(-1).mean()
        return loss

    rows = torch.randint(len(model.tokens), (steps, _BATCH), generator=generator)
    fit(weights, loss_of, ((model[rows[i]], i / steps) for i in range(steps)), _RATE)
    return reduced


def _loss(model: Behaviour, logits: Tensor) -> Tensor:
    mismatch = -(model.logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()
    return mismatch - _VARIANCE_WEIGHT * model.explained(logits)
