"""A typed product in the page, against the Python library."""

import dataclasses
import random

import pytest
import torch

from pellucid.models import portable
from pellucid.report import Report
from pellucid.studies.modmul import STUDY, automaton, steps
from pellucid.studies.modmul.challenge import Problem

pytestmark = pytest.mark.browser


@pytest.fixture
def page_of(tmp_path, open_page):
    def page_of_(
        run,
    ):
        is_cell = hasattr(run.model, "arrays")
        machine = automaton.minimise(automaton.extract(run.model.arrays())) if is_cell else None
        with torch.no_grad():
            section = steps.section(run, Problem(13, 29, 23), machine)
        return open_page(Report("A page", blocks=[section]).save(tmp_path / "r.html"))

    return page_of_


def enter(page, text):
    page.get_by_label("Input").fill(text)
    page.keyboard.press("Enter")
    return int(page.get_by_label("Answer").inner_text())


def assert_same_answers(page, run, widths):
    chance = random.Random(0)
    problems = [Problem(*(chance.getrandbits(n) | 2 for _ in "abp")) for n in widths]
    found = [enter(page, f"{a} {b} {p}") for a, b, p, _ in problems]
    assert found == run.task.multiply(run.model, problems)
    return [got == problem.answer for got, problem in zip(found, problems, strict=True)]


def test_a_cell_answers_as_in_python_even_when_it_is_wrong(either, noisy, page_of):
    assert all(assert_same_answers(page_of(either), either, [2, 9, 300]))
    damaged = dataclasses.replace(either, model=noisy(0.5, 0, either))
    page = page_of(damaged)
    assert not assert_same_answers(page, damaged, [5, 40])[-1]
    assert page.locator(".judgement").inner_text().startswith("Wrong: the right answer is")


def test_a_convolution_runs_in_the_page_unless_it_is_too_large(shipped, page_of, monkeypatch):
    recipe = STUDY.recipe("tcn").override({"model.d_model": 6, "model.routes": [16]})
    task = recipe.task.build()
    model = recipe.new_model(task, seed=0)
    for network in model.networks:  # So that it writes both zeros and ones.
        network.unembed.bias.data.zero_()
    run = dataclasses.replace(shipped, task=task, model=model)
    assert_same_answers(page_of(run), run, [6, 20])

    monkeypatch.setattr(portable, "MOST_IN_A_PAGE", 10)
    page = page_of(run)
    assert [enter(page, "2 3 5")] == task.multiply(model, [Problem(13, 29, 23)])
    assert 'pellucid explain zoo:modmul --input "..."' in page.get_by_role("alert").inner_text()


def test_each_frame_says_what_is_done_with_which_bit(either, page_of):
    page, frames = page_of(either), []
    assert enter(page, "2 × 5 mod 3") == 1
    while True:
        frames.append([page.locator(f".call {x}").inner_text() for x in ("figcaption", ".prose")])
        if page.get_by_role("button", name="Next").is_disabled():
            break
        page.get_by_role("button", name="Next").click()
    adds = ["add", "add nothing", "add", "add", "add nothing"]
    if either.task.settings.whole_step:
        expected, last = [f"double, and {add}" for add in adds], "(2 × 2 + 0 × 2) mod 3 gives 1"
    else:
        expected, last = [x for add in adds for x in ("double", add)], "(1 + 0 × 2) mod 3 gives 1"
    assert [heading.split(": ")[1] for heading, _ in frames] == expected
    assert "b = 5 from left to right, 101, and is at its bit 2, which is 1" in frames[0][1]
    assert "a = 2" in frames[-1][1] and last in frames[-1][1]
    assert all(
        ("y is 1" in words) == ("b = 5" in words and heading[-6:] != "double")
        for heading, words in frames
    )
    page.get_by_role("button", name="Previous").click()
    page.go_back()
    page.get_by_text(frames[-1][0]).wait_for()


def test_a_bad_product_gets_one_line_and_the_view_stays(shipped, page_of):
    page = page_of(shipped)
    assert enter(page, "(2^127-1) * 1_000 % 2**61-1") == (2**127 - 1) * 1000 % (2**61 - 1)
    assert enter(page, "6,7,11") == 9
    causes = {"6 7": "three numbers", "6 7 1": "2 or more", "-6 7 11": "from 0 up"}
    causes |= {"1,000 7": "three numbers", "2^2048 1 3": "2048 bits", "<b> 1 3": "“<b>”"}
    for text, cause in causes.items():
        assert enter(page, text) == 9 and cause in page.get_by_role("alert").inner_text()
