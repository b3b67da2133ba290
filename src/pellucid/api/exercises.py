"""Checking an answer to an exercise, and writing the notebook to begin one in."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pellucid.core import files
from pellucid.core.errors import InputError, unknown
from pellucid.core.results import Result
from pellucid.judge.exercises import EXERCISES
from pellucid.judge.isolation import INSIDE_A_CHECK, judge_file
from pellucid.judge.judgement import Judgement, judge, seconds_for
from pellucid.judge.starter import notebook

_LONGEST_LIMIT = 86_400


class Starter(Result):
    exercise: str
    notebook: Path

    def __str__(self) -> str:
        return f"Wrote {self.notebook}. Open it in Jupyter; its last cell checks your answer."


def check(
    exercise: str, answer: Callable[..., Any] | str | Path, *, seconds: float = 10.0
) -> Judgement:
    """Judge a class, a function, or the .py file or notebook that defines one.

    Checking a file runs it, in a process of its own that is ended after `seconds`.
    """
    if INSIDE_A_CHECK in os.environ:
        # Nobody sees these times, but the file may go on to format or divide them.
        says = "Skipped, as this file is itself being checked."
        return Judgement(passed=True, diagnosis=says, answer_seconds=1e-3, pellucid_seconds=1e-3)
    name = _known(exercise)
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


def starter(exercise: str, out: str | Path | None = None) -> Starter:
    """Write an exercise's starter notebook, by default as EXERCISE.ipynb."""
    name = _known(exercise)
    path = Path(out or ".").expanduser()
    path = path / f"{name}.ipynb" if path.is_dir() else path
    if path.suffix.lower() != ".ipynb":
        raise InputError(f"a starter is a notebook, so --out must end in .ipynb, unlike {path}")
    with files.claiming(path, f"{path} exists, and may hold your work; choose another --out"):
        files.write_text(path, notebook(name, EXERCISES[name]))
    return Starter(exercise=name, notebook=path)


def _known(exercise: str) -> str:
    name = str(exercise).strip().lower().replace("_", "-")
    if name not in EXERCISES:
        raise unknown("exercise", name, EXERCISES)
    return name
