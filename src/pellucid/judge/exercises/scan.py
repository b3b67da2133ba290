"""Mamba's selective scan."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.judge.exercise import Assumption, Case, Exercise, mistake, one_of
from pellucid.layers import scan

_Step = Callable[..., Tensor]
_OPEN_GATE = 1.278464542761074  # Its SiLU is 1.


def _reference(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    decay: _Step = lambda delta, A: torch.exp(delta * A),
    intake: _Step = lambda delta, A: delta,
    update: _Step = lambda state, kept, written: kept * state + written,
    read: _Step = lambda before, after: after,
) -> Tensor:
    kept = decay(delta[..., None], A)
    written = intake(delta[..., None], A) * x[..., None] * B[:, :, None]
    states = [torch.zeros_like(written[:, 0])]
    for kept_t, written_t in zip(kept.unbind(1), written.unbind(1), strict=True):
        states.append(update(states[-1], kept_t, written_t))
    stacked = torch.stack(states, 1)
    return (read(stacked[:, :-1], stacked[:, 1:]) * C[:, :, None]).sum(-1) + D * x


def _ours(x: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """The kernel also makes `delta` from a code and applies a gate, so both are made to cancel."""
    channels = len(D)
    code, gate = delta.expm1().log(), torch.full_like(x, _OPEN_GATE)
    given = scan.Operands(x, gate, code, B, C, torch.eye(channels), torch.zeros(channels), A.T, D)
    return scan.selective_scan(given)[0]


_DECAY = "The share of the state that is kept lies between 0 and 1, and shrinks as `delta` grows."
_INTAKE = "What is written to the state is simply proportional to `delta`."
_USUAL = Case(batch=2, length=5, channels=3, states=4, step=1.0)
_TIMED = Case(batch=2, length=64, channels=32, states=16, step=0.1)

SELECTIVE_SCAN = Exercise(
    summary="Mamba's selective scan",
    names=("selective_scan",),
    statement="`x` and the positive `delta` are `(batch, position, channel)`; the negative `A` is "
    "`(channel, state)`; `B` and `C` are `(batch, position, state)`; `D` is `(channel,)`. Each "
    "channel has a state vector `h`, which starts at zero. At each position, in order:\n\n"
    "    h = exp(delta * A) * h + delta * B * x\n    y = sum(C * h) + D * x\n\n"
    "Return `y`, in the shape of `x`.",
    stub="def selective_scan(x, delta, A, B, C, D):\n    raise NotImplementedError",
    cases=[
        _USUAL,
        Case(batch=3, length=7, channels=4, states=2, step=0.5),
        _USUAL.but(batch=1, length=1),
        _USUAL.but(channels=1, states=1),
        _USUAL.but(magnitude=100.0, reused=True),
        _USUAL.but(length=40, step=8.0),
        _TIMED,
    ],
    timed=_TIMED,
    inputs=lambda c, draw: {
        "x": c.magnitude * draw(c.batch, c.length, c.channels),
        "delta": c.step * F.softplus(draw(c.batch, c.length, c.channels)),
        "A": -draw(c.channels, c.states).exp(),
        "B": draw(c.batch, c.length, c.states),
        "C": draw(c.batch, c.length, c.states),
        "D": draw(c.channels),
    },
    reference=_reference,
    ours=_ours,
    mistakes=[
        mistake("The skip term D * x is missing", "Every argument plays a part.", D=0.0),
        mistake(
            "The decay leaves out `delta`", _DECAY, decay=lambda d, A: A.exp() + torch.zeros_like(d)
        ),
        mistake(
            "The decay is not an exponential",
            _DECAY,
            {"decay": lambda delta, A: delta * A},
            {"decay": lambda delta, A: 1 + delta * A},
        ),
        mistake(
            "`A` is negated or exponentiated, though it is given ready for use",
            _DECAY,
            lambda given: {"A": -given.A.exp()},
            lambda given: {"A": -given.A},
        ),
        mistake(
            "A softplus is applied to `delta`, though it is given ready for use",
            "`delta` is already positive.",
            lambda given: {"delta": F.softplus(given.delta)},
        ),
        mistake("The input is not multiplied by `delta`", _INTAKE, intake=lambda *_: 1.0),
        mistake(
            "`B` is discretised by the exact zero-order hold",
            _INTAKE,
            intake=lambda delta, A: (delta * A).expm1() / A,
        ),
        mistake(
            "The state is read before it is updated",
            "A position's input already counts in its own output.",
            read=lambda before, after: before,
        ),
        mistake(
            "The new input is decayed together with the old state",
            "Only what came from earlier positions decays.",
            update=lambda state, kept, written: kept * (state + written),
        ),
        mistake(
            "The state is not carried from one position to the next",
            "An output depends on every earlier input.",
            update=lambda state, kept, written: written,
        ),
        mistake(
            "`B` and `C` are swapped",
            "One writes to the state, and the other reads from it.",
            lambda given: {"B": given.C, "C": given.B},
        ),
    ],
    assumptions=[
        Assumption(
            "The answer is right only while the state decays slowly",
            "A product of many decays is 0 in float32, and cannot be divided by.",
            lambda case: case.but(step=1e-3) if case.step > 1 else case,
        ),
        one_of("length", "The answer is right only at the first position", "Follow the state."),
    ],
)
