"""Exhaustive verification, in parts that are saved as they finish.

Which prefixes make up a part is fixed by the domain, the fraction and the seed. A pass skips the
parts that it finds on disk, which is all that resuming, or merging shards, takes.
"""

import math
import re
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar, say
from pellucid.core.task import Enumerable, Inputs
from pellucid.core.verdict import Verdict
from pellucid.verification.checkers import RULED_OUT, Checker
from pellucid.verification.currency import answers_digest
from pellucid.verification.planning import MAX_PARTS, announce
from pellucid.verification.referee import DISPUTED
from pellucid.verification.tally import Tally, Worst

_ENOUGH_PARTS = 64
_SMALLEST_PART, _ROUND_PART = 10_000, 160_000
_PART_NAME = re.compile(r"\d+\+\d+(-[0-9a-f]{8})?\.safetensors")
_SECONDS_TO_WAIT = 1
QUICK = 10**6
"""A domain of at most this many inputs is checked in seconds."""

Tallies = Generator[tuple[Path, Tally], None, None]
Inspector = Callable[[Checker, Mapping[Path, Inputs]], Tallies]
"""Checks parts, each given as its prefixes' numbers, and yields their tallies in any order."""


def inspect_here(checker: Checker, parts: Mapping[Path, Inputs]) -> Tallies:
    with closing(checker.tallies(map(checker.task.domain.prefixes, parts.values()))) as tallies:
        yield from zip(parts, tallies, strict=True)


@dataclass(frozen=True)
class Scope:
    """Which of the domain to check: a random fraction of the prefixes, and one shard of those."""

    fraction: float = 1.0
    seed: int = 0
    shard: int = 1
    shards: int = 1
    inspector: Inspector = inspect_here
    """Who checks it: this process, or others."""
    device: torch.device | None = None
    """Where it is checked, if not by the CPU's kernel."""
    on_cluster: bool = False
    """Whether other machines check it, so that this one cannot tell how long it takes."""

    @property
    def is_whole(self) -> bool:
        return self.fraction == 1 and self.shards == 1

    @property
    def key(self) -> str:
        return "all" if self.fraction == 1 else f"{self.fraction}-{self.seed}"

    def prefix_numbers(self, count: int) -> Inputs:
        if self.fraction == 1:
            return np.arange(count)
        chosen = max(1, round(count * self.fraction))
        return np.sort(np.random.default_rng(self.seed).choice(count, chosen, replace=False))


def exhaust(checker: Checker, scope: Scope, folder: Path) -> Verdict:
    """Check the scope's parts that `folder` lacks, and report on all that it then holds."""
    task, model = checker.task, checker.deciding_model
    parts = _parts(checker, scope, folder)
    mine = list(parts)[scope.shard - 1 :: scope.shards]
    missing = sum(len(parts[path]) for path in mine if not path.exists())
    if (inputs := missing * len(task.domain.suffixes)) > QUICK and not scope.on_cluster:
        announce(checker, min(inputs, task.domain.size), scope.fraction, scope.shards)
    total, counted = Tally.empty(task), set[Path]()

    def take_saved(paths: Iterable[Path]) -> None:
        for path in paths:
            if tally := _saved(path, task, parts[path]):
                total.merge(tally)
                counted.add(path)

    take_saved(mine)
    if skipped := len(counted):
        say(f"Going on: {skipped} of {len(mine)} parts were already checked.")
    waiting = {path: parts[path] for path in mine if path not in counted}
    tallies, clock = scope.inspector(checker, waiting), time.perf_counter()
    with closing(tallies), progress_bar("Verifying", len(mine), skipped) as show:
        for done, (path, tally) in enumerate(tallies, skipped + 1):
            # The wait for each part adds up to the pass's time, however many ran at once.
            now = time.perf_counter()
            tally.seconds, clock = now - clock, now
            tally.save(path)
            total.merge(tally)
            counted.add(path)
            if tally.failures and task.domain.size > QUICK:
                worst = task.describe(model, tally.worst.inputs[:1])[0]
                say(f"{tally.failures:,} failed in part {done} of {len(mine)}, such as {worst}")
            show(done)
    take_saved([path for path in parts if path not in counted])

    verdict = _verdict(checker, total)
    if len(counted) < len(parts):
        done_so_far = f"{len(counted)} of {len(parts)} parts are done"
        verdict.notes.append(f"{done_so_far}; other shards hold the rest.")
    return verdict


def _parts(checker: Checker, scope: Scope, folder: Path) -> dict[Path, Inputs]:
    """Each part's file and its prefixes' numbers, whose checksum is in the file's name."""
    domain = checker.task.domain
    numbers = checker.order(scope.prefix_numbers(domain.prefix_count))
    each = len(domain.suffixes)
    inputs = max(len(numbers) * each / _ENOUGH_PARTS, _SMALLEST_PART)
    if inputs > _ROUND_PART:  # Then it is a whole number of a checker's batches.
        rounds = max(2, math.ceil(len(numbers) * each / MAX_PARTS / _ROUND_PART))
        inputs = rounds * _ROUND_PART
    size, parts = math.ceil(inputs / each), {}
    for start in range(0, len(numbers), size):
        own = numbers[start : start + size]
        name = f"{start}+{size}-{zlib.crc32(own.astype('<i8').data):08x}.safetensors"
        parts[_parts_folder(folder, scope) / name] = own
    return parts


def _verdict(checker: Checker, total: Tally) -> Verdict:
    task, model = checker.task, checker.deciding_model
    # A fast pass adds in an order of its own, so the margins that are shown are made again.
    worst = total.worst
    if total.checked:
        worst = Worst.of(worst.inputs, task.check(model, worst.inputs))
    counterexamples, closest = worst.describe(task, model)
    flaws, notes = dict(total.flaws), [checker.rounding]
    # What a constraint rules out is not an input, so it is no part of the domain.
    if ruled_out := flaws.pop(RULED_OUT, 0):
        is_whole = total.checked + ruled_out == task.domain.size
        rest = "" if is_whole else ", and may rule out some that were not reached"
        notes.append(f"The constraint ruled out {ruled_out:,} others{rest}.")
    verdict = Verdict(
        method="exhaustive",
        checked=total.checked,
        failures=total.failures,
        disputed=flaws.pop(DISPUTED, 0),
        min_margin=float(worst.margin[0]) if total.checked else None,
        seconds=total.seconds,
        counterexamples=counterexamples,
        closest=closest,
        domain=task.domain.size - ruled_out,
        covers=list(task.covers),
        flaws=flaws,
        notes=notes,
        answers=f"{total.answers_digest:016x}" if total.answers_digest else "",
        map=total.map(task),
    )
    verdict._failing = total.failing.in_order()
    verdict._closest = total.closest.in_order()
    return verdict


def _saved(path: Path, task: Enumerable, numbers: Inputs) -> Tally | None:
    """A part that is on disk, unless the rule has since changed any of its answers."""
    if not path.exists():
        return None
    try:
        tally = Tally.load(path)
    except InputError:
        raise InputError(f"{path} is damaged; delete it and verify again") from None
    is_current = tally and tally.answers_digest == answers_digest(task, task.domain, numbers)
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
    """Anything else that has been put in their folder stays, and the folder with it."""
    home = _parts_folder(folder, scope)
    for path in list(home.glob("*.safetensors")):
        if _PART_NAME.fullmatch(path.name):
            path.unlink()
    files.discard_drafts(home, ".safetensors")
    with suppress(OSError):
        home.rmdir()


def _parts_folder(folder: Path, scope: Scope) -> Path:
    return folder / f"parts-{scope.key}"
