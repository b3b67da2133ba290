"""The GRU in a trace. Each position's state lasts, so a trace goes on from the last shared one."""

import math

from pellucid.kernels.traces.recording import Op, Recorder
from pellucid.layers import GRUMixer, Norm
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


class GRU:
    def __init__(self, mixer: GRUMixer, norm: Norm, recorder: Recorder, context: int) -> None:
        self.W_update = Affine.of(reading(mixer.W_update, norm))
        self.W_in = Affine.of(reading(mixer.W_in, norm))
        self.W_gate = Affine.of(reading(mixer.W_gate, norm))
        self.W_out = Affine.of(writing(mixer.W_out, norm))
        self.channels = len(self.W_in.weights)
        self.states = recorder.lasting(1 + context, self.channels)
        self.errors = Running(recorder, context, 1)

    def __call__(self, read: Read, start: int, stop: int, wanted: int) -> Rounded:
        """Given positions `start:stop`, what it writes at the last `wanted` of them."""
        raw, new = (read(affine, stop - start, None) for affine in (self.W_update, self.W_in))
        update = raw.value.apply(Op.SIGMOID)
        for row, position in enumerate(range(start, stop)):
            old = self.states[position]
            self.states[position + 1] = old + update[row] * (new.value[row] - old)

        # A state is a blend of the old and the new, so an old error never grows.
        update_error = raw.error * 0.25 + FUNCTION_UNITS * UNIT * math.sqrt(self.channels)
        before = self.states[start:stop]
        added = (
            (update.amax() + update_error) * new.error
            + peak(new.value - before) * update_error
            + (before.dot(before).sqrt() + new.size) * (3 * UNIT)
        )
        y = Rounded(self.states[stop + 1 - wanted : stop + 1], self.errors(added, stop, wanted))
        return self.W_out(y.times(read(self.W_gate, wanted, None)))
