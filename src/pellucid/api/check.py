"""Checking an answer to an exercise."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pellucid.core.errors import InputError, unknown
from pellucid.judge.exercises import EXERCISES
from pellucid.judge.isolation import INSIDE_A_CHECK, judge_file
from pellucid.judge.judgement import Judgement, judge, seconds_for

_LONGEST_LIMIT = 86_400


def check(
    exercise: str, answer: Callable[..., Any] | str | Path, *, seconds: float = 10.0
) -> Judgement:
    """Judge an answer to an exercise.

    Args:
        exercise: A name from `catalogue()`.
        answer: A class, a function, or the .py file or notebook that defines one, which is run.
        seconds: How long a file may take, in the process that it gets.
    """
    if INSIDE_A_CHECK in os.environ:
        # Nobody sees these times, but the file may go on to format or divide them.
        says = "Skipped, as this file is itself being checked."
        return Judgement(passed=True, diagnosis=says, answer_seconds=1e-3, pellucid_seconds=1e-3)
    name = known_exercise(exercise)
    chosen = EXERCISES[name]
    if not 0 < seconds <= _LONGEST_LIMIT:
        raise InputError(f"--seconds must be above 0 and at most {_LONGEST_LIMIT}, not {seconds}")

    if isinstance(answer, str | Path):
        judgement = judge_file(name, Path(answer).expanduser(), seconds)
    elif callable(answer) and not (hasattr(answer, "forward") and not isinstance(answer, type)):
        judgement = judge(chosen, answer)
        if judgement.passed:
            judgement.answer_seconds = seconds_for(chosen, answer)
    else:
        raise InputError(
            f"the answer is an instance of {type(answer).__name__}; "
            f"pass {chosen.names[0]} itself, without calling it, or the path of a file"
        )
    if judgement.answer_seconds:
        judgement.pellucid_seconds = seconds_for(chosen, chosen.ours)
    return judgement


def known_exercise(exercise: str) -> str:
    name = str(exercise).strip().lower().replace("_", "-")
    if name not in EXERCISES:
        raise unknown("exercise", name, EXERCISES)
    return name
