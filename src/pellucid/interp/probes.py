"""Probes: small classifiers that read many labels at once from a layer's residual stream.

A probe gives each of several targets, such as a board's squares, one of several classes. The
probes of all layers are fitted side by side, from a stream of samples, in bounded memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.fitting import fit
from pellucid.core.taps import Cache, Edit
from pellucid.models.guest import device_of

_BATCH = 512
_LINEAR_RATE, _LINEAR_STEPS = 0.1, 50
"""A linear fit's rate is the first for up to that many steps, and falls as the root of more."""
_HIDDEN_RATE = 0.025
_BETAS, _EPSILON = (0.8, 0.99), 1e-3
_RIDGE = 0.02
_STARTING_POSITIONS = 16_384
"""How many positions give the whitening, and a linear probe's first weights."""
_POOL_BYTES, _POOL_POSITIONS = 2**29, 2**19
"""How much of the stream is kept at a time, to be shuffled and passed over."""


class Sample(NamedTuple):
    activations: Tensor
    """`(layer, position, d_model)`."""
    labels: Tensor
    """`(position, target)`: each target's class."""


class Probes(Protocol):
    def __call__(self, activations: Tensor, /) -> Tensor:
        """Map `(layer, position, d_model)` to logits `(layer, position, class, target)`."""


@dataclass(frozen=True)
class LinearProbes:
    """One affine map of each layer's raw activations."""

    weight: Tensor
    """`(layer, d_model, class, target)`."""
    bias: Tensor
    """`(layer, class, target)`."""

    def __call__(self, activations: Tensor) -> Tensor:
        logits = torch.baddbmm(self.bias.flatten(1)[:, None], activations, self.weight.flatten(2))
        return logits.unflatten(-1, self.bias.shape[1:])

    def __getitem__(self, layers: list[int]) -> Self:
        return type(self)(self.weight[layers], self.bias[layers])

    def put(self, layer: int, other: Self) -> None:
        """Take the other's only layer in place of one of these."""
        for name, tensor in vars(self).items():
            tensor[layer] = getattr(other, name)[0]


class _Enough(Exception):
    """The last layer that is wanted has been read."""


def site(layer: int) -> str:
    return f"blocks.{layer}.resid_post"


@torch.no_grad()
def residuals(model: nn.Module, tokens: Tensor, layers: Sequence[int]) -> Tensor:
    """`(layer, batch, position, d_model)` after each of these blocks. Later ones are not run.

    The result is on the CPU, where probes are fitted, wherever the model is.
    """

    def stop(_: Tensor) -> Tensor:
        raise _Enough

    cache = Cache("*.resid_post")
    with suppress(_Enough):
        model(tokens.to(device_of(model)), tap=cache + Edit(site(max(layers)), stop))
    return torch.stack([cache[site(layer)] for layer in layers]).cpu()


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    """`(layer, position, target)`: whether the true class is ahead. A tie is not right."""
    true = labels.long()[:, None].expand(len(logits), -1, -1, -1)
    return logits.gather(2, true)[:, :, 0] > logits.scatter(2, true, -torch.inf).amax(2)


@torch.no_grad()
def fit_linear(samples: Iterable[Sample], count: int, classes: int, passes: int) -> LinearProbes:
    """Multinomial logistic regression, on `count` samples.

    Adam runs on whitened activations and starts from the linear discriminant, which already has
    the very large weights that a class needs when it can be told apart without fail.
    """
    start, size, samples = _peek(samples)
    whiten = _Whitening(start.activations)
    weight = _discriminant(whiten(start.activations), start.labels, classes)
    del start
    steps = count * size * passes / _BATCH
    rate = _LINEAR_RATE * min(1, _LINEAR_STEPS / steps) ** 0.5

    def probes(x: Tensor) -> Tensor:
        return (x @ weight).unflatten(-1, (classes, -1))

    _descend(probes, [weight], _batches(samples, count, whiten, passes), rate)
    raw = whiten.matrix @ weight[:, :-1]
    bias = weight[:, -1] - (whiten.mean @ raw)[:, 0]
    shape = (classes, -1)
    return LinearProbes(raw.unflatten(-1, shape), bias.unflatten(-1, shape))


@torch.no_grad()
def fit_nonlinear(
    samples: Iterable[Sample], count: int, classes: int, passes: int, hidden: int = 256
) -> Probes:
    """As `fit_linear`, with a hidden layer of ReLUs."""
    start, _, samples = _peek(samples)
    whiten = _Whitening(start.activations)
    (layers, _, width), targets = start.activations.shape, start.labels.shape[1]
    del start
    seeded = torch.Generator().manual_seed(0)
    first = torch.randn(layers, width + 1, hidden, generator=seeded) / width**0.5
    second = torch.zeros(layers, hidden, classes * targets)

    def probes(x: Tensor) -> Tensor:
        return ((x @ first).relu() @ second).unflatten(-1, (classes, -1))

    _descend(probes, [first, second], _batches(samples, count, whiten, passes), _HIDDEN_RATE)
    return lambda activations: probes(whiten(activations))


class _Whitening:
    """Gives each layer's activations the identity as covariance, and a last coordinate of 1."""

    def __init__(self, activations: Tensor) -> None:
        self.mean = activations.mean(1, keepdim=True)
        exact = torch.stack([layer.double().T.cov(correction=0) for layer in activations])
        exact = exact.reshape(len(activations), activations.shape[-1], -1)
        variances, axes = torch.linalg.eigh(exact)
        # Along an axis with no variance there is only rounding, which must not be magnified.
        floor = 1e-6 * variances.mean(-1, keepdim=True) + 1e-20
        self.matrix = (axes / (variances + floor).sqrt()[:, None]).float()

    def __call__(self, activations: Tensor) -> Tensor:
        return F.pad((activations - self.mean) @ self.matrix, (0, 1), value=1.0)


def _peek(samples: Iterable[Sample]) -> tuple[Sample, float, Iterator[Sample]]:
    """The stream's first positions, a sample's mean size, and the whole stream still."""
    rest, first = iter(samples), list[Sample]()
    while sum(len(s.labels) for s in first) < _STARTING_POSITIONS and (more := next(rest, None)):
        first.append(more)
    start = Sample(
        torch.cat([s.activations for s in first], 1), torch.cat([s.labels for s in first])
    )
    again = (first.pop(0) for _ in range(len(first)))  # Each is let go of once it is read.
    return start, len(start.labels) / len(first), chain(again, rest)


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    return torch.zeros(len(labels), classes, labels.shape[1]).scatter_(1, labels.long()[:, None], 1)


def _discriminant(whitened: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Linear discriminant analysis of each target, as weights `(layer, d_model + 1, logit)`."""
    members = _one_hot(labels, classes)
    counts = members.sum(0) + 1  # As if each class had one more member, at the overall mean.
    sums = (whitened[..., :-1].mT @ members.flatten(1)).unflatten(-1, (classes, -1))
    means = (sums / counts).permute(0, 3, 1, 2)  # (layer, target, d_model, class)
    shares = (counts / (len(labels) + classes)).T
    # The covariance within classes is the identity less that of the means, so Woodbury's identity
    # inverts it with a matrix of only `classes` rows.
    gram = means.mT @ means
    inverse = torch.linalg.inv((1 + _RIDGE) * torch.eye(classes) - shares[..., None] * gram)
    weight = means @ inverse
    bias = shares.log() - (weight * means).sum(2) / 2
    return torch.cat([weight, bias[:, :, None]], 2).permute(0, 2, 3, 1).flatten(2)


def _batches(
    samples: Iterable[Sample], count: int, whiten: _Whitening, passes: int
) -> Iterator[tuple[Sample, float]]:
    """Shuffled, whitened batches, each with the share of the whole fit that came before it."""
    seeded, began = torch.Generator().manual_seed(0), 0.0
    for activations, labels, read in _pools(samples, whiten):
        orders = [torch.randperm(len(labels), generator=seeded) for _ in range(passes)]
        batches = torch.cat(orders).split(_BATCH)
        for index, rows in enumerate(batches):
            batch = Sample(
                activations.index_select(0, rows).float().transpose(0, 1),
                labels.index_select(0, rows),
            )
            yield batch, began + (read / count - began) * index / len(batches)
        began = read / count


def _pools(samples: Iterable[Sample], whiten: _Whitening) -> Iterator[tuple[Tensor, Tensor, int]]:
    """As many positions as fit, their labels, and how many samples have been read by then."""
    layers, _, width = whiten.mean.shape
    pool = torch.empty(0, layers, width + 1, dtype=torch.float16)
    filled, read, labels = 0, 0, list[Tensor]()
    for sample in samples:
        size = len(sample.labels)
        if filled + size > len(pool):
            if filled:
                yield pool[:filled], torch.cat(labels), read
            filled, labels = 0, []
        if size > len(pool):
            room = min(_POOL_BYTES // (2 * layers * (width + 1)), _POOL_POSITIONS)
            pool = pool.new_empty(max(size, room), layers, width + 1)
        pool[filled : filled + size] = whiten(sample.activations).transpose(0, 1)
        filled, read = filled + size, read + 1
        labels.append(sample.labels)
    yield pool[:filled], torch.cat(labels), read


def _descend(
    probes: Probes, weights: list[Tensor], batches: Iterable[tuple[Sample, float]], rate: float
) -> None:
    def loss_of(batch: Sample) -> Tensor:
        """It has the cross-entropy's gradient, and spares its logarithms."""
        logits = probes(batch.activations)
        errors = logits.detach().softmax(2).sub_(_one_hot(batch.labels, logits.shape[2]))
        return logits.flatten() @ errors.flatten()

    fit(weights, loss_of, batches, rate, _BETAS, _EPSILON)
