"""Grouping neurons by what they respond to, and testing each group."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pellucid.analysis import samples, views
from pellucid.analysis.forcing import NEURONS, Solved, as_many, neuron_layers, setting
from pellucid.analysis.neurons.features import Feature, features
from pellucid.core.prompts import PAD
from pellucid.core.run import Run
from pellucid.core.taps import Cache, Edit
from pellucid.models.stack import Stack
from pellucid.tasks.tracing import trace

EXPLAINED = 0.6
"""The share of a neuron's variance that something must predict, for it to be said to respond."""
_MOST_PLACES, _MOST_GROUPS, _EXAMPLES = 4, 2, 3
_PLACES_TRIED = 12


@dataclass(frozen=True)
class Example:
    neuron: int
    explained: float
    means: dict[str, float]
    """Its mean activation at each value of what it responds to."""


@dataclass(frozen=True)
class Group:
    """The neurons at one place that respond to one thing, and the accuracy with them changed."""

    responds_to: str
    neurons: list[int]
    examples: list[Example]
    """Those that most move the right output."""
    predicted: float
    """With each set to its mean for the input's value of that thing."""
    only: float
    """With the place's other neurons held at their means."""
    without: float
    without_random: float
    """With as many of the place's neurons held, chosen at random."""


@dataclass(frozen=True)
class Place:
    layer: int
    position: int
    neurons: int
    without: float
    """The accuracy with all of them held at their means."""
    groups: list[Group]


@dataclass(frozen=True)
class Neurons:
    accuracy: float
    inputs: int
    source: str
    places: list[Place]

    @property
    def metrics(self) -> dict[str, float]:
        groups = (group for place in self.places for group in place.groups)
        return {"neurons_described": sum(len(group.neurons) for group in groups)}


@torch.no_grad()
def measure(run: Run) -> Neurons | None:
    """At the few places where MLPs are most needed. None for a model with no MLP.

    Responses come from training inputs, and are tested on test inputs.
    """
    task, stack = samples.task_of(run), views.stack_of(run)
    if not neuron_layers(stack):
        return None
    fitting, solved = Solved.of(run, "training", times=4), Solved.of(run, "test", seed=1)
    variables = trace(task.definition, np.vstack([fitting.inputs, solved.inputs]))
    effects = _effects(stack, Solved.of(run, "training"))[:, : solved.tokens.shape[1]]
    totals = effects[:, : fitting.tokens.shape[1]].sum(-1)  # (layer, position)
    strongest = totals.flatten().topk(min(_PLACES_TRIED, totals.numel()))
    tried = []
    for index in strongest.indices[strongest.values > 0].tolist():
        row, position = divmod(index, totals.shape[1])
        layer = neuron_layers(stack)[row]
        tried.append(_At(stack, layer, position, effects[row, position], fitting, solved))
    # A gradient is small wherever a later layer saturates, so what holding a place costs decides.
    accuracy = solved.accuracy(stack)
    needed = sorted((at for at in tried if at.without < accuracy), key=lambda at: at.without)
    places = [
        at.described(list(features(task, (fitting, solved), variables, at.position)))
        for at in sorted(needed[:_MOST_PLACES] or tried[:1], key=lambda at: (at.layer, at.position))
    ]
    return Neurons(accuracy, len(solved), solved.source, places)


@torch.enable_grad()
def _effects(stack: Stack, solved: Solved) -> Tensor:
    """`(layer, position, neuron)`: to first order, how far each moves the right outputs' logits."""
    names = [NEURONS.format(layer) for layer in neuron_layers(stack)]
    cache = Cache(*names)
    # The graph starts at the embedding, even if the weights are frozen.
    logits = solved.logits(stack, Edit("embed", lambda x: x.detach().requires_grad_()) + cache)
    leads = logits.gather(-1, solved.targets.clamp(min=0)[..., None])[..., 0] - logits.mean(-1)
    values = [cache[name] for name in names]
    gradients = torch.autograd.grad(leads[solved.targets != PAD].sum(), values)
    both = zip(values, gradients, strict=True)
    return torch.stack([((x - x.mean(0)) * slope).abs().mean(0) for x, slope in both]).detach()


class _At:
    """One MLP at one position."""

    def __init__(
        self,
        stack: Stack,
        layer: int,
        position: int,
        effects: Tensor,
        fitting: Solved,
        solved: Solved,
    ) -> None:
        self.stack, self.layer, self.position, self.solved = stack, layer, position, solved
        self.known, self.unseen = (x.neurons(stack, layer, position) for x in (fitting, solved))
        self.mean, self.effects = self.known.mean(0), effects
        self.without = self._accuracy(torch.ones(len(effects), dtype=torch.bool), self.mean)

    def described(self, candidates: list[Feature]) -> Place:
        shares = torch.stack([self._explained(feature) for feature in candidates])
        # Of things that predict about as well, the first is taken, which is in the rule's terms.
        is_near = shares >= (shares.amax(0) - 0.02).clamp(min=EXPLAINED)
        members = is_near & (is_near.cumsum(0) == 1)  # (feature, neuron)
        weightiest = (
            (members * self.effects).sum(1).argsort(descending=True)[:_MOST_GROUPS].tolist()
        )
        groups = [
            self._tested(candidates[x], members[x], shares[x])
            for x in weightiest
            if members[x].any()
        ]
        return Place(self.layer, self.position, len(self.mean), self.without, groups)

    def _means(self, feature: Feature) -> Tensor:
        """`(value, neuron)`. A value that no training input has gets the overall mean."""
        codes, values = feature.codes[: len(self.known)], len(feature.labels)
        sums = torch.zeros(values, len(self.mean)).index_add_(0, codes, self.known - self.mean)
        return self.mean + sums / codes.bincount(minlength=values).clamp(min=1)[:, None]

    def _predicted(self, feature: Feature) -> Tensor:
        return self._means(feature)[feature.codes[len(self.known) :]]

    def _explained(self, feature: Feature) -> Tensor:
        """The share of each neuron's variance on the test inputs that the feature predicts."""
        missed = (self.unseen - self._predicted(feature)).square().mean(0)
        variance = (self.unseen - self.mean).square().mean(0)
        varies = variance > 1e-8 * self.unseen.square().mean()
        # One with a value for nearly each input would predict anything that it had seen.
        is_simple = 4 * len(feature.labels) <= len(self.known)
        return torch.where(varies & is_simple, 1 - missed / variance, 0)

    def _tested(self, feature: Feature, members: Tensor, shares: Tensor) -> Group:
        neurons, means = members.nonzero()[:, 0], self._means(feature)
        examples = [
            Example(
                x, float(shares[x]), dict(zip(feature.labels, means[:, x].tolist(), strict=True))
            )
            for x in neurons[self.effects[neurons].argsort(descending=True)[:_EXAMPLES]].tolist()
        ]
        return Group(
            feature.words,
            neurons.tolist(),
            examples,
            predicted=self._accuracy(members, self._predicted(feature)),
            only=self._accuracy(~members, self.mean),
            without=self._accuracy(members, self.mean),
            without_random=self._accuracy(as_many(members), self.mean),
        )

    def _accuracy(self, neurons: Tensor, values: Tensor) -> float:
        return self.solved.accuracy(self.stack, setting(self.layer, self.position, neurons, values))
