"""What a way to check a finite domain must offer, and the plain way."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pellucid.core.task import Constrained, Enumerable, Inputs, Model
from pellucid.parallel.executors import cores
from pellucid.parallel.threads import overlapped
from pellucid.verification.referee import Referee
from pellucid.verification.tally import Tally

RULED_OUT = "ruled out"
"""A tally's `flaws` count under this name what a task's constraint rejects."""

Count = Callable[[Tally], None]
"""Adds some inputs' results to a tally."""
Job = Callable[[], Count]
"""The heavy work on those inputs. It may run on any thread, so it never calls a user's rule."""

_SECONDS_TO_TIME = 0.05


@dataclass(frozen=True)
class Pace:
    """The seconds that an input takes."""

    serial: float
    """In the one thread that makes the jobs and counts their results."""
    threaded: float
    """In a job."""

    def seconds(self, inputs: float, threads: int) -> float:
        """How long one process takes."""
        return inputs * max(self.serial, (self.serial + self.threaded) / threads)


class Checker(ABC):
    """A way to check every input under some prefixes."""

    task: Enumerable
    deciding_model: Model
    """The model whose answers the counts are of."""

    @property
    @abstractmethod
    def rounding(self) -> str:
        """A sentence for the verdict, on what was done about rounding."""

    @abstractmethod
    def jobs(self, prefixes: Inputs) -> Iterator[Job | None]:
        """After a None, all jobs so far are done before the next is asked for."""

    @property
    def threads(self) -> int:
        return cores()

    @property
    def pace(self) -> Pace | None:
        """None for a checker that needs no workers, and under a day for any domain."""
        return None

    def order(self, numbers: Inputs) -> Inputs:
        """Prefix numbers in the order that suits it."""
        return numbers

    def tallies(self, parts: Iterable[Inputs]) -> Generator[Tally, None, None]:
        """One for each part's prefixes. The threads go on to the next while one is counted."""

        def all_jobs() -> Iterator[Callable[[], Count | None] | None]:
            for prefixes in parts:
                yield from self.jobs(prefixes)
                yield lambda: None  # Marks the part's end.

        tally = Tally.empty(self.task)
        with closing(overlapped(all_jobs(), self.threads)) as counts:
            for count in counts:
                if count:
                    count(tally)
                else:
                    yield tally
                    tally = Tally.empty(self.task)

    def tally(self, prefixes: Inputs) -> Tally:
        (tally,) = self.tallies([prefixes])
        return tally


class BatchChecker(Checker):
    """A checker that is handed the inputs themselves, a batch at a time."""

    batch = 10_000

    @abstractmethod
    def job(self, inputs: Inputs) -> Job:
        """For some inputs that the task allows."""

    def jobs(self, prefixes: Inputs) -> Iterator[Job]:
        for inputs in self.task.domain.batches(prefixes, self.batch):
            yield from self._jobs_among(inputs)

    @cached_property
    def pace(self) -> Pace:
        """Timed on ever more inputs from the middle of the domain, until that takes a moment."""
        domain = self.task.domain
        middle = np.arange(domain.prefix_count // 2, domain.prefix_count)[: self.batch]
        inputs, size = next(domain.batches(domain.prefixes(middle), self.batch)), 16
        while True:
            some = inputs[:size]
            # A first try may compile, and other programs can only slow one down.
            pace = min(self._timed(some), self._timed(some), key=lambda x: x.seconds(1, 1))
            if size >= len(inputs) or pace.seconds(size, 1) > _SECONDS_TO_TIME:
                return pace
            size *= 8

    def _jobs_among(self, inputs: Inputs) -> Iterator[Job]:
        if isinstance(self.task, Constrained) and not (allowed := self.task.allows(inputs)).all():
            ruled_out = {RULED_OUT: int((~allowed).sum())}
            yield lambda: partial(Tally.count_flaws, flaws=ruled_out)
            inputs = inputs[allowed]
        if len(inputs):
            yield self.job(inputs)

    def _timed(self, inputs: Inputs) -> Pace:
        tally, began, threaded = Tally.empty(self.task), time.perf_counter(), 0.0
        for job in self._jobs_among(inputs):
            started = time.perf_counter()
            count = job()
            threaded += time.perf_counter() - started
            count(tally)
        serial = time.perf_counter() - began - threaded
        return Pace(serial / len(inputs), threaded / len(inputs))


class PlainChecker(BatchChecker):
    """The ordinary model on every input. Any faster checker is tested equal to this one."""

    threads = 1  # PyTorch has its own, and a user's model may not bear being called from two.

    def __init__(self, task: Enumerable, model: Model, referee: Referee | None = None) -> None:
        self.task = task
        self.model = model
        self.referee = referee
        self.deciding_model = referee.exact if referee else model

    @property
    def rounding(self) -> str:
        if self.referee is None:
            return "The model was run as it is, with no allowance for rounding."
        if self.referee.near == np.inf:
            return "Every input was decided in float64."
        return f"Any margin within {self.referee.near:.2g} of zero was decided in float64."

    def job(self, inputs: Inputs) -> Job:
        return lambda: partial(self._count, inputs)

    def _count(self, inputs: Inputs, tally: Tally) -> None:
        outcome = self.task.check(self.model, inputs)
        if self.referee:
            is_clear = np.isfinite(outcome.margin) & (np.abs(outcome.margin) > self.referee.near)
            self.referee.settle(inputs, outcome, ~is_clear, is_ordinary=True)
        tally.add(self.task, inputs, outcome)
