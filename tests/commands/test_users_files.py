"""No command deletes, replaces or moves a file that Pellucid did not write."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from stored.make import HOME

import pellucid
from pellucid.parallel.executors import Pool, run_here

TASK = HOME / "larger.py"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pool, "run", staticmethod(run_here))


@pytest.fixture
def plant():
    """Makes files of the user's, and fails the test if they do not outlive it unchanged."""
    planted = []

    def plant_(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"My own {path}")
            planted.append(path)

    yield plant_
    assert [path.read_text() for path in planted] == [f"My own {path}" for path in planted]


@pytest.fixture
def run():
    """One whose report is quick to write."""
    return pellucid.load(shutil.copytree(HOME / "imported", Path("run")))


def change_weights(run):
    run.model.unembed.weight.data.neg_()
    run.save_weights()


def test_training_into_a_folder_leaves_what_is_there(plant):
    plant("out/report.html", "out/report-outdated.html", "out/results/mine.json")
    plant("out/.best-1.safetensors", "out/a/b/.0123abcd-weights.safetensors")
    trained = pellucid.train(TASK, out="out", steps=2)
    plant("out/snapshots/.my-best.safetensors")
    assert pellucid.resume(trained, steps=3).steps == 3


@pytest.mark.parametrize("name", ["metrics.jsonl", "seen.safetensors", "snapshots/1", ".lock"])
def test_a_folder_that_uses_one_of_a_runs_names_is_refused(plant, cli, name):
    plant(f"out/{name}")
    assert cli("train", TASK, "--out", "out").refused(Path(name).parts[0])


def test_a_report_takes_another_name_than_the_users_page(plant, run):
    plant("run/report.html", "run/report-outdated.html", "run/report-edited.html")
    assert [pellucid.explain(run).report for _ in "12"] == [Path("run/report-2.html")] * 2
    page = Path("run/report-2.html").read_bytes()
    change_weights(run)
    assert Path("run/report-outdated-2.html").read_bytes() == page
    run.model.unembed.weight.data *= 2
    assert pellucid.explain(run).report == Path("run/report-edited-2.html")


def test_so_do_a_comparison_and_a_sweep(plant, run):
    plant("comparison.html", "out/sweep.html", "out/sweep.csv")
    for _ in "12":
        assert pellucid.compare(run).report == Path("comparison-2.html")
        swept = pellucid.sweep(TASK, steps=2, out="out")
        assert (swept.csv.name, swept.report.name) == ("sweep-2.csv", "sweep-2.html")


def test_what_the_user_has_edited_is_theirs():
    first = pellucid.sweep(TASK, steps=2, out="out")
    edited = {path: path.read_bytes() + b"My notes\n" for path in (first.csv, first.report)}
    for path, content in edited.items():
        path.write_bytes(content)
    pellucid.sweep(TASK, steps=2, out="out")
    assert {path: path.read_bytes() for path in edited} == edited


@pytest.mark.parametrize("command", ["explain", "compare"])
def test_a_page_that_is_named_by_a_slip_is_kept(cli, run, command):
    Path("index.html").write_text("My site")
    assert "kept as index-previous.html" in cli(command, "run", "--out", "index.html").err
    assert "kept as" not in cli(command, "run", "--out", "index.html").err
    assert "Pellucid" in Path("index.html").read_text(encoding="utf-8")
    assert [path.read_text() for path in Path().glob("index-*")] == ["My site"]


def test_what_the_first_release_wrote_is_still_replaced():
    first = pellucid.sweep(TASK, steps=2, out="out")
    Path("out/.sweep.csv.pellucid").unlink()
    page, seals = re.subn(rb"\n<!-- Written by Pellucid.*\n", b"", first.report.read_bytes())
    first.report.write_bytes(page)
    second = pellucid.sweep(TASK, steps=2, out="out")
    assert (seals, second.csv, second.report) == (1, first.csv, first.report)


def test_a_starter_does_not_replace_a_link(cli):
    Path("mha.ipynb").symlink_to("on-a-disk-that-is-unplugged")
    assert cli("starter", "mha").refused("exists")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no read-only folders")
def test_a_read_only_run_keeps_its_results_in_the_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PELLUCID_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(HOME / "own-task", Path("theirs"))
    shutil.rmtree(folder / "results")
    before = sorted([folder, *folder.rglob("*")])
    for path in before:
        path.chmod(0o555)
    try:
        verdict = pellucid.verify(folder, study=TASK)
        assert pellucid.load(folder, TASK).result("verdict-complete", type(verdict)) == verdict
        assert list(Path("cache").rglob("verdict-complete.json"))
        assert pellucid.explain(folder, study=TASK).report == Path("theirs.html")
        assert cli("explain", folder, "--study", TASK, "--out", "theirs/r.html").refused(
            "read-only"
        )
        assert cli("resume", folder, "--study", TASK, "--steps", 9).refused("read-only")
        assert sorted([folder, *folder.rglob("*")]) == before
    finally:
        for path in before:
            path.chmod(0o755)
