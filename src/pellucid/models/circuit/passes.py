"""A stack's forward pass in which each receiver sees only some senders as they really are.

All the others it sees as they are in a *baseline*: on a corrupted prompt, or on average. So its
input is the baseline's stream, plus how far each sender that it keeps has moved from the baseline.
Nodes are computed on demand, so one that a circuit leaves out costs nothing.
"""

from collections.abc import Mapping
from copy import copy

import numpy as np
import torch
from torch import Tensor

from pellucid.layers.attention import attend
from pellucid.layers.linear import linear
from pellucid.models.circuit.graph import Graph, Mask, Node

Baseline = Mapping[str, Tensor]
"""Each of a graph's `sites`, as `(batch, position, ...)`. A batch of one serves all prompts."""

_Senders = tuple[int, ...]


class Pass:
    """One batch through one circuit.

    Args:
        graph: The model.
        mask: The edges that are kept.
        embedded: The tokens' embeddings, `(batch, position, d_model)`.
        baseline: What the other edges carry.
        last: How many final positions' logits will be asked for.
        watched: Whether to give each receiver an input of its own in `inputs`, for its gradient.
    """

    def __init__(
        self,
        graph: Graph,
        mask: Mask,
        embedded: Tensor,
        baseline: Baseline,
        last: int,
        watched: bool = False,
    ) -> None:
        self.graph = graph
        self.mask = mask
        self.baseline = baseline
        self.last = last
        self.watched = watched
        self.batch, self.length = embedded.shape[:2]
        self.inputs: dict[int, Tensor] = {}
        self._moves = {0: embedded - baseline["embed"]}
        self._projections: dict[int, Tensor] = {}
        self._totals: dict[tuple[_Senders, int], Tensor] = {}
        self._streams: dict[tuple[int, _Senders, int], Tensor] = {}

    def rewired(self, mask: Mask) -> "Pass":
        """The pass of another circuit, which keeps all that the difference does not reach."""
        stale = (mask != self.mask).any(0)  # (receiver)
        other = copy(self)
        other.mask = mask
        other._moves = dict(self._moves)
        for number, node in enumerate(self.graph.nodes[:-1]):
            if stale[node.receivers.start : node.receivers.stop].any():
                other._moves.pop(number, None)
                stale |= mask[number]
        other._projections = {r: x for r, x in self._projections.items() if not stale[r]}
        other._totals, other._streams = {}, {}
        return other

    def final_stream(self) -> Tensor:
        """What the logits are read from: `(batch, last, d_model)`."""
        # In order, so that a deep model needs no deep recursion.
        for number in np.flatnonzero(self.mask.any(1)).tolist():
            self.move(number)
        stream = self._read(len(self.graph.receivers) - 1)
        self._totals, self._streams = {}, {}
        return stream

    def move(self, number: int) -> Tensor:
        """What a node writes to the stream, less what it writes in the baseline."""
        if number not in self._moves:
            self._moves[number] = self._compute(self.graph.nodes[number])
        return self._moves[number]

    def _compute(self, node: Node) -> Tensor:
        block, count = self.graph.blocks[node.layer], self._written_positions(node)
        usual = self.baseline[node.site][:, -count:]
        if node.kind != "head":
            part = block.ssm if node.kind == "ssm" else block.mlp
            assert part is not None
            return part(self._read(node.receivers[0]))[:, -count:] - usual
        attn = block.attn
        assert attn is not None
        q, k, v = (self._project(node, port)[:, None] for port in range(3))  # (batch, 1, ...)
        if attn.rotary:
            q, k = attn.rotary(q, k)
        future = q.new_full((count, self.length), -torch.inf).triu(self.length - count + 1)
        z = attend(q, k, v, future)[:, 0]  # (batch, query, d_head)
        own = slice(node.head * attn.d_head, (node.head + 1) * attn.d_head)
        return linear(z - usual[:, :, node.head], attn.W_o.weight[:, own].detach())

    def _project(self, node: Node, port: int) -> Tensor:
        """A head's queries, keys or values. Where heads share keys, each reads its own copy."""
        receiver = node.receivers[port]
        if receiver not in self._projections:
            attn = self.graph.blocks[node.layer].attn
            assert attn is not None
            layer = (attn.W_q, attn.W_k, attn.W_v)[port]
            head = node.head if port == 0 else node.head * attn.num_kv_heads // attn.num_heads
            own = slice(head * attn.d_head, (head + 1) * attn.d_head)
            bias = None if layer.bias is None else layer.bias[own].detach()
            weight = layer.weight[own].detach()
            self._projections[receiver] = linear(self._read(receiver), weight, bias)
        return self._projections[receiver]

    def _read(self, receiver: int) -> Tensor:
        """A receiver's input, after its block's norm. Those with the same senders share one."""
        node = self.graph.nodes[self.graph.owners[receiver]]
        is_key_or_value = receiver != node.receivers[0]
        sees_all = is_key_or_value or node.kind == "ssm"
        count = self.length if sees_all else self._written_positions(node)
        senders = tuple(np.flatnonzero(self.mask[:, receiver]).tolist())
        key = (node.stage, senders, count)
        if key not in self._streams:
            stream = self.baseline[node.stream][:, -count:]
            if senders:
                stream = stream + self._total(senders, count)
            stream = stream.expand(self.batch, -1, -1)
            self._streams[key] = stream if self.watched else self._normed(node, stream)
        if not self.watched:
            return self._streams[key]
        self.inputs[receiver] = self._streams[key].view_as(self._streams[key]).requires_grad_()
        return self._normed(node, self.inputs[receiver])

    def _total(self, senders: _Senders, count: int) -> Tensor:
        """The sum of their moves. It goes on from that of the earlier stages, if that is known."""
        nodes = self.graph.nodes
        earlier = tuple(s for s in senders if nodes[s].stage < nodes[senders[-1]].stage)
        known = self._totals.get((earlier, self.length))
        if known is None:
            terms = [self.move(sender) for sender in senders]
        else:
            terms = [known, *(self.move(sender) for sender in senders[len(earlier) :])]
        total, *rest = (term[:, -count:] if term.shape[1] > count else term for term in terms)
        self._totals[senders, count] = sum(rest, total)
        return self._totals[senders, count]

    def _normed(self, node: Node, stream: Tensor) -> Tensor:
        if node.kind == "logits":
            return stream  # The stack's `read_out` has the final norm.
        block = self.graph.blocks[node.layer]
        return block.ln2(stream) if node.kind == "mlp" else block.ln1(stream)

    def _written_positions(self, node: Node) -> int:
        """Nothing mixes positions after the last block, so it writes only those that are read."""
        return self.last if node.layer == len(self.graph.blocks) - 1 else self.length
