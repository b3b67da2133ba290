import numpy as np
import pytest
import torch

import pellucid
from pellucid.core.taps import Cache
from pellucid.report import Report
from pellucid.report.grid import Cell, Grid, Grids, Scene
from pellucid.studies.jigsaw import samples
from pellucid.studies.jigsaw.explorer import explorer

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "r.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(samples, "_CROPS_OF_EACH", 2)
        return pellucid.explain("zoo:jigsaw-plain", path).report


@pytest.fixture(scope="module")
def truth():
    """The first photograph's true places, and the shipped model's attention, layer by layer."""
    run, cache = pellucid.load("zoo:jigsaw-plain"), Cache("*.pattern")
    puzzle = run.task.shuffle(samples.photographs(32).images[:1], np.random.default_rng(0))
    with torch.no_grad():
        run.model(puzzle["patches"], tap=cache)
    return puzzle["places"][0].tolist(), [pattern[0].numpy() for pattern in cache.values.values()]


def choose(page, **options):
    for name, option in options.items():
        group = page.get_by_role("group", name=name, exact=True)
        group.get_by_role("button", name=option, exact=True).click()


def marked(scene):
    """The place and picture of each marked cell."""
    return scene.locator(".marked").evaluate_all(
        "cells => cells.map(c => [[...c.closest('.board').children].indexOf(c.parentNode),"
        " c.style.backgroundImage])"
    )


def values(board):
    """What the overlay shows, by link."""
    shown = board.locator(".cell").evaluate_all("cs => cs.map(c => ({...c.dataset}))")
    return [float(cell["value"]) for cell in sorted(shown, key=lambda cell: int(cell["link"]))]


def test_hovering_marks_one_patch_in_three_views_with_the_models_attention(
    open_page, report, truth
):
    places, layers = truth
    first, second, *_ = layers
    page = open_page(report)
    assert page.locator(".scene").count() == 9
    scene = page.locator(".scene").first
    stay = np.eye(16)
    accumulated = np.linalg.multi_dot([(layer.mean(0) + stay) / 2 for layer in layers[::-1]])
    for layer, head, pattern in [
        ("0", "mean", first.mean(0)),
        ("1", "2", second[2]),
        ("accumulated", "mean", accumulated),
    ]:
        choose(page, Layer=layer, Head=head)
        scene.get_by_role("group", name="Shuffled").locator(".cell").nth(5).hover()
        where, pictures = zip(*marked(scene), strict=True)
        assert where == (places[5], 5, places[5])
        assert len(set(pictures)) == 1
        for board in scene.locator(".board").all():
            assert values(board) == pytest.approx(pattern[5], abs=1e-4)


def test_a_model_with_no_attention_shows_its_seam_scores(open_page, tmp_path):
    run, cache = pellucid.load("zoo:jigsaw"), Cache("neighbours")
    puzzle = run.task.shuffle(samples.photographs(32).images[:1], np.random.default_rng(0))
    with torch.no_grad():
        run.model(puzzle["patches"], tap=cache)
        block = explorer(run.task, run.model, puzzle, ["photograph"])
    page = open_page(Report("", blocks=[block]).save(tmp_path / "page.html"))
    chances = cache["neighbours"][0, :, 5, :-1].exp().numpy()
    for side, expected in [("any", chances.max(0)), ("left", chances[2])]:
        choose(page, Side=side)
        page.get_by_role("group", name="Shuffled").locator(".cell").nth(5).hover()
        assert values(page.locator(".board").first) == pytest.approx(expected, abs=1e-4)


def test_the_keyboard_moves_the_mark(open_page, report, truth):
    page = open_page(report, "dark")
    scene = page.locator(".scene").first
    page.get_by_role("button", name="failures").focus()
    for key in ("Tab", "ArrowRight", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    assert [place for place, _ in marked(scene)] == [5, truth[0].index(5), 5]
    page.keyboard.press("Escape")
    assert not marked(scene)


def test_escape_lets_go_after_a_choice(open_page, report):
    page = open_page(report)
    scene = page.locator(".scene").first
    scene.locator(".cell").first.click()
    choose(page, Layer="1")
    assert len(marked(scene)) == 3
    page.keyboard.press("Escape")
    assert not marked(scene)
    choose(page, Layer="0")
    assert not marked(scene)


def test_wrong_and_doubly_used_places_matching_and_the_filter(open_page, crops, tmp_path):
    run = pellucid.load("zoo:jigsaw")
    puzzles = {"patches": run.task.encode(crops[:3]), "places": torch.arange(16).repeat(3, 1)}
    logits = 9 * torch.eye(16).repeat(3, 1, 1)
    logits[1, 0, 1] = 10
    logits[2, [0, 1]] = logits[2, [1, 0]]

    def scripted(patches, tap):
        run.model(patches, tap=tap)
        return logits

    with torch.no_grad():
        block = explorer(run.task, scripted, puzzles, ["right", "clash", "</script><b>swap"])
    page = open_page(Report("", blocks=[block]).save(tmp_path / "page.html"))

    def state():
        counts = (page.locator(f"[data-mark={name}]").count() for name in ("wrong", "doubled"))
        return page.locator(".scene figcaption").all_inner_texts(), *counts

    assert state() == (["right", "clash", "</script><b>swap"], 3, 2)
    choose(page, Show="failures")
    assert state() == (["clash", "</script><b>swap"], 3, 2)
    choose(page, Placement="matching")
    assert state() == (["</script><b>swap"], 2, 0)


def test_grids_of_labels_with_a_slider(open_page, tmp_path):
    moves = [str(move) for move in range(30)]
    scenes = [
        Scene("", [Grid("Board", 1, 2, [Cell(1, 0, label=f"<{move}")])], when=[{"Move": [move]}])
        for move in moves
    ]
    page = open_page(Report("", blocks=[Grids(scenes, {"Move": moves})]).save(tmp_path / "p.html"))
    page.get_by_role("slider").fill("17")
    assert page.locator(".label").all_inner_texts() == ["<17"]


def test_the_page_is_accessible(report, audit):
    audit(report)
