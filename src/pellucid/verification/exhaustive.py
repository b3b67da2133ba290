"""Exhaustive verification, in parts that are saved as they finish.

Which prefixes make up a part is fixed by the domain, the fraction and the seed. A pass skips the
parts that it finds on disk, which is all that resuming, or merging shards, takes.
"""

import math
import shutil
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pellucid.core import files
from pellucid.core.domain import Domain
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar, say
from pellucid.core.task import Enumerable, Inputs, Model
from pellucid.core.verdict import Verdict
from pellucid.verification.checkers import Checker
from pellucid.verification.currency import answers_digest
from pellucid.verification.tally import Tally

_PARTS, _SMALLEST_PART = 200, 10_000
_SECONDS_TO_WAIT = 1
QUICK = 10**6
"""A domain of at most this many inputs is checked in seconds."""

Tallies = Generator[tuple[Path, Tally], None, None]
Inspector = Callable[[Checker, Domain, Mapping[Path, Inputs]], Tallies]
"""Checks parts, each given as its prefixes' numbers, and yields their tallies in any order."""


def inspect_here(checker: Checker, domain: Domain, parts: Mapping[Path, Inputs]) -> Tallies:
    for path, numbers in parts.items():
        yield path, checker.tally(domain.prefixes(numbers))


@dataclass(frozen=True)
class Scope:
    """Which of the domain to check: a random fraction of the prefixes, and one shard of those."""

    fraction: float = 1.0
    seed: int = 0
    shard: int = 1
    shards: int = 1
    inspector: Inspector = inspect_here
    """Who checks it: this process, or others."""

    @property
    def key(self) -> str:
        return "all" if self.fraction == 1 else f"{self.fraction}-{self.seed}"

    def prefix_numbers(self, count: int) -> Inputs:
        if self.fraction == 1:
            return np.arange(count)
        chosen = max(1, round(count * self.fraction))
        return np.sort(np.random.default_rng(self.seed).choice(count, chosen, replace=False))


def exhaust(
    task: Enumerable, model: Model, checker: Checker, scope: Scope, folder: Path
) -> Verdict:
    """Check the scope's parts that `folder` lacks, and report on all that it then holds."""
    domain = task.domain
    numbers = checker.order(scope.prefix_numbers(domain.prefix_count))
    least = max(len(numbers) / _PARTS, _SMALLEST_PART / len(domain.suffixes))
    size = checker.batch * math.ceil(least / checker.batch)
    home = _parts_folder(folder, scope)
    parts = {
        home / f"{start}+{size}.safetensors": numbers[start : start + size]
        for start in range(0, len(numbers), size)
    }
    mine = list(parts)[scope.shard - 1 :: scope.shards]
    stored = {path: _saved(path, task, domain, parts[path]) for path in mine}
    waiting = {path: parts[path] for path in mine if not stored[path]}
    if skipped := len(mine) - len(waiting):
        say(f"Going on: {skipped} of {len(mine)} parts were already checked.")

    tallies, clock = scope.inspector(checker, domain, waiting), time.perf_counter()
    with closing(tallies), progress_bar("Verifying", len(mine), skipped) as show:
        for done, (path, tally) in enumerate(tallies, skipped + 1):
            # The wait for each part adds up to the pass's time, however many ran at once.
            now = time.perf_counter()
            tally.seconds, clock = now - clock, now
            tally.save(path)
            stored[path] = tally
            if tally.failures and domain.size > QUICK:
                worst = task.describe(model, tally.worst.inputs[:1])[0]
                say(f"{tally.failures:,} failed in part {done} of {len(mine)}, such as {worst}")
            show(done)

    total = Tally.empty(task)
    every = (stored.get(path) or _saved(path, task, domain, parts[path]) for path in parts)
    finished = [tally for tally in every if tally]
    for tally in finished:
        total.merge(tally)
    notes = list(checker.notes)
    if len(finished) < len(parts):
        notes.append(f"{len(finished)} of {len(parts)} parts are done; other shards hold the rest.")
    counterexamples, closest = total.worst.describe(task, model)
    verdict = Verdict(
        method="exhaustive",
        checked=total.checked,
        failures=total.failures,
        min_margin=float(total.worst.margin[0]) if total.checked else None,
        seconds=total.seconds,
        counterexamples=counterexamples,
        closest=closest,
        domain=domain.size,
        covers=list(task.covers),
        flaws=total.flaws,
        notes=notes,
        answers=f"{total.answers_digest:016x}" if total.answers_digest else "",
        map=total.map(task),
    )
    verdict._failing = total.failing.in_order()
    verdict._closest = total.closest.in_order()
    return verdict


def _saved(path: Path, task: Enumerable, domain: Domain, numbers: Inputs) -> Tally | None:
    """A part that is on disk, unless the rule has since changed any of its answers."""
    if not path.exists():
        return None
    try:
        tally = Tally.load(path)
    except InputError:
        raise InputError(f"{path} is damaged; delete it and verify again") from None
    is_current = tally and tally.answers_digest == answers_digest(task, domain, numbers)
    return tally if is_current else None


@contextmanager
def claimed(folder: Path, scope: Scope) -> Iterator[None]:
    """Shards may run side by side. A whole pass runs alone, as it ends by discarding the parts."""
    own, whole = (
        folder / f".{scope.key}-{shard}of{shards}.lock"
        for shard, shards in ((scope.shard, scope.shards), (1, 1))
    )
    refusal = "another process is verifying these weights; wait for it"
    with files.locked(own, refusal, _SECONDS_TO_WAIT):
        for rival in folder.glob(f".{scope.key}-*.lock") if own == whole else [whole]:
            if rival != own:
                with files.locked(rival, refusal, _SECONDS_TO_WAIT):
                    pass
        yield


def discard_parts(folder: Path, scope: Scope) -> None:
    shutil.rmtree(_parts_folder(folder, scope), ignore_errors=True)


def _parts_folder(folder: Path, scope: Scope) -> Path:
    return folder / f"parts-{scope.key}"
