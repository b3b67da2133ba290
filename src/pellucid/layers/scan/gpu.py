"""The selective scan on a GPU: how the work is cut up, and the launches of `gpu_kernels`.

One program scans `BLOCK` channels of one segment of one sequence. Where sequences and channels
alone make too few programs to fill a GPU, sequences are cut into segments, and each pass takes one
more launch first, which summarises them. A summary says what a segment does to any state that
enters it, so each program can work out its own first state without waiting for another.

Every call from Python costs about as much as a short scan. So small operands are read where they
lie, and sums of one shape are taken together. `d_name` is the gradient of the loss by `name`.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pellucid.layers.scan import gpu_kernels as kernels
from pellucid.layers.scan.reference import CHUNK, Operands

BLOCK = 32
_ENOUGH_PROGRAMS = 4096
"""It is not asked of the GPU, so that sums are taken in the same order on all of them."""
_FEWEST_CHUNKS = 2
"""A shorter segment would not repay the launch that summarises it."""


class Plan(NamedTuple):
    """The sizes of one scan, and how it is shared among programs."""

    batch: int
    length: int
    channels: int
    states: int
    blocks: int
    segments: int
    span: int
    """The positions in each segment but the last. It is a whole number of chunks."""

    @classmethod
    def of(cls, batch: int, length: int, channels: int, states: int) -> "Plan":
        blocks = math.ceil(channels / BLOCK)
        # A program reads the summary of each earlier segment. With no more segments than the root
        # of the length, that is less work than its own scan.
        wanted = max(1, min(_ENOUGH_PROGRAMS // max(1, batch * blocks), math.isqrt(length)))
        span = CHUNK * max(_FEWEST_CHUNKS, math.ceil(length / (wanted * CHUNK)))
        return cls(batch, length, channels, states, blocks, max(1, math.ceil(length / span)), span)

    def launch(self, kernel: Any, segments: int, *arguments: Any) -> None:
        states = 1 << (self.states - 1).bit_length()  # Triton's sizes are powers of two.
        with torch.cuda.device_of(arguments[0]):
            kernel[self.batch, self.blocks, segments](
                *arguments,
                *(self.length, self.channels, self.states, self.span),
                STATES=states,
                BLOCK=BLOCK,
                CHUNK=CHUNK,
                # Each warp repeats a channel's own arithmetic, so take as few as hold the states.
                num_warps=math.ceil(states / 16),
                enable_fp_fusion=True,
            )

    def summaries(self, kernel: Any, *arguments: Any) -> Tensor | None:
        """One for each segment that another follows, in the order in which `kernel` travels."""
        if self.segments == 1:
            return None
        shape = (self.batch, self.segments - 1, self.states + 1, self.channels)
        summaries = _floats(arguments[0], *shape)
        self.launch(kernel, self.segments - 1, *arguments, summaries)
        return summaries


def forward(given: Operands, initial: Tensor | None, out: Tensor, checkpoints: Tensor) -> None:
    """Fill `out`, and `checkpoints` with the state after each chunk."""
    batch, length, channels = out.shape
    plan = Plan.of(batch, length, channels, given.A.shape[0])
    x, gate, D = given.x.contiguous(), given.gate.contiguous(), given.D.contiguous()
    A, B, C = _strided(given.A), _strided(given.B), _strided(given.C)
    _, _, raw_step = _step_product(given)
    summaries = plan.summaries(kernels.summarise_forward, x, raw_step, *A, *B)
    starts = (_for_each_sequence(initial, batch), summaries)
    operands = (x, gate, raw_step, *A, *B, *C, D)
    plan.launch(kernels.forward, plan.segments, *operands, *starts, checkpoints, out)


def backward(
    given: Operands, initial: Tensor | None, checkpoints: Tensor, d_out: Tensor
) -> list[Tensor]:
    """The gradients, as `operators.selective_scan_backward` gives them."""
    (batch, length, channels), states = d_out.shape, given.A.shape[0]
    plan = Plan.of(batch, length, channels, states)
    blocks, segments = plan.blocks, plan.segments
    x, gate, D = given.x.contiguous(), given.gate.contiguous(), given.D.contiguous()
    A, B, C = _strided(given.A), _strided(given.B), _strided(given.C)
    code, weight, raw_step = _step_product(given)
    summaries = plan.summaries(kernels.summarise_backward, d_out, gate, raw_step, *A, *C)

    d_x, d_gate, d_raw_step = (torch.empty_like(tensor) for tensor in (x, gate, raw_step))
    # Programs write their own parts of these sums, which keeps the result deterministic.
    d_BC = _floats(x, batch, blocks, length, 2 * states)
    d_AD_bias = _floats(x, batch * segments, states + 2, channels)
    history = _floats(x, batch * segments, min(length, CHUNK), states, channels)
    operands = (x, gate, raw_step, *A, *B, *C, D)
    starts = (_for_each_sequence(initial, batch), summaries)
    gradients = (d_out, d_x, d_gate, d_raw_step, d_BC, d_AD_bias)
    plan.launch(kernels.backward, segments, *operands, *starts, checkpoints, history, *gradients)

    d_code = torch.mm(d_raw_step, weight.T, out=_floats(x, *code.shape))
    d_weight = torch.mm(code.T, d_raw_step, out=_floats(x, *weight.shape))
    return [d_x, d_gate, d_code.view_as(given.step_code), d_BC.sum(1), d_weight, d_AD_bias.sum(0)]


def _step_product(given: Operands) -> tuple[Tensor, Tensor, Tensor]:
    """The code `(row, rank)`, its weight, and the steps before their softplus, `(row, channel)`.

    Autocast leaves alone a product that is given its `out`, so these stay in float32.
    """
    code, weight = given.step_code.flatten(0, 1).float(), given.step_weight.float()
    raw_step = _floats(code, code.shape[0], weight.shape[1])
    return code, weight, torch.addmm(given.step_bias.float(), code, weight, out=raw_step)


def _strided(tensor: Tensor) -> tuple[Any, ...]:
    return tensor, *tensor.stride()


def _for_each_sequence(initial: Tensor | None, batch: int) -> Tensor | None:
    return None if initial is None else initial.expand(batch, -1, -1).contiguous()


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)
