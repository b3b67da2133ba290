"""Running a chunk again and again with one activation changed, doing only the work that it alters.

A stack is causal, so a change at some layer and position leaves alone all that comes before it in
depth or in time. `Replay` keeps the first run's streams, keys and values, and starts from there.
`Rerun` is the plain way, which serves any model; tests hold the two equal.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.prompts import Chunk, repeat
from pellucid.core.taps import NO_TAP, Axes, Tap
from pellucid.interp.cells import Cells, Copies
from pellucid.interp.changes import Rewriting
from pellucid.interp.edited import EditedModel
from pellucid.interp.naming import LOGITS, split
from pellucid.interp.parts import blocks
from pellucid.interp.sources import Source
from pellucid.layers import Memory
from pellucid.layers.linear import linear
from pellucid.models.guest import is_plain_stack

_HEAD = 2
"""The axis of `attn.z` that runs over the heads."""
_STREAMS = ("resid_pre", "resid_mid", "resid_post")
# A change at one of these sites reaches the stream through a linear map: the map, and the stream
# that it adds to. Nothing before that point needs to be run again.
_SHORTCUTS: dict[str, tuple[Callable[[Any, Tensor], Tensor], str]] = {
    "attn.z": (lambda block, x: linear(x.flatten(-2), block.attn.W_o.weight), "resid_mid"),
    "attn.result": (lambda block, x: x.sum(-2), "resid_mid"),
    "ssm.gated": (lambda block, x: linear(x, block.ssm.W_out.weight), "resid_mid"),
    "attn_out": (lambda block, x: x, "resid_mid"),
    "ssm_out": (lambda block, x: x, "resid_mid"),
    "mlp.post": (lambda block, x: linear(x, block.mlp.W_out.weight), "resid_post"),
    "mlp_out": (lambda block, x: x, "resid_post"),
}
# Cells that start at nearby positions run together until a pass's stream has this many numbers,
# since below that a pass costs much the same whatever its size.
_SMALL_PASS = 2**18


def half_reading(site: str) -> int | None:
    """Which half of a block reads this stream: 0 for the first mixer, 1 for the first MLP, and so
    on. None for a site that is no stream."""
    layer, kind = split(site)
    return 2 * layer + _STREAMS.index(kind) if layer is not None and kind in _STREAMS else None


class Rerun:
    """One whole pass for each batch of copies."""

    def __init__(self, source: Source, chunk: Chunk, kept: Sequence[str] = ()) -> None:
        self.source, self.chunk = source, chunk
        self.values, self.new = source.beside(chunk, [*kept, LOGITS])

    def starts(self, cells: Cells, site: str) -> list[int | None]:
        """The position that each cell's pass starts from; None for a cell that changes nothing."""
        return [None if start is None else 0 for start in cells.starts()]

    def together(self, starts: Sequence[int], rows: int) -> int:
        """How many of the cells with these starts, which ascend, make up the next pass."""
        return min(bisect_right(starts, starts[0]), max(1, rows // len(self.chunk)))

    def logits(self, site: str, change: Copies, starts: Sequence[int]) -> Tensor:
        """The output for each copy, given that nothing in it changes before its start."""
        return self.source.subject.run(self.chunk.repeat(len(starts)), _tap(site, change))


class Replay(Rerun):
    """For the sites inside an unedited stack's blocks. Starts must not fall between calls."""

    KEEPS = (*_STREAMS, "attn.k", "attn.v")

    @staticmethod
    def serves(subject: EditedModel, sites: Sequence[str]) -> bool:
        inside = all(split(site)[0] is not None for site in sites)
        return inside and not subject.changes and is_plain_stack(subject.module)

    def __init__(
        self, source: Source, chunk: Chunk, last: int | None, outputs: Tensor | None
    ) -> None:
        """Only the logits at the `last` positions will be read, and only those of `outputs`."""
        self.outputs = outputs
        self.stack = source.subject.require_stack("replaying")
        self.blocks, self.last = blocks(self.stack), last
        self.final = len(self.blocks) - 1
        self.scans = [Memory() for _ in self.blocks]
        kept = [self._entry(site) for site in source.names]
        for layer in range(len(self.blocks)):
            kept += [f"blocks.{layer}.{kind}" for kind in self._remembered(layer)]
        super().__init__(source, replace(chunk, last=last), kept)
        if outputs is not None:
            self.values[LOGITS] = self.values[LOGITS][..., outputs]

    def starts(self, cells: Cells, site: str) -> list[int | None]:
        stride, count = self._stride(site, cells.count), cells.count
        numbers = count * self.chunk.inputs.numel() * self.stack.settings.d_model
        if stride >= self.chunk.length or numbers <= _SMALL_PASS:
            return [0] * count  # Looking would take longer than it could save.
        earliest = min(int(self.agreement.min()), self.chunk.length - 1)
        return [x if x is None else max(x, earliest) // stride * stride for x in cells.starts()]

    @cached_property
    def agreement(self) -> NDArray[np.int64]:
        """How many tokens each prompt shares with its source. Only rounding differs in those."""
        return self.source.agreement(self.chunk)

    def _stride(self, site: str, cells: int) -> int:
        """Passes that change this site start at multiples of this position."""
        tokens = len(self.chunk) * max(self.chunk.length, cells)
        stride = math.ceil(_SMALL_PASS / (tokens * self.stack.settings.d_model))
        return self.chunk.length if self._reads_whole_stream(split(site)[0] or 0) else stride

    def logits(self, site: str, change: Copies, starts: Sequence[int]) -> Tensor:
        x, half = self._changed(site, change, len(starts), starts[0])
        logits = self.stack.read_out(self._finish(x, half, starts), outputs=self.outputs)
        if logits.shape[1] >= (self.last or self.chunk.length):
            return logits
        earlier = self.values[LOGITS][:, -(self.last or 0) : -logits.shape[1]]
        return torch.cat([repeat(earlier, len(starts)), logits], 1)

    def _changed(self, site: str, change: Copies, copies: int, start: int) -> tuple[Tensor, int]:
        """The first stream that the change reaches, from `start` or later, and the number of the
        half of a block that reads it."""
        layer, kind = split(site)
        assert layer is not None
        block, entry = self.blocks[layer], self._entry(site)
        stream = split(entry)[1]
        half = half_reading(entry)
        assert half is not None
        if half > 2 * self.final and self.last:
            start = max(start, self.chunk.length - self.last)
        x = self.values[entry][:, start:]
        if kind == "attn.z" and block.attn and change.cells.dims == [_HEAD]:
            written = change.through_heads(block.attn.W_o.weight, start)
            return written.add_(x).flatten(0, 1), half
        if kind == stream or kind in _SHORTCUTS:
            added = change.added(self.values[site][:, start:].shape)
            written = added if kind == stream else _SHORTCUTS[kind][0](block, added)
            return written.add_(x).flatten(0, 1), half
        x, tap = repeat(x, copies), _tap(site, change).scope(f"blocks.{layer}")
        return block.feed(x, tap=tap) if half % 2 else self._mix(layer, x, start, tap), half + 1

    def _finish(self, x: Tensor, half: int, starts: Sequence[int]) -> Tensor:
        """The final stream, given the one that this half of a block reads."""
        for step in range(half, 2 * len(self.blocks)):
            layer, is_mlp = divmod(step, 2)
            x = self.blocks[layer].feed(x) if is_mlp else self._mix(layer, x, starts[0])
        return x

    def _entry(self, site: str) -> str:
        """The stream from which a pass with this site changed sets out."""
        layer, kind = split(site)
        if kind in _SHORTCUTS:
            stream = _SHORTCUTS[kind][1]
        elif kind.startswith("resid"):
            stream = kind
        else:
            stream = "resid_mid" if kind.startswith(("ln2", "mlp")) else "resid_pre"
        if stream == "resid_mid" and self.blocks[layer or 0].mlp is None:
            stream = "resid_post"
        return f"blocks.{layer}.{stream}"

    def _reads_whole_stream(self, layer: int) -> bool:
        """Attention with one query needs no keys, which makes it cheaper than any memory."""
        return layer == self.final and self.last == 1 and self.blocks[layer].attn is not None

    def _remembered(self, layer: int) -> tuple[str, ...]:
        from_stream = self.blocks[layer].attn is None or self._reads_whole_stream(layer)
        return ("resid_pre",) if from_stream else ("attn.k", "attn.v")

    def _mix(self, layer: int, x: Tensor, start: int, tap: Tap = NO_TAP) -> Tensor:
        """A block's first half from position `start` on, with the first run's before that."""
        block, memory, copies = self.blocks[layer], None, len(x) // len(self.chunk)
        if start:
            earlier = [
                self.values[f"blocks.{layer}.{k}"][:, :start] for k in self._remembered(layer)
            ]
            if self._reads_whole_stream(layer):
                x = torch.cat([repeat(earlier[0], copies), x], 1)
            else:
                first, second = earlier if block.ssm is None else self._scanned(layer, earlier[0])
                mixer: Any = block.attn or block.ssm
                memory = Memory(start, {mixer: (repeat(first, copies), repeat(second, copies))})
        return block.mix(x, last=self.last if layer == self.final else None, memory=memory, tap=tap)

    def _scanned(self, layer: int, stream: Tensor) -> tuple[Tensor, Tensor]:
        """A Mamba layer's memory at the end of this stream. It reads each position only once."""
        memory = self.scans[layer]
        if memory.length < stream.shape[1]:
            self.blocks[layer].mix(stream[:, memory.length :], memory=memory)
            memory.length = stream.shape[1]
        return next(iter(memory.kept.values()))


def _tap(site: str, change: Copies) -> Rewriting:
    def rewrite(name: str, value: Tensor, axes: Axes) -> Tensor:
        return value + change.added(value.shape).flatten(0, 1)

    return Rewriting([site], rewrite)
