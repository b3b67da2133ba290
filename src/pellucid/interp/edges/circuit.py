"""A circuit of edges: what `find_edges` returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pellucid.core.metrics import MetricLike
from pellucid.core.prompts import BUDGET, PromptsLike
from pellucid.interp.edges.gradients import Scores
from pellucid.interp.edges.trials import Faithfulness, Paired
from pellucid.interp.edited import EditedModel
from pellucid.models.circuit.graph import Graph, Mask
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.guest import Derived, evaluating
from pellucid.report.wiring import Wiring

_MOST_DRAWN, _MOST_IDLE_PARTS = 80, 30


class Edge(NamedTuple):
    sender: str
    """`embed`, a head such as `0.1`, `ssm 0` or `mlp 0`."""
    receiver: str
    """A head's query, key or value, such as `1.3.k`; or `ssm 1`, `mlp 1` or `logits`."""
    score: float
    """An estimate of how much the metric gains when the edge goes from corrupted to clean."""


def listed(graph: Graph, mask: Mask, scores: Scores) -> list[Edge]:
    """The edges of a mask, strongest first, whatever the sign."""
    edges = (
        Edge(graph.senders[sender], graph.receivers[receiver], float(scores[sender, receiver]))
        for sender, receiver in np.argwhere(mask).tolist()
    )
    return sorted(edges, key=lambda edge: -abs(edge.score))


@dataclass(frozen=True, repr=False, eq=False)
class EdgeCircuit(Derived):
    """Some of a model's edges. It is called as the model is, and cut edges carry their means."""

    model: CircuitModel
    subject: EditedModel
    """The whole model."""
    scores: Scores
    """Of every edge, by `model.graph`'s senders and receivers."""
    found: Faithfulness | None = None
    """How it does on the pairs that it was found on."""

    @property
    def edges(self) -> list[Edge]:
        """`(sender, receiver, score)`, strongest first."""
        return listed(self.model.graph, self.model.mask, self.scores)

    @property
    def all_edges(self) -> list[Edge]:
        """As `edges`, with those that were cut."""
        return listed(self.model.graph, self.model.graph.every, self.scores)

    @property
    def parts(self) -> list[str]:
        """The heads, mixers and MLPs that something reads, named as senders."""
        read = {edge.sender for edge in self.edges}
        return [name for name in self.model.graph.senders[1:] if name in read]

    @property
    def causal(self) -> bool:
        return self.model.causal

    def __call__(self, tokens: Tensor, *, last: int | None = None) -> Tensor:
        return self.model(tokens, last=last)

    @torch.no_grad()
    def test(
        self,
        clean: PromptsLike,
        corrupted: PromptsLike,
        metric: MetricLike,
        *,
        budget: float = BUDGET,
    ) -> Faithfulness:
        """Run clean prompts, with every cut edge patched from the corrupted ones.

        Args:
            clean: Prompts, best of all ones that the circuit was not found on.
            corrupted: One as long for each of those, or one for all.
            metric: What to measure.
            budget: The bytes that it may use.
        """
        with evaluating(self.model.stack):
            trial = Paired.of(self.subject, self.model.graph, clean, corrupted, metric, budget)
            return trial.faithfulness(self.model.mask)

    def with_edges(self, edges: Iterable[Sequence[Any]]) -> "EdgeCircuit":
        """Another circuit of the same model.

        Args:
            edges: All that it has, each as `(sender, receiver)` or with a score after those.
        """
        return self._with_mask(self.model.graph.mask_of(edges))

    def without(self, *edges: Sequence[Any]) -> "EdgeCircuit":
        """This circuit with more edges cut.

        Args:
            edges: Each as `(sender, receiver)`, or with a score after those.
        """
        return self._with_mask(self.model.mask & ~self.model.graph.mask_of(edges))

    def random(self, seed: int = 0) -> "EdgeCircuit":
        """As many of the model's edges, drawn at random: a control for this circuit.

        Args:
            seed: Fixes the draw.
        """
        every, mask = self.model.graph.every, np.zeros_like(self.model.mask)
        mask[every] = np.random.default_rng(seed).permutation(self.model.mask[every])
        return self._with_mask(mask)

    def chart(self, notes: Mapping[str, str] | None = None, most: int = _MOST_DRAWN) -> Wiring:
        """The graph.

        Args:
            notes: A word or two to write under the names of parts.
            most: How many edges to draw, if there are more.
        """
        graph, edges = self.model.graph, self.edges
        senders, receivers = graph.mask_of(edges[:most]).nonzero()
        touched = {0, len(graph.senders), *senders, *graph.owners[receivers]}
        is_small = len(graph.nodes) <= _MOST_IDLE_PARTS
        nodes = [node for number, node in enumerate(graph.nodes) if is_small or number in touched]
        rows = [[node.name for node in row] for _, row in groupby(nodes, lambda node: node.stage)]
        caption = (
            "Edges run upwards, into a head's query (q), key (k) or value (v), or into another "
            "part. A thicker one has a larger score, and a dashed one a negative score."
        )
        if len(edges) > most:
            caption += f" These are the strongest {most:,} of the circuit's {len(edges):,}."
        return Wiring(rows, edges[:most], notes or {}, title="The circuit", caption=caption)

    def __repr__(self) -> str:
        edges, total = self.edges, self.model.graph.every.sum()
        words = f"{len(edges):,} of {total:,} edges"
        if edges:
            strongest = (
                f"{edge.sender} → {edge.receiver} ({edge.score:.3g})" for edge in edges[:3]
            )
            words += f", led by {', '.join(strongest)}"
        return f"{words}. {self.found}" if self.found else f"{words}."

    def _repr_html_(self) -> str:
        return self.chart()._repr_html_()

    def _with_mask(self, mask: Mask) -> "EdgeCircuit":
        model = CircuitModel(self.model.graph, mask, self.model.means)
        return replace(self, model=model, found=None)
