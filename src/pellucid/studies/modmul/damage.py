"""How much of the skill is in the weights: the accuracy once they are disturbed, or replaced."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.report import Curve, Prose, Section
from pellucid.studies.modmul import challenge
from pellucid.studies.modmul.task import ModmulTask

_NOISE = (0.01, 0.03, 0.1, 0.2, 0.5, 1.0)
_DRAWS = 3
_TIERS = (1, 2, 3)


@dataclass(frozen=True)
class Damage:
    """Accuracies on one sample of problems."""

    problems: int
    whole: float
    with_noise: dict[float, float]
    fresh: float
    """With new random weights."""
    always_zero: float

    @property
    def metrics(self) -> dict[str, float]:
        noisy = {f"accuracy_with_noise_{scale}": a for scale, a in self.with_noise.items()}
        return noisy | {"accuracy_reinitialised": self.fresh}


def measure(run: Run) -> Damage:
    """Score the model of `run` as it is, with noise in its weights, and with new ones."""
    task = run.task
    assert isinstance(task, ModmulTask)
    problems = [p for tier in _TIERS for p in challenge.generate(tier)[-20:]]

    def accuracy(models: list[nn.Module]) -> float:
        return float(np.mean([task.score(model, problems)["accuracy"] for model in models]))

    seeds = range(_DRAWS)
    return Damage(
        problems=len(problems),
        whole=accuracy([run.model]),
        with_noise={
            s: accuracy([_perturbed(run.model, s, seed) for seed in seeds]) for s in _NOISE
        },
        fresh=accuracy([run.recipe.new_model(task, seed) for seed in seeds]),
        always_zero=challenge.score(problems, [0] * len(problems))["accuracy"],
    )


def section(found: Damage) -> Section:
    """What `measure` has `found`, in words and a chart."""
    summary = Prose(
        f"On a sample of {found.problems} problems from tiers 1 to {_TIERS[-1]}, the model scores "
        f"{percent(found.whole)}. With fresh random weights it scores **{percent(found.fresh)}**, "
        f"where always answering 0 scores {percent(found.always_zero)}. Each figure with noise or "
        f"fresh weights is the mean of {_DRAWS} draws."
    )
    scales = list(found.with_noise)
    chart = Curve(
        scales,
        {"with noise": [*found.with_noise.values()], "fresh weights": [found.fresh] * len(scales)},
        log_x=True,
        title="Accuracy as Gaussian noise is added to every weight",
        x_label="noise, as a share of the weights' size",
        y_label="accuracy",
        caption="The size is each tensor's own root mean square.",
        size=(7, 2.8),
    )
    return Section("How much is in the weights", [summary, chart])


@torch.no_grad()
def _perturbed(model: nn.Module, scale: float, seed: int) -> nn.Module:
    noisy, generator = copy.deepcopy(model), torch.Generator().manual_seed(seed)
    for weight in noisy.parameters():
        noise = torch.randn(weight.shape, generator=generator)
        weight.add_(scale * weight.square().mean().sqrt() * noise)
    return noisy
