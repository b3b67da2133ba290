"""What the unprovable recipes share: training on sampled primes, and errors by step."""

import random
from abc import abstractmethod
from pathlib import Path

import numpy as np

from pellucid.core.results import Evaluation, Share
from pellucid.core.task import Model
from pellucid.studies.modmul import primes
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.searching import SearchedTask

_MONITOR_STEPS = 500
_TEST_STEPS = 20_000


class BaselineTask(SearchedTask):
    def __init__(self, min_bits: int, max_bits: int, primes_per_width: int) -> None:
        self.min_bits, self.max_bits, self.primes_per_width = min_bits, max_bits, primes_per_width
        self.search_bits = max_bits

    @abstractmethod
    def draw_operands(self, p: int, stream: random.Random) -> Problem: ...

    def draw(
        self, n: int, rng: np.random.Generator, widths: range | None = None, held_out: bool = False
    ) -> list[Problem]:
        """A uniform width, then a uniform prime of it. Empty if no prime is on that side."""
        stream = random.Random(int(rng.integers(2**63)))
        candidates = list(widths or range(self.min_bits, self.max_bits + 1))
        problems: list[Problem] = []
        while candidates and len(problems) < n:
            width = stream.choice(candidates)
            if pool := primes.pool(width, self.primes_per_width, held_out):
                problems.append(self.draw_operands(stream.choice(pool), stream))
            else:
                candidates.remove(width)
        return problems

    def step_errors(self, model: Model, n: int, seed: int) -> dict[str, Share]:
        """How often one step from a true state is wrong, by the kind of prime."""
        rng = np.random.default_rng(seed)
        samples = {"seen": self.draw(n, rng), "held_out": self.draw(n, rng, held_out=True)}
        if shorter := range(2, self.min_bits):
            samples["shorter"] = self.draw(n, rng, shorter)
        return {
            f"step_error_{name}": Share(int((self.margins(model, problems) <= 0).sum()), n)
            for name, problems in samples.items()
            if problems
        }

    def monitor(self, model: Model) -> dict[str, float]:
        errors = self.step_errors(model, _MONITOR_STEPS, seed=0)
        return {name: share.value for name, share in errors.items()}

    def evaluate(
        self,
        model: Model,
        data: Path | None = None,
        *,
        seed: str | int | None = None,
        tiers: int | None = None,
    ) -> Evaluation:
        whole = super().evaluate(model, data, seed=seed, tiers=tiers)
        count = min(_TEST_STEPS, _TEST_STEPS * 64 // self.max_bits)  # A step costs by its width.
        steps = self.step_errors(model, count, seed=1) if data is None else {}
        return Evaluation.of(whole.examples, whole.source, {**whole.metrics, **steps})
