"""The selective scan in Triton. `gpu` says how the programs share the work.

A program keeps its states in registers, as a tile `(STATES, BLOCK)`. Indices: b sequence,
t position, c channel, n state. `A_n` is the stride of A along n, and so on; tensors with no
strides are contiguous. `d_name` is the gradient of the loss by `name`.

The recurrence is linear, so a segment turns any state `s` into `exp(elapsed * A) * s + added`.
Its summary is `(states + 1, channels)`: `added`, which is where a state of zero ends, and then
`elapsed`, the sum of its steps. The state's gradient crosses it backwards in the same way.
"""
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl


@triton.jit
def summarise_forward(
    xs, raw_steps, As, A_n, A_c, Bs, B_b, B_t, B_n, summaries, length, channels, states, span,
    STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Summarise every segment but the last."""
    b, c, n, _, c_ok, n_ok, nc_ok = _indices(channels, states, STATES, BLOCK)
    A = _load(As + n[:, None] * A_n + c[None, :] * A_c, nc_ok)
    state, elapsed = tl.zeros_like(A), tl.zeros([BLOCK], tl.float32)
    start = tl.program_id(2) * span
    for t in range(start, start + span):
        tc = (b * length + t) * channels + c
        step = _softplus(_load(raw_steps + tc, c_ok))
        B = _load(Bs + b * B_b + t * B_t + n * B_n, n_ok)
        state = _advance(state, A, _load(xs + tc, c_ok), step, B)
        elapsed += step
    _store_summary(summaries, state, elapsed, channels, states, STATES, BLOCK)


@triton.jit
def summarise_backward(
    d_outs, gates, raw_steps, As, A_n, A_c, Cs, C_b, C_t, C_n, summaries,
    length, channels, states, span, STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Summarise, for the state's gradient, every segment but the first. The last comes first."""
    b, c, n, _, c_ok, n_ok, nc_ok = _indices(channels, states, STATES, BLOCK)
    A = _load(As + n[:, None] * A_n + c[None, :] * A_c, nc_ok)
    d_state, elapsed = tl.zeros_like(A), tl.zeros([BLOCK], tl.float32)
    start = (tl.num_programs(2) - tl.program_id(2)) * span
    stop = tl.minimum(length, start + span)
    for undone in range(stop - start):
        t = stop - 1 - undone
        tc = (b * length + t) * channels + c
        step, gate = _softplus(_load(raw_steps + tc, c_ok)), _load(gates + tc, c_ok)
        d_y = _load(d_outs + tc, c_ok) * gate * tl.sigmoid(gate)
        C = _load(Cs + b * C_b + t * C_t + n * C_n, n_ok)
        d_state = tl.exp(step[None, :] * A) * (d_state + d_y[None, :] * C[:, None])
        elapsed += step
    _store_summary(summaries, d_state, elapsed, channels, states, STATES, BLOCK)


@triton.jit
def forward(
    xs, gates, raw_steps, As, A_n, A_c, Bs, B_b, B_t, B_n, Cs, C_b, C_t, C_n, Ds,
    initial, summaries, checkpoints, outs, length, channels, states, span,
    STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    b, c, n, nc, c_ok, n_ok, nc_ok = _indices(channels, states, STATES, BLOCK)
    A, D = _load(As + n[:, None] * A_n + c[None, :] * A_c, nc_ok), _load(Ds + c, c_ok)
    segment, size, chunks = tl.program_id(2), states * channels, tl.cdiv(length, CHUNK)
    state = _first_state(initial, b * size + nc, nc_ok)
    if summaries is not None:
        state = _cross(state, A, summaries, segment, channels, states, STATES, BLOCK)
    for start in range(segment * span, tl.minimum(length, (segment + 1) * span), CHUNK):
        for t in range(start, tl.minimum(length, start + CHUNK)):
            tc = (b * length + t) * channels + c
            x, gate = _load(xs + tc, c_ok), _load(gates + tc, c_ok)
            B = _load(Bs + b * B_b + t * B_t + n * B_n, n_ok)
            C = _load(Cs + b * C_b + t * C_t + n * C_n, n_ok)
            state = _advance(state, A, x, _softplus(_load(raw_steps + tc, c_ok)), B)
            y = tl.sum(state * C[:, None], 0) + D * x
            tl.store(outs + tc, y * gate * tl.sigmoid(gate), c_ok)
        tl.store(checkpoints + (b * chunks + start // CHUNK) * size + nc, state, nc_ok)


@triton.jit
def backward(
    xs, gates, raw_steps, As, A_n, A_c, Bs, B_b, B_t, B_n, Cs, C_b, C_t, C_n, Ds,
    initial, summaries, checkpoints, history, d_outs, d_xs, d_gates, d_raw_steps, d_BCs, d_AD_bias,
    length, channels, states, span, STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    b, c, n, nc, c_ok, n_ok, nc_ok = _indices(channels, states, STATES, BLOCK)
    A, D = _load(As + n[:, None] * A_n + c[None, :] * A_c, nc_ok), _load(Ds + c, c_ok)
    segment, size, chunks = tl.program_id(2), states * channels, tl.cdiv(length, CHUNK)
    d_state, d_A = tl.zeros_like(A), tl.zeros_like(A)
    d_D, d_bias = tl.zeros_like(D), tl.zeros_like(D)
    if summaries is not None:
        later = tl.num_programs(2) - 1 - segment
        d_state = _cross(d_state, A, summaries, later, channels, states, STATES, BLOCK)

    # This program's own parts of what programs share.
    piece = b * tl.num_programs(2) + segment
    history += piece * tl.minimum(length, CHUNK) * size
    d_AD_bias += piece * (size + 2 * channels)
    d_BCs += (b * tl.num_programs(1) + tl.program_id(1)) * length * 2 * states

    first, stop = segment * span // CHUNK, tl.minimum(chunks, (segment + 1) * span // CHUNK)
    for done in range(stop - first):
        chunk = stop - 1 - done
        start, count = chunk * CHUNK, tl.minimum(CHUNK, length - chunk * CHUNK)
        if chunk > 0:
            state = _load(checkpoints + (b * chunks + chunk - 1) * size + nc, nc_ok)
        else:
            state = _first_state(initial, b * size + nc, nc_ok)
        # Scan the chunk again, to keep the state before each of its positions.
        for t in range(start, start + count):
            tl.store(history + (t - start) * size + nc, state, nc_ok)
            tc = (b * length + t) * channels + c
            B = _load(Bs + b * B_b + t * B_t + n * B_n, n_ok)
            step = _softplus(_load(raw_steps + tc, c_ok))
            state = _advance(state, A, _load(xs + tc, c_ok), step, B)
        tl.debug_barrier()
        for undone in range(count):
            t = start + count - 1 - undone
            tc = (b * length + t) * channels + c
            x, gate = _load(xs + tc, c_ok), _load(gates + tc, c_ok)
            B = _load(Bs + b * B_b + t * B_t + n * B_n, n_ok)[:, None]
            C = _load(Cs + b * C_b + t * C_t + n * C_n, n_ok)[:, None]
            raw_step, d_out = _load(raw_steps + tc, c_ok), _load(d_outs + tc, c_ok)
            step, opening = _softplus(raw_step), tl.sigmoid(gate)

            # Back through the gate and the reading, to the state and what drove it.
            y, d_y = tl.sum(state * C, 0) + D * x, d_out * gate * opening
            tl.store(d_gates + tc, d_out * y * opening * (1 + gate * (1 - opening)), c_ok)
            d_state += d_y[None, :] * C
            d_Bs = d_BCs + t * 2 * states + n
            tl.store(d_Bs, tl.sum(d_state * (step * x)[None, :], 1), n_ok)
            tl.store(d_Bs + states, tl.sum(state * d_y[None, :], 1), n_ok)  # That by C.
            d_drive = tl.sum(d_state * B, 0)

            # Back through the decay, to the state before.
            state = _load(history + (t - start) * size + nc, nc_ok)
            d_state *= tl.exp(step[None, :] * A)
            d_raw_step = (tl.sum(d_state * state * A, 0) + d_drive * x) * tl.sigmoid(raw_step)
            tl.store(d_raw_steps + tc, d_raw_step, c_ok)
            tl.store(d_xs + tc, d_drive * step + d_y * D, c_ok)
            d_A += d_state * state * step[None, :]
            d_D += d_y * x
            d_bias += d_raw_step
        tl.debug_barrier()
    tl.store(d_AD_bias + nc, d_A, nc_ok)
    tl.store(d_AD_bias + size + c, d_D, c_ok)
    tl.store(d_AD_bias + size + channels + c, d_bias, c_ok)


@triton.jit
def _indices(channels, states, STATES: tl.constexpr, BLOCK: tl.constexpr):
    """This program's sequence, channels, states and pairs of them, and which of those exist."""
    b = tl.program_id(0).to(tl.int64)
    c, n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATES)
    c_ok, n_ok = c < channels, n < states
    return b, c, n, n[:, None] * channels + c[None, :], c_ok, n_ok, n_ok[:, None] & c_ok[None, :]


@triton.jit
def _store_summary(
    summaries, added, elapsed, channels, states, STATES: tl.constexpr, BLOCK: tl.constexpr
):
    b, c, _, nc, c_ok, _, nc_ok = _indices(channels, states, STATES, BLOCK)
    summary = summaries + (b * tl.num_programs(2) + tl.program_id(2)) * (states + 1) * channels
    tl.store(summary + nc, added, nc_ok)
    tl.store(summary + states * channels + c, elapsed, c_ok)


@triton.jit
def _cross(state, A, summaries, count, channels, states, STATES: tl.constexpr, BLOCK: tl.constexpr):
    """Carry a state, or its gradient, across this sequence's first `count` summaries."""
    b, c, _, nc, c_ok, _, nc_ok = _indices(channels, states, STATES, BLOCK)
    for crossed in range(count):
        summary = summaries + (b * (tl.num_programs(2) - 1) + crossed) * (states + 1) * channels
        elapsed = _load(summary + states * channels + c, c_ok)
        state = tl.exp(elapsed[None, :] * A) * state + _load(summary + nc, nc_ok)
    return state


@triton.jit
def _first_state(initial, offsets, mask):
    return (
        tl.zeros(offsets.shape, tl.float32) if initial is None else _load(initial + offsets, mask)
    )


@triton.jit
def _advance(state, A, x, step, B):
    return tl.exp(step[None, :] * A) * state + (step * x)[None, :] * B[:, None]


@triton.jit
def _softplus(x):
    tail = tl.exp(-tl.abs(x))
    # 1 + tail would round a small tail away, so that case takes the logarithm's series.
    series = tail * (1 - tail * (1 / 2 - tail * (1 / 3 - tail / 4)))
    return tl.maximum(x, 0.0) + tl.where(tail < 0.03, series, tl.log(1 + tail))


@triton.jit
def _load(address, mask):
    return tl.load(address, mask, other=0.0).to(tl.float32)
