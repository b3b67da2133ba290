"""Running a chunk again and again with one activation changed, doing only the work that it alters.

A stack is causal, so a change at some layer and position leaves alone all that comes before it in
depth or in time. `Replay` keeps the first run's streams, keys and values, and starts from there.
`Rerun` is the plain way, which serves any model; tests hold the two equal.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pellucid.core.prompts import Chunk, repeat
from pellucid.core.taps import NO_TAP, Axes, Tap
from pellucid.interp.changes import Rewriting
from pellucid.interp.edited import EditedModel
from pellucid.interp.naming import LOGITS, split
from pellucid.interp.parts import blocks
from pellucid.interp.sources import Source
from pellucid.layers import MLP, Block, Memory
from pellucid.layers.linear import linear
from pellucid.models.guest import evaluating

Change = Callable[[Sequence[int]], Tensor]
"""Given the shape of an activation, perhaps of its final positions only, what to add to it in
each copy: `(copies, batch, ...)`."""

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

_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_FUSED = {"gelu": ("gelu", "none"), "gelu_new": ("gelu", "tanh"), "relu": ("relu", "")}
_LARGE_STREAM = 2**15


class Rerun:
    """One whole pass for each batch of copies."""

    def __init__(self, source: Source, chunk: Chunk, kept: Sequence[str] = ()) -> None:
        self.subject, self.chunk = source.subject, chunk
        self.values, self.new = source.beside(chunk, [*kept, LOGITS])

    def stride(self, site: str, cells: int) -> int | None:
        """Passes that change this site start at multiples of this position, or at 0."""
        return None

    def logits(self, site: str, change: Change, copies: int, start: int) -> Tensor:
        """The output for each copy, given that nothing changes before `start`."""
        return self.subject.run(self.chunk.repeat(copies), _tap(site, change))


class Replay(Rerun):
    """For the sites inside an unedited stack's blocks. `start` must not fall between calls."""

    KEEPS = ("resid_pre", "resid_mid", "resid_post", "attn.k", "attn.v")

    @staticmethod
    def serves(subject: EditedModel, sites: Sequence[str]) -> bool:
        inside = all(split(site)[0] is not None for site in sites)
        return subject.stack is not None and not subject.changes and inside

    def __init__(self, source: Source, chunk: Chunk, last: int | None) -> None:
        """Only the `last` positions' logits will be read."""
        self.stack = source.subject.require_stack("replaying")
        self.blocks, self.last = blocks(self.stack), last
        self.final = len(self.blocks) - 1
        self.scans = [Memory() for _ in self.blocks]
        kept = [self._entry(site) for site in source.names]
        for layer in range(len(self.blocks)):
            kept += [f"blocks.{layer}.{kind}" for kind in self._remembered(layer)]
        super().__init__(source, replace(chunk, last=last), kept)

    def stride(self, site: str, cells: int) -> int | None:
        tokens = len(self.chunk) * max(self.chunk.length, cells)
        stride = math.ceil(_SMALL_PASS / (tokens * self.stack.settings.d_model))
        return self.chunk.length if self._reads_whole_stream(split(site)[0] or 0) else stride

    def logits(self, site: str, change: Change, copies: int, start: int) -> Tensor:
        with evaluating(self.stack):
            x = self._stream(site, change, copies, start)
            logits = self.stack.read_out(x)
        if logits.shape[1] >= (self.last or self.chunk.length):
            return logits
        earlier = self.values[LOGITS][:, -(self.last or 0) : -logits.shape[1]]
        return torch.cat([repeat(earlier, copies), logits], 1)

    def _stream(self, site: str, change: Change, copies: int, start: int) -> Tensor:
        """The final residual stream, from `start` or later."""
        layer, kind = split(site)
        assert layer is not None
        block, entry, tap = self.blocks[layer], self._entry(site), NO_TAP
        stream = split(entry)[1]
        if stream != "resid_pre" and layer == self.final and self.last:
            start = max(start, self.chunk.length - self.last)
        x = self.values[entry][:, start:]
        if kind == stream or kind in _SHORTCUTS:
            added = change(self.values[site][:, start:].shape)
            written = added if kind == stream else _SHORTCUTS[kind][0](block, added)
            x = written.add_(x).flatten(0, 1)
        else:
            x, tap = repeat(x, copies), _tap(site, change).scope(f"blocks.{layer}")
        if stream == "resid_pre":
            x = self._mix(layer, x, start, tap)
        if stream != "resid_post":
            x = _feed(block, x) if tap is NO_TAP else block.feed(x, tap=tap)
        for later in range(layer + 1, len(self.blocks)):
            x = _feed(self.blocks[later], self._mix(later, x, start))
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


def _feed(block: Block, x: Tensor) -> Tensor:
    """`block.feed`. Where it pays, oneDNN applies the activation as it finishes each product."""
    mlp = block.mlp
    fusable = isinstance(mlp, MLP) and mlp.activation in _FUSED and x.numel() >= _LARGE_STREAM
    if not (fusable and _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32):
        return block.feed(x)
    assert isinstance(mlp, MLP)
    name, variant = _FUSED[mlp.activation]
    weights = mlp.W_in.weight, mlp.W_in.bias
    hidden = torch.ops.mkldnn._linear_pointwise(block.ln2(x), *weights, name, [], variant)
    return mlp.W_out(hidden).add_(x)


def _tap(site: str, change: Change) -> Rewriting:
    def rewrite(name: str, value: Tensor, axes: Axes) -> Tensor:
        return value + change(value.shape).flatten(0, 1)

    return Rewriting([site], rewrite)
