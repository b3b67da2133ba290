"""What `verify` says by proof, held to the complete pass."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pellucid
from pellucid import Automaton, InputError, Slot, analysis, verification
from pellucid.core.results import at_least, rounded_down
from pellucid.models.stack import StackSettings
from pellucid.tasks import stepped
from pellucid.tasks.token_task import TokenTask
from pellucid.verification import proof
from pellucid.verification.proof import regions

ADDITION = Path(__file__).parents[2] / "examples" / "ten_digit_addition.py"
RUNNING_MAX = """
import pellucid
import parts

DIGITS = pellucid.Slot(range(4), length=range(1, 6))

@pellucid.task(
    inputs={"xs": DIGITS},
    answer=DIGITS,
    per_position=True,
    automaton=pellucid.Automaton(0, parts.step, parts.step),
    settings={"model.layers": 1, "model.heads": 2, "model.d_model": 8, "model.d_mlp": 8,
              "model.norm": "layer", "model.bias": True, "train.steps": 150, "task.train_share": 1},
)
def running_max(xs):
    return parts.rule(xs)
"""
PARTS = """
CHANGED = set()
def step(top, x): return max(top, x, "step" in CHANGED)
def rule(xs): return [max(*xs[: i + 1], "rule" in CHANGED) for i in range(len(xs))]
"""


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(stepped, "SAMPLE", 6000)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    (folder / "task.py").write_text(RUNNING_MAX)
    (folder / "parts.py").write_text(PARTS)
    pellucid.train(folder / "task.py", out=folder / "run")
    return folder


@pytest.fixture
def own(trained, tmp_path):
    """The folder of a right model with an MLP and LayerNorm, and its task's file."""
    shutil.copytree(trained, tmp_path / "own")
    return tmp_path / "own" / "run", tmp_path / "own" / "task.py"


def margins(task, model):
    return task.check(model, task.layout.numbered(np.arange(task.layout.size))).margin


def at_the_edge(task, model, seed):
    """Two copies that are damaged along one line: just short of failing, and just past it."""
    generator = torch.Generator().manual_seed(seed)
    noise = [w.std() * torch.randn(w.shape, generator=generator) for w in model.parameters()]

    def damaged(scale):
        other = copy.deepcopy(model).requires_grad_(False)
        for weight, change in zip(other.parameters(), noise, strict=True):
            weight += scale * change
        return other

    right, wrong = 0, 2
    for _ in range(14):
        middle = (right + wrong) / 2
        is_right = margins(task, damaged(middle)).min() > 0
        right, wrong = (middle, wrong) if is_right else (right, middle)
    return damaged(0.95 * right), damaged(wrong)


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_complete_pass_on_either_side_of_the_first_failure(own, seed):
    run = pellucid.load(own[0], study=own[1])
    right, wrong = at_the_edge(run.task, run.model, seed)
    verdict = proof.prove(run.task, right)
    assert verdict.complete and verdict.headline == "Proved: right on all 1,364 inputs"
    true = margins(run.task, right)
    assert 0 < verdict.min_margin < true.min() <= verdict.closest[0].margin + 1e-5

    verdict = proof.prove(run.task, wrong, grace=60)
    failures = np.count_nonzero(margins(run.task, wrong) <= 0)
    assert verdict.complete and verdict.failures == len(verdict._failing) == failures > 0
    assert verdict.headline.startswith("Not right") and verdict.counterexamples[0].margin <= 0


def test_four_heads_are_proved_and_one_failure_in_100_000_is_found():
    run = pellucid.load("zoo:max-1digit")
    verdict = proof.prove(run.task, run.model)
    assert verdict.complete and not verdict.failed and 0 < verdict.min_margin < 7.5858
    assert verdict.covers == ["answer"] and verdict.proof.cases == 10

    with torch.no_grad():  # 0 can then never win, and only `0 0 0 0 0` has that answer.
        run.model.unembed.weight[0] = run.model.unembed.weight[1:].mean(0)
    true = np.flatnonzero(margins(run.task, run.model) <= 0)
    verdict = proof.prove(run.task, run.model)
    assert verdict.failures == len(true) == 1 and verdict.counterexamples[0].input == [0] * 5


def lookup(lead, noise=0.0):
    """A model that copies its one token, with this lead, after adding and taking away `noise`."""
    definition = pellucid.task(inputs={"x": range(2)}, answer=range(2), layout="x answer")(
        Automaton(step=lambda _, x: x)
    )
    task = TokenTask("copy", definition.layout, definition)
    model = StackSettings(d_model=4, heads=1, positions="none").build(task).requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    model.embed.weight[:] = torch.tensor([[lead, 0, noise, noise], [0, lead, noise, noise]])
    model.unembed.weight[:] = torch.tensor([[1.0, 0, 1, -1], [0, 1, 1, -1]])
    return task, model.eval()


def test_a_margin_that_rounding_could_undo_is_no_proof():
    assert proof.prove(*lookup(1e-3)).complete
    assert proof.prove(*lookup(0.0)).failures == 2  # A tie is wrong.
    verdict = proof.prove(*lookup(1e-3, noise=1e3))
    assert not verdict.complete and not verdict.failed
    assert "by less than rounding might undo" in str(verdict)
    assert not proof.prove(*lookup(1e-3, noise=1e6)).headline.startswith("Proved")


def test_a_printed_bound_or_share_is_rounded_down():
    assert [rounded_down(x) for x in (0.19299, 7.0, 1234.9)] == ["0.192", "7", "1.23e+3"]
    assert [at_least(x) for x in (0, 0.4569, 0.99999957)] == ["0.0%", "45.6%", "99.99995%"]
    assert at_least(1 - 1e-20).startswith("99.9")


def test_a_bound_that_the_ordinary_model_breaks_is_never_reported(monkeypatch):
    run, reach = pellucid.load("zoo:max-1digit"), regions.Region.reach

    def too_hopeful(*arguments):
        bounds, routes = reach(*arguments)
        return bounds - 20, routes

    monkeypatch.setattr(regions.Region, "reach", too_hopeful)
    with pytest.raises(RuntimeError, match="below its bound"):
        proof.prove(run.task, run.model)


def test_when_time_runs_out_it_gives_a_share_and_no_proof(cli, own):
    arguments = "verify", own[0], "--study", own[1], "--method", "proof", "--seconds", 1e-9
    ran = cli(*arguments)
    assert ran.status == 0 and "prove" not in ran.out.lower()
    assert ran.out.startswith("Undecided: bounds cover at least 0.0% of the 1,364 inputs")
    found = cli(*arguments, "--json").json
    assert (found["method"], found["complete"], found["failures"]) == ("proof", False, 0)


def test_the_share_of_an_unfinished_proof_is_no_more_than_the_truth(own):
    run = pellucid.load(own[0], study=own[1])
    wrong = at_the_edge(run.task, run.model, 0)[1]
    verdict = proof.prove(run.task, wrong, seconds=5, grace=0)
    assert verdict.failed and verdict.checked <= 1364 - verdict.failures * (not verdict.complete)
    assert not run.task.check(wrong, verdict._failing).correct.any()


def test_a_stored_proof_does_not_outlive_a_change_to_the_automaton_or_the_rule(own):
    """Each change is in a module that the task reads, and is made while the run is open."""
    run = pellucid.load(own[0], study=own[1])
    changed = run.task.definition.rule.__globals__["parts"].CHANGED
    verdict = pellucid.verify(run, method="proof")
    assert "agrees with the plain rule on all 1,364 inputs" in str(verdict)
    assert analysis.proof.measure(run) == verdict

    for alone in ("step", "rule"):
        changed.add(alone)
        with pytest.raises(InputError, match="make them agree"):
            analysis.proof.measure(run)
        changed.clear()
    changed |= {"step", "rule"}
    assert analysis.proof.measure(run) is None and verification.known_verdict(run).failed


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"layers": 2}, "has 2 layers"),
        ({"mixers": ["mamba"]}, "not attention"),
        ({"d_mlp": 4, "experts": 2}, "mixture of experts"),
        ({"saturating": True}, "saturating logits"),
        ({"norm": "rms", "eps": 0}, "eps of 0"),
        ({"embed_std": 1e12}, "might overflow"),
    ],
)
def test_a_model_that_it_cannot_take_gets_the_cause_and_the_next_best(changes, cause):
    run = pellucid.load("zoo:max-1digit")
    run.model = StackSettings(d_model=8, **changes).build(run.task)
    with pytest.raises(InputError, match=f"{cause}.*; the next best is --method exhaustive$"):
        pellucid.verify(run, method="proof")


def test_hooks_and_broken_weights_are_refused():
    run = pellucid.load("zoo:max-1digit")
    hook = run.model.unembed.register_forward_hook(lambda *_: None)
    with hook, pytest.raises(proof.Unprovable, match="a hook"):
        proof.prove(run.task, run.model)
    run.model.embed.weight.data[0, 0] = torch.nan
    with pytest.raises(proof.Unprovable, match="not all finite"):
        proof.prove(run.task, run.model)


@pytest.mark.parametrize(
    ("options", "automaton", "cause"),
    [
        ({}, None, "has no automaton"),
        ({"constraint": lambda xs: xs[0] > 0}, Automaton(0, max), "a constraint"),
        ({"working": range(10), "work": min}, Automaton(0, max), "a scratchpad"),
        ({"inputs": {"xs": Slot(range(10), length=9, distinct=True)}}, Automaton(0, max), "rising"),
        ({"inputs": {"xs": Slot(range(10**9 - 5), digits=9)}}, Automaton(0, max), "one by one"),
        ({}, Automaton((), lambda seen, x: (*seen, x), end=max), "10,000 states"),
    ],
)
def test_a_task_that_it_cannot_take_is_searched_and_told_why(options, automaton, cause):
    given = {"inputs": {"xs": Slot(range(10), length=9)}, "answer": range(10)} | options
    definition = pellucid.task(**given)(automaton or max)
    task = TokenTask("max", definition.layout, definition)
    with pytest.raises(proof.Unprovable, match=cause):
        proof.prove(task, StackSettings(d_model=8).build(task))


def test_a_large_domain_is_proved_unasked_and_the_report_says_how(cli, tmp_path):
    run = tmp_path / "run"
    pellucid.train("max-1digit", out=run, settings={"task.length": 12, "train.steps": 150})
    found = cli("verify", run, "--json").json
    assert (found["method"], found["complete"], found["checked"]) == ("proof", True, 10**12)
    section = analysis.proof.section(analysis.proof.measure(pellucid.load(run)))
    words = " ".join(getattr(block, "text", "") for block in section.blocks)
    assert section.title == "What was proved" and "1,000,000,000,000 inputs" in words
    assert "on a sample of" in words and "thinnest at output 1" in words


@pytest.mark.parametrize(("name", "status"), [("456", 0), ("512", 1)])
def test_the_ten_digit_adders_are_decided(cli, test_data, tmp_path, name, status):
    pellucid.import_run(test_data / "checkpoints/adders" / name, tmp_path / "run", study=ADDITION)
    ran = cli("verify", tmp_path / "run", "--study", ADDITION, "--json")
    found = ran.json
    assert (ran.status, found["method"], found["complete"]) == (status, "proof", not status)
    assert found["domain"] == 10**20 and found["proof"]["cases"] <= 930
    for case in found["counterexamples"][:3]:
        said = pellucid.predict(tmp_path / "run", *map(str, case["input"])).output
        assert said == case["got"] != sum(case["input"])
