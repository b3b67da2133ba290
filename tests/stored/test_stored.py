"""Runs that an earlier Pellucid wrote. If one of these fails, mend the code and not the run."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from stored.make import HOME, PHOTOGRAPHS, outputs

import pellucid
from pellucid import studies
from pellucid.core.results import Evaluation
from pellucid.core.run import CHECKPOINT, FORMAT, RECORD, RESULTS, weights_hash
from pellucid.core.verdict import Verdict
from pellucid.studies.board_games.intervention import Intervention
from pellucid.studies.board_games.probed import Probed, Training, stored_probes
from pellucid.studies.modmul import challenge

STORED = sorted(path.parent for path in Path(__file__).parent.glob(f"format-*/*/{RECORD}"))
KINDS = {
    "verdict-complete": Verdict,
    "verdict-search": Verdict,
    "probes": Probed,
    "probes-training": Training,
    "intervention": Intervention,
    "random-games": Evaluation,
}


@pytest.fixture(params=STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(request.param.parent, tmp_path / "stored") / request.param.name


def read(path):
    return json.loads(path.read_bytes())


def holds(now, then):
    """Whether all that was stored is there unchanged. Fields may have been added since."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_study_has_a_run_in_the_present_format():
    assert {path.name for path in STORED if path.parent == HOME} == set(studies.names())


def test_it_opens_whole(folder):
    run = pellucid.load(folder)
    assert weights_hash(run.model) == read(folder / "expected.json")["weights"]
    assert holds(run.recipe.dump(), read(folder / RECORD)["settings"])
    if not run.record.imported_from:
        assert ([row["step"] for row in run.history()], run.snapshot_steps()) == ([2, 4], [2])
        assert weights_hash(run.snapshot(2)) != weights_hash(run.model)
    for path in folder.glob(f"{RESULTS}/*/*"):
        if path.suffix == ".json":
            result = run.result(path.stem, KINDS[path.stem])
            assert holds(json.loads(result.model_dump_json()), read(path)), path.name
        else:
            written = load_file(path)
            del written["covariance"]  # Not part of a probe: only the older edit used it.
            torch.testing.assert_close(vars(stored_probes(run)), written)


def test_it_gives_its_outputs(folder):
    expected = read(folder / "expected.json")
    found = outputs(pellucid.load(folder), expected["input"])
    assert found["output"] == expected["output"]
    assert found["logits"] == pytest.approx(expected["logits"], rel=1e-4, abs=1e-6)


def test_it_resumes(folder, monkeypatch):
    monkeypatch.setattr(challenge, "TIERS", {1: challenge.TIERS[1]})  # The others take seconds.
    before = pellucid.load(folder)
    if before.record.imported_from:
        with pytest.raises(pellucid.InputError, match="no checkpoint"):
            pellucid.resume(folder)
        return
    needs = {"jigsaw": {"data": PHOTOGRAPHS}, "own-task": {"study": folder.parent / "larger.py"}}
    options = needs.get(before.record.study, {})
    history, state = before.history(), load_file(folder / CHECKPOINT)
    state = {name: tensor.clone() for name, tensor in state.items()}
    # With no steps left to take, the checkpoint is read and written again.
    pellucid.resume(folder, **options)
    torch.testing.assert_close(load_file(folder / CHECKPOINT), state, rtol=0, atol=0)

    after = pellucid.load(pellucid.resume(folder, steps=6, **options))
    assert (after.step, after.history()[:-1]) == (6, history)
    assert weights_hash(after.model) != weights_hash(before.model)


@pytest.mark.parametrize(
    "words",
    ["eval", "predict 1 2 3", "verify", "probe", "explain", "compare", "resume", "export"],
)
def test_a_newer_format_is_refused_with_its_version(tmp_path, cli, words):
    folder = shutil.copytree(HOME / "max-1digit", tmp_path / "run")
    newer = {"format": FORMAT + 1, "pellucid": "7.2.0", "settings": ["in another shape"]}
    (folder / RECORD).write_text(json.dumps(read(folder / RECORD) | newer))
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    command, *rest = words.split()
    rest += ["--format", "puzzle", "--out", tmp_path / "out"] * (command == "export")
    assert cli(command, folder, *rest).refused(f"format {FORMAT + 1}", "Pellucid 7.2.0 or newer")
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before
