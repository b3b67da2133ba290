"""Files and notebooks, through the command."""

import json

import nbclient
import nbformat
import pytest
from judge.examples import RIGHT, edited

from pellucid.judge import isolation
from pellucid.judge.exercises import EXERCISES

ANSWER = RIGHT["mha"][0]
END = ANSWER.count("\n") + 1
UNSCALED = edited("mha", "math.sqrt(q.shape[-1])", "1")


@pytest.fixture
def check(cli, tmp_path):
    """Checks a text as a .py file, or a list of texts as the cells of a notebook."""

    def run(code, *options):
        if isinstance(code, str):
            path = tmp_path / "réponse.py"
            path.write_text(code, "utf-8")
        else:
            path = tmp_path / "answer.ipynb"
            cells = [nbformat.v4.new_code_cell(text) for text in code]
            nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
        return cli("check", "mha", path, *options)

    return run


def test_a_right_file_passes_and_what_it_prints_is_dropped(check):
    ran = check(f"{ANSWER}print('hello')\nimport os\nos.write(1, b'x')", "--json")
    assert (ran.status, ran.err, ran.json["passed"]) == (0, "", True)
    assert ran.json["answer_seconds"] > 0 and ran.json["pellucid_seconds"] > 0


def test_a_wrong_file_fails_with_a_diagnosis_and_a_hint(check):
    ran = check(UNSCALED)
    assert ran.status == 1
    assert "scale is missing" in ran.out and "Hint:" in ran.out and "sqrt" not in ran.out


def test_a_file_as_windows_saves_it(cli, tmp_path):
    path = tmp_path / "My Answer.PY"
    path.write_bytes(ANSWER.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("check", "MHA", path).status == 0


def test_a_file_can_import_its_neighbour_and_its_main_block_is_not_run(check, tmp_path):
    (tmp_path / "neighbour.py").write_text(ANSWER)
    assert check("from neighbour import *\nif __name__ == '__main__':\n    1 / 0").status == 0


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (f"{ANSWER}def f(:\n", ["syntax error", f"line {END} of réponse.py", "`def f(:`"]),
        (["x = 1", "\nif x\n    pass"], ["syntax error", "line 2 of cell 2 of answer.ipynb"]),
        ("x = 1\0", ["syntax error", "null"]),
        (f"{ANSWER}1 / 0", ["ZeroDivisionError", f"line {END} of"]),
        ("import sys\nsys.exit(0)", ["SystemExit", "line 2 of"]),
        ("\nname = input()", ["EOFError", "line 2 of"]),
        ("", ["no class named MultiHeadAttention"]),
        (ANSWER.replace("MultiHeadAttention", "MHA"), ["no class", "if MHA is", "line 13 of"]),
    ],
)
def test_a_file_that_gives_no_answer_is_bad_input(check, code, words):
    assert check(code).refused(*words)


def test_other_files_are_bad_input(cli, tmp_path):
    assert cli("check", "mha", tmp_path / "absent.py").refused("does not exist")
    assert cli("check", "mha", tmp_path).refused(".py", ".ipynb")
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    assert cli("check", "mha", tmp_path / "cut.ipynb").refused("cut.ipynb")


def test_an_exception_points_to_the_students_line_and_not_to_pytorchs(check):
    ran = check(edited("mha", "self.W_v(V)", "self.W_v(V.long())"))
    assert ran.status == 1 and "Traceback" not in ran.out + ran.err
    assert "line 29 of réponse.py (`q, k, v =" in ran.out and "RuntimeError" in ran.out


@pytest.mark.parametrize(
    "loop", ["while True: print(1)", "import itertools; sum(itertools.count())"]
)
@pytest.mark.parametrize("inside", [False, True])
def test_an_endless_loop_ends_at_the_limit(check, loop, inside):
    code = edited("mha", "    scores = q", f"    {loop}\n    scores = q") if inside else loop
    ran = check(code, "--seconds", 0.5, "--json")
    assert (ran.status, ran.json["passed"]) == (1, False)
    assert f"0.5 s ran out, at line {7 if inside else 1} of réponse.py" in ran.json["diagnosis"]


def test_a_file_that_ends_python_does_not_pass(check):
    ran = check(f"{ANSWER}import os\nos._exit(0)")
    assert ran.status == 1 and "was ended" in ran.out


def test_magics_and_calls_of_a_judge_do_no_harm(check, tmp_path):
    cells = [
        "!touch shell \\\n  more\n%matplotlib inline\npip install nothing\nfiles = !touch listed",
        "%%bash\ntouch bash",
        "\n%%writefile written.py\nnot python",
        "if True:\n    !touch indented\nlen?\nget_ipython().system('touch called')",
        "text = '''\n%kept\n'''\nrest = (7\n% 4)\nassert '%kept' in text and rest == 3",
        "%time timed = 1\ndisplay(timed)",
        "a, b = %time divmod(7, 2)\nassert (a, b) == (3, 1)\nprint(files)",
        *("cd ..", "cd /content", "ls", "ls -la\n", " pwd", "pip install nothing", "mkdir made"),
        *("ls = [1]", "ls += [2]", "time ls.append(3)", "assert ls == [1, 2, 3]"),
        "\n  if True:\n      indented = 1\n  assert indented",
        "    # A comment's indent is not the cell's.\nif True:\n    pass",
        f"%%time\n{UNSCALED}",
        "import pellucid\nassert pellucid.check('mha', MultiHeadAttention).passed",
        "r = pellucid.check('mha', 'answer.ipynb')\nf'{r.answer_seconds / r.pellucid_seconds:f}'",
        "pellucid.check('mha', 'answer.ipynb')\nfrom torch_judge import check\ncheck('mha')",
    ]
    assert "scale is missing" in check(cells).out
    assert check([*cells, ANSWER]).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["answer.ipynb"]


def test_where_processes_cannot_be_forked(check, monkeypatch):
    monkeypatch.setattr(isolation, "_can_fork", lambda: False)
    assert "scale is missing" in check([UNSCALED]).out


@pytest.mark.parametrize("exercise", EXERCISES)
def test_an_untouched_starter_is_told_where_to_begin(cli, tmp_path, exercise):
    path = cli("starter", exercise, "--out", tmp_path, "--json").json["notebook"]
    nbformat.validate(nbformat.read(path, nbformat.NO_CONVERT))
    ran = cli("check", exercise, path)
    assert ran.status == 1
    assert f"of cell 3 of {exercise}.ipynb (`raise NotImplementedError`)" in ran.out
    assert "not written yet" in ran.out and "Smallest" not in ran.out


def test_a_starter_never_replaces_a_file(cli, tmp_path):
    path = tmp_path / "mha.ipynb"
    path.write_text("my work")
    assert cli("starter", "mha", "--out", path).refused("exists")
    assert cli("starter", "mha", "--out", tmp_path / "mha.txt").refused(".ipynb")
    assert path.read_text() == "my work"


def test_the_starter_runs_in_jupyter_before_and_after_it_is_filled_in(cli, tmp_path):
    cli("starter", "mha", "--out", tmp_path)
    notebook = nbformat.read(tmp_path / "mha.ipynb", 4)
    call = notebook.cells[-1].source
    (tmp_path / "wrong.py").write_text(UNSCALED)
    more = (ANSWER, call, "pellucid.check('mha', 'wrong.py')")
    notebook.cells += [nbformat.v4.new_code_cell(text) for text in more]
    nbclient.execute(notebook, cwd=str(tmp_path))
    before, after, of_a_file = (json.dumps(notebook.cells[n].outputs) for n in (3, 5, 6))
    assert "not written yet, at line 3 of its cell" in before
    assert "Passed." in after
    assert "scale is missing" in of_a_file
