import pytest
import torch

import pellucid
from pellucid.analysis import one_input
from pellucid.core.taps import Cache


def test_the_two_digit_report_finds_the_mechanism(tmp_path):
    explained = pellucid.explain("zoo:max-2digit", tmp_path / "r.html")
    assert explained.metrics["faithfulness"] >= 0.99
    assert explained.metrics["reduced_parameters"] <= 600
    assert explained.metrics["interchange_agreement"] >= 0.9
    page = explained.report.read_text(encoding="utf-8")
    for words in ("right on all 10,000,000,000", "divide the work", "are joined", "one layer"):
        assert words in page


@pytest.mark.parametrize(
    ("study", "settings"),
    [
        ("max-1digit", {"task.length": 3}),
        ("max-2digit", {"task.length": 2}),
        (
            "max-2digit",
            {
                "task.length": 2,
                "model.mixers": "mamba,attention",
                "model.norm": "rms",
                "model.d_mlp": 8,
            },
        ),
    ],
)
def test_an_untrained_model_has_no_mechanism_and_a_failure_to_look_at(tmp_path, study, settings):
    run = pellucid.train(study, out=tmp_path, steps=0, settings=settings | {"model.d_model": 16})
    explained = pellucid.explain(run)
    assert explained.metrics["mechanism_found"] == 0
    page = explained.report.read_text(encoding="utf-8")
    assert "No short program was found" in page
    assert "Inside the worst failure" in page


@pytest.fixture(scope="module")
def digits_report(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "r.html"
    return pellucid.explain("zoo:max-1digit", out, input=[4, 0, 8, 8, 6]).report


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 390)])
def test_hovering_shows_the_models_own_attention(digits_report, open_page, scheme, width):
    run, cache = pellucid.load("zoo:max-1digit"), Cache("*.pattern")
    with torch.no_grad():
        run.model(run.task.encode([[4, 0, 8, 8, 6]]), tap=cache)
    page = open_page(digits_report, scheme, width)
    page.locator('[aria-label="Layer 0, head 2"] .cells i').nth(10 * 12 + 5).hover()
    place, value = page.inner_text("#tip").split(": ")
    assert place == "query 10:ANS, key 5:8"
    assert float(value) == pytest.approx(
        cache["blocks.0.attn.pattern"][0, 2, 10, 5].item(), rel=1e-3
    )

    assert "Verified: right on all 100,000 inputs" in page.inner_text(".banner")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    red = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (red < 128) == (scheme == "dark")


@pytest.mark.browser
def test_the_page_is_accessible(digits_report, audit):
    audit(digits_report)


def test_a_head_that_stares_at_a_five_is_said_to_favour_fives():
    run, cache = pellucid.load("zoo:max-1digit"), Cache("*.pattern")
    found = one_input.measure(run, [3, 7, 2, 5, 1]).weakest.habits
    assert {habit.head: habit.token for habit in found if habit.favours_token} == {
        "0.0": "5",
        "0.2": "5",
    }
    with torch.no_grad():  # The 5 has moved, and is not the largest.
        run.model(run.task.encode([[5, 9, 8, 0, 6]]), tap=cache)
    assert cache["blocks.0.attn.pattern"][0, [0, 2], 10].argmax(1).tolist() == [1, 1]
