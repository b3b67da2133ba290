"""Bounds on what float32 computes, for every point of a box at once (affine arithmetic).

A *form* stands for a vector: `terms[:, 0] + terms[:, 1:] @ e + fuzz * f`, for some `e` and `f`
whose entries are from -1 to 1. Forms share their `e`, column by column, which keeps track of
what moves together. Each `f` is its form's own, and takes in rounding and curvature.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pellucid.kernels.compilation import kernel
from pellucid.verification.proof.paths import Array

NO_NORM, RMS_NORM, LAYER_NORM = range(3)
ACTIVATIONS = ("relu", "gelu", "gelu_new", "silu", "swiglu")
"""Kernels know an activation by its index here."""

TINY = 2.0**-60
"""More than float32 loses to underflow, even in a square that is then rooted."""
ACTIVATION_ROUNDINGS = 32
"""An activation's error is at most that of this many roundings of its argument."""
STEEPEST = 1.2
"""No activation has a greater slope."""


class Form(NamedTuple):
    terms: Array
    fuzz: Array


class Affine(NamedTuple):
    """A linear layer, into which the gain and bias of the norm before it are multiplied."""

    weight: Array
    bias: Array
    weight_size: Array
    """What the layer's rounding is in proportion to: the weight, with nothing cancelled."""
    bias_size: Array


@register_jitable
def rounding(count: float) -> float:
    """The most relative error from `count` roundings in float32, for counts below 100,000.

    It has a part in 500 to spare, which is thousands of times the error of these bounds' own
    float64 arithmetic.
    """
    return 1.01 * count * 2.0**-24


@kernel
def sizes(x: Form) -> Array:
    """The largest absolute value of each entry."""
    found = x.fuzz.copy()
    for row in range(len(found)):
        for term in x.terms[row]:
            found[row] += abs(term)
    return found


@kernel
def mapped(layer: Affine, x: Form) -> Form:
    """The fuzz of `x` becomes new columns, since all outputs share it."""
    rows, columns = x.terms.shape
    terms, fuzz = np.zeros((len(layer.bias), columns + rows)), np.zeros(len(layer.bias))
    size = sizes(x)
    for out in range(len(fuzz)):
        terms[out, 0] = layer.bias[out]
        uncancelled = layer.bias_size[out]
        for row in range(rows):
            weight = layer.weight[out, row]
            for column in range(columns):
                terms[out, column] += weight * x.terms[row, column]
            terms[out, columns + row] = weight * x.fuzz[row]
            uncancelled += layer.weight_size[out, row] * size[row]
        fuzz[out] = rounding(rows + 6) * uncancelled + TINY
    return Form(terms, fuzz)


@kernel
def added(exact: Array, y: Form) -> Form:
    """The sum of a form without fuzz, given as its terms, and a later one."""
    total = Form(y.terms.copy(), y.fuzz.copy())
    for row in range(len(exact)):
        for column in range(exact.shape[1]):
            total.terms[row, column] += exact[row, column]
    for row, size in enumerate(sizes(total)):
        total.fuzz[row] += rounding(1) * size
    return total


@kernel
def multiplied(x: Form, y: Form) -> Form:
    """Entry by entry, for two forms with the same columns."""
    terms, fuzz = np.zeros(x.terms.shape), np.zeros(len(x.fuzz))
    x_size, y_size = sizes(x), sizes(y)
    for row in range(len(fuzz)):
        a, b = x.terms[row, 0], y.terms[row, 0]
        for column in range(x.terms.shape[1]):
            terms[row, column] = a * y.terms[row, column] + b * x.terms[row, column]
        terms[row, 0] = a * b
        fuzz[row] = abs(a) * y.fuzz[row] + abs(b) * x.fuzz[row] + TINY
        fuzz[row] += (x_size[row] - abs(a)) * (y_size[row] - abs(b))
        fuzz[row] += rounding(1) * x_size[row] * y_size[row]
    return Form(terms, fuzz)


# Norms


@kernel
def centred(x: Form, kind: int) -> Form:
    """What a norm divides: for LayerNorm `x` less its mean, as float32 finds it."""
    terms, fuzz = x.terms.copy(), x.fuzz.copy()
    if kind == LAYER_NORM:
        rows, columns = terms.shape
        for column in range(columns):
            mean = 0.0
            for row in range(rows):
                mean += terms[row, column] / rows
            for row in range(rows):
                terms[row, column] -= mean
        of_mean = rounding(rows + 12) * _largest(sizes(x)) + _largest(x.fuzz)
        for row in range(rows):
            fuzz[row] += of_mean
    return Form(terms, fuzz)


@kernel
def divisor(x: Form, kind: int, eps: float) -> Form:
    """What a norm divides by, the root of the mean square, for an `x` from `centred`.

    It is the length of a vector, so it is never below its tangent at the centre, and is above
    that by an amount that depends on how far `x` strays at right angles to the centre.
    """
    rows, columns = x.terms.shape
    products = np.zeros((columns, columns))  # The mean product of each two columns.
    for row in range(rows):
        for first in range(columns):
            term = x.terms[row, first] / rows
            for second in range(columns):
                products[first, second] += term * x.terms[row, second]
    length = math.sqrt(products[0, 0] + eps)
    tangent = np.zeros((1, columns))
    tangent[0, 0], swing, across = length, 0.0, 0.0
    for column in range(1, columns):
        tangent[0, column] = products[0, column] / length
        swing += abs(tangent[0, column])
    for first in range(1, columns):
        for second in range(1, columns):
            across += abs(products[first, second] - tangent[0, first] * tangent[0, second])
    least = length - swing
    bulge = math.sqrt(least**2 + across + 2.0**-40 * swing**2) - least
    tangent[0, 0] += bulge / 2
    # A running variance meets the error of the running mean, which is in the fuzz, four times.
    fuzz = (4 if kind == LAYER_NORM else 1) * _largest(x.fuzz) + TINY
    fuzz += bulge / 2 + rounding(rows + 8) * (length + swing + bulge + fuzz)
    return Form(tangent, np.full(1, fuzz))


@kernel
def divided(x: Form, by: Form) -> Form:
    """`x` over a form of one entry. If that may be 0, the fuzz is infinite.

    With `t` the quotient at the centre, `x / by = t + (x - t * by) / by`, where the last `by` is
    taken as any number in its range. Its distance from the middle gives each column a copy.
    """
    rows, columns = x.terms.shape
    terms, fuzz = np.zeros((rows, 2 * columns)), np.full(rows, np.inf)
    middle, most = by.terms[0, 0], sizes(by)[0]
    least = 2 * middle - most - 2.0**-40 * most
    if not least > 0:
        return Form(terms, fuzz)
    mean, spread = (1 / least + 1 / most) / 2, (1 / least - 1 / most) / 2
    size = sizes(x)
    for row in range(rows):
        quotient = terms[row, 0] = x.terms[row, 0] / middle
        for column in range(1, columns):
            rest = x.terms[row, column] - quotient * by.terms[0, column]
            terms[row, column], terms[row, columns + column] = mean * rest, spread * rest
        terms[row, columns] = quotient * by.fuzz[0] / least
        fuzz[row] = (x.fuzz[row] + rounding(2) * size[row]) / least + TINY
    return Form(terms, fuzz)


@kernel
def normalised(exact: Array, error: Array, kind: int, eps: float) -> None:
    """Replace points `(point, entry)` and their errors by those after a norm, before its gain."""
    for point in range(len(exact)):
        x = Form(np.zeros((exact.shape[1], 1)), error[point])
        for row in range(exact.shape[1]):
            x.terms[row, 0] = exact[point, row]
        x = centred(x, kind)
        y = divided(x, divisor(x, kind, eps))
        for row in range(exact.shape[1]):
            exact[point, row] = y.terms[row, 0]
            error[point, row] = abs(y.terms[row, 1]) + y.fuzz[row]


@kernel
def _largest(values: Array) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, value)
    return largest


# Activations


@kernel
def activation(x: float, kind: int) -> float:
    if kind == 0:
        return max(x, 0.0)
    if kind == 1:
        return x * (1 + math.erf(x / math.sqrt(2))) / 2
    if kind == 2:
        return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + math.tanh(x / 2)) / 2


@kernel
def activated(x: Form, kind: int) -> Form:
    """Each entry's chord, with the most that the curve strays from it.

    That is found at a few points, of which 0 is one. Between two that are `h` apart, a curve
    strays by at most `h**2 / 8` times its second derivative, which is at most `2**-|x|`.
    """
    terms, fuzz = np.zeros(x.terms.shape), np.zeros(len(x.fuzz))
    for row, size in enumerate(sizes(x)):
        centre = x.terms[row, 0]
        radius = size - abs(centre)
        low, high = centre - radius, centre + radius
        start = activation(low, kind)
        slope = (activation(high, kind) - start) / (high - low) if high > low else 0.0
        slope = min(max(slope, -STEEPEST), STEEPEST)
        below = above = last = 0.0
        point = low
        while point < high:
            after = min(high, point + min(radius / 2 + 2.0**-40 * size, 0.5 + abs(point) / 2))
            after = 0.0 if point < 0 < after else after
            gap = activation(after, kind) - start - slope * (after - low)
            bend = 2 ** -min(abs(point), abs(after)) * (after - point) ** 2 / 8 if kind else 0.0
            below, above = min(below, min(last, gap) - bend), max(above, max(last, gap) + bend)
            point, last = after, gap
        for column in range(x.terms.shape[1]):
            terms[row, column] = slope * x.terms[row, column]
        terms[row, 0] = start + slope * radius + (above + below) / 2
        fuzz[row] = abs(slope) * x.fuzz[row] + (above - below) / 2
        fuzz[row] += rounding(ACTIVATION_ROUNDINGS) * size + TINY
    return Form(terms, fuzz)
