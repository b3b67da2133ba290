import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pellucid.layers.scan import Operands, causal_conv, operators, reference, selective_scan


def operands(batch, length, channels, states, rank=3, step=-2.0):
    torch.manual_seed(length * channels)
    sequences = (torch.randn(batch, length, n) for n in (channels, channels, rank, states, states))
    return Operands(
        *sequences,
        step_weight=torch.randn(rank, channels) / rank,
        step_bias=torch.randn(channels) + step,
        A=-torch.randn(states, channels).exp(),
        D=torch.randn(channels),
    )


def output_and_gradients(function, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*inputs)
    d_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
    return out, *torch.autograd.grad(out, inputs, d_out.to(out.dtype))


def assert_matches_float64(fast, slow, inputs, tolerance=2e-5):
    got = output_and_gradients(fast, inputs)
    expected = output_and_gradients(slow, [tensor.double() for tensor in inputs])
    for a, b in zip(got, expected, strict=True):
        allowed = tolerance * b.abs().max().item() + torch.finfo(torch.float32).tiny
        torch.testing.assert_close(a.double(), b, rtol=0, atol=allowed)


def check_scan(inputs, tolerance=2e-5, initial=None):
    assert_matches_float64(
        lambda *args: operators.selective_scan(*args, initial)[0],
        lambda *args: reference.selective_scan(Operands(*args), initial)[0],
        inputs,
        tolerance,
    )


def check_continuation(whole, cut):
    expected, last = reference.selective_scan(whole)
    state, pieces = None, []
    for part in (slice(cut), slice(cut, None)):
        out, checkpoints = operators.selective_scan(
            *(tensor[:, part] for tensor in whole[:5]), *whole[5:], state
        )
        state = checkpoints[:, -1]
        pieces.append(out)
    torch.testing.assert_close(torch.cat(pieces, 1), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(state, last, rtol=1e-4, atol=1e-4)


def test_the_reference_is_the_closed_form_sum_over_earlier_positions():
    s = Operands(*(tensor.double() for tensor in operands(2, 9, 5, 3)))
    delta = (s.step_code @ s.step_weight + s.step_bias).exp().log1p()
    elapsed = delta.cumsum(1)[:, :, None] - delta.cumsum(1)[:, None]
    decay = (elapsed[:, :, :, None] * s.A).exp() * torch.ones(9, 9).tril()[:, :, None, None]
    y = torch.einsum("bqn,bqknc,bkn,bkc->bqc", s.C, decay, s.B, delta * s.x) + s.D * s.x
    torch.testing.assert_close(reference.selective_scan(s)[0], y * s.gate * s.gate.sigmoid())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(1, 100), st.integers(2, 50), st.integers(1, 17))
def test_the_kernel_matches_the_reference_at_any_shape(batch, length, channels, states):
    check_scan(operands(batch, length, channels, states))


@pytest.mark.parametrize("length", [1, 31, 32, 33, 59, 1000])
def test_the_kernel_matches_the_reference_around_chunk_boundaries(length):
    check_scan(operands(2, length, 32, 16))


@pytest.mark.parametrize("step", [-40.0, -12.0, 8.0, 200.0, 1e6])
def test_very_small_and_very_large_steps(step):
    inputs = operands(2, 70, 16, 4, step=step)
    # Without the skip connection, a tiny step's error is not hidden beside larger terms.
    check_scan(inputs._replace(A=inputs.A / max(1, step), D=inputs.D * 0), tolerance=1e-4)


def test_a_huge_step_forgets_everything():
    inputs = operands(2, 40, 16, 4, step=1e6)
    check_scan(inputs)
    changed = inputs._replace(x=inputs.x * (torch.arange(40) > 0)[:, None])
    assert torch.equal(selective_scan(inputs)[0][:, 1:], selective_scan(changed)[0][:, 1:])


def test_strided_inputs():
    inputs = [torch.stack([t, t + 1], -1)[..., 0] for t in operands(3, 37, 24, 5)]
    inputs[1] = inputs[1][:1].expand(3, -1, -1)
    inputs[3] = inputs[3].mT.contiguous().mT
    assert not any(tensor.is_contiguous() for tensor in inputs)
    check_scan(inputs)


def test_the_kernel_goes_on_from_a_state():
    check_continuation(operands(3, 80, 20, 4), cut=35)


def test_a_nan_reaches_later_positions_of_its_channel_and_nothing_else():
    inputs = operands(1, 40, 20, 4)
    inputs.x[0, 7, 18] = torch.nan
    expected = torch.zeros(1, 40, 20, dtype=torch.bool)
    expected[0, 7:, 18] = True
    assert torch.equal(selective_scan(inputs)[0].isnan(), expected)


def test_mismatched_shapes_are_refused_before_the_kernel_runs():
    inputs = operands(2, 5, 16, 4)
    with pytest.raises(ValueError, match="shapes"):
        selective_scan(inputs._replace(B=inputs.B[:1]))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 50), st.integers(1, 6))
def test_the_convolution_matches_pytorch(batch, length, channels, width):
    torch.manual_seed(0)
    x = torch.randn(batch, channels, length).mT
    inputs = (x, torch.randn(width, channels), torch.randn(channels))
    assert_matches_float64(causal_conv, reference.causal_conv, inputs)


def test_bfloat16():
    inputs = operands(2, 59, 24, 4)
    check_scan([*(tensor.bfloat16() for tensor in inputs[:5]), *inputs[5:]], tolerance=2e-2)
    conv = (inputs.x.bfloat16(), inputs.A, inputs.D)
    assert_matches_float64(causal_conv, reference.causal_conv, conv, tolerance=2e-2)


def test_the_operators_are_registered_as_pytorch_requires():
    inputs = [tensor.requires_grad_() for tensor in operands(2, 40, 16, 4)]
    torch.library.opcheck(operators.selective_scan, (*inputs, None))
    torch.library.opcheck(operators.causal_conv, (inputs[0], inputs[7], inputs[8]))
