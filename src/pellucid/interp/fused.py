"""A `Replay` for large sweeps of a plain transformer, whose later blocks run in a kernel.

Each copy of a prompt starts at its own first change, however late that is. Tests hold the results
equal to whole passes in float64.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pellucid.interp.replay import Replay
from pellucid.layers import MLP, Norm
from pellucid.models.stack import Stack

# Below this many multiplications in whole passes, a sweep is over before Numba has been imported.
_LARGE_SWEEP = 2**34
# Past this many tokens, PyTorch's attention is the faster.
_LONGEST = 128
_LARGE_PASS = 8192
_ACTIVATIONS = ("gelu", "gelu_new", "relu")
# The settings that the kernel follows, or that change nothing inside a block once it is trained.
_FOLLOWED = {
    *("layers", "d_model", "heads", "kv_heads", "d_head", "d_mlp", "activation", "norm", "eps"),
    *("bias", "positions", "shift_positions", "context", "tied", "saturating"),
    *("dropout", "embed_std", "quiet_start", "d_state"),
}


class FusedReplay(Replay):
    @staticmethod
    def suits(stack: Stack, length: int, tokens: int) -> bool:
        """`tokens` is how many the sweep would read, were there a whole pass for each cell."""
        s, weight = stack.settings, stack.unembed.weight
        work = tokens * s.layers * s.d_model * (4 * s.d_model + 2 * s.d_mlp)
        if work < _LARGE_SWEEP or length > _LONGEST:
            return False
        followed = s.model_dump(exclude_defaults=True).keys() <= _FOLLOWED
        plain = s.positions != "rotary" and s.activation in _ACTIVATIONS
        whole_heads = all(attention.d_head % 4 == 0 for attention in stack.attentions())
        return (
            followed and plain and whole_heads and weight.is_cpu and weight.dtype == torch.float32
        )

    def together(self, starts: Sequence[int], rows: int) -> int:
        # Lanes fill best in large passes, and these hold far less than the `rows` were allowed.
        if self.last:
            rows = max(rows, min(4 * rows, _LARGE_PASS // self.chunk.length))
        return max(1, rows // len(self.chunk))

    def _stride(self, site: str, cells: int) -> int:
        return 1

    def _reads_whole_stream(self, layer: int) -> bool:
        return False

    def _finish(self, x: Tensor, half: int, starts: Sequence[int]) -> Tensor:
        from pellucid.interp import fused_kernel as fused  # Numba is slow to import.
        from pellucid.kernels.lanes import LANES
        from pellucid.kernels.threads import thread_count

        length, threads = self.chunk.length, thread_count()
        if half > 2 * self.final or len(x) < LANES * threads:  # Too little is left to fill lanes.
            return super()._finish(x, half, starts)
        read_from = max(length - (self.last or length), length - x.shape[1])
        # (copy * prompt): each sequence's first position that can have changed, or is read.
        firsts = np.maximum.outer(starts, self.agreement).clip(max=read_from).ravel()
        # (group, lane): sequences that start alike go together, and the last fills any spare lanes.
        order = firsts.argsort(kind="stable")
        rows = np.pad(order, (0, -len(order) % LANES), "edge").reshape(-1, LANES)
        streams = torch.empty(len(rows), length, x.shape[2], LANES)
        groups = fused.Groups(streams.numpy(), firsts[rows[:, 0]], rows % len(self.chunk))
        fused.fill(groups, _array(x), rows)
        for layer in range(half // 2, len(self.blocks)):
            ln1, attention, ln2, mlp = self._parts[layer]
            if 2 * layer < half:  # The stream is already past this attention.
                attention = attention._replace(b_q=attention.b_q[:0])
            first = read_from if layer == self.final else 0
            fused.run_block(threads, groups, ln1, attention, ln2, mlp, first)
        return streams[:, read_from:].permute(0, 3, 1, 2).flatten(0, 1)[order.argsort()]

    @cached_property
    def _parts(self) -> list[tuple[Any, Any, Any, Any]]:
        """For each block, views of its first norm, its attention, its second norm and its MLP."""
        from pellucid.interp import fused_kernel as fused

        def norm(part: Norm) -> Any:
            gain = _or_zeros(part.weight, 0)
            return fused.Norm(gain, _or_zeros(part.bias, len(gain)), part.eps, part.kind == "layer")

        parts, activation = [], getattr(fused, self.stack.settings.activation.upper())
        for layer, block in enumerate(self.blocks):
            attn, mlp = block.attn, block.mlp
            assert attn is not None
            maps = _weights_and_biases(attn.W_q, attn.W_k, attn.W_v, attn.W_o)
            kept = [_array(self.values[f"blocks.{layer}.attn.{kind}"].flatten(2)) for kind in "kv"]
            attention = fused.Attention._make([*maps, attn.d_head, *kept])
            if isinstance(mlp, MLP):
                maps = _weights_and_biases(mlp.W_in, mlp.W_out)
            else:
                maps = [np.zeros((0, 0), np.float32), np.zeros(0, np.float32)] * 2
            feeding = fused.MLP._make([*maps, activation])
            parts.append((norm(block.ln1), attention, norm(block.ln2), feeding))
        return parts


def _weights_and_biases(*maps: nn.Linear) -> list[Any]:
    return [x for one in maps for x in (_array(one.weight), _or_zeros(one.bias, len(one.weight)))]


def _array(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().numpy()


def _or_zeros(vector: Tensor | None, size: int) -> Any:
    return np.zeros(size, np.float32) if vector is None else _array(vector)
