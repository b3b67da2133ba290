"""Teaching the cell a Horner step or a modular addition, from input and output bits alone."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pellucid.core.recipe import TaskSettings
from pellucid.core.task import Batch, Model
from pellucid.core.verdict import Verdict
from pellucid.studies.modmul import automaton, cell_examples, horner, proof
from pellucid.studies.modmul.cell import Cell, log_likelihood
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.digits import Bits, from_bits, to_bits
from pellucid.studies.modmul.runner import Runner
from pellucid.studies.modmul.searching import SearchedTask

_MONITOR_BITS = 32
_BITS_WORTH_COMPILING = 2e8
# A cell that is below this accuracy so far into an attempt seldom recovers.
_HOPEFUL = 0.9
_ADDITION_JUDGED, _WHOLE_STEP_JUDGED = 0.5, 0.7
# By progress: the weight of the pull towards zero, and of the push out to the margin.
_SOFTEN = ((0.5, 0.8), (1, 0))
_HARDEN = ((0.7, 1.0), (0, 1))


class CellTaskSettings(TaskSettings):
    whole_step: bool = False
    """Learn `(2x + gate * y) mod p`, a whole Horner step, and not `(x + gate * y) mod p`."""
    max_bits: int = Field(6, ge=2, le=32)
    """Training sees numbers of every width from 2 bits up to this."""
    softness: float = Field(0.02, ge=0)
    """A penalty on the squares of the state's pre-activations, so that none is fixed too early."""
    margin: float = Field(3.0, ge=0)
    """At the end of training, every pre-activation is pushed at least this far from zero."""

    def build(self) -> "CellTask":
        return CellTask(self)


class CellTask(SearchedTask):
    covers = ("a product's last call of the cell, from the true state",)
    search_bits = 32

    def __init__(self, settings: CellTaskSettings) -> None:
        self.settings = settings
        self.factor = 2 if settings.whole_step else 1
        """The cell is to give `(factor * x + gate * y) mod p`."""
        self.formula = f"({'2x' if settings.whole_step else 'x'} + gate × y) mod p"
        self.examples = (
            cell_examples.whole_steps if settings.whole_step else cell_examples.additions
        )

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        widths = rng.integers(2, self.settings.max_bits + 1, n)
        # The loss's weights go in the batch, since to read its progress there would stall a GPU.
        progress = float(np.float32(progress))
        soften = self.settings.softness * np.interp(progress, *_SOFTEN)
        weights = torch.tensor([soften, np.interp(progress, *_HARDEN)], dtype=torch.float32)
        return self.examples(widths, rng) | {"weights": weights.expand(n, -1)}

    def loss(self, model: Model, batch: Batch) -> Tensor:
        assert isinstance(model, Cell)
        states, outputs = tables = model.tables()
        soften = batch["weights"][0, 0] * states.square().mean()
        everything = torch.cat([states.flatten(), outputs.flatten()])
        harden = batch["weights"][0, 1] * (self.settings.margin - everything.abs()).relu()
        fit = log_likelihood(tables, batch["bits"], batch["target"])
        return soften + harden.mean() - fit.mean()

    def monitor(self, model: Model) -> dict[str, float]:
        """With the hard state, on numbers wider than any in training."""
        batch = self.examples(np.full(256, _MONITOR_BITS), np.random.default_rng(0))
        right = ((model(batch["bits"]) > 0) == batch["target"]).all(1)
        metrics = {"addition_accuracy": float(right.float().mean())}
        if isinstance(model, Cell):
            metrics["smallest_margin"] = proof.margin_and_rounding(model.arrays())[0]
        return metrics

    def review(self, model: Model, progress: float) -> Literal["go on", "done", "restart"]:
        if progress < 1:
            judged = _WHOLE_STEP_JUDGED if self.settings.whole_step else _ADDITION_JUDGED
            stuck = progress >= judged and self.monitor(model)["addition_accuracy"] < _HOPEFUL
            return "restart" if stuck else "go on"
        verdict = self.prove(model)
        return "done" if verdict and not verdict.failed else "restart"

    def prove(self, model: Model) -> Verdict | None:
        return proof.prove(model.arrays(), self.factor) if isinstance(model, Cell) else None

    def draw(self, n: int, rng: np.random.Generator) -> list[Problem]:
        moduli = rng.integers(2, 1 << rng.integers(2, self.search_bits + 1, n))
        rows = np.column_stack([rng.integers(2 * moduli), rng.integers(moduli), moduli])
        return [Problem(*row) for row in rows.tolist()]

    def width_for(self, p: int) -> int:
        return p.bit_length()

    def encode(self, problems: Sequence[Problem]) -> Batch:
        rows = [
            ((a & ~1) // self.factor * b % p, b % p, p, a & 1, a * b % p) for a, b, p, _ in problems
        ]
        return horner.examples(rows, self.width_for(problems[0].p))

    def multiply(self, model: Model, problems: Sequence[Problem]) -> list[int]:
        whole_step = self.settings.whole_step
        if not isinstance(model, Cell):  # A tap may treat each position differently.
            step = horner.one_call(model) if whole_step else horner.two_calls(model)
            return horner.multiply(step, problems, self.width_for)
        inputs = [(to_bits(a), to_bits(b), to_bits(p)) for a, b, p, _ in problems]
        runner = _runner_for(inputs)(automaton.extract(model.arrays()), whole_step)
        return [from_bits(answer) for answer in runner.multiply(inputs)]


def _runner_for(inputs: Sequence[tuple[Bits, Bits, Bits]]) -> type[Runner]:
    if sum((len(a) + len(b)) * len(p) for a, b, p in inputs) < _BITS_WORTH_COMPILING:
        return Runner
    from pellucid.studies.modmul.compiled_runner import CompiledRunner  # Numba is slow to load.

    return CompiledRunner
