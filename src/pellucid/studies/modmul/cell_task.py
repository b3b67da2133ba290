"""Teaching the cell one gated modular addition, from input and output bits alone."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pellucid.core.recipe import TaskSettings
from pellucid.core.task import Batch, Model
from pellucid.core.verdict import Verdict
from pellucid.studies.modmul import automaton, horner, proof
from pellucid.studies.modmul.cell import Cell, log_likelihood
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.digits import from_bits, to_bits
from pellucid.studies.modmul.runner import Runner
from pellucid.studies.modmul.searching import SearchedTask

_NEAR_SHARE = 1 / 3
_OPEN_SHARE = 0.8
_MONITOR_BITS = 32
# A cell that is below this accuracy when the softening fades seldom recovers.
_HOPEFUL = 0.9
# By progress: the weight of the pull towards zero, and of the push out to the margin.
_SOFTEN = ((0.5, 0.8), (1, 0))
_HARDEN = ((0.7, 1.0), (0, 1))


class CellTaskSettings(TaskSettings):
    max_bits: int = Field(6, ge=2, le=32)
    """Training sees additions of every width from 2 bits up to this."""
    softness: float = Field(0.02, ge=0)
    """A penalty on the squares of the state's pre-activations, so that none is fixed too early."""
    margin: float = Field(3.0, ge=0)
    """At the end of training, every pre-activation is pushed at least this far from zero."""

    def build(self) -> "CellTask":
        return CellTask(self)


class CellTask(SearchedTask):
    covers = ("a product's last addition, from the true state",)
    search_bits = 32

    def __init__(self, settings: CellTaskSettings) -> None:
        self.settings = settings

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        widths = rng.integers(2, self.settings.max_bits + 1, n)
        return _additions(widths, rng) | {"progress": torch.full((n,), progress)}

    def loss(self, model: Model, batch: Batch) -> Tensor:
        assert isinstance(model, Cell)
        states, outputs = tables = model.tables()
        progress = float(batch["progress"][0])
        soften = self.settings.softness * np.interp(progress, *_SOFTEN) * states.square().mean()
        everything = torch.cat([states.flatten(), outputs.flatten()])
        harden = np.interp(progress, *_HARDEN) * (self.settings.margin - everything.abs()).relu()
        fit = log_likelihood(tables, batch["bits"], batch["target"])
        return soften + harden.mean() - fit.mean()

    def monitor(self, model: Model) -> dict[str, float]:
        """With the hard state, on additions wider than any in training."""
        batch = _additions(np.full(256, _MONITOR_BITS), np.random.default_rng(0))
        right = ((model(batch["bits"]) > 0) == batch["target"]).all(1)
        metrics = {"addition_accuracy": float(right.float().mean())}
        if isinstance(model, Cell):
            metrics["smallest_margin"] = proof.margin_and_rounding(model.arrays())[0]
        return metrics

    def review(self, model: Model, progress: float) -> Literal["go on", "done", "restart"]:
        if progress < 1:
            stuck = (
                progress >= _SOFTEN[0][0] and self.monitor(model)["addition_accuracy"] < _HOPEFUL
            )
            return "restart" if stuck else "go on"
        verdict = self.prove(model)
        return "done" if verdict and not verdict.failed else "restart"

    def prove(self, model: Model) -> Verdict | None:
        return proof.prove(model.arrays()) if isinstance(model, Cell) else None

    def draw(self, n: int, rng: np.random.Generator) -> list[Problem]:
        moduli = rng.integers(2, 1 << rng.integers(2, self.search_bits + 1, n))
        rows = np.column_stack([rng.integers(2 * moduli), rng.integers(moduli), moduli])
        return [Problem(*row) for row in rows.tolist()]

    def width_for(self, p: int) -> int:
        return p.bit_length()

    def encode(self, problems: Sequence[Problem]) -> Batch:
        rows = [((a & ~1) * b % p, b % p, p, a & 1, a * b % p) for a, b, p, _ in problems]
        return horner.examples(rows, self.width_for(problems[0].p))

    def multiply(self, model: Model, problems: Sequence[Problem]) -> list[int]:
        if not isinstance(model, Cell):  # A tap may treat each position differently.
            return horner.multiply(horner.two_calls(model), problems, self.width_for)
        runner = Runner(automaton.extract(model.arrays()))
        inputs = [(to_bits(a), to_bits(b), to_bits(p)) for a, b, p, _ in problems]
        return [from_bits(answer) for answer in runner.multiply(inputs)]


def _additions(widths: np.ndarray, rng: np.random.Generator) -> Batch:
    """Uniform, but for some whose sum is next to `p`, where the low bits decide the comparison."""
    n = len(widths)
    p = rng.integers(2, 1 << widths)
    x, y = rng.integers(0, p), rng.integers(0, p)
    near = (p - x + rng.integers(-2, 2, n)).clip(0, p - 1)
    y = np.where(rng.random(n) < _NEAR_SHARE, near, y)
    gate = (rng.random(n) < _OPEN_SHARE).astype(int)
    positions = np.arange(widths.max())
    *inputs, result = (v[:, None] >> positions & 1 for v in (x, y, p, (x + gate * y) % p))
    return {
        "bits": horner.features(*map(torch.from_numpy, (*inputs, gate))),
        "target": torch.from_numpy(np.where(positions < widths[:, None], result, -1)),
    }
