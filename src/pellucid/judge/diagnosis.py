"""Runs an answer on every case, and says what is wrong with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pellucid.judge.blame import Fault
from pellucid.judge.exercise import NONZERO, ONE_EXAMPLE, TRAINING, UNUSED, Assumption, Exercise
from pellucid.judge.matching import known_mistakes
from pellucid.judge.trial import Trial, gap, size

# These many failures are enough to tell mistakes apart; the other cases are then left out.
_ENOUGH = 4
_NEARLY = 0.01


@dataclass(frozen=True)
class Finding:
    says: str
    hint: str
    smallest: str = ""


def diagnose(exercise: Exercise, answer: Any) -> Finding | None:
    """What is wrong, or None for a right answer."""
    try:
        failures: list[Trial] = []
        for case in exercise.cases:
            trial = Trial(exercise, answer, case)
            failures += [trial] if trial.failure else []
            if sum(bool(each.outputs) for each in failures) == _ENOUGH:
                break
        return _explain(failures) if failures else None
    except Fault as fault:
        return Finding(fault.says, fault.hint)


def _explain(failures: Sequence[Trial]) -> Finding:
    if mistakes := known_mistakes(failures):
        says = ". Also: ".join(each.says for each in mistakes)
        hint = " ".join(dict.fromkeys(each.hint for each in mistakes))
        return Finding(says, hint, _shrink(next(t for t in failures if t.wrong_outputs)).describe())

    first = failures[0]
    if first.outputs and _differs(first, first.on(first.case)):
        return Finding(
            "The output is random: two runs with the same inputs and weights differ",
            "This exercise has no dropout or noise, and no layers but the named ones.",
            first.describe(),
        )
    smallest = _shrink(first)
    symptom = _symptom(smallest, first)
    if assumed := _assumption(failures):
        return Finding(f"{assumed.says}. {symptom.says}", assumed.hint, smallest.describe())
    return Finding(symptom.says, symptom.hint, smallest.describe())


def _differs(one: Trial, again: Trial) -> bool:
    return any(
        output.isfinite().all() and gap(output, one.outputs[name]) > one.tolerances[name]
        for name, output in again.outputs.items()
    )


def _assumption(failures: Sequence[Trial]) -> Assumption | None:
    """The first assumption that, once granted, makes the failing cases pass."""
    first = failures[0]
    suspects = [UNUSED, TRAINING, NONZERO, ONE_EXAMPLE, *first.exercise.assumptions]
    # Other sizes mean other numbers, on which an answer can pass by luck. So those come last.
    suspects.sort(key=lambda each: each.granted(first.case).sizes() != first.case.sizes())
    for assumed in suspects:
        granted = [(trial, assumed.granted(trial.case)) for trial in failures[:_ENOUGH]]
        if all(case != trial.case and not trial.on(case).failure for trial, case in granted):
            return assumed
    return None


def _symptom(smallest: Trial, ordinary: Trial) -> Fault:
    """The property that broke. Shapes are quoted from the smallest case."""
    if ordinary.failure == "output":
        return _wrong_output(smallest, ordinary)
    if smallest.error:
        return smallest.error
    if ordinary.overwritten:
        return Fault(
            f"The answer overwrites its input {_listed(ordinary.overwritten)} in place",
            "Operations such as `/=` and `mul_` change the caller's tensor. Make a new one.",
        )
    if missing := [name for name in ordinary.wrong_gradients if _unreached(ordinary, name)]:
        return Fault(
            f"The output is right, but no gradient reaches {_listed(missing)}",
            "Look for detach, .data, no_grad, NumPy, torch.tensor(...) or requires_grad=False.",
        )
    return Fault(
        f"The output is right, but the gradient is wrong for {_listed(ordinary.wrong_gradients)}",
        "Look for one path that is detached, or for a backward pass of your own.",
    )


def _wrong_output(smallest: Trial, ordinary: Trial) -> Fault:
    for name, expected in smallest.expected.items():
        if (shape := smallest.outputs[name].shape) != expected.shape:
            return Fault(
                f"The shape of the {name} is {tuple(shape)}, not {tuple(expected.shape)}",
                "Follow the shapes line by line. A bare squeeze() drops every axis of length 1.",
            )
    name = ordinary.wrong_outputs[0]
    got, expected = ordinary.outputs[name], ordinary.expected[name]
    if not got.isfinite().all():
        return Fault(
            f"There is NaN or infinity in the {name}",
            "Find the first step that gives one: an exp, a division by zero, or a mask.",
        )
    if not got.any():
        return Fault(f"The {name} is all zeros", "Look for a result that is never filled in.")
    if got.shape == expected.shape:
        factor = ((got * expected).sum() / expected.square().sum()).item()
        if gap(got, factor * expected) <= abs(factor) * ordinary.tolerances[name]:
            return Fault(
                f"Every value of the {name} is {factor:.4g} times what it should be",
                "Look for a constant factor too many or too few.",
            )
    if gap(got, expected) < _NEARLY * size(expected):
        share = gap(got, expected) / size(expected)
        return Fault(
            f"Precision is lost: the {name} is nearly right, but off by {share:.1g} of its size",
            "Look for half precision, rounding, or a small constant that is added somewhere.",
        )
    unused = [name for name in ordinary.wrong_gradients if _unreached(ordinary, name)]
    if unused and ordinary.gradients and not ordinary.error:
        return Fault(
            f"The {name} is wrong, and seems not to depend on {_listed(unused)}",
            "Trace each input and each projection to the result.",
        )
    return Fault(
        f"The values of the {name} are wrong",
        "They match no known mistake. Work the smallest failing call through, step by step.",
    )


def _unreached(trial: Trial, name: str) -> bool:
    return name not in trial.gradients or not trial.gradients[name].any()


def _listed(names: Iterable[str]) -> str:
    """Inputs and layers in words, with a layer's weight and bias as one."""
    *others, last = dict.fromkeys(name.partition(".")[0] for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _shrink(trial: Trial) -> Trial:
    """Lower the sizes, together and then one by one, while the answer fails in the same way."""
    kind = trial.failure

    def lowered(**sizes: int) -> Trial | None:
        smaller = trial.on(trial.case.but(**sizes))
        return smaller if smaller.failure == kind else None

    for cap in (1, 2, 3):
        if smaller := lowered(**{name: min(n, cap) for name, n in trial.case.sizes().items()}):
            trial = smaller
            break
    before = None
    while before != trial.case:
        before = trial.case
        for name, failing in before.sizes().items():
            passing = 0
            while failing - passing > 1:
                # Most mistakes show at 1 or 2. Beyond those, bisect.
                middle = passing + 1 if passing < 2 else (passing + failing) // 2
                if smaller := lowered(**{name: middle}):
                    trial, failing = smaller, middle
                else:
                    passing = middle
    return trial
