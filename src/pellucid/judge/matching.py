"""Finding the known mistakes that give the same output as a wrong answer."""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pellucid.judge.exercise import Change, Mistake
from pellucid.judge.trial import Tensors, Trial, gap, size

# A mistake must explain all but this share of the answer's error.
_UNEXPLAINED = 1e-3
_WITNESSES = 2
_FITTING_STEPS = 25


def known_mistakes(failures: Sequence[Trial]) -> Sequence[Mistake]:
    """One mistake, or two together, that reproduce the first few wrong outputs; or none."""
    witnesses = [
        trial
        for trial in failures
        if trial.wrong_outputs and all(t.isfinite().all() for t in trial.outputs.values())
    ][:_WITNESSES]
    if not witnesses:
        return ()
    for mistakes, changes in _suspects(witnesses[0].exercise.mistakes):
        unknown = next((each.unknown for each in mistakes if each.unknown), "")
        if all(_reproduces(trial, changes, unknown) for trial in witnesses):
            return mistakes
    return ()


def _suspects(mistakes: Sequence[Mistake]) -> Iterator[tuple[Sequence[Mistake], list[Change]]]:
    """The simplest explanations first."""
    for each in mistakes:
        yield from (([each], [change]) for change in each.changes)
    yield from (([each], []) for each in mistakes if each.unknown)
    common = [each for each in mistakes if each.common and each.changes]
    for pair in itertools.combinations(common, 2):
        yield pair, [each.changes[0] for each in pair]


def _reproduces(trial: Trial, changes: list[Change], unknown: str) -> bool:
    try:
        if unknown:
            changes = [{unknown: _fit(trial, unknown)}]
        mistaken = trial.mistaken(*changes)
    except (RuntimeError, IndexError):  # This mistake cannot be made at this shape.
        return False
    for name, got in trial.outputs.items():
        error = min(gap(got, trial.expected[name]), size(got))
        if gap(got, mistaken[name]) > max(trial.tolerances[name], _UNEXPLAINED * error):
            return False
    return True


def _fit(trial: Trial, unknown: str) -> float:
    """The positive value that best explains the output, by Gauss-Newton steps on its logarithm."""

    def output(log: float) -> Tensor:
        return _flat(trial.mistaken({unknown: math.exp(log)}))

    got, log, nudge = _flat(trial.outputs), 0.0, 1e-6
    for _ in range(_FITTING_STEPS):
        here = output(log)
        slope = (output(log + nudge) - here) / nudge
        step = (slope @ (got - here) / (slope @ slope)).nan_to_num().clamp(-1, 1).item()
        log += step
        if abs(step) < nudge:
            break
    return math.exp(log)


def _flat(tensors: Tensors) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors.values()])
