import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pellucid
from pellucid.core.run import ZOO


def test_the_demo_trains_verifies_and_explains(tmp_path, cli):
    ran = cli("demo", "--out", tmp_path, "--json")
    assert ran.status == 0
    trained, verdict, explained = (ran.json[part] for part in ("train", "verify", "explain"))
    assert trained.keys() >= {"run", "steps", "examples", "parameters", "seconds", "metrics"}
    assert (verdict["method"], verdict["checked"], verdict["failures"]) == ("exhaustive", 10**5, 0)
    assert explained["metrics"]["faithfulness"] >= 0.999
    assert Path(explained["report"]) == tmp_path / "report.html"


def test_help_does_not_wait_for_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "pellucid", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "verify" in done.stdout
    assert "torch" not in done.stderr


def test_list_names_studies_recipes_models_and_settings(cli):
    listed = cli("list", "--json").json
    assert listed["studies"]["max-2digit"]["recipes"].keys() == {
        "default",
        "reference",
        "one-layer",
    }
    assert all(pellucid.load(name).step > 0 for name in listed["zoo"])
    assert "--train.steps 20000" in cli("list", "max-1digit", "--recipe", "reference").out


def test_settings_reach_the_run(tmp_path, cli):
    words = ["--steps", 2, "--task.length=3", "--model.d-model", 32, "--train.lr", "1e-4"]
    assert cli("train", "MAX-1digit", "--out", tmp_path, *words, "--json").json["steps"] == 2
    run = pellucid.load(tmp_path)
    assert (run.task.length, run.recipe.model.d_model, run.recipe.train.lr) == (3, 32, 1e-4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train max-3digit", "did you mean 'max-"),
        ("train max-1digit --recipe best", "unknown recipe"),
        ("train max-1digit --model.layer 2", "did you mean 'model.layers'"),
        ("train max-1digit --layers 2", "unknown setting"),
        ("train max-1digit --model.layers two", "model.layers"),
        ("train max-1digit --model.layers", "model.layers"),
        ("train max-1digit --model.heads 5", "do not divide"),
        ("train max-1digit --model.d_model 16384 --model.layers 99", "parameters"),
        ("train max-1digit --train.lr nan", "train.lr"),
        ("train max-1digit --steps -1", "train.steps"),
        ("train max-1digit --seed -1", "seed"),
        ("train max-1digit --device tpu", "unknown device"),
        ("train max-1digit --data .", "--data"),
        ("eval nowhere", "not a run"),
        ("eval zoo:max-1digit --exmaples 5", "did you mean '--examples'"),
        ("eval zoo:max1digit", "did you mean 'zoo:max-1digit'"),
        ("resume zoo:max-1digit", "no checkpoint"),
        ("verify zoo:max-1digit --shard 3/2", "--shard"),
        ("verify zoo:max-1digit --search --fraction 0.5", "--fraction"),
        ("verify zoo:max-1digit --quick", "--quick"),
        ("explain zoo:max-1digit --out run.json", ".html"),
        ("explain zoo:max-1digit --input 1 2 3", "not 3"),
        ("export zoo:max-1digit --format onnx --out x", "unknown format"),
        ("predict zoo:max-1digit 1 2 3 4 5 --run x", "unknown option '--run'"),
        ("train max-1digit --train.muon_lr 1e40", "train.muon_lr"),
        ("list --recipe reference", "belongs to a study"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, cli, words, cause):
    monkeypatch.chdir(tmp_path)
    assert cli(*words.split()).refused(cause)
    assert not any(tmp_path.iterdir())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ZOO / "max-1digit", tmp_path / "run")


def test_a_run_is_never_overwritten(folder, tmp_path, cli):
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    source = pellucid.export(folder, "puzzle", tmp_path / "puzzle").out
    for words in (["train", "max-1digit"], ["demo"], ["import", source]):
        assert cli(*words, "--out", folder).refused("already holds a run")
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_truncated_or_missing_weights(folder, cli):
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert cli("eval", folder).refused("truncated")
    weights.unlink()
    assert cli("eval", folder).refused("missing")


def test_a_newer_format_names_the_version_that_it_needs(folder, cli):
    (folder / "run.json").write_text(json.dumps({"format": 2, "pellucid": "9.1.0"}))
    assert cli("eval", folder).refused("Pellucid 9.1.0")
