"""Activation functions on lanes of either precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pellucid.kernels.compilation import LOG2_E, emit_polynomial, is_double
from pellucid.kernels.lanes import absolute, exp2, inline, maximum, minimum, operation

_FAR = 8.5
"""A normal variable passes this with a chance below float64's rounding."""


def _polynomial(single: Sequence[float], double: Sequence[float]) -> Any:
    """A function for kernels, from its coefficients for each precision, highest power first."""
    return operation(lambda b, x: emit_polynomial(b, x, double if is_double(x) else single))


def _fit_normal_tail(degree: int) -> list[float]:
    """`log2` of the chance that a normal variable passes x, fitted closest where that is large."""
    x = np.linspace(0, _FAR, 400)
    logarithm = torch.special.log_ndtr(torch.from_numpy(-x)).numpy()
    weights = np.exp(logarithm) + 1e-9  # The floor keeps the far end from running wild.
    fit = np.polynomial.Chebyshev.fit(x, logarithm * LOG2_E, degree, w=weights)
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


_log2_normal_tail = _polynomial(_fit_normal_tail(7), _fit_normal_tail(15))
_twice_atanh_over_s = _polynomial(*([2 / n for n in range(top, 0, -2)] for top in (13, 23)))
"""Of the square of s."""


@inline
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp2(x * -LOG2_E))


@inline
def silu_and_slope(x: Any) -> tuple[Any, Any]:
    """`x * sigmoid(x)` and its derivative."""
    opening = sigmoid(x)
    silu = x * opening
    return silu, opening + silu * (1 - opening)


@inline
def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, with a small relative error even where it is nearly zero."""
    tail = exp2(absolute(x) * -LOG2_E)
    # log(1 + tail) = 2 atanh(s), whose series converges quickly because s <= 1/3.
    s = tail / (2 + tail)
    return maximum(x, 0) + s * _twice_atanh_over_s(s * s)


@inline
def gelu(x: Any) -> Any:
    """`x` times the chance that a normal variable is below it."""
    distance = minimum(absolute(x), _FAR)
    return maximum(x, 0) - distance * exp2(_log2_normal_tail(distance))
