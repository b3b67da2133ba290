"""Prompts of any lengths, cut into chunks that fit a memory budget.

A chunk holds prompts of one length with their padding removed, so no model ever sees padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pellucid.core.errors import InputError

PAD = -1
BUDGET = 2**30
"""The bytes that a tool may use, its result included, unless it is given another `budget`."""

# Larger chunks are slower, because their activations fall out of the processor's cache.
_TOKENS_AT_ONCE = 4096

PromptsLike = Any
"""Tokens `(batch, position)` padded with -1 on either side, lists of tokens, or one prompt.
For a run with a tokenizer, also texts. For a model that does not read tokens, its input tensor."""


@dataclass(frozen=True)
class Chunk:
    inputs: Tensor
    rows: NDArray[np.int64]
    """Which prompts these are, out of `total`."""
    total: int
    last: int | None = None
    """If only this many final positions' logits matter, a stack's last block skips the others."""

    @classmethod
    def whole(cls, inputs: Tensor) -> "Chunk":
        return cls(inputs, np.arange(len(inputs)), len(inputs))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def length(self) -> int:
        return _length(self.inputs)

    @cached_property
    def index(self) -> Any:
        return _index(self.rows)

    def repeat(self, copies: int) -> "Chunk":
        return replace(self, inputs=repeat(self.inputs, copies), rows=np.tile(self.rows, copies))

    def share_of(self, values: Tensor, what: str) -> Tensor:
        """This chunk's rows of something that has a row for each prompt, or one for all."""
        if len(values) not in (1, self.total):
            raise InputError(
                f"{what} has {len(values)} rows for {self.total} prompts; give one, or one for each"
            )
        return (
            values[self.index] if len(values) > 1 else values.expand(len(self), *values.shape[1:])
        )


@dataclass(frozen=True)
class Prompts:
    inputs: Tensor
    """Padded on the right."""
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, given: PromptsLike, tokens: int | None, device: torch.device) -> "Prompts":
        """`tokens` is the size of the model's vocabulary, if it has one."""
        if isinstance(given, Prompts):
            return given.to(device)
        inputs = _tensor(given).to(device)
        if not inputs.numel():
            raise InputError("there are no prompts; give at least one")
        if tokens is not None:
            if inputs.is_floating_point() or inputs.ndim > 2:
                raise InputError("prompts are token numbers, (batch, position); try task.encode")
            inputs = (inputs if inputs.ndim == 2 else inputs.view(1, -1)).long()
            low, high = map(int, inputs.aminmax())
            if low < PAD or high >= tokens:
                stray = low if low < PAD else high
                raise InputError(f"there is no token {stray}; use 0 to {tokens - 1}, and -1 to pad")
            if low == PAD:
                return cls._unpadded(inputs)
        return cls(inputs, np.full(len(inputs), _length(inputs)))

    @classmethod
    def _unpadded(cls, inputs: Tensor) -> "Prompts":
        real = inputs != PAD
        stretches = real[:, 0].long() + (real[:, 1:] & ~real[:, :-1]).sum(1)
        if (stretches != 1).any():
            row = int((stretches != 1).nonzero()[0])
            raise InputError(f"prompt {row} is empty or has a gap; pad only its ends with -1")
        lengths = real.sum(1).cpu().numpy()
        return cls(
            inputs.gather(1, (~real).argsort(dim=1, stable=True))[:, : lengths.max()], lengths
        )

    def __len__(self) -> int:
        return self.inputs.shape[0]

    def to(self, device: torch.device) -> "Prompts":
        inputs = self.inputs.to(device)
        return self if inputs is self.inputs else Prompts(inputs, self.lengths)

    @cached_property
    def longest(self) -> Chunk:
        """One prompt, whose activations are as large as any."""
        row = self.lengths.argmax()
        return Chunk(self.inputs[row : row + 1], np.array([row]), len(self))

    def first(self, length: int) -> Tensor:
        """The first positions of every prompt."""
        return self.inputs[:, :length] if self.inputs.ndim > 1 else self.inputs

    def chunks(self, size: int) -> Iterator[Chunk]:
        for length in sorted(set(self.lengths.tolist())):
            alike = np.flatnonzero(self.lengths == length)
            for start in range(0, len(alike), size):
                rows = alike[start : start + size]
                yield Chunk(self.first(length)[_index(rows)], rows, len(self))


def texts_in(given: Any) -> list[str]:
    """The texts, if this is one text or a list of them."""
    if isinstance(given, str):
        return [given]
    is_listed = isinstance(given, Sequence | np.ndarray) and getattr(given, "ndim", 1) == 1
    return [*map(str, given)] if is_listed and all(isinstance(x, str) for x in given) else []


def rows_at_once(budget: float, reserved: float, per_row: float, length: int) -> int:
    """How many prompts of this length to run together, once `reserved` bytes are set aside."""
    _reuse_freed_memory()
    if reserved + per_row > budget:
        raise InputError(
            f"this needs {(reserved + per_row) / 2**20:,.1f} MiB, over the budget of "
            f"{budget / 2**20:,.1f} MiB; ask for fewer sites, places or prompts, or raise `budget`"
        )
    return max(1, min(int((budget - reserved) // per_row), _TOKENS_AT_ONCE // length))


def repeat(x: Tensor, copies: int) -> Tensor:
    """The whole batch, that many times over."""
    return x if copies == 1 else x.expand(copies, *x.shape).flatten(0, 1)


@cache
def _reuse_freed_memory() -> None:
    """glibc returns freed blocks to the system, at a page fault for every 4 KB when they are next
    needed, unless it has seen a larger block freed. This block is never touched, so it is free.
    """
    np.empty(31 * 2**20, np.uint8)


def _index(rows: NDArray[np.int64]) -> Any:
    """A slice, if the rows follow one another, which spares a copy."""
    listed = rows.tolist()
    start, stop = listed[0], listed[0] + len(listed)
    return slice(start, stop) if listed == list(range(start, stop)) else rows


def _length(inputs: Tensor) -> int:
    return inputs.shape[1] if inputs.ndim > 1 else 1


def _tensor(given: PromptsLike) -> Tensor:
    if texts_in(given):
        raise InputError("only a run with a tokenizer reads text; try run.task.encode")
    try:
        if isinstance(given, Sequence) and given and torch.as_tensor(given[0]).ndim == 1:
            rows = [torch.as_tensor(row) for row in given]
            return pad_sequence(rows, batch_first=True, padding_value=PAD)
        return torch.as_tensor(given)
    except (TypeError, ValueError, RuntimeError):
        raise InputError("prompts are a tensor, or lists of tokens; try run.task.encode") from None
