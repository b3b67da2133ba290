"""The selective scan in Numba, forward and backward.

Each thread takes whole sequences. It works on a tile of `CHUNK` positions by `LANES` channels,
and on one component of the state at a time, so the recurrence stays in a register and the tile
in the first-level cache. Only the state at the end of each chunk is written out.

In a kernel, `given` is the `Operands` as NumPy arrays, and `d` their gradients. Likewise `d_name`
is the loss's gradient by `name`. Indices: b sequence, t position, c channel, n state, r rank.
"""

from typing import Any

import torch
from numba import uintp
from torch import Tensor

from pellucid.kernels import activations, lanes
from pellucid.kernels.compilation import LOG2_E, kernel
from pellucid.kernels.lanes import LANES, accumulate, arrays, inline, load, scratch, splat, store
from pellucid.kernels.threads import on_threads, parallel_kernel, share, thread_count
from pellucid.layers.scan.reference import CHUNK, Operands

# The rows of a tile. The drive is the step times the input.
X, RAW_STEP, STEP, DRIVE, Y, DECAY, PREVIOUS, D_Y, D_GATE_PER_Y, D_DRIVE, D_STEP = range(11)
_ROWS = 11
# A spare column keeps the rows from falling on the same cache sets.
_COLUMNS = CHUNK + 1


def forward(given: Operands, initial: Tensor | None, out: Tensor, checkpoints: Tensor) -> None:
    """Fill `out`, and `checkpoints` with the state after each chunk."""
    given, initial = _contiguous(given, initial)
    threads = min(thread_count(), len(out))
    scan(threads, Operands(*arrays(*given)), *arrays(initial, out, checkpoints))


def backward(
    given: Operands, initial: Tensor | None, checkpoints: Tensor, d_out: Tensor
) -> list[Tensor]:
    """The gradients, as `operators.selective_scan_backward` gives them."""
    given, initial = _contiguous(given, initial)
    threads = thread_count()
    per_position = [torch.empty_like(tensor) for tensor in given[:5]]
    per_thread = [parameter.new_zeros(threads, *parameter.shape) for parameter in given[5:]]
    d = Operands(*arrays(*per_position, *per_thread))
    unscan(threads, Operands(*arrays(*given)), *arrays(initial, checkpoints, d_out), d)
    d_x, d_gate, d_code, d_B, d_C = per_position
    d_weight, d_bias, d_A, d_D = (sums.sum(0) for sums in per_thread)
    d_BC, d_AD_bias = torch.cat([d_B, d_C], -1), torch.vstack([d_A, d_D, d_bias])
    return [d_x, d_gate, d_code, d_BC, d_weight, d_AD_bias]


def _contiguous(given: Operands, initial: Tensor | None) -> tuple[Operands, Tensor]:
    """As the kernels want them: `x` and the gate in their own dtype, and the rest in float32."""
    small = (tensor.float().contiguous() for tensor in given[2:])
    given = Operands(given.x.contiguous(), given.gate.contiguous(), *small)
    if initial is None:
        return given, given.A.new_zeros(1, *given.A.shape)
    return given, initial.float().contiguous()


@parallel_kernel
def scan(threads: int, given: Any, initial: Any, out: Any, checkpoints: Any) -> None:
    """`forward`, on arrays."""
    on_threads(threads, _forward, (given, initial, out, checkpoints))


@parallel_kernel
def unscan(threads: int, given: Any, initial: Any, checkpoints: Any, d_out: Any, d: Any) -> None:
    """`backward`, on arrays. It adds the parameters' gradients up for each thread apart."""
    on_threads(threads, _backward, (given, initial, checkpoints, d_out, d))


@kernel
def _forward(
    thread: int, threads: int, given: Any, initial: Any, out: Any, checkpoints: Any
) -> None:
    batch, length, channels = out.shape
    tile = scratch(_ROWS, _COLUMNS)
    for b in range(*share(batch, thread, threads)):
        for chunk in range(checkpoints.shape[1]):
            at = (b, slice(chunk * CHUNK, min(length, (chunk + 1) * CHUNK)))
            B, C, gate, gated = given.B[at], given.C[at], given.gate[at], out[at]
            before = checkpoints[b, chunk - 1] if chunk else initial[b % len(initial)]
            for c in range(0, channels, LANES):
                _open_tile(tile, given, at, c)
                for n in range(len(before)):
                    state = _advance(tile, load(given.A[n], c), B, C, n, load(before[n], c), False)
                    store(checkpoints[b, chunk, n], c, state)
                for t in range(len(gate)):
                    lanes.prefetch(gate[t], c + LANES)
                    lanes.prefetch(gated[t], c + LANES)
                    store(gated[t], c, tile[Y, t] * activations.silu_and_slope(load(gate[t], c))[0])


@inline
def _open_tile(tile: Any, given: Any, at: Any, c: int) -> None:
    """Fill the rows up to Y, which starts as the skip connection."""
    x, code = given.x[at], given.step_code[at]
    bias, skip = load(given.step_bias, c), load(given.D, c)
    for t in range(len(x)):
        tile[RAW_STEP, t] = bias
    for r in range(code.shape[1]):
        weight = load(given.step_weight[r], c)
        for t in range(len(x)):
            tile[RAW_STEP, t] += code[t, r] * weight
    for t in range(len(x)):
        lanes.prefetch(x[t], c + LANES)
        tile[X, t] = load(x[t], c)
        tile[STEP, t] = activations.softplus(tile[RAW_STEP, t])
        tile[DRIVE, t] = tile[STEP, t] * tile[X, t]
        tile[Y, t] = skip * tile[X, t]


@inline
def _advance(tile: Any, A: Any, B: Any, C: Any, n: int, state: Any, remember: bool) -> Any:
    """Run one component of the state through the tile, and add what is read from it to Y."""
    rate = A * LOG2_E
    for t in range(len(B)):
        decay = lanes.exp2(tile[STEP, t] * rate)
        if remember:
            tile[DECAY, t], tile[PREVIOUS, t] = decay, state
        state = lanes.multiply_add(decay, state, tile[DRIVE, t] * B[t, n])
        tile[Y, t] += state * C[t, n]
    return state


@kernel
def _backward(
    thread: int, threads: int, given: Any, initial: Any, checkpoints: Any, d_out: Any, d: Any
) -> None:
    batch, length, channels = d_out.shape
    states, rank = len(given.A), len(given.step_weight)
    tile = scratch(_ROWS, _COLUMNS)
    # These are sums over channels. Their lanes are added together once a chunk.
    d_B, d_C, d_code = scratch(states, _COLUMNS), scratch(states, _COLUMNS), scratch(rank, _COLUMNS)
    for b in range(*share(batch, thread, threads)):
        d_states = scratch(channels // LANES + 1, states)
        for chunk in range(checkpoints.shape[1] - 1, -1, -1):
            at = (b, slice(chunk * CHUNK, min(length, (chunk + 1) * CHUNK)))
            B, C = given.B[at], given.C[at]
            before = checkpoints[b, chunk - 1] if chunk else initial[b % len(initial)]
            for c in range(0, channels, LANES):
                _open_tile(tile, given, at, c)
                _through_gate(tile, given.gate[at], d_out[at], c)
                for n in range(states):
                    A = load(given.A[n], c)
                    state = _advance(tile, A, B, C, n, load(before[n], c), True)
                    d_states[c // LANES, n], d_A = _retrace(
                        tile, A, B, C, n, state, d_states[c // LANES, n], d_B, d_C
                    )
                    accumulate(d.A[thread, n], c, d_A)
                _close_tile(tile, given, at, c, d, d_code, thread)
            _drain(d_B, d.B[at])
            _drain(d_C, d.C[at])
            _drain(d_code, d.step_code[at])


@inline
def _through_gate(tile: Any, gate: Any, d_out: Any, c: int) -> None:
    for t in range(len(gate)):
        lanes.prefetch(gate[t], c + LANES)
        lanes.prefetch(d_out[t], c + LANES)
        silu, slope = activations.silu_and_slope(load(gate[t], c))
        d_gated = load(d_out[t], c)
        tile[D_Y, t], tile[D_GATE_PER_Y, t] = d_gated * silu, d_gated * slope
        tile[D_DRIVE, t] = tile[D_STEP, t] = splat(0)


@inline
def _retrace(
    tile: Any, A: Any, B: Any, C: Any, n: int, state: Any, d_state: Any, d_B: Any, d_C: Any
) -> tuple[Any, Any]:
    """Undo `_advance`. Returns the gradients by the state before the tile, and by A."""
    decay, d_A = splat(1), splat(0)
    for position in range(len(B) - 1, -1, -1):
        t = uintp(position)  # Unsigned, or Numba would test every index for being negative.
        d_y = tile[D_Y, t]
        d_state = lanes.multiply_add(decay, d_state, d_y * C[t, n])
        d_C[n, t] += d_y * state
        d_B[n, t] += d_state * tile[DRIVE, t]
        tile[D_DRIVE, t] += d_state * B[t, n]
        decay, state = tile[DECAY, t], tile[PREVIOUS, t]
        d_exponent = d_state * (decay * state)
        tile[D_STEP, t] += d_exponent * A
        d_A += d_exponent * tile[STEP, t]
    return decay * d_state, d_A


@inline
def _close_tile(tile: Any, given: Any, at: Any, c: int, d: Any, d_code: Any, thread: int) -> None:
    """Undo `_open_tile`."""
    code, d_x, d_gate = given.step_code[at], d.x[at], d.gate[at]
    skip, d_skip, d_bias = load(given.D, c), splat(0), splat(0)
    for t in range(len(code)):
        lanes.prefetch(d_x[t], c + LANES)
        lanes.prefetch(d_gate[t], c + LANES)
        store(d_x[t], c, tile[D_DRIVE, t] * tile[STEP, t] + tile[D_Y, t] * skip)
        store(d_gate[t], c, tile[D_GATE_PER_Y, t] * tile[Y, t])
        d_step = tile[D_STEP, t] + tile[D_DRIVE, t] * tile[X, t]
        tile[D_STEP, t] = d_step * activations.sigmoid(tile[RAW_STEP, t])
        d_bias += tile[D_STEP, t]
        d_skip += tile[D_Y, t] * tile[X, t]
    accumulate(d.D[thread], c, d_skip)
    accumulate(d.step_bias[thread], c, d_bias)
    for r in range(code.shape[1]):
        weight, d_weight = load(given.step_weight[r], c), splat(0)
        for t in range(len(code)):
            d_code[r, t] += tile[D_STEP, t] * weight
            d_weight += tile[D_STEP, t] * code[t, r]
        accumulate(d.step_weight[thread, r], c, d_weight)


@inline
def _drain(sums: Any, target: Any) -> None:
    for n in range(len(sums)):
        for t in range(len(target)):
            target[t, n] = lanes.total(sums[n, t])
            sums[n, t] = splat(0)
