"""Mamba in a trace. Each position's state lasts, so a trace goes on from the last shared one.

Channel c reads `D x + the sum over earlier positions s of drive(s, c) × K(s, c)`, where the drive
is the step times x, and K is the sum over states of `C × decay since s × B(s)`. No decay is above
one, so the sizes of B and C bound K. Sums over s are bounded by Cauchy and Schwarz's inequality.
"""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import nn

from pellucid.kernels.traces.recording import Op, Recorder, Value
from pellucid.layers import MambaMixer, Norm
from pellucid.verification.fast.mlp import silu
from pellucid.verification.fast.places import Read
from pellucid.verification.fast.rounded import (
    FUNCTION_UNITS,
    UNIT,
    Affine,
    Rounded,
    peak,
    reading,
    writing,
)
from pellucid.verification.fast.running import Running


class _History(NamedTuple):
    """What the bound needs of earlier positions: the largest stretch, and sums of squares."""

    stretch: Running
    step: Running
    drive: Running
    B: Running
    B_error: Running
    x_error_times_B: Running


class Mamba:
    def __init__(
        self,
        mixer: MambaMixer,
        norm: Norm,
        recorder: Recorder,
        context: int,
    ) -> None:
        # Each channel's taps are given a length of one, and its input the length that they had.
        taps = mixer.conv.weight[:, 0]
        self.taps = F.normalize(taps, eps=1e-300)
        assert mixer.conv.bias is not None
        self.conv_bias = mixer.conv.bias
        self.W_in = Affine.of(reading(mixer.W_in, norm) * taps.norm(dim=1)[:, None])
        self.W_gate = Affine.of(reading(mixer.W_gate, norm))
        self.W_out = Affine.of(writing(mixer.W_out, norm))
        selections = reading(mixer.W_select).split(list(mixer.selection_sizes))
        self.selections = [Affine.of(rows) for rows in selections]
        """For the step's code, B and C."""
        self.inner_norms = mixer.step_norm, mixer.B_norm, mixer.C_norm
        self.W_step = Affine.of(reading(mixer.W_step), len(mixer.D)).by_worst_group()
        """Its error is that of any one channel."""
        self.A, self.D = mixer.A / math.log(2), mixer.D

        # Before the first position lie zeros: the convolution's padding, and the first state.
        channels, states = self.A.shape
        self.padding = taps.shape[1] - 1
        self.inputs = recorder.lasting(self.padding + context, channels)
        self.input_errors = recorder.lasting(self.padding + context, 1)
        self.states = recorder.lasting(1 + context, channels, states + 1)
        self.history = _History(
            Running(recorder, context, 1, Op.MAXIMUM),
            *(Running(recorder, context, width) for width in (channels, channels, 1, 1, 1)),
        )

    def __call__(self, read: Read, start: int, stop: int, wanted: int) -> Rounded:
        """Given positions `start:stop`, what it writes at the last `wanted` of them."""
        x = self._convolved(read, start, stop).through(silu)
        code, B, C = map(_inner_norm, (select(x) for select in self.selections), self.inner_norms)
        raw_step = self.W_step(code)
        step = raw_step.value.apply(Op.SOFTPLUS)
        drive = step * x.value
        y = self._scanned(start, step, drive, B.value, C.value)[-wanted:]
        y = y + x.value[-wanted:] * self.D
        gate = read(self.W_gate, wanted, None).through(silu)

        # Softplus turns an error into at most that error in its logarithm: the step's *stretch*.
        stretch = raw_step.error + (peak(raw_step.value) * 2 + 2 * FUNCTION_UNITS) * UNIT
        x_error_times_B = x.error * (B.size + B.error)
        squares = (value * value for value in (step, drive, B.size, B.error, x_error_times_B))
        terms = zip(self.history, (stretch, *squares), strict=True)
        totals = [running(term, stop, wanted) for running, term in terms]
        error = self._gated_error(x.last(wanted), C.last(wanted), y, gate, totals, stop)
        return self.W_out(Rounded(y * gate.value, error).and_rounded(2 * UNIT))

    def _scanned(self, start: int, *given: Value) -> Value:
        """`(position, channel)`: C's readings of the states, given the step, drive, B and C."""
        positions = len(given[0])
        for row in range(positions):
            before, after = self.states[start + row, :, :-1], self.states[start + row + 1]
            if row == positions - 1:  # Nothing goes on from the last state, so it is not kept.
                after = after[:, -1:]
            operands = (value[row] for value in given)
            after.recorder.record(Op.SCAN, after, before, *operands, table=self.A)
        return self.states[start + 1 : start + 1 + positions, :, -1]

    def _gated_error(
        self, x: Rounded, C: Rounded, y: Value, gate: Rounded, totals: list[Value], length: int
    ) -> Value:
        stretch, steps, drives, *others = totals
        B_size, B_error, x_error_times_B = (total.sqrt() for total in others)
        growth = (stretch / math.log(2)).apply(Op.EXP2)
        # As shares of K. A decay's slope against the logarithm of the steps is at most 1/e.
        rounding = ((FUNCTION_UNITS + 3) * length + self.A.shape[1] + 3) * UNIT
        shares = stretch * (growth + 1 / math.e) + rounding
        C_most = C.size + C.error
        K_error = B_size * C.error + C_most * (B_error + (B_size + B_error) * shares)
        # Where a gate is nearly shut, an error in that channel hardly counts.
        opening = (gate.value * gate.value).sqrt() + gate.error
        openings = opening * opening
        through_K = openings.dot(drives).sqrt() * K_error
        through_drive = (openings * steps).amax().sqrt() * growth * x_error_times_B * C_most
        direct = (opening * self.D.abs()).amax() * (x.error + x.size * (2 * UNIT))
        return through_K + through_drive + direct + peak(y) * gate.error

    def _convolved(self, read: Read, start: int, stop: int) -> Rounded:
        width, new = self.padding + 1, slice(self.padding + start, self.padding + stop)
        inputs = read(self.W_in, stop - start, self.inputs[new])
        self.input_errors[new] = inputs.and_rounded((width + 2) * UNIT).error
        recent = self.inputs[start : new.stop].windows(width)  # (position, channel, tap)
        errors = self.input_errors[start : new.stop].windows(width)
        return Rounded(
            recent.dot(self.taps)[..., 0] + self.conv_bias,
            errors.dot(errors)[..., 0].sqrt() + self.conv_bias.norm() * 2 * UNIT,
        )


def _inner_norm(x: Rounded, norm: nn.Module) -> Rounded:
    if not isinstance(norm, nn.RMSNorm):
        return x
    x = x.normalized(norm.eps)
    return Rounded(x.value * norm.weight, x.error * norm.weight.abs().max()).and_rounded(2 * UNIT)
