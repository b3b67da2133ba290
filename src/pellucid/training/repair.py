"""Repair: verifying a model and training it on its failures, in turn, until none is left."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from pellucid import verification
from pellucid.core.fitting import fit
from pellucid.core.progress import say
from pellucid.core.run import Run
from pellucid.core.task import Batch, Inputs
from pellucid.core.verdict import Verdict
from pellucid.tasks.token_task import TokenTask
from pellucid.verification import Scope
from pellucid.verification.proposals import Proposals
from pellucid.verification.search import climb, search

_STEPS, _BATCH = 400, 256
_LEAST_RATE, _MOST_RATE = 0.001, 0.016
"""Adam's rate, as a share of the typical size of the weights. It starts low, so that they move no
more than they must, and doubles after each round that leaves a search much to find."""
_MANY = 100
_CLIMBERS, _CLIMB_EVERY = 256, 10
_KEPT = 8192
_LOOK = 50_000
"""How many tries of a search must find nothing before a complete check is worth its time."""
_PROOF_SHARE, _LAST_PROOF = 0.6, 10


def repair(
    run: Run, before: Verdict, deadline: float, seed: int, keep: Callable[[Verdict, int], None]
) -> None:
    """Change the model of `run` in place, until it verifies or time is up.

    Args:
        run: The model and its task. Verdicts are filed in its folder.
        before: The verdict on the model as it is.
        deadline: When to have finished, by `time.perf_counter`.
        seed: Fixes every draw.
        keep: Is called with the verdict and the steps so far, whenever the model is the best yet.
    """
    task = run.task
    assert isinstance(task, TokenTask)
    rng, best, steps = np.random.default_rng(seed), before, 0
    if is_done(before):
        return
    hard, rate = _suspects(before), _LEAST_RATE
    check_takes = _time_to_keep(before, before.seconds)
    while not is_done(best) and time.perf_counter() + check_takes < deadline:
        began = time.perf_counter()
        hard = _train(run, task, hard, rate, rng)
        steps += _STEPS
        with torch.no_grad():
            verdict = search(task, run.model, int(rng.integers(2**32)), _LOOK, suspects=hard[:256])
        if verdict.failures > _MANY:
            rate = min(2 * rate, _MOST_RATE)
        now = time.perf_counter()
        is_last = now + (now - began) + check_takes >= deadline
        if is_last or not verdict.failed:
            verdict = check(run, int(rng.integers(2**32)), deadline)
            check_takes = _time_to_keep(verdict, time.perf_counter() - now)
            if _shortfall(verdict) < _shortfall(best):
                best = verdict
                keep(verdict, steps)
        say(f"After {steps:,} steps: {verdict.headline}.")
        hard = np.vstack([_suspects(verdict), hard])


def check(run: Run, seed: int, deadline: float) -> Verdict:
    """The strongest verdict. A proof may take most of the time that is left, since a failure ends
    it early, and one that is cut short must start again."""
    seconds = max(_PROOF_SHARE * (deadline - time.perf_counter()), 1)
    return verification.verify(run, scope=Scope(seed=seed), seconds=seconds)


def _time_to_keep(verdict: Verdict, took: float) -> float:
    """For the last check. A proof fits itself into what there is."""
    return min(took, _LAST_PROOF) if verdict.proof else 1.2 * took


def _shortfall(verdict: Verdict) -> tuple[bool, int, float]:
    """Lower is better."""
    return not is_done(verdict), verdict.failures, -verdict.proof.bounded if verdict.proof else 0


def is_done(verdict: Verdict) -> bool:
    """A proof that neither ended nor failed leaves work to do. A clean search leaves none."""
    return not verdict.failed and (verdict.complete or verdict.method == "search")


def _suspects(verdict: Verdict) -> Inputs:
    return np.vstack([some for some in (verdict._failing, verdict._closest) if some is not None])


def _train(
    run: Run, task: TokenTask, hard: Inputs, rate: float, rng: np.random.Generator
) -> Inputs:
    """Half of each batch is ordinary, and half is hard. Returns the inputs that are hardest now."""
    model, propose = run.model, Proposals(task, run.model)
    hard = _hardest(run, task, hard)
    climbers = rng.choice(hard, _CLIMBERS)

    def batches() -> Iterator[tuple[Batch, float]]:
        nonlocal climbers
        for step in range(_STEPS):
            if step % _CLIMB_EVERY == 0:
                climbers = climb(task, model, climbers, rng, propose=propose).survivors
            ordinary = task.sample_inputs(_BATCH // 2, rng)
            chosen = [rng.choice(some, _BATCH // 4) for some in (hard, climbers)]
            yield task.batch(np.vstack([ordinary, *chosen])), step / _STEPS

    weights: list[Tensor] = list(model.parameters())
    size = float(torch.cat([w.detach().flatten() for w in weights if w.ndim > 1]).std())
    fit(weights, lambda batch: task.loss(model, batch), batches(), rate * size)
    model.requires_grad_()
    return _hardest(run, task, np.vstack([hard, climbers]))


def _hardest(run: Run, task: TokenTask, inputs: Inputs) -> Inputs:
    distinct = np.unique(inputs, axis=0)
    return distinct[np.argsort(task.check(run.model, distinct).margin, kind="stable")[:_KEPT]]


def distance(before: torch.nn.Module, after: torch.nn.Module) -> float:
    """How far the weights moved, as a share of their length as one vector."""
    old, new = (torch.cat([w.detach().flatten() for w in m.parameters()]) for m in (before, after))
    return float((new - old).norm() / old.norm())
