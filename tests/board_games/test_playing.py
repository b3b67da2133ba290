"""The explorer in which the model runs, held to the one that PyTorch works out beforehand."""

import json

import numpy as np
import pytest

import pellucid
from pellucid.games.game import SQUARES, unpack
from pellucid.games.othello import OTHELLO
from pellucid.report import Report
from pellucid.studies.board_games import explorer
from pellucid.studies.board_games.intervention import intervene
from pellucid.studies.board_games.probing import fitted

pytestmark = pytest.mark.browser

WITH_A_PASS = "d3 c3 b3 b2 f5 a3 a1 c1 e3"
"""Black has no move after c1."""
WIPEOUT = "d3 c3 b3 d2 e1 d6 d7 e3 f4"
"""One of the shortest games: black takes every disc."""

POSITIONS = """text => {
  const data = JSON.parse(document.querySelector(".boards script").textContent);
  const [model, game] = [new BoardModel(data.setting, data.model), Rules.replay(text)];
  model.position(Rules.replay("d3 c5 f6"), 3); // Another game must leave nothing behind.
  return JSON.stringify(game.slice(1).map((_, index) => {
    const { board, forecast, reading, edit } = model.position(game, index + 1);
    const held = [...board.keys()].filter((square) => board[square]);
    const each = (kind) => Object.fromEntries(held.map((square) => [square, edit(kind, square)]));
    const readings = data.choices.Layer.map(reading);
    return { forecast, readings, edits: { flip: each("flip"), erase: each("erase") } };
  }));
}"""


def explorers(name, text):
    run = pellucid.load(name)
    probed, probes = fitted(run)
    found, editor = intervene(run, probed, probes)
    given = run.task, run.model, OTHELLO.parse(text), probed, editor, found.push
    return explorer.live(*given), explorer.recorded(*given)


def comparable(forecast):
    legal, expected, percents = forecast
    return sorted(legal), dict(zip(expected, percents, strict=True))


@pytest.mark.parametrize("name", ["zoo:othello-transformer", "zoo:othello-mamba"])
def test_readings_moves_and_edits_are_those_of_pytorch(open_page, tmp_path, name):
    live, recorded = explorers(name, WITH_A_PASS)
    page = open_page(Report("", blocks=[live]).save(tmp_path / "page.html"))
    moved = 0
    in_page = json.loads(page.evaluate(POSITIONS, WITH_A_PASS))
    for got, true in zip(in_page, recorded.positions, strict=True):
        assert got["readings"] == true.readings
        assert comparable(got["forecast"]) == comparable(true.forecast)
        for kind, by_square in true.edits.items():
            for square, edit in by_square.items():
                made = got["edits"][kind][str(square)]
                if isinstance(edit, str):
                    assert made == edit
                    continue
                (legal, chances), (true_legal, true_chances) = map(comparable, (made[1], edit[1]))
                assert (made[0], legal) == (edit[0], true_legal)
                # Which of two equally likely moves makes the list is a matter of rounding.
                assert sorted(chances.values()) == pytest.approx(
                    sorted(true_chances.values()), abs=1
                )
                assert len(chances.keys() - true_chances.keys()) <= 1
                moved += true_chances != comparable(true.forecast)[1]
    assert moved > 50


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "page.html"
    return pellucid.explain("zoo:othello-transformer", out).report


def test_the_pages_rules_are_those_of_the_game(open_page, report):
    games = OTHELLO.random_games(60)
    texts = ["".join(SQUARES[move] for move in moves if move >= 0) for moves in games.moves]
    replay = "texts => JSON.stringify(texts.map((text) => Rules.replay(text).slice(1)))"
    cells, legal = games.cells(), unpack(games.legal_next)
    assert (np.diff(games.movers) == 0).sum() > 10  # Passes.
    for g, states in enumerate(json.loads(open_page(report).evaluate(replay, texts))):
        assert len(states) == len(texts[g]) // 2
        for t, state in enumerate(states):
            assert (state["board"], state["mover"]) == (cells[g, t].tolist(), games.movers[g, t])
            assert state["legal"] == np.flatnonzero(legal[g, t]).tolist()


def enter(page, text):
    page.get_by_label("Input").fill(text)
    page.keyboard.press("Enter")
    return page.inner_text(".scene figcaption"), page.inner_text(".problem")


def test_a_typed_game_is_answered_and_a_bad_one_leaves_the_view(open_page, report):
    page = open_page(report)
    assert enter(page, WIPEOUT)[0] == "Move 9: black played f4. The game is over."
    title, _ = enter(page, "1. D3 C3 2. B3,B2 f5a3 a1 c1 pass")
    assert title.endswith("Black has no legal move and passes, so white moves again.")
    answer = pellucid.predict("zoo:othello-transformer", WITH_A_PASS[:-3]).output
    assert page.get_by_label("Answer").inner_text() == answer
    for text, line in {
        "f5 f5": "Move 2: f5 is illegal; play one of f4, d6, f6.",
        "f5 pass": "Move 2: a pass is illegal while there is a move; leave it out.",
        "f5 <b>i9": "Move 2: “<b>i9” is not a move; write a square from a1 to h8.",
        f"{WIPEOUT} a1": "Move 10: a1 is illegal; the game has ended.",
    }.items():
        assert enter(page, text) == (title, line)


def test_the_model_replies_and_a_link_reopens_the_game(open_page, report):
    page = open_page(report)
    page.get_by_role("button", name="New game").click()
    assert page.inner_text(".scene figcaption") == "A new game. Black is to move."
    page.locator("[data-square=a1]").first.click()
    assert page.inner_text(".remark") == "a1 is illegal; play one of d3, c4, f5, e6."
    page.locator("[data-square=c4]").first.click()
    for _ in range(3):
        page.get_by_role("button", name="Let the model move").click()
    page.get_by_role("button", name="Move: back").click()
    page.locator("[data-square=d4]").first.click()
    shown = page.inner_text(".scene")
    assert OTHELLO.parse(page.get_by_label("Input").input_value()).moves.size == 4
    assert shown.startswith("Move 3") and "d4 becomes" in shown
    page.reload()
    assert page.inner_text(".scene").split("\n")[:3] == shown.split("\n")[:3]
    page.goto(f"{report.as_uri()}#input=f5&move=7")
    page.get_by_text("There is no move “7”; choose one up to 1.").wait_for()


def test_the_page_is_accessible(report, audit):
    audit(report)
