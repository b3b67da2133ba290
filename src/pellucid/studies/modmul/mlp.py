"""The residue-pair baseline. Its operands are reduced by hand, which the challenge bans."""

import random
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pellucid.core.recipe import ModelSettings, TaskSettings
from pellucid.core.taps import NO_TAP, Tap
from pellucid.core.task import Batch, Model
from pellucid.layers.linear import Linear
from pellucid.studies.modmul.baseline import BaselineTask
from pellucid.studies.modmul.challenge import Problem

_BITS = 8
_VALUES = 1 << _BITS
_ENOUGH_FOR_EVERY_PRIME = 512


class MlpSettings(ModelSettings):
    d_model: int = Field(64, ge=1, le=1024)
    hidden: int = Field(256, ge=1, le=4096)

    def build(self, task: object) -> "ResidueMlp":
        return ResidueMlp(self.d_model, self.hidden)


class ResidueMlp(nn.Module):
    """From rows of `a mod p`, `b mod p` and `p`, logits for the product's residue."""

    def __init__(self, d_model: int, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(_VALUES, d_model)
        self.layers = nn.ModuleList([Linear(3 * d_model, hidden), Linear(hidden, hidden)])
        self.unembed = Linear(hidden, _VALUES)

    def forward(self, numbers: Tensor, tap: Tap = NO_TAP) -> Tensor:
        x = self.embed(numbers).flatten(1)
        for index, layer in enumerate(self.layers):
            x = tap(f"blocks.{index}.mlp.post", layer(x).relu(), "batch d_mlp")
        return self.unembed(x)


class ResidueSettings(TaskSettings):
    def build(self) -> "ResidueTask":
        return ResidueTask(2, _BITS, _ENOUGH_FOR_EVERY_PRIME)


class ResidueTask(BaselineTask):
    caveat = "this model's operands are reduced by hand, which the challenge bans"
    covers = ("the product of two residues",)

    def width_for(self, p: int) -> int:
        return _BITS

    def draw_operands(self, p: int, stream: random.Random) -> Problem:
        return Problem(stream.randrange(p), stream.randrange(p), p)

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        return self.encode(self.draw(n, rng))

    def encode(self, problems: Sequence[Problem]) -> Batch:
        rows = torch.from_numpy(np.array([(a % p, b % p, p, a * b % p) for a, b, p, _ in problems]))
        return {"inputs": rows[:, :3], "target": rows[:, 3]}

    def loss(self, model: Model, batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch["inputs"]), batch["target"])

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        rivals = logits.scatter(1, target[:, None], -torch.inf)
        return logits.gather(1, target[:, None])[:, 0] - rivals.amax(1)

    @torch.no_grad()
    def multiply(self, model: Model, problems: Sequence[Problem]) -> list[int]:
        return model(self.encode(problems)["inputs"]).argmax(1).tolist()
