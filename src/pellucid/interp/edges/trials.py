"""The two things that a circuit is asked to do, and how far it misses them on some prompts.

Among paired prompts it must keep a metric, while cut edges carry the corrupted prompt's values.
Alone it must keep the model's outputs, while cut edges carry their means.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import Metric, MetricLike
from pellucid.core.prompts import Chunk, Prompts, PromptsLike, rows_at_once
from pellucid.core.results import percent
from pellucid.interp.edited import EditedModel, pass_bytes
from pellucid.models.circuit.graph import Graph, Mask
from pellucid.models.circuit.model import means_for
from pellucid.models.circuit.passes import Baseline, Pass

_SAFE_LEAD = 0.25
"""An output counts as kept in full while it has this share of its lead in the whole model."""
_TIE = 1e-3
_ROUNDING = 1e-5
_COPIES_FOR_GRADIENTS = 3


@dataclass(frozen=True)
class Faithfulness:
    """A metric's mean over some pairs, with a circuit's cut edges patched."""

    whole: float
    """With every edge, which is the model on the clean prompts."""
    circuit: float
    empty: float
    """With none, which is the model on the corrupted prompts."""
    kept: float
    """How close each pair is to the whole model: 1 is exactly, and 0 is as far as with no edge.
    Unlike the mean, it gains nothing from errors that cancel."""
    pairs: int

    def __str__(self) -> str:
        return (
            f"On {self.pairs:,} pairs the metric is {self.circuit:.3g}, beside {self.whole:.3g} "
            f"with every edge and {self.empty:.3g} with none. Pair by pair, it keeps "
            f"{percent(max(0, self.kept))} of that difference."
        )


@dataclass(frozen=True)
class Batch:
    """Prompts of any lengths. What fills a short one comes after it, so none of it is seen."""

    chunk: Chunk
    lengths: NDArray[np.int64]
    last: int
    """How many of each prompt's final positions are read."""

    @property
    def window(self) -> int:
        """How many final columns hold those positions."""
        return min(self.chunk.length, self.chunk.length - int(self.lengths.min()) + self.last)

    def read(self, stream: Tensor) -> Tensor:
        """From `(batch, window, d_model)`, each prompt's own `last` positions."""
        ends = torch.from_numpy(self.lengths) - (self.chunk.length - self.window)
        columns = (ends[:, None] + torch.arange(-self.last, 0)).clamp(min=0)
        return stream[torch.arange(len(stream))[:, None], columns]


class Trial(ABC):
    """Some prompts in batches, and what the whole model does on them."""

    outputs: Tensor | None = None
    """The only outputs whose logits are read, if not all are."""

    def __init__(self, graph: Graph, prompts: Prompts, last: int | None, budget: float) -> None:
        self.graph = graph
        self.count = len(prompts)
        self.tokens = int(prompts.lengths.sum())
        length, table = prompts.longest.length, graph.stack.embed.weight
        stream = length * table.shape[1] * table.element_size()
        sites = EditedModel(graph.stack).survey(prompts.longest)
        # With gradients, every receiver's input and every layer's activations are held at once.
        layers = len(graph.blocks) * pass_bytes({n: x for n, x in sites.items() if n != "logits"})
        per_prompt = _COPIES_FOR_GRADIENTS * len(graph.receivers) * stream + layers // 3
        if self.outputs is None:
            per_prompt += 4 * (last or length) * sites["logits"].bytes // length
        size = rows_at_once(budget, 0, per_prompt, length)
        self.batches = list(_batches(prompts, size, last))
        self.can_hold_passes = 3 * len(graph.nodes) * stream * self.count <= budget
        self.can_hold_baselines = len(graph.sites) * stream * self.count <= budget

    @abstractmethod
    def baseline(self, number: int) -> Baseline:
        """What cut edges carry in that batch."""

    @abstractmethod
    def misses(self, number: int, walk: Pass) -> Tensor:
        """For each prompt of that batch, how much is lost: from 0, to about 1 with no edges."""

    @abstractmethod
    def scores(self, number: int, walk: Pass) -> Tensor:
        """For each prompt of that batch, what is attributed to edges."""

    def mean_miss(self, mask: Mask) -> float:
        numbers = range(len(self.batches))
        return sum(float(self.misses(n, self.start(n, mask)).sum()) for n in numbers) / self.count

    def start(self, number: int, mask: Mask, watched: bool = False) -> Pass:
        batch = self.batches[number]
        embedded = self.graph.stack.embed(batch.chunk.inputs).detach()
        return Pass(self.graph, mask, embedded, self.baseline(number), batch.window, watched)

    def logits(self, number: int, walk: Pass) -> Tensor:
        return self._read_out(number, walk.final_stream())

    def _read_out(self, number: int, stream: Tensor) -> Tensor:
        batch = self.batches[number]
        stream = batch.read(stream[:, -batch.window :])
        return self.graph.stack.read_out(stream, outputs=self.outputs)

    def _whole_logits(self, number: int) -> Tensor:
        site, chunk = self.graph.nodes[-1].stream, self.batches[number].chunk
        chunk = replace(chunk, last=self.batches[number].window)
        return self._read_out(number, EditedModel(self.graph.stack).read(chunk, [site])[site])


Demands = Mapping[Trial, float]
"""Each trial, and the mean miss that is allowed in it."""


class Paired(Trial):
    """A metric on clean prompts, with each cut edge patched from the corrupted prompt."""

    def __init__(
        self, graph: Graph, clean: Prompts, corrupted: Prompts, metric: Metric, budget: float
    ) -> None:
        _require_pairs(clean, corrupted)
        if (metric.last or 1) > clean.lengths.min():
            raise InputError(
                f"the {metric.name} reads position -{metric.last}; give longer prompts"
            )
        self.outputs, self.metric = metric.narrowed(graph.stack.unembed.out_features)
        super().__init__(graph, clean, metric.last, budget)
        self._corrupted = corrupted.inputs.clamp(min=0).expand(len(clean), -1)
        self.both_sides = torch.cat([clean.inputs, corrupted.inputs])
        self._baselines: dict[int, Baseline] = {}
        self.whole: list[Tensor] = []
        """The metric of the whole model, by batch."""
        self.empty: list[Tensor] = []
        """That of a circuit with no edges, which is the whole model's on the corrupted prompts."""
        for number in range(len(self.batches)):
            self.whole.append(self._scores(number, self._whole_logits(number)))
            self.empty.append(self.scores(number, self.start(number, np.zeros_like(graph.every))))
        whole, empty = torch.cat(self.whole), torch.cat(self.empty)
        self.gap = float((whole - empty).abs().mean())
        if not np.isfinite(self.gap):
            raise InputError(f"the {metric.name} is not finite on these prompts; use another")
        self.differs = self.gap > _ROUNDING * float(whole.abs().mean())
        """Whether corrupting the prompts moves the metric at all."""

    @classmethod
    def of(
        cls,
        subject: EditedModel,
        graph: Graph,
        clean: PromptsLike,
        corrupted: PromptsLike,
        metric: MetricLike,
        budget: float,
    ) -> "Paired":
        """From what a user gives."""
        metric = Metric.of(metric, subject.output_vocabulary)
        return cls(graph, subject.prompts(clean), subject.prompts(corrupted), metric, budget)

    def faithfulness(self, mask: Mask) -> Faithfulness:
        scores = torch.cat([self.scores(n, self.start(n, mask)) for n in range(len(self.batches))])
        whole, empty = torch.cat(self.whole), torch.cat(self.empty)
        kept = 1 - float((scores - whole).abs().mean()) / self.gap if self.differs else 1.0
        return Faithfulness(
            float(whole.mean()), float(scores.mean()), float(empty.mean()), kept, self.count
        )

    def baseline(self, number: int) -> Baseline:
        if number in self._baselines:
            return self._baselines[number]
        chunk = self.batches[number].chunk
        chunk = replace(chunk, inputs=self._corrupted[chunk.rows, : chunk.length])
        baseline = EditedModel(self.graph.stack).read(chunk, self.graph.sites)
        if self.can_hold_baselines:
            self._baselines[number] = baseline
        return baseline

    def scores(self, number: int, walk: Pass) -> Tensor:
        return self._scores(number, self.logits(number, walk))

    def misses(self, number: int, walk: Pass) -> Tensor:
        distances = (self.scores(number, walk) - self.whole[number]).abs()
        return distances / self.gap if self.differs else 0 * distances

    def _scores(self, number: int, logits: Tensor) -> Tensor:
        return self.metric.on(self.batches[number].chunk, logits)


class Alone(Trial):
    """The model's own top outputs, at each prompt's `counts` last positions, from means."""

    def __init__(
        self, graph: Graph, prompts: Prompts, counts: Tensor, means: Baseline, budget: float
    ) -> None:
        last = int(counts.max())
        super().__init__(graph, prompts, last, budget)
        self._means = means
        self._wanted: list[tuple[Tensor, Tensor, Tensor]] = []
        for number, batch in enumerate(self.batches):
            logits = self._whole_logits(number)
            top = logits.argmax(-1, keepdim=True)  # (batch, last, 1)
            leads = _leads(logits, top)
            due = torch.arange(last, 0, -1) <= counts[batch.chunk.rows, None]
            counted = due.to(leads.device) & (leads > _TIE) & leads.isfinite()
            self._wanted.append((top, _SAFE_LEAD * leads.where(counted, 1), counted))

    def baseline(self, number: int) -> Baseline:
        return means_for(self.graph, self._means, self.batches[number].chunk.length)

    def scores(self, number: int, walk: Pass) -> Tensor:
        return -self.misses(number, walk)

    def misses(self, number: int, walk: Pass) -> Tensor:
        top, safe, counted = self._wanted[number]
        shortfall = (1 - _leads(self.logits(number, walk), top) / safe).relu()
        # Past 1 the output is lost. A soft ceiling leaves a gradient there.
        return shortfall.where(counted, 0).amax(1).log1p() / np.log(2)


def _leads(logits: Tensor, top: Tensor) -> Tensor:
    return logits.gather(-1, top)[..., 0] - logits.scatter(-1, top, -torch.inf).amax(-1)


def _batches(prompts: Prompts, size: int, last: int | None) -> Iterator[Batch]:
    if last is None:  # A metric that may read any position gets prompts of one length.
        for chunk in prompts.chunks(size):
            yield Batch(chunk, prompts.lengths[chunk.rows], chunk.length)
        return
    by_length = np.argsort(prompts.lengths, kind="stable")
    for rows in np.array_split(by_length, -(-len(prompts) // size)):
        lengths = prompts.lengths[rows]
        tokens = prompts.inputs[rows, : lengths.max()].clamp(min=0)
        yield Batch(Chunk(tokens, rows, len(prompts)), lengths, last)


def _require_pairs(clean: Prompts, corrupted: Prompts) -> None:
    if len(corrupted) not in (1, len(clean)):
        raise InputError(
            f"there are {len(clean)} clean prompts and {len(corrupted)} corrupted ones; give a "
            "corrupted one for each"
        )
    theirs = np.broadcast_to(corrupted.lengths, len(clean))
    if (unequal := clean.lengths != theirs).any():
        row = unequal.argmax()
        raise InputError(
            f"prompt {row} has length {clean.lengths[row]} when clean and {theirs[row]} when "
            "corrupted; pair prompts of equal length"
        )
