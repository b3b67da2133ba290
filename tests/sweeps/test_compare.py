"""The comparison: which runs are averaged, its figures and curves, and its page."""

import json
import math
import re
import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import page_checks
import pytest
import torch

import pellucid
from pellucid.core.results import Evaluation
from pellucid.games.othello import random_games
from pellucid.report import Bars, Prose, Report
from pellucid.studies import max_of_list
from pellucid.sweeps.comparison import band
from pellucid.sweeps.differences import differences
from pellucid.sweeps.groups import Entry, Spread, figure, grouped

ODD_NAME = '<b a="1">$x$ é'


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three seeds with one head, and then one run with two."""
    home, small = tmp_path_factory.mktemp("runs"), {"task.length": 2, "model.d_model": 8}
    cases = [("a", 0, 1), ("b", 1, 1), ("c", 2, 1), (ODD_NAME, 0, 2)]
    return [
        pellucid.train(
            "max-1digit", out=home / name, seed=seed, steps=6, settings=small | {"model.heads": n}
        )
        for name, seed, n in cases
    ]


def test_runs_that_differ_only_in_seed_are_averaged(runs, cli):
    compared = cli("compare", *(run.run for run in runs), runs[0].run, "--json").json
    three, one = compared["groups"]
    assert (three["settings"], one["settings"]) == ({"model.heads": 1}, {"model.heads": 2})
    accuracies = [run.metrics["accuracy"] for run in runs[:3]]
    assert three["figures"]["accuracy"] == pytest.approx(
        {
            "mean": np.mean(accuracies),
            "sd": np.std(accuracies, ddof=1),
            "min": min(accuracies),
            "max": max(accuracies),
            "n": 3,
        }
    )
    assert one["figures"]["accuracy"]["sd"] is None


def test_a_copy_and_an_unfinished_run_are_not_further_samples(runs, tmp_path):
    copy = shutil.copytree(runs[0], tmp_path / "copy")
    stopped = pellucid.load(shutil.copytree(runs[2], tmp_path / "stopped"))
    stopped.step = 3
    stopped.save_weights(finished=False)
    groups = pellucid.compare(runs[:2], copy, stopped).groups
    assert [len(group.runs) for group in groups] == [2, 1, 1]
    assert len({group.label for group in groups}) == 3
    assert groups[2].settings == {"stopped at step": 3}


def test_a_model_edited_in_memory_is_scored_as_it_is():
    edited = pellucid.load("zoo:max-1digit")
    with torch.no_grad():
        edited.model.embed.weight[9] = 0
    groups = pellucid.compare("zoo:max-1digit", edited).groups
    assert groups[0].figures["accuracy"].mean == 1 > groups[1].figures["accuracy"].mean
    assert groups[0].label != groups[1].label
    assert not edited.model.embed.weight[9].any()


def test_a_study_adds_blocks_for_its_own_runs(runs, monkeypatch):
    study = replace(max_of_list.ONE_DIGIT, compare=lambda own: [Prose(f"Given {len(own)}.")])
    monkeypatch.setattr(max_of_list, "ONE_DIGIT", study)
    compared = pellucid.compare(runs[:2], "zoo:max-2digit")
    assert [group.label for group in compared.groups] == ["max-1digit", "max-2digit"]
    page = compared.report.read_text(encoding="utf-8")
    assert "Given 2." in page
    assert "not all scored on the same inputs" in page


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_a_run_records_each_machine_that_trained_it(tmp_path, threads):
    def recorded():
        machines = json.loads((tmp_path / "run.json").read_text())["machines"]
        assert {(m["device"], m["torch"]) for m in machines} == {("cpu", torch.__version__)}
        return [(machine["from_step"], machine["threads"]) for machine in machines]

    threads(1)
    pellucid.train("max-1digit", out=tmp_path, steps=1, settings={"task.length": 2})
    pellucid.resume(tmp_path, steps=2)
    threads(2)
    pellucid.resume(tmp_path)  # It has finished, so this trains nothing.
    assert recorded() == [(0, 1)]
    pellucid.resume(tmp_path, steps=3)
    assert recorded() == [(0, 1), (2, 2)]
    assert pellucid.compare(tmp_path).groups[0].hardware == "1 CPU thread, then 2 CPU threads"


def test_a_run_with_no_record_of_its_machine_is_not_given_the_next_one(runs, tmp_path, threads):
    path = shutil.copytree(runs[0], tmp_path / "old") / "run.json"
    record = json.loads(path.read_text())
    del record["machines"]
    path.write_text(json.dumps(record))
    compared = pellucid.compare(path.parent, runs[1])
    assert "times may not compare" in compared.differences[0]
    assert "old on hardware that was not recorded; b on" in compared.differences[0]
    threads(1)
    pellucid.resume(path.parent, steps=7)
    assert pellucid.compare(path.parent).groups[0].hardware.endswith("recorded, then 1 CPU thread")


def test_a_comparison_opens_with_what_differs_and_gives_a_run_one_name(cli, monkeypatch):
    scores = Evaluation.of(1, "games", {"loss": 2.0})
    monkeypatch.setattr(import_module("pellucid.api.compare"), "evaluate", lambda *_: scores)
    names = ["zoo:othello-transformer", "zoo:othello-jamba", "zoo:othello-mamba"]
    printed = cli("compare", *names, "--out", "othello.html").out
    page = Path("othello.html").read_text(encoding="utf-8")
    for opening in (printed.partition("\n\n")[0], page.partition("Final figures")[0]):
        assert "zoo:othello-mamba was trained on 24,576,000 examples, 64 times as many" in opening
        assert "times do not compare" in opening
        assert "zoo:othello-jamba on 1 CPU thread; zoo:othello-mamba on a GPU" in opening
    assert [line.split()[0] for line in printed.splitlines()[-4:-1]] == names
    assert not re.search("(?<!zoo:)othello-mamba", page)
    assert page.count("mamba-long") == 1  # As its recipe, among the settings.


def test_runs_in_folders_of_one_name_are_told_apart(runs, tmp_path):
    copies = [shutil.copytree(runs[0], tmp_path / parent / "run") for parent in "xy"]
    labels = [group.label for group in pellucid.compare(copies, runs[3]).groups]
    assert labels == [*map(str, copies), ODD_NAME]


def test_runs_on_changed_data_at_one_path_are_not_averaged(tmp_path):
    tiny = {"model.layers": 1, "model.d_model": 16, "train.batch_size": 2, "task.test_games": 2}
    entries = []
    for seed in range(2):
        (tmp_path / "a.bin").write_bytes(random_games(9, seed).moves.tobytes())
        options = {"data": tmp_path / "a.bin", "seed": seed, "steps": 1, "settings": tiny}
        run = pellucid.train("othello", out=tmp_path / str(seed), **options)
        entries.append(Entry(pellucid.load(run), {}, ""))
    assert list(differences(grouped(entries))) == ["training data"]


def test_a_band_holds_a_run_that_ended_early_at_its_last_value():
    curves = [[(1, 0), (3, 4), (5, 8)], [(2, 2), (4, 6)], []]
    entries = [SimpleNamespace(history=[{"t": t, "y": y} for t, y in c]) for c in curves]
    assert np.array(band(entries, "t", "y")).tolist() == [[3, 5], [4, 7], [4, 6], [4, 8]]


def test_figures_hide_neither_a_near_miss_nor_a_run_that_diverged():
    assert [figure(x) for x in (0.999996, 1.0, 0.25, 12345.6)] == [
        "0.999996",
        "1",
        "0.25",
        "12,346",
    ]
    assert math.isnan(Spread.of([1.0, math.inf]).mean)


def test_bad_input(runs, cli, tmp_path):
    assert cli("compare", runs[0].run, tmp_path).refused("not a run")
    assert cli("compare", runs[0].run, "--out", "a.csv").refused(".html")
    assert cli("compare", runs[0].run, "--data", "nowhere").refused("does not exist")


@pytest.mark.browser
def test_the_page_has_each_metric_against_examples_and_time(runs, tmp_path, open_page):
    page = open_page(pellucid.compare(runs, out=tmp_path / "c.html").report, width=390)
    for button, axis in (("Against examples", "examples"), ("Against time", "seconds")):
        page.get_by_role("button", name=button).click()
        frame = page.locator(".frame:visible")
        assert frame.locator("figcaption").all_inner_texts() == ["Training loss", "Accuracy"]
        for words in (axis, "heads=1", "heads=2"):
            assert frame.get_by_text(words, exact=True).count() == 2
    assert page.get_by_role("cell", name=ODD_NAME).count() == 1
    page.set_viewport_size({"width": 1200, "height": 900})
    assert page_checks.small_text(page) == []
    page.set_viewport_size({"width": 390, "height": 900})
    assert page_checks.small_text(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.browser
def test_a_wide_chart_can_be_read_on_a_phone(tmp_path, open_page):
    chart = Bars(
        [*"abcdefghijklmnop", "the last bar"], {"": range(17)}, x_label="letter", size=(9, 2)
    )
    page = open_page(Report("Wide", blocks=[chart]).save(tmp_path / "w.html"), width=390)
    assert page_checks.small_text(page) == []
    last = page.get_by_text("the last bar").filter(visible=True).bounding_box()
    assert 0 <= last["x"] < last["x"] + last["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
