"""Automatic circuit discovery: ablate all that the behaviour can do without."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import Metric, MetricLike
from pellucid.core.prompts import BUDGET, Chunk, Prompts, PromptsLike, rows_at_once
from pellucid.core.results import percent
from pellucid.core.taps import Tap
from pellucid.interp.changes import Rewriting, Where, allowing_skips, overwriting, within
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.labelled import Labelled
from pellucid.interp.naming import LOGITS
from pellucid.interp.parts import Part, parts
from pellucid.interp.sources import Source, SourceLike
from pellucid.report import Block, Prose, Section


@dataclass(frozen=True, repr=False)
class Circuit:
    parts: list[str]
    """Such as `head 0.2`, `ssm 1` and `mlp 1`. No one of them can go."""
    dropped: list[str]
    kept: float
    """The share of the behaviour that the circuit keeps on the prompts that it was found on."""
    without: Labelled
    """The share that it keeps when each of its parts is ablated too."""
    model: EditedModel
    """The model with every dropped part ablated."""

    def chart(self) -> Block:
        return Section(
            "The circuit", [Prose(repr(self)), *[self.without.chart()] * bool(self.parts)]
        )

    def __repr__(self) -> str:
        total = len(self.parts) + len(self.dropped)
        return (
            f"{len(self.parts)} of {total} parts keep {percent(self.kept)} of the behaviour: "
            f"{', '.join(self.parts) or 'the embeddings alone'}."
        )

    def _repr_html_(self) -> str:
        return self.chart()._repr_html_()


@torch.no_grad()
def find_circuit(
    model: ModelLike,
    prompts: PromptsLike,
    metric: MetricLike | None = None,
    *,
    keep: float = 0.99,
    last: int = 1,
    source: SourceLike = "mean",
    reference: PromptsLike = None,
    seed: int = 0,
    budget: float = BUDGET,
) -> Circuit:
    """The fewest heads, Mamba mixers and MLPs found to `keep` this share of the behaviour.

    The behaviour is the model's own top token at all of the `last` positions. With a metric, it
    is each prompt's score, on a scale from the model with no parts (0) to the whole one (1).
    The search is greedy, so a smaller circuit may exist.

    Args:
        model: A run, a stack or an edited stack.
        prompts: What the model reads.
        metric: The behaviour, if not the model's own top token.
        keep: The share of the behaviour that the circuit must keep.
        last: How many final positions count.
        source: What takes the place of a part that is left out, as for `ablate`.
        reference: The prompts for `"mean"` and `"resample"`, if not the prompts themselves.
        seed: Decides, with each prompt, which reference prompt it is resampled from.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
    """
    if not 0 < keep <= 1 or last < 1:
        raise InputError("keep must be above 0 and at most 1, and last at least 1")
    subject = EditedModel.of(model)
    everything = parts(subject.require_stack("circuit discovery"), embeddings=False)
    given, sites = subject.prompts(prompts), list(dict.fromkeys(p.site for p in everything))
    draw = Source(subject, source, sites, given, reference, seed, budget)
    judge = _Judge(subject, given, draw, everything, metric, last, budget)

    dropped: list[Part] = []
    while True:
        rest = [part for part in everything if part not in dropped]
        trials = dict(zip(rest, judge([[*dropped, part] for part in rest]), strict=True))
        spare = sorted((p for p in rest if trials[p][0] >= keep), key=lambda p: trials[p][1])
        if not spare:
            break
        # Each could go alone, but two may be each other's backup, so each is tried again.
        dropped.append(spare[0])
        for part in spare[1:]:
            if judge([[*dropped, part]])[0][0] >= keep:
                dropped.append(part)

    names = [part.name for part in rest]
    shares = torch.tensor([trials[part][0] for part in rest])
    return Circuit(
        parts=names,
        dropped=[part.name for part in everything if part in dropped],
        kept=judge([dropped])[0][0],
        without=Labelled(shares, ("part",), {"part": names}, "The share kept without each part"),
        model=subject.then(draw.change(_places(dropped))),
    )


class _Judge:
    """For each set of ablated parts: the share of the behaviour kept, and a finer distance."""

    def __init__(
        self,
        subject: EditedModel,
        prompts: Prompts,
        draw: Source,
        everything: list[Part],
        metric: MetricLike | None,
        last: int,
        budget: float,
    ) -> None:
        self.subject, self.prompts, self.draw, self.last = subject, prompts, draw, last
        self.metric = None if metric is None else Metric.of(metric, subject.output_vocabulary)
        known = subject.survey(prompts.longest)
        per_prompt = pass_bytes(known, [*{part.site for part in everything}, LOGITS])
        self.size = rows_at_once(budget, 0, per_prompt, prompts.longest.length)
        self.range = 1.0
        if self.metric:
            self.range = self([everything])[0][1] or 1.0

    def __call__(self, trials: Sequence[Sequence[Part]]) -> list[tuple[float, float]]:
        totals = torch.zeros(len(trials), 2, dtype=torch.float64)
        for chunk in self.prompts.chunks(self.size):
            new = self.draw(chunk)
            if self.subject.causal and not self.metric:
                chunk = replace(chunk, last=self.last)
            whole = self.subject.run(chunk)
            for total, dropped in zip(totals, trials, strict=True):
                logits = self.subject.run(chunk, _ablating(dropped, new, chunk))
                total += torch.stack(self._compare(chunk, whole, logits)).cpu().double().sum(1)
        return [(kept, distance) for kept, distance in (totals / len(self.prompts)).tolist()]

    def _compare(self, chunk: Chunk, whole: Tensor, logits: Tensor) -> list[Tensor]:
        if self.metric:
            distance = (self.metric.on(chunk, logits) - self.metric.on(chunk, whole)).abs()
            return [1 - distance / self.range, distance]
        whole, logits = (x[:, -self.last :].log_softmax(-1) for x in (whole, logits))
        divergence = F.kl_div(logits, whole, reduction="none", log_target=True).sum((1, 2))
        return [(logits.argmax(-1) == whole.argmax(-1)).all(1).to(divergence), divergence]


def _ablating(dropped: Sequence[Part], new: dict[str, Tensor], chunk: Chunk) -> Tap:
    places = _places(dropped)
    return Rewriting(list(places), allowing_skips(within(places, overwriting(new)), chunk))


def _places(dropped: Sequence[Part]) -> dict[str, Where]:
    heads: dict[str, list[int]] = {part.site: [] for part in dropped}
    for part in dropped:
        if part.head is not None:
            heads[part.site].append(part.head)
    return {site: {"head": own} if own else {} for site, own in heads.items()}
