"""The tutorial, the example files, and other people's models on them."""

import re
import shlex
from pathlib import Path

import pytest
import torch

import pellucid

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def code(language):
    manual = (ROOT / "docs" / "own-task.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", manual, re.S)


def test_the_tutorial_goes_from_an_empty_file_to_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("median.py").write_text(code("python")[0])
    results = {}
    for line in "".join(code("sh")).splitlines():
        program, command, *words = shlex.split(line)
        ran = cli(command, *words, "--json")
        assert program == "pellucid" and ran.status == bool(ran.json.get("failures")), ran
        results.setdefault(command, ran.json)
    assert results["train"]["metrics"]["accuracy"] >= 0.99
    assert results["predict"]["output"] == 9
    assert (results["verify"]["method"], results["verify"]["checked"]) == ("exhaustive", 8000)
    assert results["explain"]["metrics"]["circuit_accuracy"] > 0.95
    assert "The median of three" in Path("runs/median/report.html").read_text(encoding="utf-8")


def test_the_manuals_notebook_code_runs(tiny):
    names = {}
    exec("\n".join(code("python")[1:]), names)
    assert names["logits"][:, -1].argmax(-1).tolist() == [0, 1]
    assert pellucid.train(names["widest_gap"], settings=tiny).steps == tiny["train.steps"]


@pytest.mark.parametrize(
    ("name", "given", "answer"),
    [
        ("sorted_list", range(50, 0, -5), list(range(5, 51, 5))),
        ("count_unique", "abcabcabcj", 4),
        ("modular_addition", [100, 20], 7),
        ("parity", [1, 1, 0, 1], [1, 0, 0, 1]),
        ("brackets", ["(())()"], "yes"),
        ("scratchpad_addition", [478, 365], 843),
        ("recall", "c4a1h7e2h", "7"),
    ],
)
def test_an_example_is_short_and_trains(tmp_path, name, given, answer):
    path = EXAMPLES / f"{name}.py"
    assert len(path.read_text().splitlines()) <= (25 if name == "parity" else 35)
    trained = pellucid.train(path, out=tmp_path / "run", steps=2, settings={"model.d_model": 8})
    assert pellucid.predict(trained, *given).expected == answer


@pytest.fixture
def arena(test_data, tmp_path):
    def import_(model, example):
        source, study = test_data / "checkpoints" / "arena" / model, EXAMPLES / example
        return pellucid.import_run(source, tmp_path / "run", study=study, activation="relu")

    return import_


def test_search_finds_real_failures_of_arenas_sorter(arena):
    run = pellucid.load(arena("sorted_list_model.pt", "sorted_list.py"))
    cases = pellucid.verify(run, tries=6000, seconds=600).counterexamples
    written = run.model.generate(torch.tensor([[*case.input, 51] for case in cases]), 10)
    assert len(cases) > 10
    for case, got in zip(cases, written[:, 11:].tolist(), strict=True):
        assert len(set(case.input)) == 10 and case.expected == sorted(case.input) != got


def test_arenas_adder_is_right_but_for_a_few_carries(arena):
    run = arena("sum_model.pt", "arena_sum.py")
    assert pellucid.verify(run, fraction=0.0002).checked == 5000
    assert pellucid.evaluate(run, examples=1000).metrics["accuracy"] > 0.995
    assert str(pellucid.predict(run, "4015+4955=")) == "9970 (wrong: the answer is 8970)"


def test_arenas_running_sums_are_read_at_every_position(arena):
    scored = pellucid.evaluate(arena("cumsum_model.pt", "arena_cumsum.py"), examples=1000)
    assert scored.metrics["accuracy"] > 0.99 and "none are held out" in scored.source


def test_a_model_that_does_not_fit_is_refused(arena, tmp_path):
    with pytest.raises(pellucid.InputError, match="12 tokens, 12 outputs and 14 positions, but"):
        arena("sum_model.pt", "sorted_list.py")
    assert not (tmp_path / "run").exists()


def test_a_task_file_agrees_with_the_built_in_study_on_a_puzzle_model(test_data, tmp_path):
    definition = pellucid.task(
        inputs=dict.fromkeys("abcde", range(10)),
        answer=range(10),
        layout="BOS a SEP b SEP c SEP d SEP e ANS answer",
        tokens=[*range(10), "BOS", "SEP", "ANS", "EOS"],
    )(max)
    source = test_data / "checkpoints" / "puzzle-max-1digit"
    own, built_in = (
        pellucid.verify(pellucid.import_run(source, tmp_path / name, study=study), fraction=0.1)
        for name, study in (("own", definition), ("built-in", None))
    )
    assert (own.checked, own.failures) == (built_in.checked, built_in.failures) == (10_000, 0)
    assert own.min_margin == pytest.approx(built_in.min_margin, abs=1e-3)
