"""What the unprovable recipes share: training on sampled primes, and being searched."""

import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pellucid.core.results import Evaluation, Share
from pellucid.core.task import Batch, Inputs, Model, Outcome
from pellucid.core.verdict import Counterexample
from pellucid.studies.modmul import horner, primes
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.task import ModmulTask

_MONITOR_STEPS = 500
_TEST_STEPS = 20_000
_POSITIONS_AT_ONCE = 1 << 14


class BaselineTask(ModmulTask):
    """The network is trained on, and searched at, the last step of a multiplication.

    For the search, an input is a row with the bits of `a`, `b` and `p`.
    """

    covers: Sequence[str]

    def __init__(self, min_bits: int, max_bits: int, primes_per_width: int) -> None:
        self.min_bits, self.max_bits, self.primes_per_width = min_bits, max_bits, primes_per_width

    @abstractmethod
    def width_for(self, p: int) -> int:
        """The bit positions that the network is given for this modulus."""

    @abstractmethod
    def draw_operands(self, p: int, stream: random.Random) -> Problem: ...

    @abstractmethod
    def encode(self, problems: Sequence[Problem]) -> Batch:
        """The last steps of the problems, as `inputs` and `target`."""

    @abstractmethod
    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """For each example, how far the right output leads."""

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

    @torch.no_grad()
    def margins(self, model: Model, problems: Sequence[Problem]) -> np.ndarray:
        by_width = defaultdict(list)
        for index, problem in enumerate(problems):
            by_width[self.width_for(problem.p)].append(index)
        margins = np.zeros(len(problems), np.float32)
        for width, indices in by_width.items():
            for piece in np.array_split(indices, -(-len(indices) * width // _POSITIONS_AT_ONCE)):
                batch = self.encode([problems[index] for index in piece])
                margins[piece] = self.margin(model(batch["inputs"]), batch["target"]).numpy()
        return margins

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
        self, model: Model, data: Path | None = None, *, seed: str | int | None = None
    ) -> Evaluation:
        whole = super().evaluate(model, data, seed=seed)
        steps = self.step_errors(model, _TEST_STEPS, seed=1) if data is None else {}
        return Evaluation.of(whole.examples, whole.source, {**whole.metrics, **steps})

    def sample_inputs(self, n: int, rng: np.random.Generator) -> Inputs:
        rows = [horner.bit_rows(p[:3], self.max_bits + 1).flatten() for p in self.draw(n, rng)]
        return torch.stack(rows).numpy()

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        """Flip one bit of an operand, within the modulus's width."""
        changed = inputs.reshape(len(inputs), 3, -1).copy()
        widths = changed.shape[2] - changed[:, 2, ::-1].argmax(1)
        changed[np.arange(len(inputs)), rng.integers(0, 2, len(inputs)), rng.integers(widths)] ^= 1
        return changed.reshape(inputs.shape)

    def batch(self, inputs: Inputs) -> Batch:
        return self.encode(_problems(inputs))

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        margins = self.margins(model, _problems(inputs))
        return Outcome(margins > 0, margins)

    def describe(self, model: Model, inputs: Inputs) -> list[Counterexample]:
        """With the whole product's result. Left out: a wrong step that an earlier one cancels."""
        problems = _problems(inputs)
        results = zip(
            problems, self.multiply(model, problems), self.margins(model, problems), strict=True
        )
        return [
            Counterexample(input=list(problem[:3]), expected=problem.answer, got=got, margin=margin)
            for problem, got, margin in results
            if margin > 0 or got != problem.answer
        ]


def _problems(inputs: Inputs) -> list[Problem]:
    numbers = horner.numbers_of(torch.from_numpy(inputs.reshape(3 * len(inputs), -1)))
    return [Problem(*numbers[start : start + 3]) for start in range(0, len(numbers), 3)]
