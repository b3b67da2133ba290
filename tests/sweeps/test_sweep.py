"""What a sweep trains, skips, resumes and writes. Its jobs run in this process, to be quick."""

import csv
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

import pellucid
from pellucid.api import trials
from pellucid.core.run import weights_hash
from pellucid.core.spreadsheet import write_csv
from pellucid.parallel.executors import Pool, run_here
from pellucid.studies import max_of_list
from pellucid.studies.board_games.probed import Layer, Probed
from pellucid.studies.max_of_list.task import MaxTask

TINY = {"task.length": 2, "model.d_model": 8, "train.batch_size": 8, "train.logs": 2}
TASK = """
import pellucid

@pellucid.task(inputs=dict(a=range(5), b=range(5)), answer=range(9))
def rule(a, b):
    return {}
"""


@pytest.fixture(autouse=True)
def jobs_done(monkeypatch):
    done = []

    def run(self, function, jobs):
        done.extend(jobs)
        return run_here(function, jobs)

    monkeypatch.setattr(Pool, "run", run)
    return done


@pytest.fixture
def sweep(tmp_path):
    def call(settings=(), steps=4, **options):
        settings = TINY | dict(settings)
        return pellucid.sweep("max-1digit", out=tmp_path, steps=steps, settings=settings, **options)

    return call


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def weights(run):
    return weights_hash(pellucid.load(run).model)


def test_each_row_is_the_run_that_train_gives(sweep, tmp_path_factory):
    swept = sweep(
        {"model.mixers": ["attention", "attention,attention"], "model.layers": 2}, seeds=3
    )
    table = rows(swept.csv)
    assert len(table) == 6
    row = table[-1]
    settings = TINY | {"model.mixers": row["model.mixers"], "model.layers": 2}
    out, seed = tmp_path_factory.mktemp("alone"), int(row["seed"])
    alone = pellucid.train("max-1digit", out=out, seed=seed, steps=4, settings=settings)
    assert weights(alone) == weights(swept.csv.parent / row["run"])
    assert float(row["accuracy"]) == alone.metrics["accuracy"]

    accuracies = [float(row["accuracy"]) for row in table[1::2]]
    spread = swept.groups[1].figures["accuracy"]
    assert swept.groups[1].label == "mixers=attention,attention"
    assert (spread.mean, spread.sd) == (statistics.mean(accuracies), statistics.stdev(accuracies))


def test_a_second_sweep_does_nothing_again(sweep, jobs_done):
    first = sweep(seeds=2)
    table = first.csv.read_bytes()
    second = sweep(seeds=2)
    assert (len(jobs_done), second.skipped, second.runs) == (2, 2, first.runs)
    assert second.csv.read_bytes() == table


def test_a_changed_grid_reuses_only_the_runs_that_it_asks_for(sweep):
    first = sweep({"model.heads": [1, 2]})
    assert sweep().skipped == 0
    # The recipe's own heads and rate, so the run above in other words.
    wider = sweep({"model.heads": [4, 2, 8], "train.lr": 0.01})
    assert (wider.skipped, wider.runs[1].run) == (2, first.runs[1].run)
    longer = sweep({"model.heads": [1, 2]}, steps=5)
    assert longer.skipped == 0
    assert [pellucid.load(run.run).step for run in longer.runs + first.runs] == [5, 5, 4, 4]
    assert len(rows(longer.csv)) == 2


def test_changed_data_is_another_run(sweep, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(MaxTask, "prepare", lambda self, data: None)
    data = tmp_path_factory.mktemp("data")
    (data / "lists.txt").write_text("1 2")
    assert [sweep(data=data).skipped, sweep(data=data).skipped] == [0, 1]
    linked = tmp_path_factory.mktemp("linked")
    (data / "more").symlink_to(linked)
    for changed in (data, linked):
        (changed / "lists.txt").write_text("1 3")
        assert sweep(data=data).skipped == 0


def test_a_run_that_was_trained_further_is_not_passed_off_as_the_old_one(sweep):
    pellucid.resume(sweep(seeds=2).runs[0].run, steps=8)
    again = sweep(seeds=2)
    assert "settings changed" in again.runs[0].error
    assert again.groups[0].figures["accuracy"].n == 1


def test_a_failed_run_stops_no_other_and_is_resumed(sweep, monkeypatch, tmp_path_factory):
    real, calls = MaxTask.loss, []

    def loss(self, model, batch):
        calls.append(None)
        if len(calls) == 3:
            raise OSError("=out of room")
        return real(self, model, batch)

    monkeypatch.setattr(MaxTask, "loss", loss)
    monkeypatch.setattr("pellucid.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", 0)
    first = sweep(seeds=2)
    assert first.failed
    assert [row["error"] for row in rows(first.csv)] == ["'=out of room", ""]
    assert "1 of 2 runs failed" in first.report.read_text(encoding="utf-8")
    assert "OSError" in Path(first.runs[0].run, trials.LOG).read_text(encoding="utf-8")

    second = sweep(seeds=2)
    assert (second.failed, second.skipped, len(calls)) == (False, 1, 2 * 4 + 1)
    alone = pellucid.train("max-1digit", out=tmp_path_factory.mktemp("a"), steps=4, settings=TINY)
    assert weights(second.runs[0].run) == weights(alone)


def test_a_fault_that_every_run_shares_is_bad_input(cli, tmp_path):
    ran = cli("sweep", "max-1digit", "--seeds", 2, "--device", "abacus", "--out", tmp_path)
    assert (ran.status, ran.out) == (2, "")
    assert "unknown device" in ran.err


def test_verifying_later_trains_nothing_again(sweep):
    trained = sweep().runs[0]
    verified = sweep(verify=True)
    assert verified.failed
    assert verified.runs[0].figures.items() > trained.figures.items()
    assert verified.runs[0].figures["verify.failures"] == pellucid.verify(trained.run).failures


def test_a_search_is_not_called_verification(sweep, monkeypatch):
    monkeypatch.setattr("pellucid.verification.search.TRIES", 300)
    figures = sweep({"task.length": 20}, verify=True).runs[0].figures
    assert figures["search.failures"] > 0
    assert "verify.failures" not in figures


def test_a_probe_gives_its_best_layer(sweep, monkeypatch):
    scores = [(0, 0.5, 0.3), (1, 0.9, 0.2), (2, 0.7, 0.1)]
    layers = [
        dict(zip(("layer", "cell_accuracy", "board_accuracy"), s, strict=True)) for s in scores
    ]
    probed = Probed.model_construct(layers=[Layer(**layer, games=20) for layer in layers])
    monkeypatch.setattr(Probed, "__str__", lambda self: "")
    study = replace(max_of_list.ONE_DIGIT, probe=lambda run: probed)
    monkeypatch.setattr(max_of_list, "ONE_DIGIT", study)
    row = rows(sweep(probe=True).csv)[0]
    assert [row[f"probe.{name}"] for name in layers[0]] == ["1", "0.9", "0.2"]


def test_a_task_file_is_another_study_once_its_code_changes(tmp_path):
    def sweep(rule):
        file.write_text(TASK.format(rule))
        return pellucid.sweep(file, steps=2, out=tmp_path / "out", verify=True)

    file = tmp_path / "task.py"
    first = sweep("a + b")
    assert first.runs[0].figures["verify.checked"] == 25
    assert sweep("a + b  # A remark changes nothing.").skipped == 1
    second = sweep("max(a, b)")
    assert (second.skipped, second.runs[0].error) == (0, None)

    runs = [swept.runs[0].run for swept in (first, second)]
    assert "accuracy" in pellucid.compare(runs[1], study=file).groups[0].figures
    groups = pellucid.compare(runs).groups
    assert len(groups) == 2
    assert all(len(group.label) < 40 and "accuracy" not in group.figures for group in groups)


def test_a_task_in_a_notebook_is_swept_in_this_process(tmp_path, jobs_done):
    task = pellucid.task(inputs={"a": range(5), "b": range(5)}, answer=range(9))(lambda a, b: a + b)
    assert pellucid.sweep(task, seeds=2, steps=2, out=tmp_path).groups[0].figures["accuracy"].n == 2
    assert not jobs_done
    with pytest.raises(pellucid.InputError, match="only in memory"):
        pellucid.sweep(task, workers=2)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "a.csv", [{"=a": "@b", "n": -1.5}, {"=a": '\t+1;=2\r"', "é": "-x"}])
    assert rows(tmp_path / "a.csv") == [
        {"'=a": "'@b", "n": "-1.5", "é": ""},
        {"'=a": "'\t+1;=2\r\"", "n": "", "é": "'-x"},
    ]
