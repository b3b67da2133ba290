"""Every command on a task file, and the tie between a run and its task."""

import itertools
import json
import shlex
import signal

import pytest
import torch

import pellucid
from pellucid import InputError, Slot


@pytest.fixture
def run(write, tiny, tmp_path):
    return pellucid.train(write(), out=tmp_path / "run", settings=tiny).run


def test_every_command_takes_the_task_file(cli, run, write, tmp_path):
    study = "--study", write(("return", "print('thinking')\n    return"))
    assert cli("eval", run, *study, "--json").json["examples"] == 7
    assert cli("predict", run, 3, 4, *study, "--json").json["expected"] == 7
    verdict = cli("verify", run, *study, "--json").json
    assert (verdict["method"], verdict["checked"]) == ("exhaustive", 144)
    assert all(sum(case["input"]) == case["expected"] for case in verdict["counterexamples"])
    assert cli("resume", run, *study, "--steps", 10, "--json").json["steps"] == 10
    assert cli("probe", run, *study).status == 2
    out = tmp_path / "theirs"
    assert cli("export", run, *study, "--format", "transformer-lens", "--out", out).status == 0
    imported = cli("import", out, *study, "--out", tmp_path / "back", "--json")
    assert imported.json["study"] == "add" and "check the task's layout" in imported.err
    before, after = (cli("verify", r, *study, "--json").json for r in (run, tmp_path / "back"))
    assert before["failures"] == after["failures"] > 0
    listed = cli("list", study[1], "--json").json["settings"]
    assert [name for name in listed if "task." in name] == [
        "task.train_share",
        "task.smoothing",
        "task.plot_length",
    ]


def test_a_run_never_executes_its_task_file(cli, run, write, tmp_path):
    write(text=f"open({str(tmp_path / 'ran')!r}, 'w')")
    for command in ("eval", "verify", "explain", "resume"):
        assert cli(command, run).refused("--study add.py")
    assert cli("predict", run, 3, 4, "--json").json["expected"] is None
    assert pellucid.load(run).task.encode([(3, 4)]).tolist() == [[3, 12, 4]]
    assert not (tmp_path / "ran").exists()
    assert str(tmp_path) not in (tmp_path / "run" / "run.json").read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("return a + b", "return abs(a - b)", "and is now"),
        ("return a + b", "return a + b - (a == b == 11)", "treats some inputs differently"),
        ('"b": range(12)', '"b": range(11)', "inputs= has changed"),
        ('"a + b', '"b + a', "layout= has changed"),
        ("answer=", "constraint=lambda a, b: a < b, answer=", "now rules out"),
    ],
)
def test_another_task_is_refused(cli, run, write, old, new, words):
    assert cli("eval", run, "--study", write((old, new))).refused("is not the task of", words)


def test_new_code_is_remarked_on_and_gets_no_old_verdict(cli, run, write):
    stored = pellucid.load(run, write()).results_folder()
    commented = write(("import pellucid", "import   pellucid  # A comment."))
    assert cli("eval", run, "--study", commented).err == ""
    assert pellucid.load(run, commented).results_folder() == stored
    rewritten = write(("return a + b", "return b + a"))
    assert "has changed since" in cli("eval", run, "--study", rewritten).err
    assert pellucid.load(run, rewritten).results_folder() != stored


def test_a_task_file_is_for_its_own_runs(cli, run, write):
    assert cli("eval", "zoo:max-1digit", "--study", write()).refused("leave out --study")
    assert cli("eval", run, "--study", "max-1digit").refused("ends in .py")
    assert cli("train", "own-task").refused("give its path")


def test_a_resumed_run_is_the_one_that_never_stopped(write, tiny, tmp_path, monkeypatch):
    tiny |= {"train.hard_share": 0.5, "train.search_every": 2}
    whole = pellucid.train(write(), out=tmp_path / "whole", settings=tiny)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pellucid.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr("pellucid.studies.own.UserTask.monitor", lambda *_: 1 / 0)
        pellucid.train(write(), out=tmp_path / "cut", settings=tiny)
    resumed = pellucid.resume(tmp_path / "cut", study=write())
    torch.testing.assert_close(
        *(pellucid.load(r).model.state_dict() for r in (whole, resumed)), rtol=0, atol=0
    )


def test_the_command_that_ctrl_c_suggests_works(cli, write, tiny, tmp_path, monkeypatch):
    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)
        return {}

    settings = [f"--{name}={value}" for name, value in tiny.items()]
    with monkeypatch.context() as patch:
        patch.setattr("pellucid.studies.own.UserTask.monitor", interrupt)
        stopped = cli("train", write(name="my task.py"), "--out", tmp_path / "a run", *settings)
    assert stopped.status == 130
    suggested = shlex.split(stopped.err.partition("Go on: pellucid ")[2])
    assert cli(*suggested, "--json").json["steps"] == 8


@pytest.mark.parametrize("per_position", [False, True])
def test_an_exhaustive_pass_counts_what_a_plain_loop_does(tiny, tmp_path, per_position):
    @pellucid.task(
        inputs={"xs": Slot(range(6), length=3, distinct=True)},
        answer=Slot(range(6), length=2),
        constraint=lambda xs: xs[0] != 2,
        layout="xs" if per_position else "xs answer",
        per_position=per_position,
    )
    def running(xs):
        return [max(xs[:2]), xs.pop()]  # A rule may change its argument.

    trained = pellucid.train(running, out=tmp_path / "run", settings=tiny, steps=30)
    model, wrong = pellucid.load(trained).model, {}
    inputs = [list(xs) for xs in itertools.permutations(range(6), 3) if xs[0] != 2]
    for xs in inputs:
        got = model(torch.tensor([xs]))[0, 1:].argmax(-1).tolist()
        if not per_position:
            got = model.generate(torch.tensor([xs]), 2)[0, 3:].tolist()
        if got != running(list(xs)):
            wrong[str(xs)] = got
    verdict = pellucid.verify(trained)
    assert verdict.complete and verdict.checked == len(inputs) == 100 and not verdict.flaws
    assert 0 < verdict.failures == len(wrong) < 100
    assert {str(case.input): case.got for case in verdict.counterexamples} == wrong


def test_a_part_that_the_constraint_empties_is_passed_over(tiny, tmp_path):
    slot = Slot(range(200), digits=3)
    definition = pellucid.task(
        inputs={"a": slot, "b": slot}, answer=slot, constraint=lambda a, b: a == 199 - b < 5
    )
    trained = pellucid.train(definition(min), out=tmp_path / "run", settings=tiny)
    assert not pellucid.verify(trained, shard="1/2").complete
    verdict = pellucid.verify(trained)
    assert verdict.complete and verdict.checked == 5


def test_a_vast_domain_is_searched(tiny, tmp_path):
    definition = pellucid.task(inputs={"xs": Slot(range(99), length=40)}, answer=range(99))(max)
    trained = pellucid.train(definition, out=tmp_path / "run", settings=tiny, steps=0)
    verdict = pellucid.verify(trained, tries=300)
    assert verdict.method == "search" and verdict.counterexamples
    assert all(max(c.input) == c.expected != c.got for c in verdict.counterexamples)
    with pytest.raises(InputError, match="not one"):
        pellucid.verify(trained, fraction=0.5)


@pytest.mark.parametrize(
    "text",
    [
        "3 4\n11 0\n",
        "\ufeffMy sums\r\n\r\na;b\r\n3;4\r\n;\r\n11;0\r\n",
        '"A","B"\n"3.0","4"\n"11","0"',
    ],
)
def test_a_file_of_inputs_is_scored(cli, run, write, tmp_path, text):
    (tmp_path / "inputs.csv").write_bytes(text.encode())
    scored = cli("eval", run, "--study", write(), "--data", tmp_path / "inputs.csv", "--json").json
    right = [pellucid.predict(run, pair).output == sum(pair) for pair in ((3, 4), (11, 0))]
    assert (scored["examples"], scored["metrics"]["accuracy"]) == (2, sum(right) / 2)


def test_a_task_file_may_be_saved_on_windows_and_import_its_neighbours(write, tiny, tmp_path):
    write(text="def plus(a, b):\n    return a + b", name="my_arithmetic.py")
    path = write(("import pellucid", "import pellucid, my_arithmetic"), name="My Task.PY")
    text = path.read_text().replace("return a + b", "return my_arithmetic.plus(a, b)")
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    trained = pellucid.train(str(path), settings=tiny)
    assert pellucid.predict(trained, 2, 9).expected == 11
    assert json.loads(trained.model_dump_json())["run"].endswith("My Task-default")
