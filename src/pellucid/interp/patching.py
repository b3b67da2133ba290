"""Activation patching, swept over any axes, and its first-order estimate."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import Metric, MetricLike
from pellucid.core.prompts import BUDGET, Chunk, PromptsLike, rows_at_once
from pellucid.core.taps import Axes
from pellucid.interp.cells import Cells, Copies
from pellucid.interp.changes import Rewriting
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.fused import FusedReplay
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.naming import LOGITS, Sites, axis_of, corner, find, stacked
from pellucid.interp.replay import Replay, Rerun
from pellucid.interp.sources import Source, SourceLike
from pellucid.models.guest import evaluating

# Past this many outputs, it pays to compute only those that the metric reads.
_MANY_OUTPUTS = 1024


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

    There is a cell for each matching site and each place along the axes in `over`.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        site: A site's name, a pattern, or a list of them.
        metric: What to measure. It is averaged over the prompts, unless `over` has `"batch"`.
        source: Where the new activation comes from, as for `ablate`.
        over: The axes to sweep, such as `"head position"`.
        reference: The prompts for `"mean"` and `"resample"`, if not the prompts themselves.
        seed: Decides, with each prompt, which reference prompt it is resampled from.
        budget: The bytes that the sweep may use. Prompts are run in chunks that fit.
        where: Narrows every cell to these places, such as `position=-1`.
    """
    sweep = _Sweep(model, prompts, site, metric, over, where, source, reference, seed, budget)
    subject, sites, names = sweep.subject, sweep.sites, sweep.names
    # While copies of a chunk run, its activations stay, with their sources and their changes.
    held = 2 * sum(site.bytes for name, site in sites.items() if name.endswith(Replay.KEEPS))
    held += 3 * sum(sites[name].bytes for name in names)
    largest = max(names, key=lambda name: sites[name].bytes)
    rows = sweep.rows_at_once(held + 2 * pass_bytes(sites, [largest]))
    replay, outputs = _replay_for(sweep), None
    if replay and (count := sites[LOGITS].shape[-1]) > _MANY_OUTPUTS:
        outputs, sweep.metric = sweep.metric.narrowed(count)
    # Another module may keep what it computes, and what inference mode makes cannot be trained on.
    with torch.inference_mode(bool(replay)), torch.no_grad(), evaluating(subject.module):
        for chunk in sweep.prompts.chunks(rows):
            source, last = sweep.source, sweep.metric.last
            runner = replay(source, chunk, last, outputs) if replay else Rerun(source, chunk)
            _patch_chunk(sweep, runner, rows)
            del runner  # Before the next chunk's is made.
    return sweep.result(sweep.source.verb)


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
    """An estimate of `patch` for all its cells at once: the change times the metric's gradient.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        site: A site's name, a pattern, or a list of them.
        metric: What to measure.
        source: Where the new activation comes from, as for `ablate`.
        over: The axes to sweep, such as `"head position"`.
        reference: The prompts for `"mean"` and `"resample"`, if not the prompts themselves.
        seed: Decides, with each prompt, which reference prompt it is resampled from.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
        where: Keeps only these places, such as `position=-1`.
    """
    sweep = _Sweep(model, prompts, site, metric, over, where, source, reference, seed, budget)
    # A backward pass keeps every layer, and Mamba's readable path keeps each state many times.
    for chunk in sweep.prompts.chunks(
        sweep.rows_at_once(6 * sum(s.bytes for s in sweep.sites.values()))
    ):
        scores, values, gradients = _gradients(sweep, chunk)
        new, effects = sweep.source(chunk), {}
        for name, old in values.items():
            cells = sweep.cells(name, old, new[name])
            effects[name] = cells.totals(cells.change * gradients[name])
        sweep.add(chunk, scores, effects)
    return sweep.result(f"{sweep.source.verb}, estimated")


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
        self.subject = EditedModel.of(model)
        self.metric = Metric.of(metric, self.subject.output_vocabulary)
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
        self.source = Source(
            self.subject, source, self.names, self.prompts, reference, seed, budget
        )
        self.baselines = torch.zeros(len(self.prompts), dtype=torch.float64)
        unset = math.nan if self.each_prompt else 0.0
        self.effects = {n: self.baselines.new_full(shape, unset) for n, shape in shapes.items()}

    def rows_at_once(self, per_row: float) -> int:
        return rows_at_once(self.budget, self.reserved, per_row, self.prompts.longest.length)

    def cells(self, name: str, old: Tensor, new: Tensor) -> Cells:
        return Cells(self.sites[name], self.dims[name], self.where, old, new)

    def add(self, chunk: Chunk, baselines: Tensor, effects: Mapping[str, Tensor]) -> None:
        """Record how far each cell moved each prompt's score. A short prompt has fewer cells."""
        self.baselines[chunk.index] = baselines.cpu().double()
        for name, effect in effects.items():
            effect, shape = effect.cpu().double(), effect.shape[1:]
            if self.each_prompt:
                self.effects[name][corner(shape, chunk.rows)] = effect
            else:
                self.effects[name][corner(shape, 0)].add_(effect.sum(0), alpha=1 / chunk.total)

    def result(self, how: str) -> Labelled:
        labels, mean, results = self.subject.names(self.prompts), float(self.baselines.mean()), {}
        dtype = torch.float64 if self.sites[LOGITS].item_bytes == 8 else torch.float32
        for name, effect in self.effects.items():
            if self.each_prompt:
                values = effect + self.baselines.view(-1, *[1] * len(self.over))
                results[name] = Labelled(values.to(dtype), ("batch", *self.over), labels)
            else:
                values = (effect[0] + mean).to(dtype)
                results[name] = Labelled(values, tuple(self.over), labels, baseline=mean)
        sites = self.patterns if isinstance(self.patterns, str) else "each site"
        return stacked(results, self.patterns, f"The {self.metric.name} with {sites} {how}")


def _replay_for(sweep: _Sweep) -> type[Replay] | None:
    """The fastest way to spare a sweep some of its work, if any applies."""
    stack, prompts = sweep.subject.stack, sweep.prompts
    if stack is None or not Replay.serves(sweep.subject, sweep.names):
        return None
    cells = sum(math.prod(effect.shape[1:]) for effect in sweep.effects.values())
    tokens, length = cells * int(prompts.lengths.sum()), prompts.longest.length
    return FusedReplay if FusedReplay.suits(stack, length, tokens) else Replay


def _patch_chunk(sweep: _Sweep, runner: Rerun, rows: int) -> None:
    chunk, metric, new = runner.chunk, sweep.metric, runner.new
    baselines = metric.on(chunk, runner.values[LOGITS])
    # A submodule that runs once for each position has fewer sites on a short prompt.
    names = [name for name in sweep.names if name in runner.values]
    cells = {name: sweep.cells(name, runner.values[name], new[name]) for name in names}
    passes = []
    for name in names:
        starts = enumerate(runner.starts(cells[name], name))
        waiting = sorted((start, cell) for cell, start in starts if start is not None)
        while waiting:
            count = runner.together([start for start, _ in waiting[:rows]], rows)
            firsts, numbers = zip(*waiting[:count], strict=True)
            passes.append((name, firsts, numbers))
            del waiting[:count]

    scores = {name: baselines.repeat(cells[name].count, 1) for name in names}
    for name, firsts, numbers in sorted(passes, key=lambda one: one[1][0]):
        some = torch.tensor(numbers, device=baselines.device)
        logits = runner.logits(name, Copies(cells[name], some), firsts)
        scores[name][some] = metric.on(chunk, logits).view(len(some), -1)
    effects = {n: (s - baselines).T.reshape(-1, *cells[n].shape) for n, s in scores.items()}
    sweep.add(chunk, baselines, effects)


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
