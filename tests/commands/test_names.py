"""Every command, on names with spaces, accents, and all that a page or a spreadsheet might run."""

import csv
import functools
import html
import json
import shutil
from html.parser import HTMLParser
from importlib import import_module
from pathlib import Path

import pytest
from stored.make import HOME, PHOTOGRAPHS

import pellucid
from pellucid.parallel.executors import Pool, run_here

NAME = """=Zoë's "été" <blink id=x> [red] $\\x$"""
TOKEN = '=<blink>"Zoë\'s"'
TASK = f"""
import pellucid

WORDS = [{TOKEN!r}, "</script><blink>", "=1+1"]

@pellucid.task(inputs={{"a": WORDS, "b": range(9)}}, answer=WORDS, settings={{"model.d_model": 8}})
def echo(a, b):
    "<blink>Echo"
    return a
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / NAME).mkdir()
    monkeypatch.chdir(tmp_path / NAME)
    return tmp_path / NAME


@pytest.fixture
def result(cli):
    def run(*words):
        ran = cli(*words, "--json")
        assert ran.status in (0, 1), ran.err  # These models are too small to be right.
        return ran.json

    return run


def stored(study, home):
    return shutil.copytree(HOME / study, home / f"{NAME} {study}")


def shows_as_text(report, name=NAME):
    page, tags, parser = Path(report).read_text(encoding="utf-8"), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    assert "main" in tags and "blink" not in tags
    assert page.count("</script>") == tags.count("script")
    in_a_script = json.dumps(name)[1:-1].replace("<", "\\u003c").replace(">", "\\u003e")
    return name in html.unescape(page) or in_a_script.replace("'", "\\u0027") in page


def test_training_and_exchanging(home, result, monkeypatch):
    tiny = {"task.length": 2, "model.d_model": 4, "model.heads": 1, "train.steps": 2}
    train = functools.partial(pellucid.train, settings=tiny)
    monkeypatch.setattr(import_module("pellucid.api.demo"), "train", train)
    run = result("demo", "--out", home / NAME)["train"]["run"]
    assert result("resume", run, "--steps", 4)["steps"] == 4
    (home / f"{NAME}.txt").write_text("3 4\n")
    assert result("eval", run, "--data", home / f"{NAME}.txt")["examples"] == 1
    assert result("predict", run, 3, 4)["expected"] == 4
    assert result("verify", run)["checked"] == 100
    for format in ("puzzle", "transformer-lens"):
        out = result("export", run, "--format", format, "--out", home / format / NAME)["out"]
        imported = result("import", out, "--out", home / f"{NAME} {format}")["run"]
    assert shows_as_text(result("explain", imported, "--out", f"{NAME}.html")["report"])
    assert shows_as_text(result("compare", run, imported)["report"])


def test_a_task_file_and_its_tokens(home, result, monkeypatch):
    monkeypatch.setattr(Pool, "run", staticmethod(run_here))
    (task := home / f"{NAME}.py").write_text(TASK, encoding="utf-8")
    assert result("list", task)["settings"]["model.d_model"] == 8
    run = result("train", task, "--steps", 2, "--out", NAME)["run"]
    assert shows_as_text(result("explain", run, "--study", task)["report"], TOKEN)
    swept = result("sweep", task, "--steps", 2, "--seeds", 2, "--workers", 1, "--verify")
    assert shows_as_text(swept["report"], "own-task")
    with Path(swept["csv"]).open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert len(rows) == 3 and not any(cell.startswith("=") for row in rows for cell in row)


def test_pictures(home, result):
    run, name = stored("jigsaw", home), f"{NAME}</script><blink>.jpg"
    (picture := home / "pictures" / name).parent.mkdir(parents=True)
    shutil.copy(PHOTOGRAPHS / "cat.jpg", picture)
    assert Path(result("predict", run, picture, "--out", f"{NAME}.png")["image"]).is_file()
    assert shows_as_text(result("explain", run, "--data", home / "pictures")["report"], name)


def test_problems(home, result):
    (data := home / f"{NAME}.jsonl").write_text('{"a": 6, "b": 7, "p": 11}')
    assert shows_as_text(result("explain", stored("modmul", home), "--data", data)["report"])


def test_games(home, result):
    run = stored("othello", home)
    (data := home / f"{NAME}.txt").write_text("f5 d6 c3 d3\n")
    assert len(result("probe", run, "--games", 20)["layers"]) == 2
    assert shows_as_text(result("explain", run, "--data", data, "--cases", 10)["report"])
    assert shows_as_text(result("compare", run)["report"])


def test_exercises(home, result):
    result("starter", "mha", "--out", home / f"{NAME}.ipynb")
    assert "NotImplementedError" in json.dumps(result("check", "mha", home / f"{NAME}.ipynb"))
