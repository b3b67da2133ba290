"""Judging a program by what it predicts: the model's answers, and its answers after a swap."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.programs.observing import RARE, Observer, Transcripts
from pellucid.tasks.token_task import TokenTask

Runner = Callable[..., Any]
"""A program's `run`, which here is given many inputs of one length at once."""

FEWEST_SWAPS = 20
"""A head with fewer counted swaps is listed, but is too little known to be called the worst."""
_SEED = 1
"""Programs are fitted with another."""
_EXCEPTIONS_SHOWN = 10
_NUMBERS_AT_ONCE = 2**19


class Controls(BaseModel):
    """What two predictors that know nothing of the model's insides reach on the same cases."""

    rule: float
    """The task's rule."""
    other_input: float
    """Always the model's answer to the near input."""


class Disagreement(BaseModel):
    input: Any
    model: str
    program: str
    """Its output at each step, when given the model's outputs before that."""


class Answers(BaseModel):
    agreement: float
    """The share of the inputs on which every output is the model's."""
    inputs: int
    source: str
    complete: bool
    """Whether those are all the inputs that there are."""
    disagreements: int
    exceptions: list[Disagreement]
    """The first few of them."""
    mistakes: int
    """On how many inputs the model departs from the rule."""
    mistakes_kept: int
    """On how many of those the program gives the model's wrong outputs."""


class HeadAgreement(BaseModel):
    head: str
    swaps: int
    """How many outputs the swap changes, to one that the model gives over 90%."""
    agreement: float
    """The share of those at which the program, with the same swap, gives the model's output."""
    controls: Controls

    def is_common(self, pairs: int) -> bool:
        """Whether enough swaps count, in so many pairs, for a program to be held to them."""
        return self.swaps >= max(FEWEST_SWAPS, RARE * pairs)


class Swapping(BaseModel):
    pairs: int
    same_answer: float
    """The share of the pairs to whose two inputs the model gives the same answer."""
    heads: list[HeadAgreement]
    """Those whose swaps ever count, whether the program has a line for them or not."""

    @property
    def worst(self) -> HeadAgreement | None:
        return min(self._known, key=lambda head: head.agreement, default=None)

    @property
    def controls(self) -> Controls | None:
        """Each control's figure for its own worst head."""
        if not (each := [head.controls for head in self._known]):
            return None
        return Controls(
            rule=min(x.rule for x in each), other_input=min(x.other_input for x in each)
        )

    @property
    def _known(self) -> list[HeadAgreement]:
        return [head for head in self.heads if head.swaps >= FEWEST_SWAPS] or self.heads


def on_answers(observer: Observer, run: Runner, n: int) -> Answers:
    """Compare whole answers on every input if there are at most `n`, and otherwise on a sample."""
    task = observer.task
    inputs, source, complete = task.splits.survey(n, "any", _SEED)
    tally: Counter[str] = Counter()
    exceptions: list[Disagreement] = []
    for some in observer.transcripts(inputs):
        given = observer.logits(some).argmax(-1).numpy()
        predicted = _predicted(task, run, some)
        agrees = (predicted == given).all(1)
        due = _due(task, some)
        wrong = (due[:, :-1] != given).any(1) | (due[:, -1] != PAD)
        tally.update(inputs=len(given), agreed=int(agrees.sum()))
        tally.update(wrong=int(wrong.sum()), kept=int((wrong & agrees).sum()))
        for row in np.flatnonzero(~agrees)[: _EXCEPTIONS_SHOWN - len(exceptions)]:
            exceptions.append(
                Disagreement(
                    input=task.layout.values(some.inputs[[row]])[0],
                    model=" ".join(task.output_vocabulary[x] for x in given[row]),
                    program=" ".join(task.output_vocabulary[x] for x in predicted[row]),
                )
            )
    return Answers(
        agreement=tally["agreed"] / tally["inputs"],
        inputs=tally["inputs"],
        source=source,
        complete=complete,
        disagreements=tally["inputs"] - tally["agreed"],
        exceptions=exceptions,
        mistakes=tally["wrong"],
        mistakes_kept=tally["kept"],
    )


def on_swaps(observer: Observer, run: Runner, n: int) -> Swapping:
    """Take each head's result from a near input, in the model and the program, for `n` pairs."""
    task, rng = observer.task, np.random.default_rng(_SEED)
    inputs = task.splits.draw(n, rng)
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    pairs = alike = 0
    for some in observer.swaps(inputs, task.mutate(inputs, rng), observer.heads):
        others = some.other_logits.argmax(-1).numpy()
        due = _due(task, some.own)[:, :-1]
        pairs += len(others)
        alike += int((others == some.logits.argmax(-1).numpy()).all(1).sum())
        for head, logits in some.swapped.items():
            counted = (some.changed(head) & some.sure(head)).numpy()
            if not len(rows := np.flatnonzero(counted.any(1))):
                continue
            name, given = f"{head[0]}.{head[1]}", logits.argmax(-1).numpy()
            predicted = np.full_like(given, PAD)
            swap = {name: some.other.tokens.numpy()[rows]}
            predicted[rows] = _predicted(task, run, some.own.only(rows), swap)
            guesses = {"program": predicted, "rule": due, "other": others, "swaps": given}
            tallies[name].update({x: int((y == given)[counted].sum()) for x, y in guesses.items()})
    heads = [
        HeadAgreement(
            head=name,
            swaps=own["swaps"],
            agreement=own["program"] / own["swaps"],
            controls=Controls(
                rule=own["rule"] / own["swaps"], other_input=own["other"] / own["swaps"]
            ),
        )
        for name, own in sorted(tallies.items())
    ]
    return Swapping(pairs=pairs, same_answer=alike / max(pairs, 1), heads=heads)


def _predicted(
    task: TokenTask, run: Runner, some: Transcripts, swap: dict[str, Inputs] | None = None
) -> Inputs:
    """The program's outputs, `(input, output)`, a bounded number of inputs at a time."""
    tokens = some.tokens.numpy()
    size = max(1, _NUMBERS_AT_ONCE // (tokens.shape[1] * (len(task.vocabulary) + task.context)))
    chosen = []
    for start in range(0, len(tokens), size):
        rows = slice(start, start + size)
        chosen += run(tokens[rows], {name: other[rows] for name, other in (swap or {}).items()})
    return np.array(chosen)[:, -some.outputs :]


def _due(task: TokenTask, some: Transcripts) -> Inputs:
    """The rule's outputs, cut or padded to one more than the model gave."""
    due = torch.from_numpy(task.outputs(some.inputs))
    return torch.nn.functional.pad(due, (0, some.outputs + 1 - due.shape[1]), value=PAD).numpy()
