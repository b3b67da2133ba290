"""PyTorch's exporter, compiler and forward mode work on a stack, and give its own values."""

import importlib

import pytest
import torch
from torch.testing import assert_close

from pellucid.models.stack import Stack, StackSettings

GATED = {"norm": "rms", "d_mlp": 8, "activation": "swiglu", "kv_heads": 2}
KINDS = {
    "gpt": {"d_mlp": 8, "norm": "layer", "bias": True, "saturating": True, "position_period": 2},
    "llama": GATED | {"positions": "rotary"},
    "jamba": GATED | {"layers": 2, "mixers": "mamba,attention", "experts": 3, "expert_period": 2},
}
BATCH = {0: torch.export.Dim("batch", max=100_000)}


def stack(kind):
    torch.manual_seed(0)
    return Stack(StackSettings.parse(KINDS[kind] | {"embed_std": 1}), 10, 16).eval()


def tokens(batch, length):
    return torch.randint(10, (batch, length), generator=torch.Generator().manual_seed(batch))


@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_graph_takes_any_batch_and_length(kind, monkeypatch):
    # As on a processor with AVX-512, where a product's size picks its kernel.
    linear = importlib.import_module("pellucid.layers.linear")
    monkeypatch.setattr(linear, "_CONVOLUTION_IS_FASTER", True)
    model, free = stack(kind), BATCH | {1: torch.export.Dim("length", max=16)}
    graph = torch.export.export(model, (tokens(3, 9),), dynamic_shapes=(free,)).module()
    for other in (tokens(1, 16), tokens(50, 2)):
        assert_close(graph(other), model(other))


def test_a_gru_is_exported_for_any_batch():
    model = Stack(StackSettings(mixers=("gru",)), 10, 16).eval()
    graph = torch.export.export(model, (tokens(3, 4),), dynamic_shapes=(BATCH,)).module()
    assert_close(graph(tokens(5, 4)), model(tokens(5, 4)))


@pytest.mark.parametrize("kind", ["gpt", "jamba"])
def test_the_compiler_sees_one_graph(kind):
    model = stack(kind)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(tokens(3, 9)), model(tokens(3, 9)))


def test_onnx_runtime_gives_the_same_logits():
    runtime = pytest.importorskip("onnxruntime")
    model = stack("jamba")
    program = torch.onnx.export(model, (tokens(3, 2),), dynamic_shapes=(BATCH,), verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    (logits,) = session.run(None, {"tokens": tokens(5, 2).numpy()})
    assert_close(torch.from_numpy(logits), model(tokens(5, 2)))


@pytest.mark.parametrize("kind", KINDS)
def test_forward_mode_agrees_with_a_finite_difference(kind):
    model, step = stack(kind), 1e-6
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    towards = {name: torch.randn_like(weight) for name, weight in weights.items()}

    def logits(weights):
        return torch.func.functional_call(model, weights, (tokens(3, 9),))

    def moved(by):
        return logits({x: weights[x].double() + by * towards[x].double() for x in weights})

    expected = (moved(step) - moved(-step)) / (2 * step)
    got = torch.func.jvp(logits, (weights,), (towards,))[1]
    assert_close(got.double(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_jacobian_is_the_same_in_both_modes(kind):
    block, x = stack(kind).blocks[-1], torch.randn(1, 2, 64)
    assert_close(torch.func.jacfwd(block)(x), torch.autograd.functional.jacobian(block, x))
