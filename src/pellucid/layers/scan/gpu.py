"""The selective scan in Triton, forward and backward.

One program takes one sequence and `BLOCK` channels, and keeps their states in registers.
`d_name` is the gradient of the loss by `name`.
"""
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from pellucid.layers.scan.reference import CHUNK, Operands

BLOCK = 32


def forward(given: Operands, initial: Tensor, out: Tensor, checkpoints: Tensor) -> None:
    """Fill `out`, and `checkpoints` with the state after each chunk."""
    _launch(_forward, given, initial, checkpoints, out)


def backward(given: Operands, initial: Tensor, checkpoints: Tensor, d_out: Tensor) -> list[Tensor]:
    """The gradient by each operand."""
    batch, length, channels = given.x.shape
    new = given.A.new_empty
    d_x, d_gate, d_raw_step = torch.empty_like(d_out), torch.empty_like(d_out), new(d_out.shape)
    # Programs write their own parts of these sums, which keeps the result deterministic.
    d_B, d_C = new(2, batch, triton.cdiv(channels, BLOCK), length, len(given.A))
    d_A, d_D = new(batch, *given.A.shape), new(batch, channels)
    history = new(batch, CHUNK, *given.A.shape)
    gradients = (d_out, d_x, d_gate, d_raw_step, d_B, d_C, d_A, d_D)
    _launch(_backward, given, initial, checkpoints, history, *gradients)
    with torch.autocast(d_out.device.type, enabled=False):
        d_code = d_raw_step @ given.step_weight.T
        d_weight = given.step_code.flatten(0, 1).T @ d_raw_step.flatten(0, 1)
    d_bias = d_raw_step.sum((0, 1))
    return [d_x, d_gate, d_code, d_B.sum(1), d_C.sum(1), d_weight, d_bias, d_A.sum(0), d_D.sum(0)]


def _launch(kernel: triton.JITFunction, given: Operands, initial: Tensor, *more: Tensor) -> None:
    (batch, length, channels), states = given.x.shape, len(given.A)
    with torch.autocast(initial.device.type, enabled=False):
        raw_step = given.step_code @ given.step_weight + given.step_bias
    initial = initial.expand(batch, -1, -1).contiguous()
    with torch.cuda.device_of(initial):
        kernel[batch, triton.cdiv(channels, BLOCK)](
            *(given.x, given.gate, raw_step, given.B, given.C, given.A, given.D, initial, *more),
            *(length, channels, states),
            STATES=triton.next_power_of_2(states),
            BLOCK=BLOCK,
            CHUNK=CHUNK,
            num_warps=2,
        )


@triton.jit
def _indices(channels, states, STATES: tl.constexpr, BLOCK: tl.constexpr):
    """This program's sequence, channels, states and pairs of them, and which of those exist."""
    b = tl.program_id(0).to(tl.int64)
    c, n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATES)
    c_ok, n_ok = c < channels, n < states
    return b, c, n, n[:, None] * channels + c[None, :], c_ok, n_ok, n_ok[:, None] & c_ok[None, :]


@triton.jit
def _load(address, mask):
    return tl.load(address, mask, other=0.0).to(tl.float32)


@triton.jit
def _softplus(x):
    tail = tl.exp(-tl.abs(x))
    # 1 + tail would round a small tail away, so that case takes the logarithm's series.
    series = tail * (1 - tail * (1 / 2 - tail * (1 / 3 - tail / 4)))
    return tl.maximum(x, 0.0) + tl.where(tail < 0.03, series, tl.log(1 + tail))


@triton.jit
def _advance(state, A, x, step, B):
    return tl.exp(step[None, :] * A) * state + (step * x)[None, :] * B[:, None]


@triton.jit
def _forward(
    xs, gates, raw_steps, Bs, Cs, As, Ds, initial, checkpoints, outs,
    length, channels, states, STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    b, c, n, nc, c_ok, n_ok, nc_ok = _indices(channels, states, STATES, BLOCK)
    A, D, size = _load(As + nc, nc_ok), _load(Ds + c, c_ok), states * channels
    state, chunks = _load(initial + b * size + nc, nc_ok), tl.cdiv(length, CHUNK)
    for chunk in range(chunks):
        for t in range(chunk * CHUNK, tl.minimum(length, (chunk + 1) * CHUNK)):
            tc, tn = (b * length + t) * channels + c, (b * length + t) * states + n
            x, gate = _load(xs + tc, c_ok), _load(gates + tc, c_ok)
            step = _softplus(_load(raw_steps + tc, c_ok))
            state = _advance(state, A, x, step, _load(Bs + tn, n_ok))
            y = tl.sum(state * _load(Cs + tn, n_ok)[:, None], 0) + D * x
            tl.store(outs + tc, y * gate * tl.sigmoid(gate), c_ok)
        tl.store(checkpoints + (b * chunks + chunk) * size + nc, state, nc_ok)


@triton.jit
def _backward(
    xs, gates, raw_steps, Bs, Cs, As, Ds, initial, checkpoints, history,
    d_outs, d_xs, d_gates, d_raw_steps, d_Bs, d_Cs, d_As, d_Ds,
    length, channels, states, STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    b, c, n, nc, c_ok, n_ok, nc_ok = _indices(channels, states, STATES, BLOCK)
    A, D, size = _load(As + nc, nc_ok), _load(Ds + c, c_ok), states * channels
    d_state, d_A, d_D = tl.zeros_like(A), tl.zeros_like(A), tl.zeros_like(D)
    chunks, program = tl.cdiv(length, CHUNK), b * tl.num_programs(1) + tl.program_id(1)
    for done in range(chunks):
        chunk = chunks - 1 - done
        start, count = chunk * CHUNK, tl.minimum(CHUNK, length - chunk * CHUNK)
        if chunk > 0:
            state = _load(checkpoints + (b * chunks + chunk - 1) * size + nc, nc_ok)
        else:
            state = _load(initial + b * size + nc, nc_ok)
        for i in range(count):
            tl.store(history + (b * CHUNK + i) * size + nc, state, nc_ok)
            tc, tn = (b * length + start + i) * channels + c, (b * length + start + i) * states + n
            step = _softplus(_load(raw_steps + tc, c_ok))
            state = _advance(state, A, _load(xs + tc, c_ok), step, _load(Bs + tn, n_ok))
        tl.debug_barrier()
        for undone in range(count):
            t = start + count - 1 - undone
            tc, tn = (b * length + t) * channels + c, (b * length + t) * states + n
            x, gate = _load(xs + tc, c_ok), _load(gates + tc, c_ok)
            B, C = _load(Bs + tn, n_ok)[:, None], _load(Cs + tn, n_ok)[:, None]
            raw_step, d_out = _load(raw_steps + tc, c_ok), _load(d_outs + tc, c_ok)
            step, opening = _softplus(raw_step), tl.sigmoid(gate)

            y, d_y = tl.sum(state * C, 0) + D * x, d_out * gate * opening
            tl.store(d_gates + tc, d_out * y * opening * (1 + gate * (1 - opening)), c_ok)
            d_state += d_y[None, :] * C
            part = (program * length + t) * states + n
            tl.store(d_Cs + part, tl.sum(state * d_y[None, :], 1), n_ok)
            tl.store(d_Bs + part, tl.sum(d_state * (step * x)[None, :], 1), n_ok)
            d_drive = tl.sum(d_state * B, 0)

            state = _load(history + (b * CHUNK + t - start) * size + nc, nc_ok)
            d_state *= tl.exp(step[None, :] * A)
            d_step = tl.sum(d_state * state * A, 0) + d_drive * x
            tl.store(d_raw_steps + tc, d_step * tl.sigmoid(raw_step), c_ok)
            tl.store(d_xs + tc, d_drive * step + d_y * D, c_ok)
            d_A += d_state * state * step[None, :]
            d_D += d_y * x
        tl.debug_barrier()
    tl.store(d_As + b * size + nc, d_A, nc_ok)
    tl.store(d_Ds + b * channels + c, d_D, c_ok)
