"""Work on a device that is not the CPU, with no GPU at hand.

PyTorch's lazy device computes on the CPU, but like a GPU it refuses to mix with CPU tensors or
to become NumPy arrays. Here it also refuses float64, as a Mac's GPU does.
"""

import copy
import importlib

import pytest
import torch
from torch.overrides import TorchFunctionMode

import pellucid
from pellucid import interp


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

    for command in ("evaluate",):
        monkeypatch.setattr(importlib.import_module(f"pellucid.api.{command}"), "pick_device", pick)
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
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_follows_its_model_to_the_device(device, tool):
    run = pellucid.load("zoo:max-1digit")
    prompts = [run.task.encode(lists) for lists in ([[3, 7, 2, 5, 1]], [[3, 4, 2, 5, 1]])]
    here = TOOLS[tool](run.model, *prompts)
    there = TOOLS[tool](copy.deepcopy(run.model).to(device), *prompts)
    torch.testing.assert_close(there.cpu(), here, atol=1e-4, rtol=1e-4)


def test_a_missing_mac_gpu_is_named(cli, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert cli("eval", "zoo:max-1digit", "--device", "mps").refused("finds no device 'mps'")
