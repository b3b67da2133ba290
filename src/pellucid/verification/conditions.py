"""What a model's failures share, as a few short conditions.

A condition is up to three *tests*, such as "the tens sum to 9". Conditions are fitted one after
another to half of the failures, against random inputs, and then measured on others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.results import Share
from pellucid.core.task import Inputs, Model
from pellucid.core.verdict import Condition, Conditions, Verdict
from pellucid.tasks.quantities import quantities
from pellucid.tasks.token_task import TokenTask

_LINES, _TESTS, _BEAM = 5, 3, 8
_FEWEST_FAILURES, _MOST_FAILURES = 20, 4000
_RANDOM, _CELLS = 40_000, 400_000
"""How many random inputs to draw, unless they would hold more values than the second."""
_TRIED, _ROUNDS = 2000, 8
"""How many fresh inputs to run for each condition, and how often to draw more to find them."""
_THRESHOLDS = 24
_WORTH_A_TEST = 1.05
"""A further test must raise a condition's score by this factor."""
_LEAST_LIFT, _LEAST_SHARE = 2, 0.03
_UNTELLING = 1e-6
"""Scales the score of a condition that is not worth a line, but may be with another test."""

Bits = NDArray[np.uint64]


Found = dict[tuple[str, tuple[Any, ...]], NDArray[Any]]
"""Each quantity's values on some inputs, under its words and labels."""


@dataclass(frozen=True)
class _Test:
    words: str
    labels: tuple[Any, ...]
    relation: np.ufunc
    value: Any

    def holds(self, found: Found) -> NDArray[np.bool_]:
        return self.relation(found.get((self.words, self.labels), np.nan), self.value)

    def __str__(self) -> str:
        if self.labels:
            return f"{self.words} {self.labels[int(self.value)]}"
        number = int(self.value) if self.value == int(self.value) else self.value
        rest: dict[Any, str] = {np.less_equal: " or less", np.greater_equal: " or more"}
        return f"{self.words} {number}{rest.get(self.relation, '')}"


def find_conditions(task: object, model: Model, verdict: Verdict) -> Conditions | None:
    """None if failures are too few to tell, or so common that nothing sets them apart.

    Args:
        task: The task. Only one on tokens has conditions.
        model: The model that fails.
        verdict: A verdict on it that has just been made, and so still holds its failing inputs.
    """
    failing, listed = verdict._failing, verdict.method == "exhaustive"
    if not isinstance(task, TokenTask) or failing is None or len(failing) < _FEWEST_FAILURES:
        return None
    if listed and verdict.domain not in (None, verdict.checked):
        return None  # They would describe the part that was checked, and not the failures.
    rate = verdict.rate.low if verdict.rate else verdict.failures / verdict.checked
    if rate * _LEAST_LIFT > 1 and verdict.method != "proof":
        return None
    rng = np.random.default_rng(0)
    fitted, unseen = np.array_split(rng.permutation(failing)[: 2 * _MOST_FAILURES], 2)
    if not (conditions := _fit(task, fitted, _random_inputs(task, listed, rng))):
        return None

    fresh = _random_inputs(task, listed, rng)
    on_fresh = _meets(task, conditions, fresh)
    for _ in range(_ROUNDS):
        if on_fresh.sum(1).min() >= _TRIED / 4:
            break
        more = _random_inputs(task, listed, rng)
        fresh = np.vstack([fresh, more])
        on_fresh = np.hstack([on_fresh, _meets(task, conditions, more)])
    on_unseen, lines, kept = _meets(task, conditions, unseen), [], []
    for index, tests in enumerate(conditions):
        tried = fresh[on_fresh[index]][:_TRIED]
        failed = int((~task.check(model, tried).correct).sum())
        covered = Share(int(on_unseen[index].sum()), len(unseen)).interval()
        # Otherwise it was an accident of the failures that it was fitted to.
        if failed and covered.low > on_fresh[index].mean():
            kept.append(index)
            lines.append(
                Condition(
                    words=" and ".join(map(str, tests)),
                    covers=float(on_unseen[index].mean()),
                    holds_for=float(on_fresh[index].mean()),
                    tried=len(tried),
                    failed=failed,
                )
            )
    if not lines:
        return None
    covers, holds_for = (float(meets[kept].any(0).mean()) for meets in (on_unseen, on_fresh))
    return Conditions(lines=lines, covers=covers, holds_for=holds_for, failures=len(unseen))


def _fit(task: TokenTask, failing: Inputs, random: Inputs) -> list[list[_Test]]:
    found = _found(task, np.vstack([failing, random]))
    tests = list(_tests(found, len(failing)))
    on_failures, on_random = [], []
    for test in tests:
        holds = test.holds(found)
        on_failures.append(_packed(holds[: len(failing)]))
        on_random.append(_packed(holds[len(failing) :]))
    chosen = _cover(np.array(on_failures), np.array(on_random), len(failing), len(random))
    return [[tests[index] for index in sorted(indices)] for indices in chosen]


def _meets(task: TokenTask, conditions: list[list[_Test]], inputs: Inputs) -> NDArray[np.bool_]:
    """`(condition, input)`."""
    found, meets = _found(task, inputs), np.ones((len(conditions), len(inputs)), bool)
    for row, tests in zip(meets, conditions, strict=True):
        for test in tests:
            row &= test.holds(found)
    return meets


def _found(task: TokenTask, inputs: Inputs) -> Found:
    return {(q.words, tuple(q.labels)): q.values for q in quantities(task, inputs)}


def _random_inputs(task: TokenTask, listed: bool, rng: np.random.Generator) -> Inputs:
    """Drawn as the failures were, or the conditions would describe that difference."""
    count = min(_RANDOM, _CELLS // len(task.slots))
    if listed:
        inputs = task.layout.numbered(rng.integers(task.layout.size, size=count))
        if (allowed := task.allows(inputs)).sum() >= count / 20:
            return inputs[allowed]
        count //= 20
    return task.sample_inputs(count, rng)


def _tests(found: Found, failures: int) -> Iterator[_Test]:
    """Those that compare a quantity with a value that it has among the first `failures` inputs."""
    for (words, labels), every in found.items():
        own = every[:failures]
        own = own[~np.isnan(own)]
        values, counts = np.unique(own, return_counts=True)
        for value in values[counts >= _LEAST_SHARE * len(own)]:
            yield _Test(words, labels, np.equal, value)
        if not labels and len(values) > 1:
            if len(values) > _THRESHOLDS:
                values = np.unique(np.quantile(own, np.linspace(0, 1, _THRESHOLDS), method="lower"))
            for value in values:
                yield _Test(words, labels, np.less_equal, value)
                yield _Test(words, labels, np.greater_equal, value)


def _cover(on_failures: Bits, on_random: Bits, failures: int, random: int) -> Iterator[list[int]]:
    """Conditions as their tests' indices, each fitted to the failures that earlier ones leave.

    `on_failures` and `on_random` are `(test, word)`, with a bit for each input.
    """
    left = _packed(np.ones(failures, bool))
    for _ in range(_LINES if len(on_failures) else 0):
        best: list[int] = []
        best_score, beam = 100 * _UNTELLING, [best]
        for _ in range(_TESTS):
            scores = np.stack(
                [_scores(on_failures, on_random, own, left, failures, random) for own in beam]
            )
            order = np.argsort(-scores, axis=None, kind="stable")[:_BEAM]
            beam = [[*beam[i // scores.shape[1]], int(i % scores.shape[1])] for i in order]
            if scores.max() > _WORTH_A_TEST * best_score:
                best, best_score = beam[0], scores.max()
        if not best:
            return
        yield best
        left = left & ~np.bitwise_and.reduce(on_failures[best])


def _scores(
    on_failures: Bits, on_random: Bits, so_far: list[int], left: Bits, failures: int, random: int
) -> NDArray[np.float64]:
    """For each test added to a condition: the failures it covers, times the log of its *lift*.

    The lift is how many times likelier the condition is for a failure than for a random input.
    """
    hits = _count(on_failures & np.bitwise_and.reduce(on_failures[so_far]) & left) / failures
    chance = (_count(on_random & np.bitwise_and.reduce(on_random[so_far])) + 2) / random
    lift = np.maximum(hits / chance, 1)
    telling = (lift >= _LEAST_LIFT) & (hits >= max(_LEAST_SHARE, 5 / failures))
    return hits * np.log(lift) * np.where(telling, 1, _UNTELLING)


def _packed(flags: NDArray[np.bool_]) -> Bits:
    return np.packbits(np.pad(flags, (0, -len(flags) % 64))).view(np.uint64)


def _count(bits: Bits) -> NDArray[np.int64]:
    return np.bitwise_count(bits).sum(-1, dtype=np.int64)
