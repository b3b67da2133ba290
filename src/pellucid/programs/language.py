"""The language of decompiled programs. It needs only NumPy.

A **variable** holds a value at each position: a token's number, say. A head may look at several
positions at once, so in general it holds a *mixture*: each value's share, in an array
`(run, position, value)`. Run 0 is the input, and any others are there to be swapped from.

An **amount** is one number at each position, `(run, position, 1)`. A **score** is one for each
position and each *key*, `(run, position, key)`. The keys are the positions that a head may look at
or, in the last line, the outputs that may be chosen. Amounts and scores add and multiply as arrays.
A test on a mixture gives the share that passes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Row = Sequence[float] | Mapping[int, float]
"""A number for each value: a list from value 0, or a dict. Those left out have 0."""


class Head(NamedTuple):
    weights: Array
    """How much each position looks at each other, `(run, position, key)`."""
    sources: list[int]
    """For each run, the run whose result it gets."""


# From the tokens to the outputs


def read(
    tokens: ArrayLike, swap: Mapping[str, ArrayLike] | None, outputs: int
) -> tuple[Array, Array, Array, Callable[..., Head]]:
    """The variables `token`, `position` and `output`, and the function `select`.

    `select(layer, head, score)` is where that head looks: at its own position and those before it,
    in proportion to the exponential of their scores. With no score it looks at all alike.

    Args:
        tokens: The numbers of the tokens.
        swap: For any heads, by names such as "0.1", other tokens to take their results from.
        outputs: How many outputs there are to choose from.
    """
    swap = swap or {}
    if any(np.shape(other) != np.shape(tokens) for other in swap.values()):
        raise ValueError("the tokens to swap from must be as many as those to run on")
    runs = np.array([tokens, *swap.values()])
    if runs.dtype.kind not in "iu" or runs.min() < 0:
        raise ValueError("give at least one token, each as its number")
    length = runs.shape[-1]

    def select(layer: int, head: int, score: ArrayLike = 0) -> Head:
        visible = np.where(np.tri(length), score, -np.inf)
        weights = np.exp(visible - visible.max(-1, keepdims=True))
        sources = list(range(len(runs)))
        if (name := f"{layer}.{head}") in swap:
            sources[0] = 1 + list(swap).index(name)
        return Head(weights / weights.sum(-1, keepdims=True), sources)

    position = np.broadcast_to(np.eye(length), (*runs.shape, length))
    return np.eye(runs.max() + 1)[runs], position, np.eye(outputs), select


def gather(head: Head, variable: Array) -> Array:
    """The mixture of the variable's values at the positions where the head looks."""
    return (head.weights @ variable)[head.sources]


def choose(score: Array) -> Any:
    """The output with the highest score at each position, or the first of those that tie."""
    return score[0].round(9).argmax(-1).tolist()


# Amounts


def is_(variable: Array, value: int) -> Array:
    """Whether the variable is this value."""
    return _weigh(variable, _values(variable) == value)


def over(variable: Array, value: int) -> Array:
    """Whether the variable is more than this value."""
    return _weigh(variable, _values(variable) > value)


def every(variable: Array, period: int, first: int) -> Array:
    """Whether the variable is `first`, or a whole number of periods past it."""
    return _weigh(variable, _values(variable) % period == first)


def mean(variable: Array) -> Array:
    """The variable's mean value."""
    return _weigh(variable, _values(variable))


def square(variable: Array) -> Array:
    """The mean of the square of the variable's value.

    `2 * x * key(mean(output)) - key(square(output))` is highest at the output nearest to `x`.
    """
    return _weigh(variable, _values(variable) ** 2)


def table(variable: Array, row: Row) -> Array:
    """The number that the row gives for the variable's value."""
    return _weigh(variable, _filled(row, variable.shape[-1]))


def threshold(amount: Array, level: float) -> Array:
    """How far the amount is above the level, or 0 if it is not."""
    return np.maximum(amount - level, 0)


def here(score: Array) -> Array:
    """Each position's score for itself, as in `here(same(a, b))`."""
    return np.diagonal(score, 0, -2, -1)[..., None]


# Variables made from others


def plus(one: Array, other: Array) -> Array:
    """The sum of a value of one variable and a value of the other."""
    size = one.shape[-1] + other.shape[-1] - 1
    return np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size), size)


def count(share: Array) -> Array:
    """How many of the positions so far a share stands for: a mixture of the two nearest counts."""
    length = share.shape[-2]
    exact = share * np.arange(1, length + 1)[:, None]
    return np.maximum(1 - abs(exact - np.arange(length + 1)), 0)


# Scores. Of two variables, the first is read at the position itself, and the second at the key.


def key(amount: Array) -> Array:
    """The amount at the key."""
    return amount.mT


def largest(variable: Array) -> Array:
    """Higher by 1 for each step up in the key's value."""
    return key(mean(variable))


def smallest(variable: Array) -> Array:
    """Lower by 1 for each step up in the key's value."""
    return -largest(variable)


def same(own: Array, keys: Array) -> Array:
    """Whether the key's value is the same as the position's own."""
    return offset(own, keys, 0)


def previous(position: Array) -> Array:
    """Whether the key is the position just before."""
    return offset(position, position, -1)


def offset(own: Array, keys: Array, by: int) -> Array:
    """Whether the key's value is the position's own plus this much."""
    return _relate(own, keys, _gaps(own, keys) == by)


def mirror(own: Array, keys: Array, total: int) -> Array:
    """Whether the two values add up to the total."""
    return _relate(own, keys, _values(own)[:, None] + _values(keys) == total)


def above(own: Array, keys: Array) -> Array:
    """Whether the key's value is above the position's own."""
    return _relate(own, keys, _gaps(own, keys) > 0)


def below(own: Array, keys: Array) -> Array:
    """Whether the key's value is below the position's own."""
    return _relate(own, keys, _gaps(own, keys) < 0)


def smallest_above(own: Array, keys: Array, reach: int) -> Array:
    """0 unless the key's value is above the position's own; then `reach` less the gap, or 0."""
    gaps = _gaps(own, keys)
    return _relate(own, keys, np.where(gaps > 0, np.maximum(reach - gaps, 0), 0))


def largest_below(own: Array, keys: Array, reach: int) -> Array:
    """0 unless the key's value is below the position's own; then `reach` less the gap, or 0."""
    return smallest_above(keys, own, reach).mT


def nearest(own: Array, keys: Array) -> Array:
    """Lower by 1 for each step between the two values."""
    return _relate(own, keys, -abs(_gaps(own, keys)))


def wave(own: Array, keys: Array, turns: int, period: int, phase: float = 0) -> Array:
    """A cosine of the gap between the values, which makes this many turns in each period."""
    return _relate(own, keys, np.cos(2 * np.pi * (turns * _gaps(own, keys) / period - phase)))


def pairs(own: Array, keys: Array, rows: Sequence[Row] | Mapping[int, Row]) -> Array:
    """A table with a row for the position's own value, and in it a number for the key's."""
    numbers = np.zeros((own.shape[-1], keys.shape[-1]))
    for value, row in _entries(rows, len(numbers)):
        numbers[value] = _filled(row, keys.shape[-1])
    return _relate(own, keys, numbers)


def _values(variable: Array) -> Array:
    return np.arange(variable.shape[-1])


def _gaps(own: Array, keys: Array) -> Array:
    return _values(keys) - _values(own)[:, None]


def _weigh(variable: Array, numbers: Array) -> Array:
    return variable @ numbers[:, None].astype(float)


def _relate(own: Array, keys: Array, numbers: Array) -> Array:
    return own @ numbers.astype(float) @ keys.mT


def _entries(row: Sequence[Any] | Mapping[int, Any], size: int) -> list[tuple[int, Any]]:
    entries = row.items() if isinstance(row, Mapping) else enumerate(row)
    return [(value, entry) for value, entry in entries if value < size]


def _filled(row: Row, size: int) -> Array:
    numbers = np.zeros(size)
    for value, number in _entries(row, size):
        numbers[value] = number
    return numbers
