"""Running a chunk again and again with one activation changed, doing only the work that it alters.

A stack is causal, so a change at some layer and position leaves alone all that comes before it in
depth or in time. `Replay` keeps the first run's streams and its memory of earlier positions, and
starts from there. `Rerun` is the plain way, which serves any model; tests hold the two equal.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pellucid.core.taps import Axes
from pellucid.interp.edits import Rewriting
from pellucid.interp.naming import LOGITS, split
from pellucid.interp.parts import blocks
from pellucid.interp.prompts import Chunk, repeat
from pellucid.interp.subject import Subject, evaluating
from pellucid.layers.block import Block
from pellucid.layers.linear import linear
from pellucid.layers.memory import Memory

Patch = Callable[[Tensor], Tensor]
"""From an activation `(copies or 1, batch, ...)`, perhaps of the final positions only, to the
patched one: `(copies, batch, ...)`."""

# A change at one of these sites reaches the stream through a linear map: what the map is, and
# the stream that it is added to. Nothing before that point needs to be run again.
_SHORTCUTS: dict[str, tuple[Callable[[Any, Tensor], Tensor], str]] = {
    "attn.z": (lambda block, x: linear(x.flatten(-2), block.attn.W_o.weight), "resid_mid"),
    "attn.result": (lambda block, x: x.sum(-2), "resid_mid"),
    "ssm.gated": (lambda block, x: linear(x, block.ssm.W_out.weight), "resid_mid"),
    "attn_out": (lambda block, x: x, "resid_mid"),
    "ssm_out": (lambda block, x: x, "resid_mid"),
    "mlp.post": (lambda block, x: linear(x, block.mlp.W_out.weight), "resid_post"),
    "mlp_out": (lambda block, x: x, "resid_post"),
    "resid_post": (lambda block, x: x, "resid_post"),
}


class Rerun:
    """One whole pass for each batch of copies."""

    def __init__(self, subject: Subject, chunk: Chunk, sites: Sequence[str]) -> None:
        self.subject, self.chunk = subject, chunk
        self.values = subject.read(chunk, [*sites, LOGITS])
        """The activations with nothing changed."""

    def logits(self, site: str, patch: Patch, copies: int, start: int, last: int | None) -> Tensor:
        """At least the `last` positions' logits, given that nothing changes before `start`."""
        return self.subject.run(self.chunk.repeat(copies), _tap(site, patch, copies))


class Replay(Rerun):
    """For the sites inside an unedited stack's blocks. Call it with `start` never falling."""

    @staticmethod
    def serves(subject: Subject, sites: Sequence[str]) -> bool:
        inside = all(split(site)[0] is not None for site in sites)
        return subject.stack is not None and not subject.changes and inside

    def __init__(self, subject: Subject, chunk: Chunk, sites: Sequence[str]) -> None:
        self.stack = subject.require_stack("replaying")
        self.blocks, self.memory = blocks(self.stack), Memory()
        super().__init__(subject, chunk, [*sites, *(self._entry(site) for site in sites)])

    def logits(self, site: str, patch: Patch, copies: int, start: int, last: int | None) -> Tensor:
        with evaluating(self.stack):
            x = self._stream(site, patch, copies, start, last)
            logits = self.stack.unembed(self.stack.ln_final(x))
        earlier = self.values[LOGITS][:, -(last or 0) : -logits.shape[1]]
        return torch.cat([repeat(earlier, copies), logits], 1) if earlier.numel() else logits

    def _stream(self, site: str, patch: Patch, copies: int, start: int, last: int | None) -> Tensor:
        """The final residual stream."""
        layer, kind = split(site)
        assert layer is not None
        block, entry, final = self.blocks[layer], self._entry(site), len(self.blocks) - 1
        mixed = not entry.endswith("resid_pre")
        if mixed and layer == final and last:
            start = max(start, self.chunk.length - last)
        x = self.values[entry][:, start:]
        if kind in _SHORTCUTS:
            old = self.values[site][None, :, start:]
            x = (x + _SHORTCUTS[kind][0](block, patch(old) - old)).flatten(0, 1)
            x = block.feed(x) if entry.endswith("resid_mid") else x
        else:
            x, tap = repeat(x, copies), _tap(site, patch, copies).scope(f"blocks.{layer}")
            if not mixed:
                memory = self._memory(block, start, copies)
                x = block.mix(x, last=last if layer == final else None, memory=memory, tap=tap)
            x = block.feed(x, tap=tap)
        for later in self.blocks[layer + 1 :]:
            wanted = last if later is self.blocks[final] else None
            x = later(x, last=wanted, memory=self._memory(later, start, copies))
        return x

    def _entry(self, site: str) -> str:
        """The stream from which a run with this site changed sets out."""
        layer, kind = split(site)
        feeds = kind.startswith(("resid_mid", "ln2", "mlp"))
        stream = (
            _SHORTCUTS[kind][1] if kind in _SHORTCUTS else "resid_mid" if feeds else "resid_pre"
        )
        if stream == "resid_mid" and self.blocks[layer or 0].mlp is None:
            stream = "resid_post"
        return f"blocks.{layer}.{stream}"

    def _memory(self, block: Block, start: int, copies: int) -> Memory | None:
        """What the block's mixer remembers of the positions before `start`."""
        if not start:
            return None
        if start > self.memory.length:
            self.stack(self.chunk.inputs[:, self.memory.length : start], last=1, memory=self.memory)
        mixer = block.attn or block.ssm
        assert mixer is not None
        first, second = self.memory.kept[mixer]
        return Memory(start, {mixer: (repeat(first, copies), repeat(second, copies))})


def _tap(site: str, patch: Patch, copies: int) -> Rewriting:
    def rewrite(name: str, value: Tensor, axes: Axes) -> Tensor:
        return patch(value.unflatten(0, (copies, -1))).flatten(0, 1)

    return Rewriting([site], rewrite)
