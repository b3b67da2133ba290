"""No result outlives its weights, and no two writers share a run."""

import json
import shutil

import pytest
import torch
from stored.make import HOME

import pellucid
from pellucid.core.run import weights_hash
from pellucid.parallel.executors import Pool, run_here
from pellucid.verification import exhaustive
from pellucid.verification.tally import Tally


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(HOME / "max-1digit", tmp_path / "run")


@pytest.fixture
def explained(tmp_path):
    """A run whose report is quick to write."""
    folder = shutil.copytree(HOME / "own-task", tmp_path / "run")
    run = pellucid.load(folder, HOME / "larger.py")
    return run, pellucid.explain(run).report.read_bytes()


def stamp(run):
    return weights_hash(pellucid.load(run).model)[:8]


def test_a_report_is_set_aside_when_its_weights_change(explained):
    run, page = explained
    pellucid.resume(run)
    assert (run.folder / "report.html").read_bytes() == page
    pellucid.resume(run, steps=6)
    assert not (run.folder / "report.html").exists()
    assert (run.folder / "report-outdated.html").read_bytes() == page


def test_the_report_of_an_edited_model_is_not_the_runs(explained):
    run, page = explained
    with torch.no_grad():
        run.model.unembed.weight.neg_()
    assert stamp(run) in pellucid.explain(run).report.read_text(encoding="utf-8")
    assert (run.folder / "report.html").read_bytes() == page


def test_a_comparison_names_its_weights_and_probes_new_ones_again(tmp_path, monkeypatch):
    folder, probed = shutil.copytree(HOME / "othello", tmp_path / "run"), []
    monkeypatch.setattr("pellucid.studies.board_games.comparing.probe", probed.append)
    for steps, probings in ((4, 0), (6, 1)):
        pellucid.resume(folder, steps=steps)
        page = pellucid.compare(folder, out=tmp_path / "c.html").report.read_text(encoding="utf-8")
        assert (stamp(folder) in page, len(probed)) == (True, probings)
        assert ("Editing one square" in page) == (steps == 4)


def test_a_sweep_reports_the_weights_that_its_runs_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(Pool, "run", staticmethod(run_here))
    options = {"steps": 2, "out": tmp_path, "verify": True, "workers": 1}
    first = pellucid.sweep(HOME / "larger.py", **options)
    run = pellucid.load(first.runs[0].run)
    with torch.no_grad():
        run.model.unembed.weight.neg_()
    run.save_weights()
    second = pellucid.sweep(HOME / "larger.py", **options)
    verdict = pellucid.verify(run.folder, study=HOME / "larger.py")
    assert (second.skipped, second.runs[0].figures["verify.failures"]) == (0, verdict.failures)
    assert stamp(run.folder) in second.report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("first", "second", "refused"),
    [
        ("1/1", "1/1", True),
        ("1/1", "1/2", True),
        ("1/2", "1/1", True),
        ("1/2", "1/2", True),
        ("1/2", "2/2", False),
    ],
)
def test_only_shards_share_a_pass(folder, cli, monkeypatch, first, second, refused):
    save, others = Tally.save, []

    def save_and_meet_another(tally, path):
        monkeypatch.setattr(Tally, "save", save)
        save(tally, path)
        others.append(cli("verify", folder, "--shard", second))

    monkeypatch.setattr(exhaustive, "_SECONDS_TO_WAIT", 0)
    monkeypatch.setattr(Tally, "save", save_and_meet_another)
    assert pellucid.verify(folder, shard=first).checked == 1000
    assert ("another process is verifying" in others[0].err) == refused
    assert pellucid.verify(folder).complete


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"seed": 2**64}, "seed"), ({"settings": {"Train": {}}}, "did you mean 'train'")],
)
def test_a_record_that_would_be_misread_is_refused(folder, cli, change, cause):
    record = folder / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    assert cli("eval", folder).refused(cause)
