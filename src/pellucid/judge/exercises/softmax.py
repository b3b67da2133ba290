"""Softmax along any axis."""

from collections.abc import Callable

import torch
from torch import Tensor

from pellucid.judge.exercise import EXP_HINT, Case, Exercise, mistake, overflow, same


def _reference(
    x: Tensor,
    dim: int,
    total: Callable[[Tensor, int], Tensor] = lambda e, dim: e.sum(dim, keepdim=True),
    exp: Callable[[Tensor], Tensor] = torch.exp,
    shift: Callable[[Tensor, int], Tensor] = lambda x, dim: x - x.amax(dim, keepdim=True),
    finish: Callable[[Tensor], Tensor] = same,
) -> Tensor:
    powers = exp(shift(x, dim))
    return finish(powers / total(powers, dim))


_SUMS = "Along `dim`, and along no other axis, the results add up to 1."
_USUAL = Case(batch=3, rows=4, columns=5, dim=-1, axes="all")
_TIMED = _USUAL.but(batch=16, rows=64, columns=64)

SOFTMAX = Exercise(
    summary="Softmax that does not overflow",
    names=("softmax", "my_softmax"),
    statement="Turn `x` into positive numbers that are proportional to `exp(x)` and add up to 1 "
    "along the axis `dim`. It must work for values in the thousands, of either sign. "
    "PyTorch's own softmax is not allowed.",
    stub="def softmax(x, dim=-1):\n    raise NotImplementedError",
    cases=[
        _USUAL,
        _USUAL.but(batch=2, rows=7, columns=6, dim=-2),
        _USUAL.but(dim=0),
        _USUAL.but(dim=1),
        _USUAL.but(dim=2),
        _USUAL.but(batch=4, columns=4),
        _USUAL.but(batch=1, rows=1, columns=1),
        _USUAL.but(axes="last"),
        _USUAL.but(magnitude=1000.0),
        _USUAL.but(magnitude=30.0, dim=-2),
        _USUAL.but(offset=-1000.0),
        _TIMED,
    ],
    timed=_TIMED,
    inputs=lambda c, draw: {
        "x": c.offset
        + c.magnitude * (draw(c.batch, c.rows, c.columns) if c.axes == "all" else draw(c.columns)),
        "dim": c.dim,
    },
    reference=_reference,
    ours=torch.softmax,
    mistakes=[
        mistake(
            "The softmax is over the wrong axis: `dim` is ignored",
            _SUMS,
            *({"dim": axis} for axis in (-1, 0, 1)),
        ),
        mistake(
            "The sum is over the whole tensor",
            _SUMS,
            {"total": lambda e, _: e.sum(), "shift": same},
            {"total": lambda e, _: e.sum()},
        ),
        mistake(
            "The sum loses its axis, and so is broadcast along another",
            "Compare the shape of the sum with that of what it divides.",
            total=lambda e, dim: e.sum(dim),
        ),
        mistake(
            "The exponentials are not normalised",
            _SUMS,
            {"total": lambda *_: 1},
            {"total": lambda *_: 1, "shift": same},
        ),
        mistake(
            "The exponential is missing",
            "Negative inputs too must give positive results.",
            {"exp": same},
            {"exp": same, "shift": same},
        ),
        mistake("The result is a log-softmax", _SUMS, finish=torch.log),
    ],
    assumptions=[overflow(EXP_HINT)],
    forbidden={name: f"PyTorch's {name}" for name in ("softmax", "softmin")},
)
