"""NaN or infinite weights give no answer, score, report or export."""

import shutil

import pytest
import torch

import pellucid
from pellucid.core.run import ZOO

COMMANDS = {
    "max-1digit": [
        "predict RUN 1 2 3 4 5",
        "eval RUN",
        "explain RUN",
        "compare RUN zoo:max-1digit",
        "export RUN --format puzzle --out out",
        "export RUN --format transformer-lens --out out",
    ],
    "modmul": ["eval RUN", "predict RUN 3 4 5", "export RUN --format modchallenge --out out"],
    "othello-transformer": ["probe RUN", "predict RUN f5"],
    "jigsaw": ["eval RUN"],
}


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_refuses_them(cli, tmp_path, monkeypatch, name, value):
    monkeypatch.chdir(tmp_path)
    run = pellucid.load(shutil.copytree(ZOO / name, tmp_path / "RUN"))
    spoilt, weight = next(run.model.named_parameters())
    weight.data.view(-1)[-1] = value
    run.save_weights()
    for command in COMMANDS[name]:
        assert cli(*command.split()).refused("NaN or infinity", spoilt)
    assert [path.name for path in tmp_path.iterdir()] == ["RUN"]


def test_a_model_spoilt_in_memory_is_refused_and_fails_verification():
    run = pellucid.load("zoo:max-1digit")
    run.model.unembed.weight.data[0, 0] = torch.nan
    with pytest.raises(pellucid.InputError, match=r"NaN or infinity in unembed\.weight"):
        pellucid.predict(run, [1, 2, 3, 4, 5])
    assert pellucid.verify(run, fraction=0.01).failed
