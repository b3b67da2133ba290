"""Arithmetic on labelled numbers, which matches axes by their names."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from pellucid.core.errors import InputError

Operation = Callable[[Any, Any], Any]


class Arithmetic:
    """The operators of a class that says, in `_combined`, how it meets another value."""

    __array_ufunc__ = None
    """So that a NumPy number on the left leaves the labels on."""

    def _combined(self, other: Any, operation: Operation) -> Self:
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self._combined(other, operator.add)

    def __sub__(self, other: Any) -> Self:
        return self._combined(other, operator.sub)

    def __rsub__(self, other: Any) -> Self:
        return self._combined(other, lambda own, left: left - own)

    def __mul__(self, other: Any) -> Self:
        return self._combined(other, operator.mul)

    def __truediv__(self, other: Any) -> Self:
        return self._combined(other, operator.truediv)

    def __rtruediv__(self, other: Any) -> Self:
        return self._combined(other, lambda own, left: left / own)

    def __pow__(self, other: Any) -> Self:
        return self._combined(other, operator.pow)

    def __neg__(self) -> Self:
        return self * -1

    def __abs__(self) -> Self:
        return self._combined(0, lambda own, _: abs(own))

    __radd__ = __add__
    __rmul__ = __mul__


def matched(axis: str, own: Sequence[str], other: Sequence[str]) -> tuple[list[str], list[int]]:
    """The labels that two results share along an axis, and where each is in the other result."""
    if len(own) == len(other):
        # A position's label has its token after a colon, and two prompts differ in their tokens.
        numbers = [label.partition(":")[0] for label in own]
        if numbers == [label.partition(":")[0] for label in other]:
            labels = zip(own, other, numbers, strict=True)
            return [x if x == y else number for x, y, number in labels], list(range(len(own)))
        if set(own) == set(other):
            places = {label: place for place, label in enumerate(other)}
            return list(own), [places[label] for label in own]
    raise InputError(
        f"the two results differ along {axis} ({len(own)} from {own[0]}, and {len(other)} from "
        f"{other[0]}); choose the same places with sel, or work on their .values"
    )
