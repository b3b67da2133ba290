"""Turns what the prover found into a verdict."""

import math
import time

import numpy as np

from pellucid.core.results import large
from pellucid.core.task import Inputs
from pellucid.core.verdict import Proof, Spot, Verdict
from pellucid.verification.proof.prover import Prover
from pellucid.verification.search import search
from pellucid.verification.tally import SAMPLED, Worst

_SEARCH = 2.0
"""The most seconds for the search that starts from the hardest inputs of an unfinished proof."""
_WALKERS, _STRIDES = 512, 12
_SPOTS = 5000
_SUBTRACTED = 1 - 2.0**-23
"""A margin is a difference of two logits, which float32 rounds once more."""
_MISCOUNT = 1e-9
"""Counts of paths are sums in float64. This is more than their relative error."""


def summarise(prover: Prover, seconds: float) -> Verdict:
    task, model, size = prover.task, prover.model, prover.task.layout.size
    hardest = _hardest(prover)
    outcome = task.check(model, hardest)
    # Inputs that were only run may be right by less than rounding, so they make no proof.
    decided = not prover.waiting and (not prover.listed or not outcome.correct.all())
    rate = None
    if not decided:
        limit = min(_SEARCH, seconds / 10)
        found = search(task, model, prover.seed, seconds=limit, suspects=hardest[:256])
        assert found._failing is not None and found._closest is not None
        hardest = np.unique(np.vstack([hardest, found._failing, found._closest]), axis=0)
        hardest = _with_neighbours(prover, hardest)
        outcome, rate = task.check(model, hardest), found.rate

    worst = Worst.of(hardest, outcome)
    task.definition.require_agreement(worst.inputs)
    counterexamples, closest = worst.describe(task, model)
    failing = hardest[~outcome.correct]
    proved = decided and not len(failing)
    least = prover.floor * _SUBTRACTED if proved else outcome.margin.min()
    verdict = Verdict(
        method="proof",
        claim=f"right on all {large(size)} inputs",
        checked=size if decided else _surely_right(prover),
        domain=size,
        failures=len(failing),
        min_margin=float(least) if math.isfinite(least) else None,
        counterexamples=counterexamples,
        closest=closest,
        covers=list(task.covers),
        answers=prover.stepped.digest,
        rate=rate,
        proof=_proof(prover),
        seconds=time.perf_counter() - prover.began,
    )
    verdict._failing = np.random.default_rng(prover.seed).permutation(failing)[:SAMPLED]
    verdict._closest = hardest[np.argsort(outcome.margin, kind="stable")[:SAMPLED]]
    return verdict


def _hardest(prover: Prover) -> Inputs:
    """Every failure, the closest calls, and the witnesses of the regions that were cut last."""
    none = np.empty((0, len(prover.task.slots)), np.int64)
    inputs = np.vstack([none, *(inputs for inputs, _ in prover.tried)])
    margins = np.concatenate([[], *(margins for _, margins in prover.tried)])
    closest = inputs[np.argsort(margins, kind="stable")[: np.count_nonzero(margins <= 0) + 256]]
    unsettled = np.vstack([none, *prover.unsettled])[-SAMPLED // 4 :] if prover.waiting else none
    both = np.vstack([closest, unsettled])
    if not len(both):
        return prover.task.sample_inputs(1, np.random.default_rng(prover.seed))
    return both[np.sort(np.unique(both, axis=0, return_index=True)[1])]


def _with_neighbours(prover: Prover, inputs: Inputs) -> Inputs:
    """Add failures that differ from those among `inputs` in what the failure does not need."""
    task, rng = prover.task, np.random.default_rng(prover.seed)
    failing = inputs[~task.check(prover.model, inputs).correct]
    if not len(failing):
        return inputs
    walkers, found = rng.choice(failing, _WALKERS), [inputs]
    for _ in range(_STRIDES):
        moved = task.mutate(walkers, rng)
        still_wrong = ~task.check(prover.model, moved).correct
        walkers[still_wrong] = moved[still_wrong]
        found.append(moved[still_wrong])
    return np.unique(np.vstack(found), axis=0)


def _surely_right(prover: Prover) -> int:
    """An input is right if all its outputs are. At worst, no two open outputs share an input."""
    still_open = prover.work - prover.bounded + _MISCOUNT * prover.work
    return max(0, prover.task.layout.size - max(1, math.ceil(still_open)))


def _proof(prover: Prover) -> Proof:
    labels = prover.task.output_vocabulary
    spots = [
        Spot(
            output=output,
            answer=labels[answer],
            margin=found.lowest if math.isfinite(found.lowest) else None,
            open=max(0.0, 1 - found.bounded / found.inputs - _MISCOUNT),
        )
        for (output, answer), found in sorted(prover.standings.items())
        if found.inputs
    ]
    return Proof(
        cases=prover.cases,
        regions=prover.regions,
        bounded=min(prover.bounded / prover.work, 1.0) if prover.work else 1.0,
        unfinished=len(prover.waiting),
        listed=int(prover.listed),
        spots=spots if len(spots) <= _SPOTS else [],
        rule=str(prover.agreement),
    )
