"""From a model to a program and its figures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from pellucid.core.errors import InputError
from pellucid.core.results import percent
from pellucid.core.task import Task
from pellucid.models.guest import is_plain_stack
from pellucid.models.stack import Stack
from pellucid.programs.agreement import Answers, Runner, Swapping, on_answers, on_swaps
from pellucid.programs.naming import Names
from pellucid.programs.observing import Observer
from pellucid.programs.program import Program
from pellucid.programs.search import THOROUGH, Effort, search
from pellucid.programs.writing import write
from pellucid.tasks.token_task import TokenTask

PROGRAM = "program"
"""The name that a run stores its `Fitted` under."""
LIMITS = {"parameters": 10_000_000, "layers": 6, "heads": 32, "positions": 128, "tokens": 256}
MOST_LINES, MOST_NUMBERS = 40, 600
LEAST_AGREEMENT, LEAST_INTERCHANGE = 0.95, 0.9
"""A program that is as short and as good as these four is said to have been found."""

_SURE_OF_ITSELF = 0.25
"""A model is guessing if its top output is less than this far from chance to certainty."""
_MOST_LISTED, _MOST_TRADES = 200_000, 5


class Fitted(BaseModel):
    """What a search gives. It says nothing of the task's rule, so it may be stored."""

    program: Program
    shorter: list[Program] = []
    """Others that the search passed through, from the shortest."""
    timed_out: bool = False


class Trade(BaseModel):
    lines: int
    numbers: int
    agreement: float


@dataclass(frozen=True)
class Judged:
    lines: int
    numbers: int
    answers: Answers
    swapping: Swapping
    obstacle: str
    """Why this is no short program for the model, or nothing if it is one."""
    trades: list[Trade]
    """If there is an obstacle, what shorter programs reach, and last this one."""


def observer_of(task: Task, model: nn.Module) -> Observer:
    """Refuse at once what cannot be decompiled."""
    if not isinstance(task, TokenTask):
        raise InputError(
            "only a model of a task on tokens can be decompiled; import it with --study FILE, or "
            "use `pellucid explain`"
        )
    if not (isinstance(model, Stack) and is_plain_stack(model)):
        raise InputError("a model with hooks or edits cannot be decompiled; give a plain run")
    settings = model.settings
    if others := sorted(set(settings.mixers) - {"attention"}):
        kind = {"mamba": "Mamba", "gru": "GRU"}[others[0]]
        raise InputError(
            f"a program stands for attention heads and MLPs only, and this model has {kind} "
            "layers; decompile a transformer"
        )
    has = {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "layers": settings.layers,
        "heads": settings.layers * settings.heads,
        "positions": task.context,
        "tokens": max(len(task.vocabulary), len(task.output_vocabulary)),
    }
    for what, most in LIMITS.items():
        if has[what] > most:
            raise InputError(
                f"the limit for decompiling is {most:,} {what}, and this has {has[what]:,}; "
                "use a smaller model or task"
            )
    return Observer(task, model)


@torch.no_grad()
def lacks_algorithm(observer: Observer) -> str:
    """Why there is nothing in the model for a program to explain, if that is so."""
    inputs = observer.task.splits.draw(200, np.random.default_rng(0))
    logits = [observer.logits(some) for some in observer.transcripts(inputs)]
    if not logits:
        return "the model has no output to give"
    top = float(torch.cat([x.softmax(-1).amax(-1).flatten() for x in logits]).mean())
    chance = 1 / logits[0].shape[-1]
    if top - chance < _SURE_OF_ITSELF * (1 - chance):
        return f"the model is guessing: on average its top output gets {top:.0%}"
    if len({tuple(row) for x in logits for row in x.argmax(-1).tolist()}) == 1:
        return "the model gives one answer to all of 200 inputs"
    return ""


def fit(
    observer: Observer,
    effort: Effort = THOROUGH,
    report: Callable[[float], None] = lambda done: None,
) -> Fitted:
    """Search for the shortest program that predicts the model. The rule is never consulted."""
    found = search(observer.exact(), effort, report)
    names = Names(observer.task.vocabulary, observer.task.output_vocabulary)
    programs = [write(stage.draft, found.vocabulary, names) for stage in found.stages]
    return Fitted(
        program=programs[-1], shorter=programs[-_MOST_TRADES:-1], timed_out=found.timed_out
    )


def compiled(program: Program) -> Runner:
    """The function `run` of the program's Python file."""
    names: dict[str, Any] = {}
    exec(program.source(), names)
    run: Runner = names["run"]
    return run


@torch.no_grad()
def judge(observer: Observer, fitted: Fitted, run: Runner, share: float = 1) -> Judged:
    """Measure a program, as `run` runs it, on inputs from a seed that it was not fitted with.

    Args:
        observer: The model and its task.
        fitted: What `fit` gave.
        run: The program's `run`.
        share: Scales the size of the samples.
    """
    answers = judge_answers(observer, run, share)
    layout = observer.task.layout
    most = min(20_000, 100_000 // layout.span(layout.output_words)) * share
    pairs = observer.affordable(2e11 * share / (3 + len(observer.heads)), most)
    swapping = on_swaps(observer, run, pairs)
    lines, numbers = fitted.program.size()
    obstacle = lacks_algorithm(observer) or _shortcoming(lines, numbers, answers, swapping)
    trades = []
    if obstacle:
        for shorter in fitted.shorter:
            own_lines, own_numbers = shorter.size()
            agreement = judge_answers(observer, shorter.run, share / 10).agreement
            trades.append(Trade(lines=own_lines, numbers=own_numbers, agreement=agreement))
        trades.append(Trade(lines=lines, numbers=numbers, agreement=answers.agreement))
    return Judged(lines, numbers, answers, swapping, obstacle, trades)


@torch.no_grad()
def judge_answers(observer: Observer, run: Runner, share: float = 1) -> Answers:
    """On every input if they can be listed in the time, and otherwise on a sample."""
    size = observer.task.splits.size
    if size <= observer.affordable(4e11 * share, _MOST_LISTED * share):
        return on_answers(observer, run, size)
    return on_answers(observer, run, observer.affordable(1e11 * share, 20_000 * share))


def _shortcoming(lines: int, numbers: int, answers: Answers, swapping: Swapping) -> str:
    if answers.agreement < LEAST_AGREEMENT:
        return f"the best gives the model's answer on {percent(answers.agreement)} of inputs"
    common = [head for head in swapping.heads if head.is_common(swapping.pairs)]
    worst = min(common, key=lambda head: head.agreement, default=None)
    if worst and worst.agreement < LEAST_INTERCHANGE:
        return (
            f"the best gives the model's answers, but predicts only {percent(worst.agreement)} "
            f"of the swaps of head {worst.head}"
        )
    if lines > MOST_LINES or numbers > MOST_NUMBERS:
        return f"the best has {lines} lines and {numbers:,} numbers"
    return ""
