"""What goes wrong in a task is told in one line, with the input that caused it."""

import pytest

import pellucid
from pellucid import InputError, Slot

HUGE = '"b": pellucid.Slot(range(100), length=12)'


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([("return a + b", "return a + b + 0 // (a * b - 77)")], ["ZeroDivisionError", "line 6"]),
        ([("return a + b", "return a + b + (a == b == 11)")], ["returned 23 for a=11, b=11"]),
        ([("return a + b", "return None if (a, b) == (2, 5) else a")], ["None for a=2, b=5"]),
        ([("return a + b", "return a / 2")], [".5 for a=", "from 0 to 22"]),
        ([("return a + b", "return [a]")], ["returned [", "widen answer="]),
        ([("return a + b", "exit()")], ["SystemExit", "a="]),
        ([("return a + b", "return __import__('random').randrange(23)")], ["two answers"]),
        ([("add(a, b)", "add(a)")], ["TypeError", "a="]),
        ([("answer=", "constraint=lambda a, b: 1 / (a - 3), answer=")], ["a=3, b=0", "constraint"]),
        ([("answer=", "constraint=lambda a, b: None, answer=")], ["rejects all 144"]),
        (
            [
                ('"b": range(12)', HUGE),
                ("answer=", "constraint=lambda a, b: b == sorted(b), answer="),
            ],
            ["add sample="],
        ),
        ([("answer=", "sample=lambda rng: (3, 12), answer=")], ["sampler", "(3, 12) is not"]),
        ([("answer=", "sample=lambda rng: rng.dice(), answer=")], ["sampler", "AttributeError"]),
        ([("a + b answer", "a+b answer")], ["line 4", "leaves out a"]),
        ([("b answer", "answer b")], ["after every input"]),
        ([("answer=", "tokens=range(23), answer=")], ["tokens lacks '+'"]),
        ([("answer=", "settings={'model.layer': 1}, answer=")], ["did you mean"]),
        ([('"a": range(12)', '"a": 12')], ["a: give a range"]),
        ([('"a": range(12)', '"a": range(10**30)')], ["a: over 65,536", "digits"]),
        ([('"a": range(12)', '"a": [range(3)] * 2')], ["length=N"]),
        ([("def add(a, b):", "def add(a, b)")], ["SyntaxError", "line 5"]),
        ([("import pellucid", "import pelucid")], ["ModuleNotFoundError", "line 2"]),
        ([("@pellucid", "# @pellucid")], ["defines 0 tasks"]),
    ],
)
def test_a_faulty_task_file_leaves_nothing_behind(cli, write, tmp_path, changes, words):
    assert cli("train", write(*changes), "--out", tmp_path / "run").refused(*words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        ([], {}, "no values"),
        ([1, "1"], {}, "twice"),
        (["a b"], {}, "no spaces"),
        (range(3), {"length": 4, "distinct": True}, "at most 3"),
        (range(101), {"digits": 2}, "100 is not from 0 to 99"),
        (range(10**30), {"digits": 30}, "below 2"),
        (range(3), {"lenght": 2}, "lenght"),
    ],
)
def test_a_faulty_slot(values, options, words):
    with pytest.raises(InputError, match=words):
        Slot(values, **options)


@pytest.mark.parametrize("answer", [[1], [1, 2, 3], [1, 1], {1, 2}, 1, [1, 7], [[1], [2]]])
def test_a_list_that_is_not_an_answer(answer):
    slot = Slot(range(4), length=2, distinct=True)
    with pytest.raises(InputError, match="not a list of 2 distinct values from 0 to 3"):
        pellucid.train(pellucid.task(inputs={"x": [0, 1]}, answer=slot)(lambda x: answer))


def test_a_fault_on_one_input_is_found_by_the_exhaustive_pass(tiny, tmp_path):
    @pellucid.task(inputs={"a": range(300), "b": range(300)}, answer=[0])
    def nearly(a, b):
        return {}[a] if (a, b) == (7, 201) else 0

    trained = pellucid.train(nearly, out=tmp_path / "run", settings=tiny, steps=0)
    with pytest.raises(InputError, match="for a=7, b=201, the rule of nearly raised KeyError"):
        pellucid.verify(trained)


def test_faulty_inputs(cli, write, tiny, tmp_path):
    study = write(("answer=", "constraint=lambda a, b: a != b, answer="))
    run = pellucid.train(study, out=tmp_path / "run", settings=tiny).run
    assert cli("predict", run, 3).refused("2 values, not 1")
    assert cli("predict", run, 3, 12).refused("b cannot be 12")
    assert cli("predict", run, 3, 3, "--study", study).refused("rules out a=3, b=3")
    assert cli("eval", run, "--study", tmp_path / "lost.py").refused("is not a file")
    data = tmp_path / "inputs.txt"
    for text, words in [
        ("1 2\n\n3 3", "line 3: the constraint"),
        ("l 2\n3 4", "line 1: a cannot be l"),
        ("a,b", "holds no inputs"),
        ("0,1\n3,4", "the columns' numbers"),
    ]:
        data.write_text(text)
        assert cli("eval", run, "--study", study, "--data", data).refused(words)
    with pytest.raises(InputError, match=r"@pellucid\.task"):
        pellucid.train(max)
