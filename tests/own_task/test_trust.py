"""No verdict or score says more than is so."""

import functools

import pytest
import torch

import pellucid
from pellucid import InputError, Slot
from pellucid.parallel.executors import run_here
from pellucid.tasks.input_files import read_inputs

RULE = """
    import helper
    import pellucid

    @pellucid.task(inputs={"a": range(200), "b": range(100)}, answer=[0, 1])
    def rule(a, b):
        return helper.f(a, b)
"""
LOOKS_UP = """
    from pathlib import Path

    ODD = int((Path(__file__).parent / "odd.txt").read_text())

    def f(a, b):
        return int(100 * a + b == ODD)
"""


@pytest.fixture(params=["code", "data"])
def changing(request, write):
    """A task file whose answer is always 0, and what makes it 1 for a=123, b=45 alone."""
    write(text="99999", name="odd.txt")
    write(text=LOOKS_UP, name="helper.py")
    edits = {
        "code": lambda: write(("== ODD", "== 12345"), text=LOOKS_UP, name="helper.py"),
        "data": lambda: write(text="12345", name="odd.txt"),
    }
    return write(text=RULE, name="rule.py"), edits[request.param]


def test_a_report_shows_no_verdict_from_an_old_rule(changing, tiny, tmp_path):
    study, change = changing
    run = pellucid.train(study, out=tmp_path / "run", settings=tiny, steps=30).run
    assert not pellucid.verify(run, study=study).failed
    change()
    explained = pellucid.explain(run, study=study)
    assert explained.metrics["failures"] == 1
    assert "Verified" not in explained.report.read_text(encoding="utf-8")


def test_parts_from_an_old_rule_are_checked_again(changing, tiny, tmp_path):
    study, change = changing
    run = pellucid.train(study, out=tmp_path / "run", settings=tiny, steps=30).run
    assert not pellucid.verify(run, study=study, shard="2/2").failed
    change()
    verdict = pellucid.verify(run, study=study)
    assert verdict.complete and [case.input for case in verdict.counterexamples] == [[123, 45]]


def test_a_repeated_sweep_holds_its_runs_to_the_new_rule(changing, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("pellucid.parallel.executors.Pool.run", lambda _, *job: run_here(*job))
    study, change = changing
    options = {"out": tmp_path / "sweep", "settings": tiny, "steps": 30, "verify": True}
    assert not pellucid.sweep(study, **options).failed
    change()
    assert pellucid.sweep(study, **options).runs[0].figures["verify.failures"] == 1


def test_a_tie_is_not_a_right_answer(tiny, tmp_path):
    always = pellucid.task(inputs={"a": range(9)}, answer=[0, 1])(lambda a: 0)
    run = pellucid.load(pellucid.train(always, out=tmp_path / "run", settings=tiny, steps=0))
    with torch.no_grad():
        for weight in run.model.parameters():
            weight.zero_()
    assert pellucid.verify(run).failures == 9
    assert pellucid.evaluate(run).metrics["accuracy"] == 0


def test_a_samplers_draws_are_not_called_uniform(build):
    definition = pellucid.task(
        inputs={"xs": Slot(range(10), length=9)}, answer=range(10), sample=lambda rng: [3] * 9
    )
    assert "sampler" in build(definition(max), train_share=1).test_inputs(5)[1]


COLOURED = pellucid.task(
    inputs={"colour": ["red", "blue"], "a": range(9), "b": range(9)}, answer=[0]
)(lambda colour, a, b: 0)


def rows(build, tmp_path, text, definition=COLOURED):
    (tmp_path / "rows.csv").write_text(text)
    return list(read_inputs(build(definition).reader, tmp_path / "rows.csv").values())


@pytest.mark.parametrize(
    "text",
    [
        "red,1,2\nblue,3,4",
        "colour,b,a\nred,2,1\nblue,4,3",
        "My rows, as of 2\n\nB;Colour;A\n2;red;1\n4;BLUE;3",
        "shade,first,second\nred,1,2\n# A remark.\nblue,3,4",
    ],
)
def test_a_header_says_which_column_is_which(build, tmp_path, text):
    assert rows(build, tmp_path, text) == [["red", 1, 2], ["blue", 3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rde,1,2\nblue,3,4", "line 1: colour cannot be rde"),
        ("colour,a,b\nrde,x,y\nblue,3,4", "line 2: colour cannot be rde"),
        ("dark red,1,2\nblue,3,4", "line 1: an input has 3 values, not 4"),
        ("color,b,a\nred,2,1", "line 1: this header has b in another column"),
    ],
)
def test_no_row_is_dropped_or_swapped_in_silence(build, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        rows(build, tmp_path, text)


def test_a_mistyped_word_is_not_taken_for_a_heading(build, tmp_path):
    definition = pellucid.task(inputs={"colour": ["red", "blue"]}, answer=[0])(lambda colour: 0)
    assert rows(build, tmp_path, "Colour\nblue", definition) == ["blue"]
    with pytest.raises(InputError, match="line 1: colour cannot be rde"):
        rows(build, tmp_path, "rde\nblue", definition)


def test_a_partial_function_gets_its_inputs_by_name(build):
    rule = functools.partial(lambda b, a, p: (a - b) % p, p=5)
    task = build(pellucid.task(inputs={"a": range(5), "b": range(5)}, answer=range(5))(rule))
    assert task.expected(task.layout.from_values([(3, 1)])) == [2]


def test_a_rule_that_fails_as_it_is_iterated_is_named(build):
    pair = Slot(range(7), length=2)
    with pytest.raises(InputError, match="raised ZeroDivisionError"):
        build(pellucid.task(inputs={"xs": pair}, answer=pair)(lambda xs: (6 // x for x in xs)))
