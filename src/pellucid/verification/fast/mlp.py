"""The MLP and the mixture of experts, in a trace."""

import math
from collections.abc import Callable

from pellucid.kernels.traces.recording import LARGEST_GAP, Op, Value
from pellucid.layers import MLP, Experts, Norm
from pellucid.verification.fast.attention import softmax
from pellucid.verification.fast.rounded import (
    FUNCTION_UNITS,
    UNIT,
    Affine,
    Rounded,
    peak,
    reading,
    writing,
)

_UNBOUNDED = 1e30
_NEAR_TIE = 1e-5


def silu(x: Value) -> Value:
    return x * x.apply(Op.SIGMOID)


def _gelu_by_tanh(x: Value) -> Value:
    """`(1 + tanh(y)) / 2` is the sigmoid of `2 y`."""
    return x * ((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi)).apply(Op.SIGMOID)


_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "gelu": lambda x: x.apply(Op.GELU),
    "gelu_new": _gelu_by_tanh,
    "relu": lambda x: x.apply(Op.MAXIMUM, 0.0),
    "silu": silu,
    "swiglu": silu,
}


class Dense:
    def __init__(self, mlp: MLP, norm: Norm) -> None:
        self.activation = _ACTIVATIONS[mlp.activation]
        self.W_in = Affine.of(reading(mlp.W_in, norm))
        self.W_up = Affine.of(reading(mlp.W_up, norm)) if mlp.W_up else None
        self.W_out = Affine.of(writing(mlp.W_out, norm))

    def __call__(self, x: Rounded) -> Rounded:
        hidden = self.W_in(x).through(self.activation)
        if self.W_up:
            hidden = hidden.times(self.W_up(x))
        return self.W_out(hidden)


class Mixture:
    """Lanes choose different experts, so all are computed, and those left out get no weight."""

    def __init__(self, mixture: Experts, norm: Norm) -> None:
        self.per_token = mixture.per_token
        self.router = Affine.of(reading(mixture.router, norm) / math.log(2))
        self.experts = [Dense(x, norm) for x in mixture.experts if isinstance(x, MLP)]

    def __call__(self, x: Rounded) -> Rounded:
        logits, count = self.router(x), len(self.experts)
        # A near tie among the experts makes the weights NaN, and so the input a close call.
        chosen, unsure = self._choice(logits.value, (peak(logits.value) + 1) * _NEAR_TIE)
        weights = softmax(logits.value) * chosen / unsure.apply(Op.EQUAL, 0.0)

        shift = logits.error + (LARGEST_GAP + 2 * FUNCTION_UNITS + 4 * count) * UNIT
        growth = (shift * 2).apply(Op.EXP2)  # The most by which a weight's true value is larger.
        total = None
        for index, expert in enumerate(self.experts):
            out, weight = expert(x), weights[:, index, None]
            error = (out.error + out.size * shift * (2 * math.log(2))) * growth * weight
            share = Rounded(out.value * weight, error)
            total = share if total is None else total.plus(share)
        assert total is not None
        may_differ = self._choice(logits.value, logits.error * 2)[1]
        return Rounded(total.value, total.error + may_differ * _UNBOUNDED)

    def _choice(self, logits: Value, gap: Value) -> tuple[Value, Value]:
        """Which experts are in, however rivals within `gap` fall, and how many that leaves open."""
        leads = logits[..., None] - logits[:, None]  # (position, expert, rival)
        beaten = leads.apply(Op.GREATER, gap[..., None]).sum()[..., 0]
        beaten_by = (leads * -1).apply(Op.GREATER, gap[..., None]).sum()[..., 0]
        chosen = beaten.apply(Op.GREATER, len(self.experts) - self.per_token - 0.5)
        left_out = beaten_by.apply(Op.GREATER, self.per_token - 0.5)
        return chosen, (chosen + left_out).apply(Op.EQUAL, 0.0).sum()
