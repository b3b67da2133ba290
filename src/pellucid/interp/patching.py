"""Activation patching, swept over any axes, and its first-order estimate."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.taps import Axes
from pellucid.interp.edits import Rewriting, Sites
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.metrics import Metric, MetricLike
from pellucid.interp.naming import LOGITS, axis_of, corner, find, region, stacked
from pellucid.interp.prompts import BUDGET, Chunk, PromptsLike, rows_at_once
from pellucid.interp.replay import Patch, Replay, Rerun
from pellucid.interp.sources import SourceLike, fitted, source_of
from pellucid.interp.subject import ModelLike, Subject, pass_bytes

# Cells that start at nearby positions run together until a pass has about this many tokens,
# since below that a pass costs much the same whatever its size.
_SMALL_PASS = 512


@torch.no_grad()
def patch(
    model: ModelLike,
    prompts: PromptsLike,
    site: Sites,
    metric: MetricLike,
    *,
    source: SourceLike,
    over: str | Sequence[str] = (),
    reference: PromptsLike = None,
    seed: int = 0,
    budget: float = BUDGET,
    **where: Index,
) -> Labelled:
    """The metric when one cell at a time takes its activation from `source`.

    There is a cell for each matching site and each place along the axes in `over`; `where`
    narrows them all. `source` is as for `ablate`, with the prompts themselves as the default
    `reference`. The metric is averaged over the prompts, unless `over` has `"batch"`.
    """
    sweep = _Sweep(model, prompts, site, metric, over, where, source, reference, seed, budget)
    # Every site's old and new values and its stream stay, while copies of the chunk run.
    held = 3 * sum(sweep.sites[name].bytes for name in sweep.names)
    stream = sweep.sites.get("embed")
    held += 4 * stream.bytes * len(sweep.sites) // 8 if stream else 0
    rows = sweep.rows_at_once(held + pass_bytes(sweep.sites, sweep.names[:1]))
    runner = Replay if Replay.serves(sweep.subject, sweep.names) else Rerun
    for chunk in sweep.prompts.chunks(rows):
        _patch_chunk(sweep, runner(sweep.subject, chunk, sweep.names), rows)
    return sweep.result("patched")


def attribution_patch(
    model: ModelLike,
    prompts: PromptsLike,
    site: Sites,
    metric: MetricLike,
    *,
    source: SourceLike,
    over: str | Sequence[str] = (),
    reference: PromptsLike = None,
    seed: int = 0,
    budget: float = BUDGET,
    **where: Index,
) -> Labelled:
    """An estimate of `patch` for all its cells at once: the change times the metric's gradient."""
    sweep = _Sweep(model, prompts, site, metric, over, where, source, reference, seed, budget)
    # A backward pass keeps every layer, and Mamba's readable path keeps each state many times.
    for chunk in sweep.prompts.chunks(
        sweep.rows_at_once(6 * sum(s.bytes for s in sweep.sites.values()))
    ):
        scores, values, gradients = _gradients(sweep, chunk)
        new, effects = sweep.source(chunk), {}
        for name, old in values.items():
            cells = _Cells(sweep, name, old, new[name])
            change = torch.where(cells.changed, cells.new - old, 0) * gradients[name]
            effects[name] = cells.totals(change)
        sweep.add(chunk, scores, effects)
    return sweep.result("estimated")


class _Sweep:
    """What both kinds of sweep ask for, and their results so far."""

    def __init__(
        self,
        model: ModelLike,
        prompts: PromptsLike,
        patterns: Sites,
        metric: MetricLike,
        over: str | Sequence[str],
        where: Mapping[str, Index],
        source: SourceLike,
        reference: PromptsLike,
        seed: int,
        budget: float,
    ) -> None:
        self.subject, self.metric = Subject.of(model), Metric.of(metric)
        self.prompts = self.subject.prompts(prompts)
        self.sites = self.subject.survey(self.prompts.longest)
        self.patterns, self.names = patterns, find(patterns, self.sites)

        swept = dict.fromkeys(over.split() if isinstance(over, str) else over)
        if both := swept.keys() & where.keys():
            raise InputError(
                f"{both.pop()} is both swept and chosen; sweep it, and `sel` afterwards"
            )
        self.each_prompt = "batch" in swept
        self.over = [axis for axis in swept if axis not in ("batch", "layer")]
        self.where, self.budget = where, budget
        self.dims = {n: [axis_of(self.sites[n].axes, a, n) for a in self.over] for n in self.names}
        rows = len(self.prompts) if self.each_prompt else 1
        shapes = {n: (rows, *(self.sites[n].shape[d] for d in self.dims[n])) for n in self.names}
        self.reserved = 24 * sum(map(math.prod, shapes.values()))
        self.rows_at_once(1)
        others = self.prompts if reference is None else self.subject.prompts(reference)
        self.source = source_of(self.subject, source, self.names, others, seed, budget)
        self.baselines = torch.zeros(len(self.prompts), dtype=torch.float64)
        self.effects = {name: self.baselines.new_zeros(shape) for name, shape in shapes.items()}

    def rows_at_once(self, per_row: float) -> int:
        return rows_at_once(self.budget, self.reserved, per_row, self.prompts.longest.length)

    def add(self, chunk: Chunk, baselines: Tensor, effects: Mapping[str, Tensor]) -> None:
        """Record how far each cell moved each prompt's score. A short prompt has fewer cells."""
        self.baselines[chunk.rows] = baselines.cpu().double()
        for name, effect in effects.items():
            effect, places = effect.cpu().double(), corner(effect.shape[1:])
            if self.each_prompt:
                self.effects[name][(chunk.rows, *places)] = effect
            else:
                self.effects[name][(0, *places)] += effect.sum(0) / chunk.total

    def result(self, how: str) -> Labelled:
        labels, mean, results = self.subject.names(self.prompts), self.baselines.mean(), {}
        dtype = torch.float64 if self.sites[LOGITS].item_bytes == 8 else torch.float32
        for name, effect in self.effects.items():
            if self.each_prompt:
                values = effect + self.baselines.view(-1, *[1] * len(self.over))
                results[name] = Labelled(values.to(dtype), ("batch", *self.over), labels)
            else:
                values = (effect[0] + mean).to(dtype)
                results[name] = Labelled(values, tuple(self.over), labels, baseline=float(mean))
        sites = self.patterns if isinstance(self.patterns, str) else "each site"
        return stacked(results, self.patterns, f"The {self.metric.name} with {sites} {how}")


class _Cells:
    """How one site's activations on one chunk are divided among a sweep's cells."""

    def __init__(self, sweep: _Sweep, name: str, old: Tensor, new: Tensor) -> None:
        axes, self.dims = sweep.sites[name].axes, sweep.dims[name]
        self.shape = [old.shape[dim] for dim in self.dims]
        self.time = next((axes.index(a) for a in ("position", "query") if a in axes), None)
        self.new = fitted(name, new, old)
        self.changed = self.new != old
        numbers = torch.arange(math.prod(self.shape), device=old.device).view(self.shape)
        spread = numbers[(...,) + (None,) * (old.ndim - len(self.dims))]
        self.numbers = spread.movedim(list(range(len(self.dims))), self.dims)
        """Each activation's cell, or -1. It broadcasts to the activations."""
        if sweep.where:
            chosen = region(name, old, axes, sweep.where)
            self.numbers, self.changed = self.numbers.where(chosen, -1), self.changed & chosen

    def totals(self, values: Tensor) -> Tensor:
        """`(batch, *swept axes)`: the sum over each cell."""
        front = values.movedim(self.dims, list(range(1, len(self.dims) + 1)))
        return front.reshape(len(values), *self.shape, -1).sum(-1)

    def starts(self) -> list[int | None]:
        """The first position that each cell changes; None for one that changes nothing."""
        kept = {*self.dims, self.time}
        changed = self.changed.any([d for d in range(self.changed.ndim) if d not in kept], True)
        changed, numbers = torch.broadcast_tensors(changed, self.numbers)
        places = changed.nonzero()
        times = places[:, self.time] if self.time else torch.zeros_like(places[:, 0])
        never = torch.iinfo(times.dtype).max
        first = times.new_full((math.prod(self.shape) + 1,), never)
        first.scatter_reduce_(0, numbers[changed] + 1, times, "amin")
        return [None if time == never else time for time in first[1:].tolist()]

    def patch(self, cells: Tensor) -> Patch:
        def patched(old: Tensor) -> Tensor:
            numbers, new = self.numbers, self.new
            if self.time:
                final = (slice(None),) * self.time + (slice(-old.shape[self.time + 1], None),)
                numbers, new = numbers[final], new[final]
            return torch.where(numbers == cells.view(-1, *[1] * numbers.ndim), new, old)

        return patched


def _patch_chunk(sweep: _Sweep, runner: Rerun, rows: int) -> None:
    chunk, metric, new = runner.chunk, sweep.metric, sweep.source(runner.chunk)
    baselines = metric.on(chunk, runner.values[LOGITS])
    cells = {name: _Cells(sweep, name, runner.values[name], new[name]) for name in sweep.names}
    waiting: dict[tuple[int, str], list[int]] = defaultdict(list)
    for name, site_cells in cells.items():
        starts = site_cells.starts()
        tokens_a_start = len(chunk) * max(chunk.length, len(starts))
        stride = -(-_SMALL_PASS // tokens_a_start) if isinstance(runner, Replay) else math.inf
        for cell, start in enumerate(starts):
            if start is not None:
                waiting[int(start - start % stride), name].append(cell)

    effects = {n: baselines.new_zeros(math.prod(c.shape), len(chunk)) for n, c in cells.items()}
    for (start, name), group in sorted(waiting.items()):
        for some in torch.tensor(group, device=baselines.device).split(max(1, rows // len(chunk))):
            logits = runner.logits(name, cells[name].patch(some), len(some), start, metric.last)
            effects[name][some] = metric.on(chunk, logits).view(len(some), -1) - baselines
    sweep.add(chunk, baselines, {n: e.T.reshape(-1, *cells[n].shape) for n, e in effects.items()})


@torch.enable_grad()
def _gradients(sweep: _Sweep, chunk: Chunk) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
    """The scores, each site's activations, and the scores' gradients there."""
    values, nudges = {}, {}

    def nudge(name: str, value: Tensor, axes: Axes) -> Tensor:
        values[name], nudges[name] = value.detach(), torch.zeros_like(value, requires_grad=True)
        return value + nudges[name]

    scores = sweep.metric.on(chunk, sweep.subject.run(chunk, Rewriting(sweep.names, nudge)))
    if not scores.requires_grad:
        raise InputError(f"the {sweep.metric.name} has no gradient; use interp.patch for it")
    gradients = torch.autograd.grad(scores.sum(), list(nudges.values()), materialize_grads=True)
    return scores.detach(), values, dict(zip(nudges, gradients, strict=True))
