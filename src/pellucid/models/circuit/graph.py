"""A stack as a graph. Each part reads the sum of what all earlier parts wrote, and an edge is one
term of one such sum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError, unknown
from pellucid.layers import Block
from pellucid.models.stack import Stack

Kind = Literal["embed", "head", "ssm", "mlp", "logits"]
Mask = NDArray[np.bool_]
"""`(sender, receiver)`: which edges a circuit has."""


@dataclass(frozen=True)
class Node:
    name: str
    """Such as `embed`, `0.1` for a head, `ssm 0`, `mlp 0` or `logits`."""
    kind: Kind
    layer: int
    head: int
    stage: int
    """Its depth. The heads of a layer share one, and a node reads only earlier stages."""
    stream: str
    """The site of the stream that it reads."""
    site: str
    """The site of its activation."""
    receivers: range
    """The numbers of its inputs: a head's query, key and value, or any other node's only one."""


class Graph:
    """A node's number is its place in `nodes`. All but the last, the logits, are senders."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.blocks = [block for block in stack.blocks if isinstance(block, Block)]
        self.nodes = [Node("embed", "embed", -1, 0, 0, "", "embed", range(0))]
        self.receivers: list[str] = []
        for layer, block in enumerate(self.blocks):
            at = f"blocks.{layer}."
            if block.attn is None:
                self._add_stage("ssm", layer, at + "resid_pre", at + "ssm_out")
            else:
                self._add_stage(
                    "head", layer, at + "resid_pre", at + "attn.z", block.attn.num_heads
                )
            if block.mlp is not None:
                self._add_stage("mlp", layer, at + "resid_mid", at + "mlp_out")
        self._add_stage("logits", layer, at + "resid_post", "")

        self.senders = [node.name for node in self.nodes[:-1]]
        self.owners = np.array([n for n, node in enumerate(self.nodes) for _ in node.receivers])
        """The node of each receiver."""
        stages = np.array([node.stage for node in self.nodes])
        self.every: Mask = stages[:-1, None] < stages[self.owners]
        named = (site for node in self.nodes for site in (node.stream, node.site))
        self.sites = list(dict.fromkeys(filter(None, named)))

    def _add_stage(self, kind: Kind, layer: int, stream: str, site: str, heads: int = 1) -> None:
        stage = self.nodes[-1].stage + 1
        for head in range(heads):
            name = {"head": f"{layer}.{head}", "logits": "logits"}.get(kind, f"{kind} {layer}")
            first = len(self.receivers)
            self.receivers += [f"{name}.{port}" for port in "qkv"] if kind == "head" else [name]
            own = range(first, len(self.receivers))
            self.nodes.append(Node(name, kind, layer, head, stage, stream, site, own))

    def mask_of(self, edges: Iterable[Sequence[Any]]) -> Mask:
        """For `(sender, receiver)` names. Anything after those two, such as a score, is ignored."""
        mask = np.zeros_like(self.every)
        rows = {name: row for row, name in enumerate(self.senders)}
        columns = {name: column for column, name in enumerate(self.receivers)}
        for edge in edges:
            if isinstance(edge, str) or len(edge) < 2:
                raise InputError(f"{edge!r} is not an edge; give pairs such as ('0.1', '1.3.k')")
            sender, receiver = str(edge[0]), str(edge[1])
            if sender not in rows:
                raise unknown("sender", sender, rows)
            if receiver not in columns:
                raise unknown("receiver", receiver, columns)
            if not self.every[rows[sender], columns[receiver]]:
                raise InputError(
                    f"{sender} does not come before {receiver}; choose a later receiver"
                )
            mask[rows[sender], columns[receiver]] = True
        return mask

    def reaching_logits(self, mask: Mask) -> Mask:
        """Without the edges that lead nowhere, which changes nothing that the circuit computes."""
        mask = mask.copy()
        for number in reversed(range(len(self.senders))):
            if not mask[number].any():
                mask[:, self.nodes[number].receivers] = False
        return mask

    def connected(self, mask: Mask) -> Mask:
        """Only the edges that lie on a path from the embedding to the logits."""
        mask = mask.copy()
        for number in range(1, len(self.senders)):
            if not mask[:, self.nodes[number].receivers].any():
                mask[number] = False
        return self.reaching_logits(mask)

    def strongest(self, priorities: NDArray[Any], count: int) -> Mask:
        """At most `count` connected edges, taken in order of priority."""
        order = np.argsort(-np.where(self.every, priorities, -np.inf), None, kind="stable")

        def first(taken: int) -> Mask:
            mask = np.zeros_like(self.every)
            mask.flat[order[:taken]] = True
            return self.connected(mask)

        low, high = 0, int(self.every.sum())
        while low < high:
            middle = (low + high + 1) // 2
            if first(middle).sum() <= count:
                low = middle
            else:
                high = middle - 1
        return first(low)
