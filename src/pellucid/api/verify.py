"""Checking whether a model is really right."""

import functools
import re
import uuid
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

import torch

from pellucid import verification
from pellucid.api.any_model import AnyModel, as_run
from pellucid.api.runs import load
from pellucid.core.errors import InputError, unknown
from pellucid.core.run import Run
from pellucid.core.task import Enumerable, Inputs
from pellucid.core.verdict import Method, Verdict
from pellucid.parallel.executors import Pool, cores
from pellucid.studies.choosing import StudyLike
from pellucid.training.devices import pick_device
from pellucid.verification.checkers import Checker
from pellucid.verification.exhaustive import QUICK, Tallies, inspect_here
from pellucid.verification.planning import pick_checker, processes_for
from pellucid.verification.tally import Tally


def verify(
    run: AnyModel,
    *,
    study: StudyLike | Run | None = None,
    method: str | None = None,
    search: bool = False,
    fraction: float = 1.0,
    shard: str = "1/1",
    seed: int = 0,
    tries: int | None = None,
    seconds: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
) -> Verdict:
    """Prove the model right, or check it on every input, or failing those search for a failure.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned; or an
            edited model, a circuit, or any callable from tokens to logits.
        study: The task, unless the run has it: its file, what `pellucid.task` made, a study's
            name, or another open run.
        method: `proof`, `exhaustive` or `search`. The default is the strongest that applies.
        search: The same as `method="search"`.
        fraction: Keep an exhaustive pass to this share of the prefixes, chosen at random.
        shard: Keep it to one of several shards, such as `"2/8"`.
        seed: For a search and for a fraction.
        tries: End a search after this many inputs. Without a method, it implies a search.
        seconds: End a search or a proof after this long. Without a method, it implies a search.
        workers: How many local processes to use.
        scheduler: The address of a Dask scheduler, to use its workers instead.
        device: Where an exhaustive pass runs, such as `cuda`. The CPU settles its close calls.
    """
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {shard} is not a shard; write 2/8 for the second of eight")
    if not 0 < fraction <= 1:
        raise InputError(f"--fraction must be above 0 and at most 1, not {fraction}")
    if seed < 0 or not all(limit is None or limit > 0 for limit in (tries, seconds)):
        raise InputError("--tries and --seconds must be positive, and --seed at least 0")
    chosen = _method(method, search, tries, seconds)
    picked = pick_device(device)
    where = None if picked.type == "cpu" else picked
    pool, opened = Pool(workers, scheduler), as_run(run, study)
    on_disk = isinstance(opened.study, Path | None) and opened.keeps_results
    if pool.asked_for and not on_disk:
        raise InputError("workers cannot open a task or model that is only in memory; use none")
    # Workers open the run from its files, and one that was given open may have been edited.
    could_spread = on_disk and not isinstance(run, Run) and workers is None and cores() > 1

    def inspect(checker: Checker, parts: Mapping[Path, Inputs]) -> Tallies:
        domain = checker.task.domain
        inputs = sum(map(len, parts.values())) * len(domain.suffixes)
        crew = pool
        # Threads fill the cores, unless the one that calls the rule cannot keep up with them.
        if could_spread and not (scheduler or where) and inputs > QUICK and checker.pace:
            crew = Pool(processes_for(checker.pace, inputs, cores()))
        if crew.asked_for:
            return _inspect_in(crew, _Job.of(opened, domain.size * fraction, where), parts)
        return inspect_here(checker, parts)

    shards = int(match[1]), int(match[2])
    scope = verification.Scope(fraction, seed, *shards, inspect, where, on_cluster=bool(scheduler))
    return verification.verify(opened, chosen, scope, tries, seconds)


def _method(
    named: str | None, search: bool, tries: int | None, seconds: float | None
) -> Method | None:
    if named is None:
        return "search" if search or tries or seconds else None
    if named.lower() not in get_args(Method):
        raise unknown("method", named, get_args(Method))
    if named.lower() != "search" and (search or tries):
        raise InputError(f"--search and --tries are not for --method {named}; leave them out")
    return cast(Method, named.lower())


@dataclass(frozen=True)
class _Job:
    """All that a worker needs to check the same model in the same way."""

    run: str
    study: Path | None
    version: str
    """Of the weights and the task: the name that their results are filed under."""
    inputs: float
    """How many the whole pass has, which decides its method."""
    device: torch.device | None
    occasion: str
    """Tells this pass from others, so that a worker does not keep a rule from an earlier one."""

    @classmethod
    def of(cls, run: Run, inputs: float, device: torch.device | None) -> "_Job":
        name = run.name if run.shipped else str(run.folder.resolve())
        return cls(name, run.study, run.results_folder().name, inputs, device, uuid.uuid4().hex)


def _inspect_in(pool: Pool, subject: _Job, parts: Mapping[Path, Inputs]) -> Tallies:
    jobs = {path: (subject, numbers) for path, numbers in parts.items()}
    with closing(pool.run(_tally, jobs)) as outcomes:
        for path, outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            yield path, outcome


@torch.no_grad()
def _tally(subject: _Job, numbers: Inputs) -> Tally:
    checker = _checker(subject)
    return checker.tally(checker.task.domain.prefixes(numbers))


@functools.lru_cache(maxsize=1)
def _checker(subject: _Job) -> Checker:
    run = load(subject.run, subject.study)
    if run.results_folder().name != subject.version:
        raise InputError(
            f"a worker found other weights, or another task, for {subject.run}; save what you "
            "mean to verify, and leave it unchanged during the pass"
        )
    return pick_checker(
        cast(Enumerable, run.task), run.model.eval(), subject.inputs, subject.device
    )
