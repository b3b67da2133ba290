"""Solved inputs, on which a stack is scored with some of its activations changed."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples
from pellucid.core.prompts import PAD
from pellucid.core.run import Run
from pellucid.core.taps import NO_TAP, Edit, Tap
from pellucid.core.task import Inputs
from pellucid.models.stack import Stack
from pellucid.tasks.scoring import token_margins
from pellucid.tasks.splits import Split

NEURONS = "blocks.{}.mlp.post"


@dataclass(frozen=True)
class Solved:
    inputs: Inputs
    tokens: Tensor
    """With the right outputs. Any filler comes after them all, so it changes none."""
    targets: Tensor
    """The outputs due at the last positions, or -1."""
    source: str

    @classmethod
    def of(cls, run: Run, split: Split, times: int = 1, seed: int = 0) -> Self:
        task = samples.task_of(run)
        inputs, source, _ = samples.sample(task, split, times, seed)
        tokens, targets = task.solved(inputs)
        return cls(inputs, tokens.clamp(min=0), targets, source)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def chance(self) -> float:
        """The accuracy of always giving the commonest answer."""
        return int(self.targets.unique(dim=0, return_counts=True)[1].max()) / len(self)

    def logits(self, stack: Stack, tap: Tap = NO_TAP) -> Tensor:
        """Of the outputs that are due. Unlike `last=`, this shows the tap every position."""
        final, count = f"blocks.{len(stack.blocks) - 1}.resid_post", self.targets.shape[1]
        return stack(self.tokens, tap=tap + Edit(final, lambda x: x[:, -count:]))

    @torch.no_grad()
    def accuracy(self, stack: Stack, tap: Tap = NO_TAP) -> float:
        """The share of the inputs on which the model would write every output. A tie is wrong."""
        leads = token_margins(self.logits(stack, tap), self.targets.clamp(min=0)) > 0
        return float((leads | (self.targets == PAD).numpy()).all(1).mean())

    def neurons(self, stack: Stack, layer: int, position: int) -> Tensor:
        """`(input, neuron)`."""
        site = NEURONS.format(layer)
        return interp.cache(stack, self.tokens[:, : position + 1], site, position=-1)[site].values


def neuron_layers(stack: Stack) -> list[int]:
    """Those with a plain MLP. A mixture of experts has no neurons that every token passes."""
    return [layer for layer, block in enumerate(stack.blocks) if hasattr(block.mlp, "W_in")]


def setting(layer: int, position: int, neurons: Tensor, values: Tensor) -> Tap:
    """A tap that gives the chosen `neurons` these `values`: `(neuron)` or `(input, neuron)`."""

    def changed(activations: Tensor) -> Tensor:
        activations = activations.clone()
        activations[:, position] = torch.where(neurons, values, activations[:, position])
        return activations

    return Edit(NEURONS.format(layer), changed)


def as_many(chosen: Tensor, among: Tensor | None = None) -> Tensor:
    """A control: true at as many random places as `chosen` is, within `among` if that is given."""
    order = torch.rand(len(chosen), generator=torch.Generator().manual_seed(0))
    allowed = torch.ones_like(chosen) if among is None else among
    ranks = order.masked_fill(~allowed, 2).argsort().argsort()
    return allowed & (ranks < chosen.sum())
