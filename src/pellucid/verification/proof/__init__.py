"""Proves a one-layer transformer right on every input, without listing them: docs/proofs.md.

Numba is slow to import, so the prover's modules are imported only once it is wanted.
"""

from pellucid.core.task import Model
from pellucid.core.verdict import Verdict
from pellucid.tasks.stepped import Stepped
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.proof.refusal import Unprovable

__all__ = ["SECONDS", "Unprovable", "is_worth_proving", "prove", "rests_on_same_rule"]

SECONDS = 60.0
_LISTED_SOONER = 10**7


def is_worth_proving(task: object) -> bool:
    """Whether a task asks for a proof, by having an automaton and too many inputs to list soon."""
    return (
        isinstance(task, TokenTask)
        and task.definition.automaton is not None
        and task.layout.size > _LISTED_SOONER
    )


def prove(
    task: object, model: Model, seconds: float | None = None, seed: int = 0, grace: float = 2.0
) -> Verdict:
    """A proof, a counterexample, or else the share of the inputs that was shown right in time.

    Raises `Unprovable`, with the reason, for a task or a model that it cannot take.

    Args:
        task: A task on tokens, with an automaton.
        model: A transformer of one layer.
        seconds: How long to go on.
        seed: Fixes the order of the cases, and the search that follows a proof that fails.
        grace: The least seconds to go on after a counterexample, to find others and perhaps all.
    """
    if not isinstance(task, TokenTask):
        raise Unprovable("the task is not one on tokens, with an automaton")
    if isinstance(task.definition.stepped, str):
        raise Unprovable(task.definition.stepped)
    if task.definition.constraint or task.layout.working:
        extra = "constraint" if task.definition.constraint else "scratchpad"
        raise Unprovable(f"the task has a {extra}, which its automaton says nothing of")

    from pellucid.verification.proof.prover import Prover
    from pellucid.verification.proof.summary import summarise

    prover = Prover(task, task.definition.stepped, model, seed)
    prover.run(seconds or SECONDS, grace)
    return summarise(prover, seconds or SECONDS)


def rests_on_same_rule(task: object, verdict: Verdict) -> bool:
    """Whether a stored proof is about the automaton as it is now, and that about the rule."""
    if not (isinstance(task, TokenTask) and isinstance(task.definition.stepped, Stepped)):
        return False
    definition = task.definition
    if verdict.answers != task.definition.stepped.digest or not definition.agreement:
        return False
    shown = [case.input for case in (*verdict.counterexamples, *verdict.closest)]
    definition.require_agreement(task.layout.from_values(shown))
    return True
