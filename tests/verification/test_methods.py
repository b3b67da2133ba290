"""Exhaustive passes, their shards and their stored verdicts, and search."""

import shutil

import numpy as np
import pytest
import torch
from max_oracle import count_failures, last_logits, prompt, read_weights

import pellucid
from pellucid.core.run import ZOO
from pellucid.core.verdict import Verdict
from pellucid.verification import known_verdict
from pellucid.verification.tally import Tally


@pytest.fixture
def damaged(tmp_path):
    """The shipped 0-9 model, with its 6 moved halfway to its 7."""
    run = pellucid.load(shutil.copytree(ZOO / "max-1digit", tmp_path / "run"))
    with torch.no_grad():
        run.model.embed.weight[6].lerp_(run.model.embed.weight[7], 0.5)
    run.save_weights()
    return run


def essentials(verdict):
    return verdict.checked, verdict.failures, verdict.min_margin, verdict.map


def test_the_failure_count_equals_an_independent_one(damaged, tmp_path, cli):
    pellucid.export(damaged, "puzzle", tmp_path / "puzzle")
    weights = read_weights(tmp_path / "puzzle")
    ran = cli("verify", damaged.folder, "--json")
    assert (ran.status, ran.json["method"], ran.json["checked"]) == (1, "exhaustive", 100_000)
    assert 0 < ran.json["failures"] == count_failures(weights)
    worst = ran.json["counterexamples"][0]
    assert worst["margin"] == pytest.approx(ran.json["min_margin"], abs=1e-4)
    assert worst["expected"] == max(worst["input"])
    assert worst["got"] == last_logits(weights, [prompt(worst["input"], 1)]).argmax()


def test_a_pass_keeps_a_sample_of_its_failures_and_the_lowest_margins(damaged, monkeypatch):
    inputs = damaged.task.domain.everything()
    margins = damaged.task.check(damaged.model, inputs).margin
    every = pellucid.verify(damaged)
    assert sorted(every._failing.tolist()) == inputs[margins <= 0].tolist()
    lowest = damaged.task.check(damaged.model, every._closest).margin
    np.testing.assert_allclose(lowest, np.sort(margins)[:20_000], atol=1e-3)

    monkeypatch.setattr("pellucid.verification.tally.SAMPLED", 500)
    pellucid.verify(damaged, shard="2/3")
    some = pellucid.verify(damaged)._failing
    np.testing.assert_array_equal(some, every._failing[:500])
    np.testing.assert_allclose(some.mean(0), every._failing.mean(0), atol=0.5)


def test_a_missing_eos_is_counted_apart():
    run = pellucid.load("zoo:max-1digit")
    with torch.no_grad():
        run.model.unembed.weight[13] = run.model.unembed.weight[12]  # A tie, which EOS loses.
    verdict = pellucid.verify(run)
    assert (verdict.failures, verdict.flaws) == (0, {"missing EOS": 100_000})


def test_a_special_token_that_wins_is_a_failure():
    run = pellucid.load("zoo:max-1digit")
    with torch.no_grad():
        run.model.unembed.weight[11] = 2 * run.model.unembed.weight[0]
    assert pellucid.verify(run).counterexamples[0].got == "SEP"


def test_logits_that_are_not_numbers_are_never_right():
    run = pellucid.load("zoo:max-1digit")
    with torch.no_grad():
        run.model.unembed.weight[0, 0] = torch.nan
    assert pellucid.verify(run).failures == 100_000


def test_shards_merge_and_a_killed_pass_goes_on(damaged, monkeypatch):
    whole, real, calls = pellucid.verify(damaged), Tally.save, []

    def save(self, path):
        calls.append(path)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return real(self, path)

    monkeypatch.setattr(Tally, "save", save)
    shard = pellucid.verify(damaged, shard="2/3")
    assert shard.checked == 30_000
    assert shard.headline.startswith("Partial")
    with pytest.raises(KeyboardInterrupt):
        pellucid.verify(damaged)
    assert essentials(pellucid.verify(damaged)) == essentials(whole)
    assert len(calls) == 10 + 1  # Only the part that was killed was begun twice.


def test_a_fraction_is_never_called_verified():
    verdict = pellucid.verify("zoo:max-1digit", fraction=0.2)
    assert (verdict.checked, verdict.complete) == (20_000, False)
    assert "Verified" not in str(verdict)


def test_a_verdict_belongs_to_its_weights(damaged):
    assert damaged.result("verdict-complete", Verdict) is None  # The shipped one is not ours.
    first = known_verdict(damaged)
    assert damaged.result("verdict-complete", Verdict) == first
    with torch.no_grad():
        damaged.model.embed.weight[2] = 0
    assert known_verdict(damaged).failures > first.failures


def test_results_for_a_shipped_model_stay_out_of_the_package():
    before = {path: path.stat().st_mtime_ns for path in ZOO.rglob("*")}
    pellucid.verify("zoo:max-1digit", search=True, tries=1000)
    assert {path: path.stat().st_mtime_ns for path in ZOO.rglob("*")} == before


def test_search_counts_distinct_real_failures(damaged):
    found = pellucid.verify(damaged, search=True, tries=60_000, seconds=600)
    assert 100 <= found.failures <= pellucid.verify(damaged).failures
    inputs = np.array([example.input for example in found.counterexamples])
    assert len(np.unique(inputs, axis=0)) == len(inputs)
    assert all(
        a != max(x)
        for x, a in zip(inputs, damaged.task.answers(damaged.model, inputs), strict=True)
    )


def test_finding_nothing_is_not_verification(cli):
    ran = cli("verify", "zoo:max-2digit", "--tries", 5000)
    assert ran.status == 0
    assert "None found" in ran.out
    assert "verified" not in ran.out.lower()


def test_a_domain_too_large_to_enumerate_is_searched_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("pellucid.verification.search.TRIES", 300)
    run = pellucid.train("max-2digit", out=tmp_path, steps=0, settings={"task.length": 10})
    verdict = pellucid.verify(run)
    assert (verdict.method, verdict.failed) == ("search", True)
    assert "No proof applies, as the model has 2 layers" in str(verdict)


def test_the_shipped_two_digit_model_carries_its_complete_verdict():
    verdict = known_verdict(pellucid.load("zoo:max-2digit"))
    assert (verdict.checked, verdict.failures, verdict.covers) == (10**10, 0, ["tens", "ones"])


def test_the_shipped_controls_failures_are_its_own():
    run = pellucid.load("zoo:max-2digit-one-layer")
    verdict = run.result("verdict-search", Verdict)
    assert verdict.counterexamples and known_verdict(run) == verdict
    for case in verdict.counterexamples:
        assert pellucid.predict(run, *case.input).output != max(case.input)


def test_a_hooked_models_verdict_is_not_filed_under_its_weights(damaged):
    real = pellucid.verify(damaged)
    hook = damaged.model.blocks[0].register_forward_hook(lambda module, inputs, output: output * 0)
    assert known_verdict(damaged).failures > real.failures
    hook.remove()
    assert known_verdict(damaged) == real


def test_a_short_search_does_not_erase_what_a_long_one_found(damaged):
    found = pellucid.verify(damaged, search=True, tries=10_000, seconds=600)
    pellucid.verify(damaged, search=True, tries=1)
    assert damaged.result("verdict-search", Verdict) == found


def test_a_method_is_used_or_refused(cli):
    assert cli("verify", "zoo:modmul", "--method", "proof", "--json").json["complete"]
    assert cli("verify", "zoo:modmul", "--method", "exhaustive").refused("too many inputs")
    ran = cli("verify", "zoo:max-1digit", "--method", "Search", "--tries", 9, "--json")
    assert (ran.json["method"], ran.json["complete"]) == ("search", False)
