"""The recipes: what they train on, and what comes of it."""

import gmpy2
import numpy as np
import pytest
import torch

import pellucid
from pellucid.layers.convolution import DilatedBlock
from pellucid.studies.modmul import STUDY, challenge, horner, primes, recipes

TINY_TCN = {"task.max_bits": 8, "model.d_model": 8, "train.logs": 1, "train.steps": 3}


@pytest.fixture(autouse=True)
def two_tiers(monkeypatch):
    """Training ends with an evaluation, which need not be long here."""
    monkeypatch.setattr(challenge, "TIERS", {tier: challenge.TIERS[tier] for tier in (1, 2)})


def test_the_addition_recipe_reaches_a_proof(tmp_path):
    trained = pellucid.train("modmul", "addition", out=tmp_path / "cell", seed=1)
    assert trained.metrics["overall_accuracy"] == 1
    assert not pellucid.verify(trained).failed


def test_a_hopeless_attempt_restarts_and_says_so(cli, tmp_path):
    options = ["--steps", 8, "--train.attempt_steps", 4]
    assert "restarting" in cli("train", "modmul", "--out", tmp_path / "run", *options).err


@pytest.mark.parametrize(("recipe", "factor"), [("default", 2), ("addition", 1)])
def test_the_cell_is_shown_inputs_and_outputs_only(recipe, factor):
    batch = STUDY.recipe(recipe).task.build().sample(500, np.random.default_rng(0), 0)
    assert set(batch) == {"bits", "target", "weights"}
    x, y, p, gate = (horner.numbers_of(plane) for plane in batch["bits"].unbind(-1))
    rows = list(zip(x, y, p, gate, strict=True))
    assert all(max(x, y, 1) < p for x, y, p, _ in rows)
    expected = [(factor * x + (gate & 1) * y) % p for x, y, p, gate in rows]
    assert horner.numbers_of(batch["target"] > 0) == expected


def test_the_convolution_trains_on_true_steps_and_never_on_held_out_primes():
    task, widths = recipes.tcn().task.build(), set()
    for seed in range(30):
        batch = task.sample(48, np.random.default_rng(seed), seed / 30)
        columns = [horner.numbers_of(plane) for plane in batch["inputs"].unbind(-1)]
        for t, y, p, bit, out in zip(*columns, horner.numbers_of(batch["target"] > 0), strict=True):
            assert max(t, y) < p and out == (2 * t + (bit & 1) * y) % p
            assert gmpy2.is_prime(p) and not primes.is_held_out(p)
            widths.add(p.bit_length())
    assert widths == set(range(2, 65))
    held_out = task.draw(100, np.random.default_rng(0), held_out=True)
    assert len(held_out) == 100 and all(primes.is_held_out(problem.p) for problem in held_out)


def test_horners_loop_is_right_around_a_perfect_step():
    def perfect(bits):
        t, y, p, bit = (horner.numbers_of(plane) for plane in bits.unbind(-1))
        results = [(2 * t + (g & 1) * y) % p for t, y, p, g in zip(t, y, p, bit, strict=True)]
        return horner.bit_rows(results, bits.shape[1]) - 0.5

    task = recipes.tcn().task.build()
    assert task.score(perfect, challenge.generate(2))["accuracy"] == 1
    assert {share.hits for share in task.step_errors(perfect, 200, seed=0).values()} == {0}


def test_the_reference_has_the_published_size_and_routes_by_width():
    recipe = STUDY.recipe("reference")
    with torch.device("meta"):
        model = recipe.model.build(recipe.task.build())
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 1) == 10.7
    small = recipe.override({"model.d_model": 2})
    model = small.new_model(small.task.build(), 0)
    for width, used in ((512, [True, False]), (1024, [True, True])):
        model(torch.zeros(1, width, 4)).sum().backward()
        assert [network.embed.weight.grad is not None for network in model.networks] == used


def test_a_dilated_block_reads_both_ways_at_its_distance():
    x = torch.randn(1, 20, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    DilatedBlock(6, dilation=4)(x)[0, 10].square().sum().backward()
    assert x.grad[0].any(1).nonzero().flatten().tolist() == [6, 10, 14]


@pytest.mark.parametrize(
    ("recipe", "settings"), [("tcn", TINY_TCN), ("mlp", {"train.steps": 3, "train.logs": 1})]
)
def test_a_baseline_is_searched_and_its_failures_are_real(cli, tmp_path, recipe, settings):
    trained = pellucid.train("modmul", recipe, out=tmp_path / "run", settings=settings)
    assert trained.metrics["step_error_held_out"] > 0.5
    assert ("reduced by hand" in str(trained)) == (recipe == "mlp")
    run = pellucid.load(trained)
    verdict = pellucid.verify(run, tries=60)
    assert verdict.method == "search" and verdict.counterexamples
    for case in verdict.counterexamples[:5]:
        a, b, p = case.input
        assert int(pellucid.predict(run, a, b, p).output) == case.got != a * b % p
    assert cli("predict", run.folder, 3, 4, 257).refused("9 bits", "takes 8")
    exported = cli("export", run.folder, "--format", "modchallenge", "--out", tmp_path / "entry")
    assert exported.refused("only the cell")


def test_guided_training_is_refused_before_anything_is_written(cli, tmp_path):
    ran = cli("train", "modmul", "--train.hard_share", 0.5, "--out", tmp_path / "run")
    assert ran.refused("hard_share")
    assert not (tmp_path / "run").exists()
