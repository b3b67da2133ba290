"""Counterexample search: many hill-climbers, each walking towards a lower margin."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pellucid.core.progress import progress_bar
from pellucid.core.task import Inputs, Model, Outcome, Searchable
from pellucid.core.verdict import FailureRate, Verdict
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.proposals import Proposals
from pellucid.verification.tally import SAMPLED, Worst

TRIES = 1_000_000
SECONDS = 10.0
_CLIMBERS = 1024
_RESTARTED = 1 / 16
_DRAWN = 0.15
"""The share of a search that goes to independent draws, which give the rate of failure."""


@dataclass(frozen=True)
class Round:
    tried: Inputs
    outcome: Outcome
    survivors: Inputs
    margins: NDArray[np.floating]


def climb(
    task: Searchable,
    model: Model,
    climbers: Inputs,
    rng: np.random.Generator,
    margins: NDArray[np.floating] | None = None,
    propose: Callable[[Inputs, np.random.Generator], Inputs] | None = None,
) -> Round:
    """Let each climber try two neighbours and keep the lowest of the three.

    Climbers do not compete, which keeps them spread over many weak spots, but those that stand
    highest start again elsewhere. Give their `margins` if the model has not changed since.
    One neighbour is the task's own mutation, and so is the other unless `propose` is given.
    """
    count, propose = len(climbers), propose or task.mutate
    places = np.stack([climbers, task.mutate(climbers, rng), propose(climbers, rng)])
    tried = np.concatenate(places if margins is None else places[1:])
    outcome = task.check(model, tried)
    heights = outcome.margin if margins is None else np.concatenate([margins, outcome.margin])
    heights = heights.reshape(3, count)
    survivors, lowest = places[heights.argmin(0), np.arange(count)], heights.min(0)
    if restarts := int(count * _RESTARTED):
        highest = np.argsort(lowest, kind="stable")[-restarts:]
        survivors[highest], lowest[highest] = task.sample_inputs(restarts, rng), np.inf
    return Round(tried, outcome, survivors, lowest)


def search(
    task: Searchable,
    model: Model,
    seed: int = 0,
    tries: int = TRIES,
    seconds: float = SECONDS,
    suspects: Inputs | None = None,
) -> Verdict:
    """Hunt for failures until the tries or the seconds are spent.

    Args:
        task: The task.
        model: The model.
        seed: Fixes the draws and the mutations.
        tries: The most inputs to run, give or take a round.
        seconds: The longest that it may take, give or take a round.
        suspects: Inputs to start from, besides random ones.
    """
    rng, found = np.random.default_rng(seed), _Findings(tries, seconds)
    count = min(_CLIMBERS, -(-tries // 4))
    propose = Proposals(task, model) if isinstance(task, TokenTask) else None
    firsts: list[Inputs] = []  # Each climber's first failure. Its later ones are all alike.
    with progress_bar("Searching", 1) as show:
        while not found.checked or found.spent < _DRAWN:
            climbers = task.sample_inputs(count, rng)
            outcome = task.check(model, climbers)
            firsts.append(climbers[~outcome.correct])
            found.add(climbers, outcome)
            show(found.spent)
        rate, margins = FailureRate.of(sum(map(len, firsts)), found.checked), outcome.margin
        if suspects is not None and len(suspects):
            outcome = task.check(model, suspects)
            found.add(suspects, outcome)
            climbers, margins = np.vstack([suspects, climbers]), np.append(outcome.margin, margins)
        while found.spent < 1:
            done = climb(task, model, climbers, rng, margins, propose)
            firsts.append(done.survivors[(done.margins <= 0) & (margins > 0)])
            climbers, margins = done.survivors, done.margins
            found.add(done.tried, done.outcome)
            show(found.spent, f"{len(found.failures):,} failures")
    assert found.worst is not None
    counterexamples, closest = found.worst.describe(task, model)
    verdict = Verdict(
        method="search",
        checked=found.checked,
        failures=len(found.failures),
        min_margin=float(found.worst.margin[0]),
        seconds=time.perf_counter() - found.began,
        counterexamples=counterexamples,
        closest=closest,
        covers=list(task.covers),
        rate=rate,
    )
    verdict._failing = rng.permutation(np.unique(np.vstack(firsts), axis=0))[:SAMPLED]
    verdict._closest = climbers
    return verdict


class _Findings:
    def __init__(self, tries: int, seconds: float) -> None:
        self.tries = tries
        self.seconds = seconds
        self.began = time.perf_counter()
        self.checked = 0
        self.failures: set[bytes] = set()
        self.worst: Worst | None = None

    @property
    def spent(self) -> float:
        return max(self.checked / self.tries, (time.perf_counter() - self.began) / self.seconds)

    def add(self, inputs: Inputs, outcome: Outcome) -> None:
        self.checked += len(inputs)
        self.failures.update(row.tobytes() for row in inputs[~outcome.correct])
        worst = Worst.of(inputs, outcome)
        self.worst = self.worst.merge(worst) if self.worst else worst
