"""The losses of the latest steps, kept where they were computed until they are needed.

To read one, Python must wait until a GPU has finished the step, and the GPU must then wait for
Python to begin the next. The losses are read in order, so when that happens changes no result.
"""

import time

import torch
from torch import Tensor

_SECONDS_UNREAD = 0.25
"""As often as the progress bar is drawn."""


def seconds_unread(device: torch.device, ranks: int) -> float:
    """A CPU has nothing to wait for. Ranks must all learn at one step that they are to stop."""
    return 0.0 if device.type == "cpu" or ranks > 1 else _SECONDS_UNREAD


class UnreadLosses:
    def __init__(self, device: torch.device, ranks: int) -> None:
        self._seconds = seconds_unread(device, ranks)
        self._news: list[Tensor] = []
        self._read_at = time.perf_counter()

    @property
    def are_due(self) -> bool:
        return time.perf_counter() - self._read_at >= self._seconds

    def add(self, news: Tensor) -> None:
        """`news` is a step's loss, and how many ranks have been asked to stop."""
        self._news.append(news)

    def read(self) -> tuple[list[float], bool]:
        """Each loss since the last reading, and whether to stop."""
        losses, stops = torch.stack(self._news, 1).tolist()
        self._news.clear()
        self._read_at = time.perf_counter()
        return losses, any(stops)
