"""Each way of using a page, in each browser. They share a file so that each starts only once."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from browsers.reader import Reader

import pellucid
from pellucid.analysis import live
from pellucid.core.verdict import Verdict
from pellucid.report import Heatmap, Prose, Report, Stepper
from pellucid.report.grid import Cell, Grid, Grids, Scene
from pellucid.studies.jigsaw import samples
from pellucid.studies.jigsaw.explorer import explorer
from pellucid.studies.jigsaw.own_picture import with_own_picture
from pellucid.studies.modmul import automaton, steps
from pellucid.studies.modmul.challenge import Problem

pytestmark = pytest.mark.browser

NAMES = os.environ.get("PELLUCID_BROWSERS", "chromium,firefox").split(",")
LONG_TEXT = Prose("\n\n".join(["More words."] * 150))


@pytest.fixture(scope="module", params=NAMES)
def reader(request):
    reader = Reader(request.param)
    yield reader
    reader.driver.quit()


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    return lambda *blocks: Report("A page", blocks=list(blocks)).save(
        tmp_path_factory.mktemp("page") / "page.html"
    )


@pytest.fixture(scope="module")
def heatmap(save):
    values = [[4, np.nan, np.nan], [1, np.nan, 3], [0.5, -4, 2]]
    tokens = ["8", "3", "8"]
    return save(Heatmap(values, tokens, tokens, y_label="query", x_label="key"), LONG_TEXT)


def test_a_heatmap_gives_its_values_to_a_mouse_until_the_page_scrolls(reader, heatmap):
    reader.open(heatmap)
    assert [swatch.text for swatch in reader.all(".key span")] == ["-4", "-2", "0", "2", "4"]
    reader.point(".cells i:nth-child(7)")
    assert reader.text("#tip") == "query 8 at position 2, key 8 at position 0: 0.5"
    reader.evaluate("scrollBy(0, 600)")
    reader.until(lambda: not reader.find("#tip").is_displayed())


def test_a_heatmap_gives_its_values_to_a_finger(reader, heatmap):
    reader.open(heatmap)
    reader.tap(".cells i:nth-child(8)")
    assert reader.text("#tip") == "query 8 at position 2, key 3: -4"
    reader.tap("h1")
    assert not reader.find("#tip").is_displayed()


def test_a_heatmap_gives_its_values_to_the_keyboard(reader, heatmap):
    reader.open(heatmap)
    read = []
    for key in ("TAB", "ARROW_RIGHT", "ARROW_DOWN", "ARROW_RIGHT", "ARROW_DOWN", "ARROW_DOWN"):
        reader.press(key)
        read.append(reader.text("#tip").split(": ")[1])
    assert read == ["4", "4", "1", "3", "2", "2"]
    reader.press("ESCAPE")
    assert not reader.find("#tip").is_displayed()


def test_a_heatmap_prints_in_colour(reader, heatmap):
    reader.open(heatmap)
    sheet = reader.printed()
    for colour in ([0x25, 0x63, 0xC9], [0xD9, 0x61, 0x1A]):  # Those of 4 and of -4.
        assert (np.abs(sheet - colour).max(-1) < 8).sum() > 20 * 20


def test_a_stepper_goes_back_and_forth_and_draws_its_heatmaps(reader, save):
    frames = {f"step {i}": Heatmap([[i]], ["a"], ["b"]) for i in range(12)}
    reader.open(save(Stepper(frames)))
    reader.click("[data-step='1']")
    reader.press("ENTER", "ENTER")
    reader.click("[data-step='-1']")
    reader.press("TAB", "ARROW_RIGHT")
    assert reader.text("output") == "step 3"
    assert reader.find(".frame:not([hidden]) i").get_attribute("data-tip") == "a, b: 3"


@pytest.fixture(scope="module")
def live_task(save):
    run = pellucid.load("zoo:max-1digit")
    verdict = run.result("verdict-complete", Verdict)
    found = live.measure(run, verdict.closest[0], verdict)
    return save(live.section(found, [("0.1", "logits", 1.0)]))


def test_a_model_runs_on_what_is_typed_and_back_undoes_a_switch(reader, live_task):
    reader.open(live_task)
    reader.enter(".entry input", "1 4 6 0 2")
    assert reader.text(".entry output") == "6"
    reader.click("[data-switch='0.1'] .name")
    reader.press("TAB", "SPACE")
    assert [x.text for x in reader.all(".switched button")][:2] == ["0.1 ×", "0.2 ×"]
    for _ in range(2):
        reader.driver.back()
    reader.until(lambda: reader.text(".switched") == "Nothing is off.")
    assert reader.text(".entry output") == "6"


def test_a_finger_switches_a_head_and_an_edge_off(reader, live_task):
    reader.open(live_task)
    reader.tap("[data-switch='0.0']")
    reader.tap("[data-switch='0.1>logits']")
    assert [x.text for x in reader.all(".switched button")][:2] == ["0.0 ×", "0.1 → logits ×"]


def test_a_linked_input_prints_with_its_attention(reader, live_task):
    reader.open(live_task, "#input=9+1+1+1+1")
    assert reader.text(".entry output") == "9"
    attended = np.array([0x25, 0x63, 0xC9]) * 0.45 + np.array([0xF3, 0xF5, 0xF7]) * 0.55
    assert (np.abs(reader.printed() - attended).max(-1) < 8).sum() > 10 * 10


def test_a_product_is_stepped_through_and_back_returns(reader, save):
    run = pellucid.load("zoo:modmul")
    machine = automaton.extract(run.model.arrays())
    reader.open(save(steps.section(run, Problem(13, 29, 23), machine)))
    reader.enter(".entry input", "2^70+1 * 3 mod 2^61-1")
    assert reader.text(".entry output") == str((2**70 + 1) * 3 % (2**61 - 1))
    reader.click("[data-step='1']")
    reader.press("ENTER")
    assert reader.text(".call figcaption").startswith("Call 3 of 73")
    reader.driver.back()
    reader.until(lambda: reader.text(".call figcaption").startswith("Call 2 of"))
    reader.tap("[data-step='-1']")
    assert reader.text(".call figcaption").startswith("Call 1 of")


@torch.no_grad()
def test_a_photograph_of_ones_own_is_solved(reader, save):
    run, path = pellucid.load("zoo:jigsaw"), Path(samples.__file__).parent / "photographs/cat.jpg"
    puzzles = run.task.shuffle(samples.photographs(32).images[:1], np.random.default_rng(0))
    reader.open(save(*with_own_picture(run, explorer(run.task, run.model, puzzles, ["first"]))))
    reader.find(".drop input").send_keys(str(path))
    reader.until(lambda: reader.text(".drop [role='status']").startswith("All 16 patches"))
    reader.click(".cell[data-link='5']")
    assert "Put in row" in reader.text(".scene .notes")


@pytest.fixture(scope="module")
def grids(save):
    """Scenes of two grids, which hold the same cells in opposite orders."""
    pair = [
        Grid(title, 3, 3, [Cell(place, link, label=str(link)) for place, link in enumerate(links)])
        for title, links in (("Forwards", range(9)), ("Backwards", range(8, -1, -1)))
    ]
    scenes = [Scene(str(i), pair, when=[{"Show": ["all"]}] if i else ()) for i in range(20)]
    return save(Grids(scenes, {"Show": ["all", "few"]}), LONG_TEXT)


def marked(reader):
    return [cell.text for cell in reader.all(".scene:first-child .marked")]


def focused(reader):
    return reader.evaluate(
        "[document.activeElement.closest('.board')?.ariaLabel, document.activeElement.textContent]"
    )


def test_tab_keeps_the_chosen_cell_and_escape_keeps_the_focus(reader, grids):
    reader.open(grids)
    reader.click(".cell[data-link='5']")
    reader.press("TAB")
    assert (marked(reader), focused(reader)) == (["5", "5"], ["Backwards", "5"])
    reader.press("ARROW_UP", "SHIFT+TAB")
    assert (marked(reader), focused(reader)) == (["8", "8"], ["Forwards", "8"])
    reader.press("ESCAPE")
    assert (marked(reader), focused(reader)) == ([], ["Forwards", "8"])
    reader.press("ARROW_LEFT")
    assert marked(reader) == ["7", "7"]


def test_a_tap_chooses_a_cell(reader, grids):
    reader.open(grids)
    reader.tap(".cell[data-link='3']")
    assert marked(reader) == ["3", "3"]


def test_showing_fewer_scenes_leaves_them_in_view(reader, grids):
    reader.open(grids)
    reader.scroll_to(".scene:last-child")
    reader.find(".choice button:last-child").click()
    reader.settle()
    top, bottom = (
        reader.evaluate(f"document.querySelector('.scene').getBoundingClientRect().{side}")
        for side in ("top", "bottom")
    )
    assert 0 <= top < bottom <= reader.evaluate("innerHeight")


@pytest.fixture(scope="module")
def othello(tmp_path_factory):
    out = tmp_path_factory.mktemp("othello") / "page.html"
    return pellucid.explain("zoo:othello-transformer", out).report


def square(name):
    return f".view:first-child [data-square={name}]"


def game_so_far(reader):
    return reader.find("#live-input").get_property("value")


def test_othello_by_mouse_and_keyboard_and_back(reader, othello):
    reader.open(othello, "#input=f5")
    reader.click(square("d6"))
    reader.press("ARROW_LEFT", "ARROW_UP", "ENTER")
    assert game_so_far(reader) == "f5 d6 c5"
    assert reader.text(".scene figcaption") == "Move 3: black played c5. White is to move."
    reader.press("ARROW_RIGHT", "ENTER")
    assert reader.text(".remark").startswith("d5 becomes a white disc.")
    reader.driver.back()
    reader.until(lambda: reader.text(".remark") == "")
    reader.driver.back()
    reader.until(lambda: game_so_far(reader) == "f5 d6")
    reader.driver.forward()
    reader.until(lambda: game_so_far(reader) == "f5 d6 c5")


def test_othello_by_touch(reader, othello):
    reader.open(othello, "#input=f5")
    reader.tap(square("f6"))
    reader.until(lambda: game_so_far(reader) == "f5 f6")
    reader.tap(square("e5"))
    reader.until(lambda: reader.text(".remark").startswith("e5 becomes a black disc."))
