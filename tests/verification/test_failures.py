"""What failures share, how common they are, how they are found, and their repair."""

from pathlib import Path

import numpy as np
import pytest
import torch

import pellucid
from pellucid import Slot
from pellucid.core.verdict import Verdict
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.conditions import find_conditions
from pellucid.verification.proposals import Proposals
from pellucid.verification.search import search

EXAMPLES = Path(__file__).parents[2] / "examples"


def zero_task(digits):
    term = Slot(range(10**digits), digits=digits)
    definition = pellucid.task(inputs={"a": term, "b": term}, answer=[0, 1], layout="a b answer")
    made = definition(lambda a, b: 0)
    return TokenTask("zero", made.layout, made)


def wrong_where(fault):
    """A model of a task whose answer is 0, from a function of the two numbers' digits."""
    return lambda tokens: torch.eye(2)[fault(*tokens.chunk(2, 1)).long()[:, None].expand_as(tokens)]


def test_a_planted_fault_is_named_and_measured():
    task = zero_task(3)
    model = wrong_where(lambda a, b: (a[:, 1] + b[:, 1] == 9) & (a[:, 2] + b[:, 2] >= 10))
    inputs = task.sample_inputs(20_000, np.random.default_rng(0))
    failing = inputs[~task.check(model, inputs).correct]
    verdict = Verdict(method="exhaustive", checked=20_000, failures=len(failing), min_margin=-1)
    verdict._failing = failing
    (line,) = find_conditions(task, model, verdict).lines
    assert "the tens sum to 9" in line.words and (line.covers, line.failed) == (1, line.tried)
    assert line.holds_for == pytest.approx(0.1 * 0.45, rel=0.1)


def test_failures_that_share_nothing_get_no_conditions():
    task = zero_task(3)
    weights = torch.tensor([7919, 104_729, 1_299_709])
    model = wrong_where(lambda a, b: ((a @ weights + 1) * (b @ weights + 5) % 1009) < 30)
    inputs = task.sample_inputs(20_000, np.random.default_rng(0))
    verdict = Verdict(method="exhaustive", checked=20_000, failures=600, min_margin=-1)
    verdict._failing = inputs[~task.check(model, inputs).correct]
    assert find_conditions(task, model, verdict) is None


def test_a_search_estimates_the_rate_of_failure():
    verdict = search(
        zero_task(9), wrong_where(lambda a, b: a[:, 4] == 3), tries=20_000, seconds=600
    )
    assert verdict.rate.low < 0.1 < verdict.rate.high < verdict.failures / verdict.checked


@pytest.mark.parametrize(
    "fault",
    [
        lambda a, b: (a == b)[:, 1:8].all(1),
        lambda a, b: (a + b == 9)[:, 1:8].all(1),
        lambda a, b: (a == 9)[:, 1:8].all(1),
    ],
)
def test_structure_finds_what_one_input_in_ten_million_has(fault):
    assert search(zero_task(9), wrong_where(fault), tries=20_000, seconds=600).failed


@pytest.mark.parametrize(
    "slot",
    [
        Slot(range(30), length=range(6), distinct=True),
        Slot(range(5, 900, 7), digits=3, length=2, reverse=True),
        Slot(["a", "b", "c"], length=4),
    ],
)
def test_every_proposal_is_an_input(slot, tmp_path):
    definition = pellucid.task(inputs={"xs": slot}, answer=slot, constraint=lambda xs: len(xs) != 3)
    settings = {"model.d_model": 8, "model.layers": 1}
    run = pellucid.load(
        pellucid.train(definition(lambda xs: xs), out=tmp_path, steps=0, settings=settings)
    )
    task, rng = run.task, np.random.default_rng(0)
    with torch.no_grad():
        proposed = Proposals(task, run.model)(task.sample_inputs(300, rng), rng)
    assert (task.layout.from_values(task.layout.values(proposed)) == proposed).all()
    assert task.allows(proposed).all()


def test_search_finds_a_failure_of_the_published_adder(test_data, tmp_path):
    source, study = test_data / "checkpoints/adders/512", EXAMPLES / "ten_digit_addition.py"
    run = pellucid.import_run(source, tmp_path / "run", study=study)
    case = pellucid.verify(run, tries=30_000, seconds=600).counterexamples[0]
    assert sum(case.input) == case.expected != case.got


def test_repair_ends_in_no_failures_and_leaves_the_original_alone(cli, tmp_path):
    (study := tmp_path / "larger.py").write_text(
        "import pellucid\n"
        "@pellucid.task(inputs={'a': range(12), 'b': range(12)}, answer=range(12),\n"
        "    hold_out=lambda a, b: a == 7, settings={'model.layers': 1, 'model.d_model': 16})\n"
        "def larger(a, b): return max(a, b)\n"
    )
    run, out = pellucid.train(study, out=tmp_path / "run", steps=60).run, tmp_path / "mended"
    before = {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}
    result = cli("repair", run, "--study", study, "--out", out, "--json").json
    assert {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()} == before
    assert result["failures_before"] == pellucid.verify(run, study=study).failures > 0

    old, new = pellucid.load(run), pellucid.load(result["run"], study)
    pairs = [(a, b) for a in range(12) for b in range(12)]
    answers = new.model(new.task.encode(pairs))[:, -1].argmax(-1).tolist()
    assert result["failures"] == 0 and answers == list(map(max, pairs))
    was, now = (torch.nn.utils.parameters_to_vector(r.model.parameters()) for r in (old, new))
    assert result["moved"] == pytest.approx(((now - was).norm() / was.norm()).item())
    scored = pellucid.evaluate(new)
    assert "repair may have trained" in scored.source and "never" not in scored.source
    assert "hold_out_accuracy" not in scored.metrics
    assert cli("repair", run, "--study", study, "--out", out).refused("already holds a run")
    with pytest.raises(pellucid.InputError, match=r"^\S+mended has weights but no checkpoint"):
        pellucid.resume(new)
    assert cli("repair", "zoo:jigsaw", "--out", tmp_path / "x").refused("cannot be repaired")


def says_zero(tokens):
    return torch.eye(2)[torch.zeros_like(tokens)]


def test_the_part_that_a_shard_checked_is_not_a_condition():
    scattered = pellucid.task(inputs={"a": range(400), "b": range(100)}, answer=[0, 1])
    study = scattered(lambda a, b: int((a * 7919 + 1) * (b * 104_729 + 5) % 1009 < 30))
    verdict = pellucid.verify(says_zero, study=study, shard="1/4")
    assert verdict.failures > 100 and not verdict.complete and verdict.conditions is None


def test_values_past_any_machine_integer_have_conditions():
    huge = pellucid.task(inputs={"a": [2**70 * n for n in range(9)], "b": range(50)}, answer=[0, 1])
    (line,) = pellucid.verify(says_zero, study=huge(lambda a, b: int(a == 2**70))).conditions.lines
    assert line.words == f"a is {2**70}"
