"""LayerNorm and RMSNorm, which differ in whether they centre and shift."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pellucid.judge.exercise import Assumption, Case, Draw, Exercise, mistake, same
from pellucid.layers import Norm
from pellucid.layers.block import NormKind

_Axes = int | tuple[int, ...]


def _centre(x: Tensor, axes: _Axes) -> Tensor:
    return x - x.mean(axes, keepdim=True)


def _reference(
    x: Tensor,
    gain: Tensor,
    shift: Tensor | float,
    eps: float,
    axes: _Axes = -1,
    centre: Callable[[Tensor, _Axes], Tensor] = _centre,
    power: Callable[[Tensor, _Axes], Tensor] = lambda x, axes: x.square().mean(axes, keepdim=True),
    root: Callable[[Tensor, float], Tensor] = lambda power, eps: (power + eps).sqrt(),
) -> Tensor:
    x = centre(x, axes)
    return x / root(power(x, axes), eps) * gain + shift


def _uncentred(x: Tensor, weight: Tensor, eps: float, centre: Any = same, **steps: Any) -> Tensor:
    return _reference(x, weight, 0.0, eps, centre=centre, **steps)


def _ours(kind: NormKind, x: Tensor, eps: float, **weights: Tensor) -> Tensor:
    norm = Norm(x.shape[-1], kind, eps)
    return torch.func.functional_call(norm, weights, x)


def _bessel(x: Tensor, axes: _Axes) -> Tensor:
    return x.square().sum(axes, keepdim=True) / (x.shape[-1] - 1)


def _x(case: Case, draw: Draw) -> Tensor:
    leading = (case.batch, case.length) if case.sequences else (case.batch,)
    return case.offset + case.magnitude * draw(*leading, case.width)


_EPS = "`eps` is a parameter, and is added to a squared quantity."
_MISTAKES = [
    mistake(
        "The statistics are taken over the wrong axis",
        "Each vector along the last axis is normalised by itself.",
        *({"axes": axes} for axes in (0, 1, (0, 1), (-2, -1), (0, 1, 2))),
    ),
    mistake(
        "The squares are divided by n - 1 instead of n",
        "See what `var` and `std` do by default.",
        power=_bessel,
    ),
    mistake(
        "The squares are summed instead of averaged",
        "The result should keep its size however long the vector is.",
        power=lambda x, axes: x.square().sum(axes, keepdim=True),
    ),
    mistake(
        "The square root is missing",
        "Doubling the input should leave the result as it was.",
        root=lambda power, eps: power + eps,
    ),
    mistake("`eps` is added outside the square root", _EPS, root=lambda p, eps: p.sqrt() + eps),
    mistake(
        "`eps` is left out, or replaced by a constant",
        _EPS,
        *({"eps": eps} for eps in (0.0, 1e-5, 1e-6, 1e-8)),
    ),
]
_GAIN = "Every argument plays a part in the result."
_USUAL = Case(batch=3, length=4, width=6, eps=1e-5, sequences=True)
_TIMED = _USUAL.but(batch=8, length=64, width=128)
_CASES = [
    # With a large eps, what is done with it shows as plainly as any other mistake.
    _USUAL.but(eps=0.1),
    _USUAL.but(batch=2, length=5, width=7, eps=0.01),
    _USUAL.but(sequences=False),
    _USUAL.but(batch=1, length=1),
    _USUAL.but(magnitude=1e-3),
    _USUAL.but(magnitude=1e4),
    _USUAL.but(magnitude=0.0),
    _USUAL.but(offset=1000.0),
    _TIMED,
]

LAYER_NORM = Exercise(
    summary="LayerNorm",
    names=("layer_norm", "my_layer_norm", "layernorm"),
    statement="Give each vector along the last axis of `x` a mean of 0, and divide it by "
    "`sqrt(variance + eps)`, where the variance is the mean squared deviation. Then multiply by "
    "`gamma` and add `beta`, both as long as that axis. It must work when the mean is far larger "
    "than the spread. PyTorch's own norms are not allowed.",
    stub="def layer_norm(x, gamma, beta, eps=1e-5):\n    raise NotImplementedError",
    cases=_CASES,
    timed=_TIMED,
    inputs=lambda c, draw: {
        "x": _x(c, draw),
        "gamma": draw(c.width),
        "beta": draw(c.width),
        "eps": c.eps,
    },
    reference=_reference,
    ours=lambda x, gamma, beta, eps: _ours("layer", x, eps, weight=gamma, bias=beta),
    mistakes=[
        *_MISTAKES,
        mistake(
            "The mean is not subtracted",
            "Adding a constant to a vector should leave the result as it was.",
            {"centre": same},
            {"centre": same, "power": lambda x, axes: x.var(axes, correction=0, keepdim=True)},
        ),
        mistake("`gamma` is not applied", _GAIN, gamma=1.0),
        mistake("`beta` is not added", _GAIN, beta=0.0),
        mistake(
            "`gamma` and `beta` are swapped, or applied in the wrong order",
            "When `gamma` is zero, the result is `beta`.",
            lambda given: {"beta": given.beta * given.gamma},
            lambda given: {"gamma": given.beta, "beta": given.gamma},
        ),
    ],
    assumptions=[
        Assumption(
            "The answer is right only when the mean is near zero",
            "The difference of two large, nearly equal numbers has few correct digits.",
            lambda case: case.but(offset=0.0),
        )
    ],
    forbidden={
        f"{kind}_norm": f"PyTorch's {kind}_norm"
        for kind in ("layer", "rms", "group", "instance", "batch")
    },
)

RMS_NORM = Exercise(
    summary="RMSNorm",
    names=("rms_norm", "rmsnorm"),
    statement="Divide each vector along the last axis of `x` by `sqrt(mean square + eps)`, and "
    "multiply by `weight`, which is as long as that axis. PyTorch's own norms are not allowed.",
    stub="def rms_norm(x, weight, eps=1e-6):\n    raise NotImplementedError",
    cases=_CASES,
    timed=_TIMED,
    inputs=lambda c, draw: {"x": _x(c, draw), "weight": draw(c.width), "eps": c.eps},
    reference=_uncentred,
    ours=lambda x, weight, eps: _ours("rms", x, eps, weight=weight),
    mistakes=[
        *_MISTAKES,
        mistake(
            "The mean is subtracted",
            "That is where this norm differs from LayerNorm.",
            {"centre": _centre},
            {"power": lambda x, axes: x.var(axes, correction=0, keepdim=True)},
        ),
        mistake("`weight` is not applied", _GAIN, weight=1.0),
    ],
    forbidden=LAYER_NORM.forbidden,
)
