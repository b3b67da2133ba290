"""Other people's checkpoints, on the example task files, against their own libraries."""

import json
import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pellucid

# The least and the most that 300 inputs should show, given each model's known accuracy.
CHECKPOINTS = {
    "adders/456": ("ten_digit_addition", 1, 1),
    "adders/512": ("ten_digit_addition", 0.99, 1),
    "rasp/binary-majority": ("binary_majority", 1, 1),
    "rasp/majority": ("majority", 0.99, 1),
    "rasp/sort": ("sort", 0.92, 0.99),
    "rasp/unique-copy": ("unique_copy", 1, 1),
    "rasp/addition": ("binary_addition", 0.68, 0.82),
}


def original(folder):
    """In float64, as float32 moves these models' logits by up to 0.004 in their own libraries."""
    config = json.loads((folder / "config.json").read_text())
    if "model_type" in config:
        model = pytest.importorskip("transformers").GPT2LMHeadModel.from_pretrained(folder).double()
        return lambda tokens: model(tokens).logits
    peer = pytest.importorskip("transformer_lens")
    warnings.filterwarnings("ignore", "HookedTransformer is deprecated")
    model = peer.HookedTransformer(config | {"dtype": torch.float64, "device": "cpu"}).double()
    model.load_state_dict(torch.load(folder / "model.pt"), strict=False)
    return model


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_it_has_its_logits_and_its_accuracy(test_data, opened, request, name):
    example, least, most = CHECKPOINTS[name]
    study = request.config.rootpath / "examples" / f"{example}.py"
    assert len(study.read_text().splitlines()) <= 20
    run = opened(folder := test_data / "checkpoints" / name, study=study)
    assert least <= pellucid.evaluate(run, examples=300).metrics["accuracy"] <= most
    tokens = run.task.solved(run.task.sample_inputs(8, np.random.default_rng(0)))[0].clamp(min=0)
    assert_close(run.model.double()(tokens), original(folder)(tokens), atol=1e-9, rtol=0)
