"""Mechanism extraction: from a model's weights to short rules that do what it does."""

from dataclasses import dataclass

import numpy as np
import torch

from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.models.stack import Stack
from pellucid.studies.max_of_list.mechanism.behaviour import Behaviour, observe
from pellucid.studies.max_of_list.mechanism.rewrite import rewrite
from pellucid.studies.max_of_list.mechanism.rule_to_text import Statement, describe
from pellucid.studies.max_of_list.mechanism.rules import Reduced
from pellucid.studies.max_of_list.mechanism.shrink import shrink
from pellucid.studies.max_of_list.mechanism.stored import RULES, StoredRules, listed
from pellucid.studies.max_of_list.task import MaxTask

_LONGEST, _MOST_HEADS = 10, 16
_CONFIDENT = 0.25
"""A model whose top token has less probability than this, on average, is guessing."""
_FITTED_ON = {1: 4096, 2: 10_240}
_SCORED_ON = 100_000
_DESCRIBED_ON = 2048


class NoMechanism(InputError):
    """There are no rules to be had from this model. The message says why."""


@dataclass(frozen=True)
class Mechanism:
    reduced: Reduced
    """Call it on tokens, as the model is called, for the logits at the answer's positions."""
    statements: list[Statement]
    """The rules in words."""
    faithfulness: float
    """The share of inputs on which the reduced model gives the model's own answer."""
    variance_explained: float
    scope: str
    """The inputs that those two were measured on."""
    refitted: bool
    sample: Behaviour
    """The model on some lists, to hold the rules against."""

    def in_words(self) -> str:
        """The statements that most answers depend on, a paragraph each."""
        top = max((statement.importance for statement in self.statements), default=0)
        return "\n\n".join(str(s) for s in self.statements if s.importance >= top / 4)


@torch.no_grad()
def extract(run: Run, reuse: bool = False) -> Mechanism:
    """Rules of at most a tenth of the model's size, found without the task's answers.

    With `reuse`, they are stored, and any that are stored for these weights are not fitted again.
    """
    model, task = run.model, run.task
    if not (isinstance(task, MaxTask) and isinstance(model, Stack)):
        raise NoMechanism(f"rules are for max-of-list models, not {run.record.study}")
    settings = model.settings
    if not settings.attention_only:
        raise NoMechanism("rules are fitted only to attention-only models with no norm or bias")
    if task.length > _LONGEST or settings.layers * settings.heads > _MOST_HEADS:
        raise NoMechanism(f"rules are for at most {_LONGEST} numbers and {_MOST_HEADS} heads")

    lists = task.lists.mixed(_FITTED_ON[task.digits], np.random.default_rng(0))
    seen = observe(model, task, lists, attention=True)
    confidence = float(seen.logits.softmax(-1).amax(-1).mean())
    if not confidence >= _CONFIDENT:
        raise NoMechanism(f"the model is guessing: on average its top token gets {confidence:.0%}")
    if len(seen.logits.argmax(-1).unique(dim=0)) == 1:
        raise NoMechanism("the model gives one answer, whatever the input")

    found = run.result(RULES, StoredRules) if reuse else None
    if found is None:
        found = _fit(model, task, seen, run.parameters // 10)
        if reuse:
            run.save_result(RULES, found)
    reduced, sample = found.reduced(seen.tokens.shape[1], task.digits), seen[:_DESCRIBED_ON]
    scores = found.model_dump(exclude={"rules", "readout"})
    return Mechanism(reduced, describe(reduced, task, sample), sample=sample, **scores)


def _fit(model: Stack, task: MaxTask, seen: Behaviour, budget: int) -> StoredRules:
    whole = rewrite(model, seen.tokens[:_DESCRIBED_ON], task.digits)
    reduced, refitted = shrink(whole, seen, list(task.roles.values()), budget)
    few = task.splits.size <= _SCORED_ON
    lists, source, _ = task.test_inputs() if few else task.survey(_SCORED_ON, "test")
    scope = f"{len(lists):,} lists ({source})"
    scored = observe(model, task, lists)
    logits = torch.cat([reduced(tokens) for tokens in scored.tokens.split(2048)])
    return StoredRules(
        **listed(reduced),
        refitted=refitted,
        faithfulness=float(scored.agrees(logits).double().mean()),
        variance_explained=float(scored.explained(logits)),
        scope=scope,
    )
