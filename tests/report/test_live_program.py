"""A decompiled program in the page, against the language's own NumPy."""

import numpy as np
import pytest

import pellucid
from pellucid.analysis import live
from pellucid.core.verdict import Verdict
from pellucid.programs.program import FUNCTIONS, Line, Program
from pellucid.report import Report

pytestmark = pytest.mark.browser

TOKENS = [10, 3, 11, 8, 11, 2, 11, 8, 11, 1, 12]
SCORES = [
    ["*", 0.3, ["largest", "token"], ["is_", "token", "ANS"]],
    ["*", 0.1, ["smallest", "position"], ["over", "token", 4]],
    ["*", ["previous", "position"], ["every", "position", 2, 1]],
    ["key", ["table", "token", {"3": 0.5, "11": -1}]],
]
RELATIONS = {"same": [], "above": [], "below": [], "nearest": [], "offset": [2], "mirror": [11]}
RELATIONS |= {"smallest_above": [4], "largest_below": [4], "wave": [2, 7, 0.1]}
RELATIONS |= {"pairs": [{"8": {"1": 2, "3": -1}}]}


def line(name, holds, *value, head=None):
    return Line(name=name, holds=holds, value=list(value), comment="", head=head)


EVERY_STEP = Program(
    outputs=14,
    constants={"ANS": 12},
    lines=[
        line("mixed", "attention", "select", 0, 0, ["+", *SCORES], head="0.0"),
        line("even", "attention", "select", 0, 1, head="0.1"),
        line("seen", "token", "gather", "mixed", "token"),
        line("eights", "number", "count", ["is_", ["gather", "even", "token"], 8]),
        line("total", "number", "plus", "seen", "token"),
        line("excess", "amount", "threshold", ["+", ["mean", "total"], ["square", "eights"]], 9),
        line("kept", "amount", "here", ["above", "seen", "token"]),
        *(line(f"by_{x}", "scores", x, "seen", "output", *more) for x, more in RELATIONS.items()),
        line("answer", "answer", "choose", ["+", "by_wave", "by_pairs"]),
    ],
)
LARGEST = Program(
    outputs=14,
    lines=[
        line(
            "to_largest",
            "attention",
            *("select", 0, 1, ["key", ["table", "token", {str(x): 9 + 9 * x for x in range(10)}]]),
            head="0.1",
        ),
        line("found", "token", "gather", "to_largest", "token", head="0.1"),
        line("answer", "answer", "choose", ["same", "found", "output"]),
    ],
)


@pytest.fixture
def page(tmp_path, open_page):
    run = pellucid.load("zoo:max-1digit")
    verdict = run.result("verdict-complete", Verdict)
    section = live.section(live.measure(run, verdict.closest[0], verdict, LARGEST))
    return open_page(Report("A page", blocks=[section]).save(tmp_path / "r.html"))


def test_every_step_of_the_language_has_the_same_values(page):
    assert set(page.evaluate("Object.keys(Language.steps)")) == {*FUNCTIONS, "+", "*"}
    assert all(f"{name}(" in EVERY_STEP.listing() for name in FUNCTIONS)
    found = page.evaluate(
        """([program, tokens]) => Object.fromEntries([...Language.values(program, tokens)].map(
          ([name, rows]) => [name, rows.map?.((row) => (row.length ? [...row] : row))]))""",
        [EVERY_STEP.model_dump(), TOKENS],
    )
    for name, value in EVERY_STEP.values(TOKENS).items():
        expected = np.reshape(getattr(value, "weights", value), np.shape(found[name]))
        np.testing.assert_allclose(found[name], expected, atol=1e-9, err_msg=name)


def test_its_values_follow_what_is_typed_beside_the_models(page):
    page.get_by_label("Input").fill("1 4 6 0 2")
    page.keyboard.press("Enter")
    last = page.locator(".program tr > :last-child").all_inner_texts()
    assert last[2] == "→5" and last[4:] == ["6", "6", "6"]
    looks = page.locator(".attention tr", has_text="head 0.1").locator("td").all_inner_texts()
    assert last[3].startswith(f"→{np.argmax([int(x or 0) for x in looks])}")
