"""Bounds on all that comes after attention, the *tail*, for boxes of streams."""

from typing import NamedTuple

import numpy as np

from pellucid.kernels.compilation import kernel
from pellucid.verification.proof import forms
from pellucid.verification.proof.forms import NO_NORM, Affine, Form
from pellucid.verification.proof.paths import Array


class Tail(NamedTuple):
    """The MLP with its norm, and the final norm. A layer that is not there has no rows."""

    norm: int
    eps: float
    activation: int
    into: Affine
    gate: Affine
    out: Affine
    final_norm: int
    final_eps: float


class Leads(NamedTuple):
    """How far the right output leads each other, times the final norm's divisor.

    That divisor is positive, so it leaves the sign alone. At the point `e` of a box, the product
    is at least `centres + slopes @ e - slack`.
    """

    centres: Array
    """`(box, rival)`, as is `slack`."""
    slopes: Array
    """`(box, rival, axis)`."""
    slack: Array
    divisors: Array
    """`(box)`: the most that the divisor can be."""

    @property
    def least(self) -> Array:
        """`(box, rival)`. Where it is positive, no lead in the box is lower."""
        return (self.centres - abs(self.slopes).sum(2) - self.slack) / self.divisors[:, None]


def leads_in(tail: Tail, differences: Affine, boxes: Array) -> Leads:
    """Bound the leads in some boxes.

    Args:
        tail: The model's.
        differences: What `Network.differences` gives for the right output.
        boxes: `(box, width, 1 + axis)`: each one's centre, and then its half-edges, as columns.
    """
    count, _, columns = boxes.shape
    shape = count, len(differences.bias)
    terms, slack, divisors = np.zeros((*shape, columns)), np.full(shape, np.inf), np.ones(count)
    has_bias = bool(differences.weight[:, -1].any())
    _fill(tail, differences, has_bias, np.ascontiguousarray(boxes), terms, slack, divisors)
    return Leads(terms[..., 0], terms[..., 1:], slack, divisors)


@kernel
def _fill(
    tail: Tail,
    differences: Affine,
    has_bias: bool,
    boxes: Array,
    terms: Array,
    slack: Array,
    divisors: Array,
) -> None:
    count, width, columns = boxes.shape
    for box in range(count):
        x = Form(boxes[box], np.zeros(width))
        if len(tail.into.bias):
            read = x
            if tail.norm != NO_NORM:
                read = forms.centred(x, tail.norm)
                read = forms.divided(read, forms.divisor(read, tail.norm, tail.eps))
                if not read.fuzz[0] < np.inf:
                    continue
            hidden = forms.activated(forms.mapped(tail.into, read), tail.activation)
            if len(tail.gate.bias):
                hidden = forms.multiplied(hidden, forms.mapped(tail.gate, read))
            x = forms.added(x.terms, forms.mapped(tail.out, hidden))

        x = forms.centred(x, tail.final_norm)
        by = Form(np.zeros((1, 1)), np.zeros(1))
        if tail.final_norm == NO_NORM:
            by.terms[0, 0] = 1
        elif has_bias:
            by = forms.divisor(x, tail.final_norm, tail.final_eps)
        else:  # Any bound from above will do, and that of the farthest corner is quick.
            corner = forms.divisor(_corner(x), tail.final_norm, tail.final_eps)
            by.fuzz[0] = forms.sizes(corner)[0]
        lead = forms.mapped(differences, _stacked(x, by))
        divisors[box] = forms.sizes(by)[0]
        for rival in range(len(lead.fuzz)):
            slack[box, rival] = lead.fuzz[rival]
            for column in range(columns):
                terms[box, rival, column] = lead.terms[rival, column]
            for column in range(columns, lead.terms.shape[1]):
                slack[box, rival] += abs(lead.terms[rival, column])


@kernel
def _corner(x: Form) -> Form:
    terms, sizes = np.zeros((len(x.fuzz), 1)), forms.sizes(x)
    for row in range(len(sizes)):
        terms[row, 0] = sizes[row]
    return Form(terms, x.fuzz)


@kernel
def _stacked(x: Form, last: Form) -> Form:
    """`x` with one more entry, which has no more columns than it."""
    rows, columns = x.terms.shape
    both = Form(np.zeros((rows + 1, columns)), np.zeros(rows + 1))
    for row in range(rows):
        both.fuzz[row] = x.fuzz[row]
        for column in range(columns):
            both.terms[row, column] = x.terms[row, column]
    both.fuzz[rows] = last.fuzz[0]
    for column in range(last.terms.shape[1]):
        both.terms[rows, column] = last.terms[0, column]
    return both
