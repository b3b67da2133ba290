"""Judging an answer that is at hand, and what comes of it."""

import contextlib
import io
import time
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pellucid.core.results import Result
from pellucid.judge import rules
from pellucid.judge.diagnosis import Finding, diagnose
from pellucid.judge.exercise import Exercise
from pellucid.judge.trial import drawing

_TIMING_SECONDS = 0.04


class Judgement(Result):
    passed: bool
    diagnosis: str
    hint: str = ""
    smallest: str = ""
    """The smallest failing call that was found."""
    answer_seconds: float | None = None
    """One forward and backward pass of a passing answer, on one thread."""
    pellucid_seconds: float | None = None
    """The same for Pellucid's own piece."""

    @classmethod
    def of(cls, finding: Finding) -> "Judgement":
        says, hint, smallest = finding.says, finding.hint, finding.smallest
        return cls(passed=False, diagnosis=f"{says}.", hint=hint, smallest=smallest)

    @property
    def failed(self) -> bool:
        return not self.passed

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{'Passed' if self.passed else 'Not yet'}. {self.diagnosis}"]
        lines += [f"Hint: {self.hint}"] if self.hint else []
        lines += [f"Smallest failing call: {self.smallest}"] if self.smallest else []
        if self.answer_seconds and self.pellucid_seconds:
            lines.append(
                f"Forward and backward take {self.answer_seconds * 1e3:.2f} ms; "
                f"Pellucid's takes {self.pellucid_seconds * 1e3:.2f} ms."
            )
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def judge(exercise: Exercise, answer: Any) -> Judgement:
    with _undisturbed():
        finding = diagnose(exercise, answer)
    if finding:
        return Judgement.of(finding)
    says = f"The outputs and all gradients match the reference in {len(exercise.cases)} cases."
    return Judgement(passed=True, diagnosis=says)


def seconds_for(exercise: Exercise, answer: Any) -> float:
    """The fastest of a few forward and backward passes, at a size that the cases include."""
    with _undisturbed():
        forward, _ = rules.build(exercise, answer, exercise.timed)
        drawn = exercise.inputs(exercise.timed, drawing(0)).values()
        inputs = [x.requires_grad_() if isinstance(x, Tensor) else x for x in drawn]
        runs: list[float] = []
        # The first pass may load a kernel, so it does not use up the time.
        while sum(runs[1:]) < _TIMING_SECONDS:
            began = time.perf_counter()
            outputs = exercise.drive(forward, *inputs).values()
            torch.autograd.backward([output.sum() for output in outputs])
            runs.append(time.perf_counter() - began)
    return min(runs)


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """The same verdict whatever the caller has set, and the caller's settings back afterwards.

    An answer is called dozens of times, so what it prints is dropped.
    """
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        contextlib.redirect_stdout(_Discard()),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(0)
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)
