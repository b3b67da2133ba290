import pytest
import torch
import torch.nn.functional as F

from pellucid.core.errors import InputError
from pellucid.core.taps import Cache, Edit
from pellucid.layers import MambaMixer, Memory, mamba


@pytest.fixture
def mixer():
    torch.manual_seed(0)
    return MambaMixer(12, d_state=5)


@pytest.fixture
def x():
    return torch.randn(2, 20, 12, generator=torch.Generator().manual_seed(1))


def at(position, change):
    def edit(value):
        edited = value.clone()
        edited[:, position] = change(value[:, position])
        return edited

    return edit


def test_the_defaults_and_initialisation_are_the_papers():
    mixer = MambaMixer(64)
    torch.testing.assert_close(mixer.A, -torch.arange(1.0, 17).expand(128, 16))
    steps = F.softplus(mixer.W_step.bias)
    assert 0.00099 < steps.min() < 0.002 and 0.05 < steps.max() < 0.101
    assert mixer.conv.weight.shape == (128, 1, 4)
    assert mixer.W_step.weight.shape == (128, 4)


@pytest.mark.parametrize("site", ["delta", "B", "state"])
def test_an_edit_in_the_scan_reaches_later_positions_and_no_earlier_one(mixer, x, site):
    changed = mixer(x, tap=Edit(site, at(7, lambda value: value + 1))) - mixer(x)
    moved = changed.abs().amax((0, 2)) > 1e-6
    assert moved.tolist() == [False] * 7 + [True] * 13


def test_an_edit_of_c_changes_its_own_position_alone(mixer, x):
    changed = mixer(x, tap=Edit("C", at(7, lambda value: value + 1))) - mixer(x)
    assert (changed.abs().amax((0, 2)) > 1e-6).nonzero().tolist() == [[7]]


@torch.no_grad()
def test_setting_the_state_is_going_on_from_that_state(mixer, x):
    state, memory = torch.randn(2, 24, 5), Memory()
    mixer(x[:, :8], memory=memory)
    memory.kept[mixer] = (memory.kept[mixer][0], state.mT)
    edited = mixer(x, tap=Edit("state", at(7, lambda _: state)))
    torch.testing.assert_close(edited[:, 8:], mixer(x[:, 8:], memory=memory))


def test_replacing_every_state_holds_each_at_its_new_value(mixer, x):
    cache = Cache("y", "post_conv")
    mixer(x, tap=Edit("state", torch.zeros_like) + cache)
    torch.testing.assert_close(cache["y"], cache["post_conv"] * mixer.D)


def test_a_states_gradient_includes_its_effect_on_later_positions(mixer, x):
    mixer, x, cache = mixer.double(), x.double(), Cache("state")
    plain = mixer(x, tap=cache)[:, -1].sum()
    (gradient,) = torch.autograd.grad(plain, cache["state"])
    nudged = mixer(x, tap=Edit("state", at(7, lambda state: state + 1)))[:, -1].sum()
    assert abs(nudged - plain) > 1e-3
    torch.testing.assert_close(gradient[:, 7].sum(), nudged - plain)  # Exact: it is linear.


@pytest.mark.parametrize("shape", [(0, 5, 12), (1, 1, 12), (2, 0, 12)])
def test_the_smallest_inputs(mixer, shape):
    x = torch.randn(shape, requires_grad=True)
    mixer(x).sum().backward()
    assert x.grad.shape == shape


def test_what_is_kept_for_the_backward_pass_is_far_smaller_than_the_states():
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        MambaMixer(64)(torch.randn(4, 256, 64))
    assert sum(saved.values()) < 0.4 * (4 * 256 * 128 * 16 * 4)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((1, 1, 1), {}), ((3, 70, 75), {"d_conv": 40}), ((5, 33, 16), {"d_state": 3, "d_conv": 1})],
)
def test_training_in_one_piece_matches_the_layers_in_float64(shape, options, threads, monkeypatch):
    monkeypatch.setattr(mamba, "_HAS_AVX512", True)  # Elsewhere it is slower, but as right.
    monkeypatch.setattr("pellucid.layers.scan.cpu_mixer.thread_count", lambda: threads)
    torch.manual_seed(0)
    mixer, x = MambaMixer(shape[-1], **options), torch.randn(shape[::-1]).permute(2, 1, 0)

    def results(x):
        out = mixer(x.requires_grad_())
        return out, *torch.autograd.grad(out.sin().sum(), [x, *mixer.parameters()])

    got = results(x)
    assert got[0].grad_fn.name() == "MixerBackward"
    mixer.double()
    for a, b in zip(got, results(x.double()), strict=True):
        torch.testing.assert_close(a.double(), b, rtol=0, atol=2e-5 * b.abs().max().item())


def test_torch_compile_sees_one_graph(mixer, x):
    compiled = torch.compile(mixer, fullgraph=True, backend="aot_eager")
    close = (torch.autograd.grad(m(x).sin().sum(), mixer.parameters()) for m in (compiled, mixer))
    torch.testing.assert_close(*close)


@pytest.mark.parametrize("gradients", [False, True])
def test_each_link_of_a_tap_sees_what_the_earlier_ones_led_to(mixer, x, gradients):
    clean, edited, restored = Cache("*state", "*y"), Cache("*state"), Cache("*y")
    zero = Edit("ssm.state", at(3, torch.zeros_like))
    with torch.set_grad_enabled(gradients):
        mixer(x, tap=clean.scope("ssm"))
        restore = Edit("ssm.state", at(5, lambda _: clean["ssm.state"][:, 5]))
        mixer(x, tap=(zero + edited + restore + restored).scope("ssm"))
    moved = (edited["ssm.state"] - clean["ssm.state"]).abs().amax((0, 2, 3)) > 0
    assert moved.tolist() == [False] * 3 + [True] * 17
    moved = (restored["ssm.y"] - clean["ssm.y"]).abs().amax((0, 2)) > 0
    assert moved.nonzero().tolist() == [[3], [4]]


def test_the_gradient_through_two_edits_of_the_state_is_right(mixer, x):
    tap = Edit("state", at(1, lambda state: 2 * state)) + Cache() + Edit("state", at(3, torch.sin))
    mixer, x = mixer.double(), x[:1, :5].double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: mixer(x, tap=tap), x, fast_mode=True)


@pytest.mark.parametrize("training", [False, True])
def test_a_second_derivative_needs_float64(mixer, x, training):
    mixer, x = mixer.train(training), x[:1, :3]
    with pytest.raises(InputError, match=r"model\.double\(\)"):
        torch.autograd.functional.hessian(lambda x: (x + mixer(x)).square().sum(), x)
    assert torch.autograd.gradgradcheck(mixer.double(), x.double().requires_grad_(), fast_mode=True)


def test_training_honours_hooks_and_forward_derivatives(mixer, x, monkeypatch):
    monkeypatch.setattr(mamba, "_HAS_AVX512", True)
    in_training, in_use = (torch.func.jvp(mixer.train(on), (x,), (x,)) for on in (True, False))
    torch.testing.assert_close(in_training, in_use)
    mixer.W_gate.register_forward_hook(lambda _, __, gate: 0 * gate)
    assert not mixer.train()(x).any()


def test_an_input_without_a_batch_is_refused(mixer, x):
    with pytest.raises(InputError, match=r"x\[None\]"):
        mixer(x[0])


def test_a_forward_mode_derivative_is_not_lost(mixer, x):
    got = torch.func.jvp(mixer.eval(), (x,), (x.cos(),))[1]
    expected = torch.autograd.functional.jvp(mixer.double(), x.double(), x.cos().double())[1]
    torch.testing.assert_close(got, expected.float())
