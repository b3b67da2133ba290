"""Deciding inputs in up to three rounds, each of which leaves few to the next.

1. Float32, where a bound on its rounding says that the margin's sign is right.
2. Float64, where the margin is not a close call.
3. The referee, which runs the ordinary model in both precisions.
"""

import threading
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs, Outcome
from pellucid.kernels.traces.recording import Machine
from pellucid.kernels.traces.tensors import TensorMachine
from pellucid.kernels.traces.vectors import VectorMachine
from pellucid.layers.mamba import MambaMixer
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.checkers import BatchChecker, Count, Job
from pellucid.verification.fast.walk import Walker
from pellucid.verification.referee import SAFETY, Referee
from pellucid.verification.tally import Tally

Mask = NDArray[np.bool_]

_MOST_DOUBTED = 0.2
"""If float32 leaves more than this share of a sample in doubt, it costs more than it saves."""
_BATCH, _DEVICE_BATCH = 80_000, 640_000
_BATCH_TOKENS, _BATCH_PRODUCTS = 2**20, 2**33
"""Limits on a batch for the kernel, which keep its memory small and its time short."""


class FastChecker(BatchChecker):
    """Checks any stack on any token task.

    Args:
        referee: Has the task and the model.
        sample: Some inputs, on which to see whether float32 is of use.
        device: Where to run the traces as tensor code, if not in the kernel.
    """

    task: TokenTask

    def __init__(self, referee: Referee, sample: Inputs, device: torch.device | None) -> None:
        self.referee = referee
        self.task = referee.task
        self.deciding_model = referee.exact
        self.device = device
        self._walkers: dict[torch.dtype, Walker] = {}
        self._building = threading.Lock()
        weights = sum(weight.numel() for weight in referee.exact.parameters())
        limits = _BATCH, _BATCH_TOKENS // self.task.context, _BATCH_PRODUCTS // weights
        self.batch = _DEVICE_BATCH if device else min(limits)
        self._sample = self.task.lined_up(sample, self.task.outputs(sample))

    @cached_property
    def tries_float32(self) -> bool:
        tokens, targets = self._sample
        if not (len(tokens) and _is_true_float32(self.device)):
            return False
        # The bound is of use only on a Mamba that is barely trained, so no kernel is compiled.
        if any(isinstance(part, MambaMixer) for part in self.referee.exact.modules()):
            return False
        margins, errors = self._walk(torch.float32, tokens, targets)
        return bool(self._doubted(margins, errors, targets).mean() <= _MOST_DOUBTED)

    @property
    def rounding(self) -> str:
        if self.tries_float32:
            return "Inputs were decided in float32, by more than rounding can undo, or in float64."
        return "Every input was decided in float64."

    def job(self, inputs: Inputs) -> Job:
        return partial(self._work, inputs, self.task.outputs(inputs))

    def decide(self, inputs: Inputs, outputs: Inputs) -> tuple[Outcome, Mask]:
        """The first two rounds: how the inputs came out, and which are left for the referee."""
        tokens, targets = self.task.lined_up(inputs, outputs)
        if self.tries_float32:
            margins, errors = self._walk(torch.float32, tokens, targets)
            close = self._doubted(margins, errors, targets)
            if len(rows := np.flatnonzero(close)):
                fine = self._walk(torch.float64, tokens[rows], targets[rows])[0]
                # Where our float32 was far out, the ordinary model may be too.
                with np.errstate(invalid="ignore"):
                    errors = SAFETY * np.abs(fine - margins[rows])
                margins[rows] = fine
                close[rows] = self._doubted(fine, errors, targets[rows])
        else:
            margins, errors = self._walk(torch.float64, tokens, targets)
            close = self._doubted(margins, errors, targets)
        outcome = self.task.judge(margins)
        if self.task.layout.working:  # After a working of its own, a model may still be right.
            close |= ~outcome.correct
        return outcome, close

    def _work(self, inputs: Inputs, outputs: Inputs) -> Count:
        outcome, close = self.decide(inputs, outputs)
        outcome = replace(outcome, answers_digest=self.task.digest(inputs, outputs))

        def count(tally: Tally) -> None:
            self.referee.settle(inputs, outcome, close)
            tally.add(self.task, inputs, outcome)

        return count

    def _walk(self, dtype: torch.dtype, tokens: Inputs, targets: Inputs) -> tuple[Any, Any]:
        """Margins and their errors. Where no target is due the margin is NaN."""
        with self._building:
            if dtype not in self._walkers:
                machine: Machine = VectorMachine(dtype)
                if self.device and (self.device.type, dtype) != ("mps", torch.float64):
                    machine = TensorMachine(dtype, self.device)  # A Mac's GPU has no float64.
                self._walkers[dtype] = Walker(self.referee.exact, self.task.context, machine)
        margins, errors = self._walkers[dtype].margins(tokens, targets)
        if self.task.layout.varies:
            margins[targets == PAD] = np.nan
        return margins, errors

    def _doubted(self, margins: NDArray, errors: NDArray, targets: Inputs) -> Mask:
        """The inputs with a margin that may have the other sign, and none that is surely wrong."""
        errors = np.maximum(errors, self.referee.near)
        is_clear = (np.abs(margins) > errors) & np.isfinite(margins)
        if self.task.layout.varies:
            is_clear |= targets == PAD
        doubted = ~is_clear.all(1)
        rows = np.flatnonzero(doubted)
        at_best = np.where(is_clear[rows], margins[rows], np.inf)
        doubted[rows] = self.task.judge(at_best).correct
        return doubted


def _is_true_float32(device: torch.device | None) -> bool:
    """A program may have let PyTorch's products round to fewer bits, which no bound allows for."""
    if device is None:
        return True
    if device.type == "mps":
        return True
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")
