import dataclasses

import pytest
import torch

import pellucid
from pellucid.core.results import Evaluation
from pellucid.studies.modmul import automaton, damage, report
from pellucid.studies.modmul.states_to_carries import arrange


@pytest.fixture(autouse=True)
def one_draw(monkeypatch):
    monkeypatch.setattr(damage, "_DRAWS", 1)


def test_the_states_are_the_carries_of_schoolbook_addition(either):
    factor = either.task.factor
    machine, meanings = arrange(
        automaton.minimise(automaton.extract(either.model.arrays())), factor
    )
    second_pass = {str(m) for m, writing in zip(meanings, machine.writing, strict=True) if writing}
    total = "x + y" if factor == 1 else "2x + y"
    assert {f"carry {c} in {total}" for c in "01"} <= second_pass
    assert {f"carry {c} in {total} − p" for c in ("−1", "0", "1")} <= second_pass
    first = {1: "carry 0 in x + y − p", 2: "carries 0, 0 in 2x + y − p and 2x + y − 2p"}
    assert str(meanings[machine.start[1]]) == first[factor]


@pytest.mark.browser
def test_the_page(shipped, small_file, tmp_path, open_page):
    result = pellucid.explain(shipped, tmp_path / "r.html", input="1006 7 11", data=small_file)
    metrics = result.metrics
    assert metrics["accuracy_with_noise_0.01"] == 1 > 0.3 > metrics["accuracy_reinitialised"]
    page = open_page(result.report)
    assert page.locator(".banner.good").inner_text().startswith("Proved: exact at every width")
    assert page.get_by_text("Learned: one whole step").is_visible()
    assert page.get_by_text("Proved: for every modulus p of 2 or more").is_visible()
    assert page.get_by_role("img", name="The minimised automaton").is_visible()
    page.get_by_role("slider").press("End")
    assert page.get_by_text("(2 × 1 + 0 × 7) mod 11 gives 2").is_visible()


def test_the_shipped_score_is_that_of_the_shipped_weights(either):
    stored = either.result(report.PUBLIC_TIERS, Evaluation)
    assert stored == either.task.evaluate(either.model)
    assert stored.metrics["correct"] == 1000


@pytest.mark.parametrize("how", ["hook", "forward", "part"])
def test_no_result_is_kept_for_a_model_with_the_users_code_in_it(how):
    class Negate(torch.nn.Module):
        def forward(self, x):
            return -x

    run = pellucid.load("zoo:modmul")
    assert run.result(report.PUBLIC_TIERS, Evaluation)
    if how == "hook":
        run.model.read.register_forward_hook(lambda _module, _given, out: -out)
    elif how == "forward":
        run.model.read.forward = Negate().forward
    else:
        run.model.read[1] = Negate()
    assert not run.keeps_results and not run.result(report.PUBLIC_TIERS, Evaluation)


def test_a_wrong_cell_is_reported_as_wrong(shipped, noisy, small_file):
    damaged = dataclasses.replace(shipped, model=noisy(0.3, 0))
    html = report.explain(damaged, data=small_file).html()
    assert "Refuted" in html and "Where it fails" in html and "Proved" not in html
    assert "Not proved" in html


def test_an_input_too_wide_to_show_is_refused(cli):
    assert cli("explain", "zoo:modmul", "--input", "2^99 3 7").refused("64 bits")
