"""A max-of-list model's mechanism: its decompiled program, with the study's own figures."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.programs import decompiling
from pellucid.programs.agreement import Answers
from pellucid.programs.decompiling import PROGRAM, Fitted
from pellucid.programs.program import Program
from pellucid.studies.max_of_list.task import MaxTask

_SAMPLE = 2048


class NoMechanism(InputError):
    """There is no program to be had from this model. The message says why."""


@dataclass(frozen=True)
class Reduced:
    """A program that is called as a model is, and gives its scores at the answer's positions."""

    program: Program
    digits: int

    def __call__(self, tokens: Tensor) -> Tensor:
        values = self.program.values(tokens.numpy())
        scores = sum(values[line.name] for line in self.program.lines if line.holds == "scores")
        return torch.tensor(scores)[0, :, -self.digits :].float()

    @property
    def size(self) -> int:
        return self.program.size()[1]


@dataclass(frozen=True)
class Mechanism:
    reduced: Reduced
    faithfulness: float
    """The program's agreement: the share of inputs on which it gives the model's own answer."""
    variance_explained: float
    """The share of the variance of the model's logits that a multiple of its scores explains."""
    scope: str
    """The inputs that the faithfulness was measured on."""

    @classmethod
    @torch.no_grad()
    def of(cls, run: Run, program: Program, answers: Answers) -> "Mechanism":
        task = run.task
        assert isinstance(task, MaxTask)
        reduced = Reduced(program, task.digits)
        lists = task.lists.mixed(_SAMPLE, np.random.default_rng(1))
        tokens = task.generate(run.model, lists, task.digits - 1)
        both = torch.stack([reduced(tokens), run.model(tokens, last=task.digits)])
        both -= both.mean(3, keepdim=True)  # Adding the same to every logit changes nothing.
        both -= both.mean(1, keepdim=True)  # Only what varies with the input is to be explained.
        explained = float(torch.corrcoef(both.flatten(1))[0, 1].nan_to_num() ** 2)
        scope = f"{answers.inputs:,} lists ({answers.source})"
        return cls(reduced, answers.agreement, explained, scope)

    def in_words(self) -> str:
        """Where each head looks, a paragraph each."""
        lines = self.reduced.program.lines
        return "\n\n".join(line.comment for line in lines if line.holds == "attention")


def extract(run: Run, reuse: bool = False) -> Mechanism:
    """Decompile a max-of-list model, without the task's answers.

    Args:
        run: An open run.
        reuse: Whether to store the program, and not to search again if these weights have one.
    """
    if not isinstance(run.task, MaxTask):
        raise NoMechanism(f"this is for max-of-list models, not {run.record.study}")
    try:
        observer = decompiling.observer_of(run.task, run.model)
    except InputError as refusal:
        raise NoMechanism(str(refusal)) from None
    if obstacle := decompiling.lacks_algorithm(observer):
        raise NoMechanism(obstacle)
    if not (reuse and (fitted := run.result(PROGRAM, Fitted))):
        fitted = decompiling.fit(observer)
        if reuse:
            run.save_result(PROGRAM, fitted)
    answers = decompiling.judge_answers(observer, fitted.program.run)
    return Mechanism.of(run, fitted.program, answers)
