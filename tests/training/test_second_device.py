"""Work on a device that is not the CPU, with no GPU at hand.

PyTorch's lazy device computes on the CPU, but like a GPU it refuses to mix with CPU tensors or
to become NumPy arrays. Here it also refuses float64, as a Mac's GPU does.
"""

import copy
import importlib
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode

import pellucid
from pellucid import interp
from pellucid.analysis.variables import search
from pellucid.interp import subspaces


class NoFloat64(TorchFunctionMode):
    made = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor) and result.device.type == "lazy":
            assert result.dtype != torch.float64
            self.made += 1
        return result


@pytest.fixture(scope="module")
def backend():
    importlib.import_module("torch._lazy.ts_backend").init()


@pytest.fixture
def device(backend, monkeypatch):
    def pick(name):
        return torch.device("lazy" if name == "mps" else name)

    for command in ("evaluate", "probe"):
        monkeypatch.setattr(importlib.import_module(f"pellucid.api.{command}"), "pick_device", pick)
    # The lazy device has no inference mode, though GPUs have.
    monkeypatch.setattr(torch, "inference_mode", lambda mode=True: torch.no_grad())
    with NoFloat64() as watch:
        yield "lazy"
    assert watch.made


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max-2digit-one-layer", {"examples": 200}),
        ("othello-transformer", {"games": 4}),
    ],
)
def test_eval_gives_the_scores_of_the_cpu(device, name, options):
    here, there = (pellucid.evaluate(f"zoo:{name}", device=d, **options) for d in ("cpu", "mps"))
    assert there.metrics == pytest.approx(here.metrics, abs=1e-4)


def width(model):
    return model.settings.d_model


SEVEN = interp.logit_difference(7, 5)
TOOLS = {
    "mean_activations": lambda model, x, y: interp.mean_activations(model, x, "z")["z"].values,
    "cache": lambda model, x, y: interp.cache(model, x, "z")["z"].values,
    "attribution_patch": lambda model, x, y: (
        interp.attribution_patch(model, y, "z", SEVEN, source=x).values
    ),
    "path_patch": lambda model, x, y: (
        interp.path_patch(model, y, "0.attn.k", SEVEN, source=x).values
    ),
    "attribute_logits": lambda model, x, y: interp.attribute_logits(model, x, SEVEN).values,
    "find_circuit": lambda model, x, y: torch.tensor(
        interp.find_circuit(model, torch.cat([x, y])).kept
    ),
    "patch": lambda model, x, y: interp.patch(model, y, "z", SEVEN, source=x).values,
    "logit_lens": lambda model, x, y: interp.logit_lens(model, x).values,
    "ablate": lambda model, x, y: interp.ablate(model, "z", "mean", reference=y, head=0)(x),
    "resample": lambda model, x, y: interp.ablate(model, "z", "resample", reference=y)(x),
    "steer": lambda model, x, y: interp.steer(model, "resid_post", torch.ones(width(model)))(x),
    "replace": lambda model, x, y: interp.replace(
        model, "z", interp.cache(model, y, "z")["blocks.0.attn.z"]
    )(x),
    "top_inputs": lambda model, x, y: torch.tensor(
        interp.top_inputs(model, torch.cat([x, y]), "logits", token=7).values
    ),
    "qk_circuit": lambda model, x, y: interp.qk_circuit(model, 0).values,
    "ov_circuit": lambda model, x, y: interp.ov_circuit(model, 0).values,
    "score_edges": lambda model, x, y: torch.tensor(
        [edge.score for edge in interp.score_edges(model, x, y, SEVEN)]
    ),
    "find_edges": lambda model, x, y: interp.find_edges(model, x, y, SEVEN)(x),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_follows_its_model_to_the_device(device, tool):
    run = pellucid.load("zoo:max-1digit")
    prompts = [run.task.encode(lists) for lists in ([[3, 7, 2, 5, 1]], [[3, 4, 2, 5, 1]])]
    here = TOOLS[tool](run.model, *prompts)
    there = TOOLS[tool](copy.deepcopy(run.model).to(device), *prompts)
    torch.testing.assert_close(there.cpu(), here, atol=1e-4, rtol=1e-4)


def test_tools_for_several_layers_follow_the_model(device, tmp_path):
    """Not with Mamba, whose `split` the lazy device gets wrong."""
    settings = {"model.layers": 2, "model.mixers": "gru,attention", "model.d_model": 16}
    run = pellucid.load(pellucid.train("max-1digit", out=tmp_path, steps=0, settings=settings))
    x, y = (run.task.encode([numbers]) for numbers in ([3, 7, 2, 5, 1], [3, 4, 2, 5, 1]))
    for tool in (
        lambda one: interp.implicit_attention(one, x, 0),
        lambda one: interp.patch(one, y, "resid_pre", SEVEN, source=x, over="position"),
    ):
        here, there = tool(run), tool(moved(run, device))
        torch.testing.assert_close(there.values.cpu(), here.values, atol=1e-4, rtol=1e-4)


def moved(run, device):
    return replace(run, model=copy.deepcopy(run.model).to(device))


@pytest.fixture(scope="module")
def lists():
    """A run, some of its prompts, and the largest number in each."""
    run = pellucid.load("zoo:max-1digit")
    numbers = torch.randint(10, (48, 5), generator=torch.Generator().manual_seed(0))
    return run, run.task.encode(numbers.tolist()), numbers.amax(1)


def test_a_probe_and_its_control_follow_the_model(device, lists):
    run, prompts, largest = lists
    here, there = (
        interp.probe(one, prompts, largest > 7, position=-1) for one in (run, moved(run, device))
    )
    assert repr(there) == repr(here)


def test_a_subspace_and_its_controls_follow_the_model(device, lists):
    run, prompts, largest = lists
    swaps = (prompts, prompts.flip(0), largest.flip(0), "0.resid_post")
    here, there = (
        interp.find_subspace(one, *swaps, rank=2, steps=2, position=-1)
        for one in (run, moved(run, device))
    )
    assert repr(there) == repr(here)
    overlap = (there.basis.cpu().T @ here.basis).det().abs()
    assert float(overlap) == pytest.approx(1, abs=1e-3)


def test_probe_reads_the_board_as_on_the_cpu(device, tmp_path, cli):
    small = {"model.layers": 1, "model.d_model": 16, "task.context": 8, "task.test_games": 4}
    pellucid.train("othello", out=tmp_path, steps=0, settings=small)
    here, there = (
        cli("probe", tmp_path, "--games", 20, "--device", name, "--json").json
        for name in ("cpu", "mps")
    )
    for layer in (lambda found: found["layers"][0], lambda found: found["untrained"]):
        assert layer(there) == pytest.approx(layer(here), abs=0.01)


@pellucid.task(inputs={"a": range(12), "b": range(12)}, answer=range(3), layout="a b answer")
def large_ones(a, b):
    return pellucid.variable("large", a >= 6) + (b >= 6)


def test_probe_finds_a_variable_as_on_the_cpu(device, tmp_path, monkeypatch):
    monkeypatch.setattr(subspaces, "STEPS", 2)  # Each step is slow on the lazy device.
    monkeypatch.setattr(search, "_COMMAND", replace(search._COMMAND, last_steps=0))
    small = {"model.layers": 1, "model.d_model": 16}
    run = pellucid.load(pellucid.train(large_ones, out=tmp_path, steps=0, settings=small))
    here, there = (pellucid.probe(run, device=name, places=1) for name in ("cpu", "mps"))
    assert there.metrics == pytest.approx(here.metrics, abs=0.05)
    assert all(weight.is_cpu for weight in run.model.parameters())


def test_a_missing_mac_gpu_is_named(cli, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert cli("eval", "zoo:max-1digit", "--device", "mps").refused("finds no device 'mps'")
