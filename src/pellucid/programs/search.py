"""The search for a program: first where each head looks, then the outputs, then what can go."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from pellucid.programs import cases, heads
from pellucid.programs.observing import Observer, Swaps
from pellucid.programs.proposing import bends, propose
from pellucid.programs.terms import Draft, Site, fees, live_sites, size, step
from pellucid.programs.tracing import Batch
from pellucid.programs.tuning import Problem, grow, losses, prune, tune
from pellucid.programs.vocabulary import Vocabulary

_AIM, _SWAP_AIM = 0.998, 0.97
"""Once a draft agrees this well on the cases that it is fitted to, it is only made shorter."""
_LOWEST_PRICE, _HEAD_PRICE = 1e-4, 5e-4
_MOST_WAVES, _MOST_VALUES = 12, 1500
_FEWEST_SWAPS = 10


@dataclass(frozen=True)
class Effort:
    share: float
    """Scales the size of every sample."""
    head_rounds: tuple[int, ...]
    """The most terms that a head may gain in each round."""
    output_rounds: tuple[int, ...]
    """Likewise for the outputs' score, while the heads stay as they are."""
    joint_rounds: tuple[int, ...]
    """Likewise when the heads are fitted to the outputs too."""
    seconds: float
    """A safeguard: the search is cut short at about this much of its thread's processor time."""


THOROUGH = Effort(1, (1, 1, 2, 4, 8), (1, 2, 4, 8, 16, 32, 32), (8, 16, 24, *[32] * 7), 200)
QUICK = Effort(0.2, (1, 2, 4), (2, 4, 8), (8, 16, 16), 6)


@dataclass(frozen=True)
class Stage:
    """A draft, and how it does on the cases that it was fitted to."""

    draft: Draft
    length: float
    """All its fees: about how many numbers it has."""
    loss: float
    agreement: float
    worst_swap: float

    @property
    def shortfall(self) -> float:
        """How far it is from the aims. A wrong answer weighs as much as ten wrong swaps."""
        return 10 * max(_AIM - self.agreement, 0) + max(_SWAP_AIM - self.worst_swap, 0)


@dataclass(frozen=True)
class Found:
    vocabulary: Vocabulary
    stages: list[Stage]
    """From the shortest, each better than the one before. The last is the one to use."""
    timed_out: bool


@torch.no_grad()
def search(observer: Observer, effort: Effort, report: Callable[[float], None]) -> Found:
    """Fit a program to the observer's model, and `report` what share of the work is done."""
    began, rng = time.thread_time(), np.random.default_rng(0)
    watched, pool, vocabulary = observe(observer, effort, rng)
    draft: Draft = {}
    timed_out = False
    for head, batches in watched.items():
        timed_out = time.thread_time() > began + 0.7 * effort.seconds
        rounds = effort.head_rounds[-1:] if timed_out else effort.head_rounds
        fit_head(Problem(draft, head, None, batches, rng), vocabulary, rounds)
        report(0.1 + 0.1 * len(draft) / len(watched))
    stages = []
    for stage in Fitting(draft, pool, vocabulary, effort, rng).stages():
        stages.append(stage)
        report(min(0.95, 0.2 + 0.8 * len(stages) / (len(effort.joint_rounds) + 12)))
        if len(stages) > 2 and time.thread_time() > began + effort.seconds:
            timed_out = True
            break
    return Found(vocabulary, _best_trades(stages), timed_out)


def observe(
    observer: Observer, effort: Effort, rng: Generator
) -> tuple[dict[Site, list[Batch]], cases.Pool, Vocabulary]:
    """The attention of the heads that matter, the outputs to fit, and the steps to use."""
    task, layout = observer.task, observer.task.layout
    most = np.clip(20_000 // task.context, 200, 1500) * effort.share
    watched = heads.watch(observer, observer.affordable(2e9 * effort.share, most), rng)

    most = min(20_000, 60_000 // layout.span(layout.output_words)) * effort.share
    n = observer.affordable(6e10 * effort.share / (3 + len(watched)), most)
    inputs = observer.draw(n, rng)
    others = task.mutate(inputs, rng)
    for farther in (n // 3, n // 6):  # Some pairs are two or three changes apart.
        others[:farther] = task.mutate(others[:farther], rng)
    observed = list(observer.swaps(inputs, others, list(watched)))

    has_mlps = bool(observer.model.settings.d_mlp)
    vocabulary = Vocabulary(
        token=step("token", len(task.vocabulary)),
        position=step("position", task.context),
        output=step("output", len(task.output_vocabulary)),
        layers=observer.layers,
        has_mlps=has_mlps,
        markers=[task.vocabulary.index(marker) for marker in dict.fromkeys(layout.markers)],
        waves=_waves(observed) if has_mlps else [],
        most_values=int(_MOST_VALUES * effort.share**0.5),
    )
    return watched, cases.collect(observed, task.context, effort.share, rng), vocabulary


def _waves(observed: Sequence[Swaps]) -> list[tuple[int, int]]:
    """The turns and period of the waves that stand out in the logits, over the outputs in use."""
    logits = torch.cat([some.logits.flatten(0, 1) for some in observed])
    if (period := int(logits.argmax(1).max()) + 1) < 5:
        return []
    power = torch.fft.rfft(logits[:, :period]).abs().square().mean(0)[1:].float()
    strongest = power.argsort(descending=True, stable=True)[:_MOST_WAVES].tolist()
    return [(place + 1, period) for place in strongest if power[place] > 2 * power.mean()]


def fit_head(problem: Problem, vocabulary: Vocabulary, rounds: Sequence[int]) -> None:
    """Give the problem's head a score that makes it look where the model's does."""
    problem.draft[problem.goal] = {}
    for most in rounds:
        price = max(_HEAD_PRICE, problem.loss() / (30 * most))
        added = grow(problem, propose(problem, vocabulary, price, 60), price, most)
        if not added and price == _HEAD_PRICE:
            break
        _settle(problem, price)
    for batch in problem.batches:
        batch.known.clear()


def _settle(problem: Problem, price: float) -> None:
    """Let new terms find their weights almost free of charge, and then make all pay their way."""
    tune(problem, price / 20, 2)
    prune(problem, price)
    tune(problem, price, 2)


class Fitting:
    """Fits the outputs' score, and soon the heads' with it, to the model's outputs and swaps."""

    def __init__(
        self, draft: Draft, pool: cases.Pool, vocabulary: Vocabulary, effort: Effort, rng: Generator
    ) -> None:
        draft[vocabulary.last] = {}
        self.problem = Problem(draft, vocabulary.last, vocabulary.output, [], rng)
        self.pool = pool
        self.vocabulary = vocabulary
        self.effort = effort
        self.price = math.inf
        self.width = size(vocabulary.token) + size(vocabulary.position)
        self.hardness = {head: torch.ones_like(own.weight) for head, own in pool.items()}

    def stages(self) -> Iterator[Stage]:
        """The draft as it grows until it meets the aims, and as it then shrinks."""
        seen = [self.review()]
        yield seen[0]
        for most in self.effort.output_rounds:
            seen.append(self._grown(seen[-1], most))
            yield seen[-1]
            if not seen[-1].shortfall or (most >= 8 and _has_stalled(seen, 1)):
                break
        self.problem.whole, before = True, len(seen)
        for most in self.effort.joint_rounds:
            if not seen[-1].shortfall or (len(seen) >= before + 3 and _has_stalled(seen, 3)):
                break
            seen.append(self._grown(seen[-1], most))
            yield seen[-1]

        best = stage = min(seen, key=lambda x: (x.shortfall, x.loss))
        self.problem.draft = _copied(best.draft)
        self.price = _LOWEST_PRICE
        while stage.shortfall <= best.shortfall + 0.02 and self.price < 0.02:
            self.price *= 3
            prune(self.problem, self.price)
            tune(self.problem, self.price / 3, 2)
            yield (stage := self.review())

    def _grown(self, last: Stage, most: int) -> Stage:
        """One round. The price falls with the loss, so that the terms that do most come first."""
        problem = self.problem
        self.price = max(_LOWEST_PRICE, min(self.price, last.loss / (100 * most)))
        self.vocabulary.bends = bends(problem, self.vocabulary)
        grow(problem, propose(problem, self.vocabulary, self.price, 300), self.price, most)
        _settle(problem, self.price)
        return self.review()

    def review(self) -> Stage:
        """Score the draft on every case, and draw the sample that the next round is fitted to."""
        problem, loss, agreement, swaps = self.problem, 0.0, 0.0, []
        stressed = dict(self.pool)
        for head, own in self.pool.items():
            batches = list(own.batches(head, torch.arange(len(own)), own.weight, self.width))
            each, agrees = [], []
            for batch, _, scores in problem.scores(batches, keep=False):
                each.append(losses(batch, scores)[:, 0])
                agrees.append((scores.float().argmax(-1) == batch.target.argmax(-1))[:, 0])
            own_losses, right = torch.cat(each), torch.cat(agrees)
            loss += float(own_losses @ own.weight)
            self.hardness[head] = torch.maximum(self.hardness[head] / 2, own_losses.sqrt())
            if head is None:
                agreement = 1 - len(own.source[~right].unique()) / len(own.source.unique())
            elif own.counted.sum() >= _FEWEST_SWAPS:
                swaps.append(float(right[own.counted].double().mean()))
                if problem.whole:  # The worst head is what a program is judged by.
                    stress = 1 + 30 * min(max(_SWAP_AIM - swaps[-1], 0), 0.1)
                    weight = own.weight * (1 + (stress - 1) * own.counted.double())
                    stressed[head] = replace(own, weight=weight)
        n = np.clip(4e6 / (self.width * size(self.vocabulary.position)), 800, 3000)
        n *= self.effort.share**0.75
        problem.batches = cases.sample(stressed, self.hardness, n, self.width, problem.rng)
        due: dict[object, float] = {}
        for site in live_sites(problem.draft, problem.goal):
            for term in problem.draft[site]:
                due |= fees(site, term)
        worst = min(swaps, default=1.0)
        return Stage(_copied(problem.draft), sum(due.values()), loss, agreement, worst)


def _copied(draft: Draft) -> Draft:
    return {site: dict(terms) for site, terms in draft.items()}


def _has_stalled(stages: Sequence[Stage], rounds: int) -> bool:
    """Whether the last rounds took less than a twentieth off both the loss and the shortfall."""
    figures = np.array([(stage.loss, stage.shortfall) for stage in stages])
    return bool((figures[-rounds:].min(0) > 0.95 * figures[:-rounds].min(0)).all())


def _best_trades(stages: Sequence[Stage]) -> list[Stage]:
    """Each stage that is enough better than every shorter one to be worth its length."""
    trades: list[Stage] = []
    for stage in sorted(stages, key=lambda x: (x.length, x.shortfall)):
        last = trades[-1] if trades else None
        if not last or last.shortfall - stage.shortfall > 1e-4 * (stage.length - last.length):
            trades.append(stage)
    return trades
