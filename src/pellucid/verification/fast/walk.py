"""Margins for a batch of sequences, with each prefix that neighbours share computed once."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pellucid.core.task import Inputs
from pellucid.kernels.traces.recording import Machine
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.stack import Stack
from pellucid.verification.fast.circuit import CircuitForward
from pellucid.verification.fast.forward import Forward


class Bounded(NamedTuple):
    """Both are `(input, position)`, for the last positions. Where no target is due, ignore them."""

    margin: NDArray[Any]
    error: NDArray[Any]
    """The exact margin is no further than this from `margin`, unless either is NaN."""


class Walker:
    """Deals a batch into lanes, a run of neighbours to each. The lanes then go through their runs
    in step, and each turn starts at the first position where any lane's sequence has changed.

    Args:
        model: A stack or a circuit, in float64.
        context: The most positions that a sequence has.
        machine: What does the computing.
    """

    def __init__(self, model: Stack | CircuitModel, context: int, machine: Machine) -> None:
        self.machine = machine
        if isinstance(model, Stack):
            self.forward = Forward(model, context, machine)
        else:
            self.forward = CircuitForward(model, context, machine)
        self._recording = threading.Lock()

    def margins(self, tokens: Inputs, targets: Inputs) -> Bounded:
        """For what `TokenTask.solved` gives. Any order of rows is right; a sorted one is fast."""
        (count, stop), outputs = tokens.shape, targets.shape[1]
        first_output = stop - outputs
        with self._recording:
            whole = self.forward.trace(0, first_output, stop)
        lanes = self.machine.lanes_for(count, whole.cells + whole.lasting_cells)
        turns = _run_length(tokens, lanes)

        inputs = np.empty((stop + outputs, lanes * turns), np.int32)
        inputs[:stop, :count] = tokens.T
        inputs[stop:, :count] = targets.T
        inputs[:, count:] = inputs[:, count - 1, None]
        np.maximum(inputs, 0, out=inputs)  # No output that is due sees what stands for padding.
        inputs = inputs.reshape(-1, lanes, turns)

        changed = (inputs[..., 1:] != inputs[..., :-1]).any(1)  # (token or target, turn)
        changed[first_output:stop] |= changed[stop:]
        changed[stop - 1] = True
        starts, order = np.unique(np.append(0, changed.argmax(0)), return_inverse=True)
        with self._recording:
            traces = [self.forward.trace(int(start), first_output, stop) for start in starts]
        given, wanted = self.forward.given[: len(inputs)], self.forward.results[first_output:stop]
        results = self.machine.run(traces, order, inputs, given, wanted)
        margin, error = results.reshape(outputs, 2, -1)[..., :count].transpose(1, 2, 0)
        return Bounded(margin, error)


def _run_length(tokens: Inputs, lanes: int) -> int:
    """How many rows each lane gets: a whole number of the tree's branches, if that costs little.

    Then the lanes all leave a branch in the same turn, and not each in a turn of its own.
    """
    least = -(-len(tokens) // lanes)
    window = least // 16
    if not window or lanes == 1:
        return least

    def shared(after: int) -> Inputs:
        """How many tokens each of some rows has in common with the one before it."""
        rows = tokens[after : after + window + 1]
        return (rows[1:] != rows[:-1]).argmax(1)

    early = shared(0)
    fork = int(early.argmin())
    return least + int((shared(fork + least) <= early[fork]).argmax())
