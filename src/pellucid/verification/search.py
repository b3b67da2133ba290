"""Counterexample search: many hill-climbers, each walking towards a lower margin."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pellucid.core.progress import progress_bar
from pellucid.core.task import Inputs, Model, Outcome, Searchable
from pellucid.core.verdict import Verdict
from pellucid.verification.tally import Worst

TRIES = 1_000_000
SECONDS = 10.0
_CLIMBERS = 1024
_RESTARTED = 1 / 16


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
) -> Round:
    """Let each climber try two neighbours and keep the lowest of the three.

    Climbers do not compete, which keeps them spread over many weak spots, but those that stand
    highest start again elsewhere. Give their `margins` if the model has not changed since.
    """
    count = len(climbers)
    places = np.stack([climbers, task.mutate(climbers, rng), task.mutate(climbers, rng)])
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
    """Hunt for failures until the tries or the seconds are spent, starting at any `suspects`."""
    began = time.perf_counter()
    rng = np.random.default_rng(seed)
    climbers, margins = task.sample_inputs(min(_CLIMBERS, -(-tries // 3)), rng), None
    if suspects is not None:
        climbers = np.vstack([suspects, climbers])
    failures: set[bytes] = set()
    worst = Worst.none(climbers.shape[1], climbers.dtype)
    checked, spent = 0, 0.0
    with progress_bar("Searching", 1) as show:
        while spent < 1:
            done = climb(task, model, climbers, rng, margins)
            climbers, margins = done.survivors, done.margins
            failures.update(row.tobytes() for row in done.tried[~done.outcome.correct])
            worst = worst.merge(Worst.of(done.tried, done.outcome))
            checked += len(done.tried)
            spent = max(checked / tries, (time.perf_counter() - began) / seconds)
            show(spent, f"{len(failures):,} failures")
    counterexamples, closest = worst.describe(task, model)
    return Verdict(
        method="search",
        checked=checked,
        failures=len(failures),
        min_margin=float(worst.margin[0]),
        seconds=time.perf_counter() - began,
        counterexamples=counterexamples,
        closest=closest,
        covers=list(task.covers),
    )
