"""The command, with its figures measured again from the written file by plain PyTorch hooks."""

import ast
import html
import math
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch

import pellucid
from pellucid.analysis import program as analysis
from pellucid.core.taps import Cache, Edit
from pellucid.programs import decompiling
from pellucid.programs.search import Effort
from pellucid.studies.max_of_list import mechanism

SMALL = {"task.length": 2, "model.d_model": 8, "model.heads": 1}
WORDS = ['""";import(os)', "</pre><blink>", "\\", "ANS"]


@pytest.fixture(scope="module")
def decompiled(tmp_path_factory):
    out = tmp_path_factory.mktemp("program") / "program.py"
    return pellucid.decompile("zoo:max-1digit", out, quick=True)


def test_the_file_needs_only_the_language_and_has_the_size_that_is_reported(decompiled):
    nodes = list(ast.walk(ast.parse(decompiled.program.read_text())))
    imports = [x for x in nodes if isinstance(x, ast.Import | ast.ImportFrom)]
    assert [x.module for x in imports] == ["pellucid.programs.language"]
    numbers = [x for x in nodes if isinstance(x, ast.Constant) and type(x.value) in (int, float)]
    assert decompiled.numbers == len(numbers) <= 300
    assert decompiled.lines <= 25
    code = "import sys, program; print(program.run([10, 3, 11, 8, 11, 2, 11, 5, 11, 1, 12])[-1], "
    code += "'torch' in sys.modules)"
    ran = subprocess.check_output([sys.executable, "-c", code], cwd=decompiled.program.parent)
    assert ran.split() == [b"8", b"False"]


@torch.no_grad()
def test_the_file_predicts_swaps_as_well_as_is_reported(decompiled):
    run, program = pellucid.load("zoo:max-1digit"), runpy.run_path(decompiled.program)["run"]
    rng = np.random.default_rng(7)
    lists = rng.integers(10, size=(1500, 5))
    tokens, other = run.task.encode(lists), run.task.encode(run.task.mutate(lists, rng))
    before = run.model(tokens)[:, -1].argmax(-1)
    assert [program(x)[-1] for x in tokens[:200].tolist()] == before[:200].tolist()

    run.model(other, tap=(cache := Cache("*.z")))
    reported = {head.head: head for head in decompiled.heads}
    for head in (1, 3):
        mask = (torch.arange(4) == head)[:, None]
        site = "blocks.0.attn.z"
        swap = Edit(site, lambda z, mask=mask, site=site: torch.where(mask, cache[site], z))
        chance, after = run.model(tokens, tap=swap)[:, -1].softmax(-1).max(-1)
        rows = ((after != before) & (chance > 0.9)).nonzero()[:, 0]
        name = f"0.{head}"
        said = [program(tokens[x].tolist(), {name: other[x].tolist()})[-1] for x in rows]
        share = np.mean(np.array(said) == after[rows].numpy())
        assert len(rows) > 20 and share > 0.9
        assert share == pytest.approx(reported[name].agreement, abs=0.1)
        assert reported[name].controls.rule == 0
    assert decompiled.agreement > 0.99 and decompiled.agreement_controls.rule == 1


def test_a_damaged_models_mistakes_are_kept_and_the_rule_is_never_consulted(monkeypatch):
    run = pellucid.load("zoo:max-1digit")
    run.model.embed.weight.data[7] = run.model.embed.weight.data[2]  # It now reads 7 as 2.
    observer = decompiling.observer_of(run.task, run.model)
    with monkeypatch.context() as patch:
        patch.setattr(type(run.task.definition), "answers", None)
        program = decompiling.fit(observer, Effort(0.1, (1, 2), (2, 4), (8,), math.inf)).program
    answers = decompiling.judge_answers(observer, program.run, 0.1)
    assert answers.mistakes > 0.05 * answers.inputs
    assert answers.mistakes_kept > 0.9 * answers.mistakes
    assert len(answers.exceptions) == min(answers.disagreements, 10)


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Lists of varying length, a norm and an MLP, and tokens that look like code."""
    task = pellucid.task(
        inputs={"words": pellucid.Slot(WORDS, length=range(1, 4))},
        answer=WORDS,
        layout="words END answer",
        settings={"model.d_model": 16, "model.layers": 1, "model.heads": 1, "model.d_mlp": 16},
    )(lambda words: words[0])
    out = tmp_path_factory.mktemp("echo")
    return pellucid.train(task, out=out, steps=150, settings={"train.batch_size": 32})


def test_explain_shows_what_decompile_stored_and_tokens_stay_text(echo, tmp_path):
    (out := tmp_path / "p.py").write_text("mine = 1\n")
    result = pellucid.decompile(echo, out)
    assert result.found and result.complete and (result.inputs, result.agreement) == (84, 1)
    assert (tmp_path / "p-previous.py").read_text() == "mine = 1\n"
    assert "os" not in runpy.run_path(out)

    run = pellucid.load(echo)
    found = analysis.measure(run, WORDS[1:3])
    assert not found.advice and found.program.listing().splitlines()[-1] in out.read_text()
    rows = {name: cells for name, *cells in found.values.rows}
    assert rows["answer"] == rows["the model"] == ["", "", WORDS[1]]
    page = pellucid.explain(echo, tmp_path / "r.html", input=[WORDS[1]]).report.read_text()
    assert "return choose(" in html.unescape(page) and "<blink>" not in page


def test_the_lines_do_not_depend_on_the_threads(echo):
    run, threads, found = pellucid.load(echo), torch.get_num_threads(), []
    observer = decompiling.observer_of(run.task, run.model)
    brief = Effort(0.05, (2,), (2,), (4,), seconds=math.inf)
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            found.append(decompiling.fit(observer, brief))
    finally:
        torch.set_num_threads(threads)
    assert found[0] == found[1]


def test_an_untrained_model_has_no_short_program(cli, tmp_path):
    run = pellucid.train("max-1digit", out=tmp_path / "run", steps=0, settings=SMALL)
    result = cli("decompile", run.run, "--out", tmp_path / "p.py", "--json").json
    assert not result["found"] and "no short program" in result["verdict"]
    assert result["trades"][-1]["numbers"] == result["numbers"]
    assert {"program", "agreement", "interchange_agreement", "lines"} < result.keys()
    assert "Do not rely on it" in (tmp_path / "p.py").read_text()
    with pytest.raises(mechanism.NoMechanism, match="guessing"):
        mechanism.extract(pellucid.load(run))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.mixers": "mamba"}, "Mamba layers"),
        ({"model.layers": 7}, "6 layers, and this has 7"),
        ({"model.d_model": 40, "model.heads": 40}, "32 heads"),
        ({"task.length": 64}, "128 positions"),
        ({"model.d_mlp": 65_536, "model.d_model": 80}, "10,000,000 parameters"),
    ],
)
def test_what_is_out_of_reach_is_refused_with_the_limit(cli, tmp_path, settings, words):
    run = pellucid.load(pellucid.train("max-1digit", out=tmp_path / "run", steps=0, settings=SMALL))
    run.task = run.recipe.task.replace(length=settings.get("task.length", 2)).build()
    own = {name[6:]: value for name, value in settings.items() if name.startswith("model.")}
    run.model = run.recipe.model.replace(**own).build(run.task)
    with pytest.raises(pellucid.InputError, match=words):
        pellucid.decompile(run, tmp_path / "p.py")
    assert not (tmp_path / "p.py").exists()


def test_other_bad_input_gets_one_line(cli, echo, tmp_path):
    assert cli("decompile", "zoo:max-1digit", "--out", tmp_path / "p.txt").refused("end in .py")
    assert cli("decompile", "zoo:modmul", "--out", tmp_path / "p.py").refused("task on tokens")
    assert cli("decompile", echo.run, "--out", tmp_path / "p.py").refused("--study")


def test_the_studys_own_names_give_the_shipped_program(monkeypatch):
    monkeypatch.setattr(decompiling, "fit", None)
    run = pellucid.load("zoo:max-1digit")
    found = mechanism.extract(run, reuse=True)
    assert found.scope.startswith("100,000 lists") and found.faithfulness >= 0.999
    assert found.reduced.size <= 300 and 0.3 < found.variance_explained <= 1
    assert found.reduced(run.task.encode([[3, 8, 2, 5, 1]])).argmax(-1).item() == 8
    assert "token is high" in found.in_words()
