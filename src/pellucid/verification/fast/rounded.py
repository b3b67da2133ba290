"""Values that carry a bound on their rounding error, and linear maps and norms of them.

A *size* or an *error* is a Euclidean length. docs/verification.md derives the bounds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.kernels.traces.recording import Value
from pellucid.layers import Norm

UNIT = 2.0**-24
"""The most that one float32 operation rounds, as a share of its result."""
FUNCTION_UNITS = 6
"""How many units an exponential or an activation may be out by."""
SLACK = 1.01
"""For the rounding of a bound itself, and the products of two roundings that it leaves out."""


@dataclass(frozen=True)
class Rounded:
    value: Value
    """`(position, feature)`."""
    error: Value
    """`(position, group)`: how far each of some equal groups of features may be from the exact."""
    ceiling: float | None = None
    """A bound on the size, where one is known beforehand."""

    @cached_property
    def squares(self) -> Value:
        """`(position, group)`."""
        groups = self.value.reshape(*self.error.shape, -1)
        return groups.dot(groups)[..., 0]

    @cached_property
    def size(self) -> Value:
        return self.squares.sqrt()

    def knowing(self, squares: Value) -> "Rounded":
        """Take `squares` as given, so that they are not computed again."""
        vars(self)["squares"] = squares
        return self

    def last(self, positions: int) -> "Rounded":
        if positions == len(self.value):
            return self
        return Rounded(self.value[-positions:], self.error[-positions:], self.ceiling)

    def and_rounded(self, share: float) -> "Rounded":
        """With this share of its size added to the error."""
        return Rounded(self.value, self.error + self.size * share).knowing(self.squares)

    def plus(self, other: "Rounded") -> "Rounded":
        return Rounded(self.value + other.value, self.error + other.error).and_rounded(UNIT)

    def times(self, other: "Rounded") -> "Rounded":
        """Feature by feature."""
        error = peak(self.value) * other.error + (peak(other.value) + other.error) * self.error
        return Rounded(self.value * other.value, error).and_rounded(UNIT)

    def through(self, activation: Callable[[Value], Value]) -> "Rounded":
        """No activation here is steeper than 1.13."""
        error = self.error * 1.13 + self.size * (FUNCTION_UNITS * UNIT)
        return Rounded(activation(self.value), error)

    def normalized(self, eps: float | None) -> "Rounded":
        """RMSNorm with no gain, or nothing if `eps` is None."""
        if eps is None:
            return self
        width = self.value.shape[1]
        root = math.sqrt(width)
        scale = 1 / (self.squares * (1 / width) + eps).sqrt()
        moved = self.error * scale
        error = moved * (moved * (1 / root) + 1) + (width / 2 + 5) * UNIT * root
        return Rounded(self.value * scale, error, ceiling=root)


def peak(value: Value) -> Value:
    """The largest magnitude along the last axis."""
    return (value * value).amax().sqrt()


def eps_of(norm: Norm) -> float | None:
    return None if norm.kind == "none" else norm.eps


def spectral(matrices: Tensor) -> Tensor:
    """The most that each matrix can lengthen a vector."""
    return torch.linalg.matrix_norm(matrices, 2)


def reading(layer: nn.Linear, norm: Norm | None = None) -> Tensor:
    """A layer's weights and then its bias, with the gain and bias of a norm before it folded in."""
    weights: Tensor = layer.weight
    bias: Tensor = weights.new_zeros(len(weights)) if layer.bias is None else layer.bias
    if norm is not None and norm.bias is not None:
        bias = bias + weights @ norm.bias
    if norm is not None and norm.weight is not None:
        weights = weights * norm.weight
    return torch.cat([weights, bias[:, None]], 1)


def writing(layer: nn.Linear, norm: Norm) -> Tensor:
    """The same for a layer that adds to the residual stream, whose norms are of this kind.

    LayerNorm ignores the stream's mean, so none is written, and then it is RMSNorm.
    """
    weights = reading(layer)
    return weights - weights.mean(0) if norm.kind == "layer" else weights


@dataclass(frozen=True)
class Affine:
    """A linear map with a bias. Each group of outputs gets the error `gain × the input's error +
    slip × the input's size + floor`."""

    weights: Tensor
    """`(output, input + 1)`, with the bias last."""
    gain: Tensor
    slips: Tensor
    """`(2, group)`: for any order of summing, and for one that all outputs share."""
    floor: Tensor

    @classmethod
    def of(cls, weights: Tensor, groups: int = 1) -> Self:
        grouped = weights.unflatten(0, (groups, -1))
        matrices, terms = grouped[..., :-1], weights.shape[1]
        gain = spectral(matrices)
        # Each addition rounds a partial sum. Summed alike, those of all outputs are the matrix
        # times a part of the input. Otherwise only their magnitudes bound them.
        partial_sums = torch.stack([spectral(matrices.abs()), gain])
        slips = terms * partial_sums + 2 * torch.linalg.matrix_norm(matrices)
        floor = (terms + 1) * grouped[..., -1].norm(dim=1)
        return cls(weights, gain, slips * UNIT, floor * UNIT)

    def by_worst_group(self) -> "Affine":
        """The same map with one error, which is as large as any group's."""
        gain, slips, floor = (x.amax(-1, True) for x in (self.gain, self.slips, self.floor))
        return Affine(self.weights, gain, slips, floor)

    def __call__(self, x: Rounded, out: Value | None = None) -> Rounded:
        slip = self.slips[int(x.value.recorder.sums_alike)]
        if x.ceiling is None:
            error = x.error * self.gain + x.size * slip + self.floor
        else:
            error = x.error * self.gain + (x.ceiling * slip + self.floor)
        return Rounded(x.value.linear(self.weights, out), error)


def exactly(weights: Tensor, x: Tensor) -> Tensor:
    """An `Affine`'s weights applied to a float64 tensor, for a table."""
    return F.linear(x, weights[:, :-1], weights[:, -1])
