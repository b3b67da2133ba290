"""Whether a stored result still holds for a user's rule.

A rule can change through any module or file that it reads, so no digest of code can tell. A pass
keeps a digest of the answers that it used, and is trusted only if the rule gives them again.
"""

import time

import numpy as np

from pellucid.core.domain import Domain
from pellucid.core.progress import progress_bar
from pellucid.core.task import Constrained, Enumerable, Inputs, UserRuled
from pellucid.core.verdict import Verdict
from pellucid.tasks.user_task import UserTask
from pellucid.verification.proof import rests_on_same_rule

_PATIENCE = 120
"""The seconds that a report may spend on confirming a verdict."""


def answers_digest(task: Enumerable, domain: Domain, numbers: Inputs) -> int:
    """The digest of today's answers to all inputs under the prefixes with these numbers."""
    if not isinstance(task, UserRuled):
        return 0
    total = 0
    for inputs in domain.batches(domain.prefixes(numbers)):
        if isinstance(task, Constrained):
            inputs = inputs[task.allows(inputs)]
        total += task.answers_digest(inputs)
    return total % 2**64


def refresh(task: object) -> None:
    """Have a user's automaton tabulated and checked again, when it is next needed."""
    if isinstance(task, UserTask):
        task.definition.forget_tables()


def rests_on(task: object, verdict: Verdict) -> list[str]:
    """How an automaton was checked, if the right answers may have come from one."""
    if verdict.proof:
        return [verdict.proof.rule]
    agreement = task.definition.agreement if isinstance(task, UserTask) else None
    return [str(agreement)] if agreement else []


def still_holds(task: object, verdict: Verdict) -> bool:
    """Whether the rule gives the very answers that a stored verdict rests on."""
    if not isinstance(task, UserRuled):
        return True
    if verdict.proof:
        return rests_on_same_rule(task, verdict)
    if not (verdict.complete and verdict.answers and isinstance(task, Enumerable)):
        return False
    domain = task.domain
    pieces = np.array_split(np.arange(domain.prefix_count), 1 + domain.size // 10**5)
    total, began = 0, time.perf_counter()
    with progress_bar("Confirming that the rule is unchanged", len(pieces)) as show:
        for done, numbers in enumerate(pieces, 1):
            total += answers_digest(task, domain, numbers)
            spent = time.perf_counter() - began
            if spent > 5 and spent * len(pieces) / done > _PATIENCE:
                return False
            show(done)
    return f"{total % 2**64:016x}" == verdict.answers
