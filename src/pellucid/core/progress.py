"""Progress and remarks, which go to standard error so that results can be piped."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as columns
from rich.console import Console

_SECONDS_BETWEEN_LINES = 15


def is_leader() -> bool:
    """Of the processes that `torchrun` starts, only the first speaks and writes."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_leader():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str, total: float, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`. Where no bar can be drawn, a line is printed now and then."""
    console = Console(stderr=True)
    drawn = (console.is_terminal or console.is_jupyter) and is_leader()
    bar = columns.Progress(
        columns.TextColumn("{task.description}", markup=False),
        columns.BarColumn(),
        columns.TaskProgressColumn(),
        columns.TimeRemainingColumn(),
        columns.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not drawn,
    )
    job = bar.add_task(label, total=total, completed=done, note="")
    began = printed = time.monotonic()

    def update(now_done: float, note: str = "") -> None:
        nonlocal printed
        now = time.monotonic()
        now_done = min(now_done, total)  # A time limit is overshot when a laptop sleeps.
        if drawn:
            bar.update(job, completed=now_done, note=note)
        elif now - printed > _SECONDS_BETWEEN_LINES and now_done > done:
            printed = now
            left = (now - began) * (total - now_done) / (now_done - done)
            say(f"{label}: {now_done / total:.0%}, {left:.0f} s left. {note}".rstrip())

    with bar:
        yield update
