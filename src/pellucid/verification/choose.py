"""Picks the strongest method that a run's task and model allow, and stores the verdict."""

import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import torch

from pellucid.core.errors import InputError
from pellucid.core.plain import is_hooked
from pellucid.core.progress import say
from pellucid.core.run import Run, weights_hash
from pellucid.core.task import Enumerable, Provable, Searchable, UserRuled
from pellucid.core.verdict import Method, Verdict
from pellucid.verification import proof
from pellucid.verification import search as searching
from pellucid.verification.checkers import PlainChecker
from pellucid.verification.conditions import find_conditions
from pellucid.verification.currency import refresh, rests_on, still_holds
from pellucid.verification.exhaustive import QUICK, Scope, claimed, discard_parts, exhaust
from pellucid.verification.planning import TooLong, pick_checker

MAX_DOMAIN = 10**11
MAX_PLAIN = 10**8
"""The most inputs to put through the ordinary model unasked: about half an hour."""
_WHOLE = Scope()
_GLANCE = 4
"""The seconds that a report spends on a search."""


@torch.no_grad()
def verify(
    run: Run,
    method: Method | None = None,
    scope: Scope = _WHOLE,
    tries: int | None = None,
    seconds: float | None = None,
) -> Verdict:
    """Use the `method` named, or else the strongest that applies, with `seconds` for a proof."""
    keeps_no_parts = method == "search" or is_hooked(run.model)
    with nullcontext() if keeps_no_parts else claimed(run.results_folder(), scope):
        return _verify(run, method, scope, tries, seconds)


def _verify(
    run: Run, method: Method | None, scope: Scope, tries: int | None, seconds: float | None
) -> Verdict:
    task = run.task
    run.model.eval()
    refresh(task)
    too_long = ""
    proved = _prove(run, method, scope, seconds) if method in (None, "proof") else ""
    verdict = proved if isinstance(proved, Verdict) else None
    if isinstance(proved, str) and method == "proof":
        next_best = "exhaustive" if _can_be_listed(task) else "search"
        raise InputError(f"{proved[0].lower()}{proved[1:]}; the next best is --method {next_best}")
    if verdict is None and method in (None, "exhaustive"):
        listed = _exhaust(run, scope, is_asked_for=bool(method) or not scope.is_whole)
        verdict, too_long = (None, listed) if isinstance(listed, str) else (listed, "")
    if verdict is None and method == "exhaustive":
        raise InputError(f"{run.name} has too many inputs to list; leave out --method")
    if not (scope.is_whole or (verdict and verdict.method == "exhaustive")):
        raise InputError(
            "--fraction and --shard are for an exhaustive pass, and this is not one; leave them "
            f"out, or keep to a domain of at most {MAX_DOMAIN:,}"
        )
    if verdict is None:
        if not isinstance(task, Searchable):
            raise InputError(
                f"{run.record.study} has no rule that gives every input's answer, so there is "
                "nothing to verify; use `pellucid eval`"
            )
        limits = tries or searching.TRIES, (seconds if method else None) or searching.SECONDS
        verdict = searching.search(task, run.model, scope.seed, *limits)
        if too_long or (method is None and not proved):
            verdict.notes.append(too_long or "This model cannot be proved, or run on every input.")

    if isinstance(proved, str) and proved:
        verdict.notes.append(f"{proved}.")
    verdict.notes += rests_on(task, verdict)
    verdict.conditions = find_conditions(task, run.model, verdict)
    store(run, verdict)
    if verdict.method == "exhaustive" and scope.shards == 1 and not is_hooked(run.model):
        discard_parts(run.results_folder(), scope)
    return verdict


def store(run: Run, verdict: Verdict) -> None:
    """File a verdict under the weights in memory, which it describes."""
    verdict.weights = weights_hash(run.model)
    kind = "complete" if verdict.complete else "search" if verdict.method == "search" else "partial"
    # A shorter look that finds nothing must not replace what a longer one found.
    stored = run.result(f"verdict-{kind}", Verdict)
    shorter = stored and (verdict.failed, verdict.checked) < (stored.failed, stored.checked)
    if verdict.complete or not shorter:
        run.save_result(f"verdict-{kind}", verdict)


def known_verdict(run: Run) -> Verdict:
    """The strongest stored verdict that still holds, or else one that takes seconds."""
    task = run.task
    refresh(task)
    complete = run.result("verdict-complete", Verdict)
    if complete and still_holds(task, complete):
        return complete
    if not (isinstance(task, Enumerable) and task.domain.size > QUICK):
        return verify(run)
    partial = run.result("verdict-partial", Verdict)
    found = run.result("verdict-search", Verdict)
    is_outdone = found and found.failed and partial and not partial.failed
    if partial and partial.proof and not is_outdone and still_holds(task, partial):
        return partial
    if isinstance(task, UserRuled):
        return _search_again(run, complete, partial, found)
    if partial and partial.failed:
        return partial
    found = found or verify(run, "search", seconds=_GLANCE)
    return found if found.failed else partial or found


@torch.no_grad()
def _search_again(run: Run, *earlier: Verdict | None) -> Verdict:
    """A short search under the rule as it is now, which starts from the failures found before."""
    task = run.task
    assert isinstance(task, UserRuled) and isinstance(task, Searchable)
    cases = [case for verdict in earlier if verdict for case in verdict.counterexamples]
    verdict = searching.search(task, run.model, seconds=_GLANCE, suspects=task.inputs_of(cases))
    verdict.weights = weights_hash(run.model)
    verdict.conditions = find_conditions(task, run.model, verdict)
    if any(old and old.method != "search" for old in earlier):
        verdict.notes.append(
            "An earlier pass is not shown, as it could not be confirmed under the rule as it is "
            "now. Run `pellucid verify` again."
        )
    return verdict


def _prove(run: Run, method: Method | None, scope: Scope, seconds: float | None) -> Verdict | str:
    """The verdict of a proof, or else what to say of why there is none."""
    task, began = run.task, time.perf_counter()
    if isinstance(task, Provable) and (verdict := task.prove(run.model)):
        verdict.seconds = time.perf_counter() - began
        return verdict
    if method is None and not (scope.is_whole and proof.is_worth_proving(task)):
        return ""
    try:
        verdict = proof.prove(task, run.model, seconds, scope.seed)
    except proof.Unprovable as reason:
        return f"No proof applies, as {reason}"
    if method is None and not (verdict.complete or verdict.failed) and _can_be_listed(task):
        return "A proof by bounds did not finish"
    return verdict


def _can_be_listed(task: object) -> bool:
    return isinstance(task, Enumerable) and task.domain.size <= MAX_PLAIN


def _exhaust(run: Run, scope: Scope, is_asked_for: bool) -> Verdict | str | None:
    """None for a domain that is too large. For a pass that is too long, what to say of that."""
    task = run.task
    if not isinstance(task, Enumerable) or task.domain.size > MAX_DOMAIN:
        return None
    checker = pick_checker(task, run.model, task.domain.size * scope.fraction, scope.device)
    if isinstance(checker, PlainChecker) and task.domain.size > MAX_PLAIN and not is_asked_for:
        return None
    try:
        if is_hooked(run.model):
            with tempfile.TemporaryDirectory() as folder:
                return exhaust(checker, scope, Path(folder))
        return exhaust(checker, scope, run.results_folder())
    except TooLong as error:
        if is_asked_for:
            raise
        say(f"Searching instead, as {error}.")
        return f"This is a search, as {error}."
