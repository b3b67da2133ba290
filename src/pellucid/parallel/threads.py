"""Running jobs on threads while this thread makes the next ones and takes in their results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Result = TypeVar("Result")


def overlapped(
    jobs: Iterable[Callable[[], Result] | None], threads: int
) -> Generator[Result, None, None]:
    """Each job's result, in order. Only a few jobs are made ahead, so memory stays bounded.

    Args:
        jobs: They gain from threads only as far as they release the GIL. After a None, no job is
            made until all before it are done.
        threads: With one, the jobs run in this thread.
    """
    if threads == 1:
        yield from (job() for job in jobs if job)
        return
    waiting: deque[Future[Result]] = deque()
    with pytorch_threads(1), ThreadPoolExecutor(threads) as executor:
        try:
            for job in jobs:
                if job:
                    waiting.append(executor.submit(job))
                ahead = 2 * threads if job else 0
                while waiting and (len(waiting) > ahead or waiting[0].done()):
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def pytorch_threads(count: int) -> Iterator[None]:
    """PyTorch's own threads spin while they wait, which would take cores from the jobs."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
