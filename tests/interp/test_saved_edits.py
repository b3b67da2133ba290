import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

import pellucid
from pellucid import interp
from pellucid.core.errors import InputError


@pytest.fixture
def edited(gpt, prompts, others):
    """With an edit of every kind that is data."""
    model = interp.ablate(gpt, "0.attn.z", head=np.int64(1), position=slice(2, None))
    model = interp.ablate(model, "mlp_out", "mean", reference=others, position=[0, -1])
    model = interp.ablate(model, "1.attn.v", "resample", reference=others, seed=3, head=0)
    model = interp.ablate(model, "2.attn.q", others, head=torch.tensor([0, 2]))
    model = interp.steer(model, "1.resid_pre", torch.randn(16), position=3)
    return interp.replace(model, "2.attn.k", interp.cache(gpt, others, "2.attn.k")["2.attn.k"])


def test_every_way_to_keep_an_edited_model_keeps_its_logits(edited, gpt, prompts, tmp_path):
    expected = edited(prompts)
    edited.save(tmp_path / "edited")
    torch.save(edited, pickled := io.BytesIO())
    copies = [
        pellucid.load_edited(tmp_path / "edited"),
        torch.load(io.BytesIO(pickled.getvalue()), weights_only=False),
        copy.deepcopy(edited),
    ]
    assert not torch.allclose(gpt(prompts), expected)
    gpt.unembed.weight.data.zero_()
    assert all(torch.equal(one(prompts), expected) for one in copies)
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".safetensors"}


def test_a_saved_circuit_knows_its_task(cli, tmp_path):
    run, folder = pellucid.load("zoo:max-1digit"), tmp_path / "circuit"
    solved = run.task.solved(np.random.default_rng(0).integers(10, size=(200, 5)))[0]
    circuit = interp.find_circuit(run, solved, keep=0.7, last=2)
    circuit.model.save(folder)
    expected = pellucid.evaluate(circuit, examples=300).metrics
    assert 0.5 < expected["accuracy"] < 1
    assert cli("eval", folder, "--examples", 300, "--json").json["metrics"] == expected
    assert pellucid.load_edited(folder).vocabulary == run.task.vocabulary
    assert cli("explain", folder).refused("edited model", "load_edited")


def test_edits_to_a_module_need_that_module_again(prompts, tmp_path):
    def build():
        return nn.Sequential(nn.Embedding(11, 4), nn.Linear(4, 11))

    edited = interp.ablate(build(), "0", "mean", reference=prompts, neuron=1)
    edited.save(tmp_path)
    with pytest.raises(InputError, match="model=module"):
        pellucid.load_edited(tmp_path)
    assert torch.equal(pellucid.load_edited(tmp_path, model=build())(prompts), edited(prompts))


def test_what_cannot_be_kept_is_refused_and_leaves_nothing(edited, gpt, tmp_path):
    coded, out = interp.replace(gpt, "z", lambda z: -z), tmp_path / "out"
    (tmp_path / "notes.txt").write_text("mine")
    calls = {
        "never saved": lambda: coded.save(out),
        "cannot be pickled": lambda: torch.save(coded, io.BytesIO()),
        "not empty": lambda: edited.save(tmp_path),
        "takes a run": lambda: pellucid.export(edited, "transformer-lens", out),
        "has no edits": lambda: pellucid.load_edited(tmp_path),
    }
    for words, call in calls.items():
        with pytest.raises(InputError, match=words):
            call()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    assert len(copy.deepcopy(coded).changes) == 1
