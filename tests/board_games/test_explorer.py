import page_checks
import pytest
from board_games.planted import after, legal

from pellucid.games.game import SQUARES
from pellucid.studies import board_games

pytestmark = pytest.mark.browser

TRUE, PROBE, NEXT, EDITED = range(4)


@pytest.fixture
def page(open_page, report, tmp_path):
    return open_page(report.save(tmp_path / "report.html"))


def cell(page, board, square):
    return page.locator(".board").nth(board).locator(f"[data-square={square}]")


def cells(page, board):
    """Each square's data and marks, from a1."""
    cell(page, board, "a1").wait_for()
    found = (
        page.locator(".board")
        .nth(board)
        .locator(".cell")
        .evaluate_all(
            "cells => cells.map(c => ({...c.dataset,"
            " marks: [...c.querySelectorAll('.mark')].map(m => m.dataset.mark)}))"
        )
    )
    return sorted(found, key=lambda cell: int(cell["link"]))


def pieces(page, board):
    return [int(cell["piece"]) for cell in cells(page, board)]


def marked(page, board, mark):
    return [square for square, cell in enumerate(cells(page, board)) if mark in cell["marks"]]


def choose(page, name, option):
    page.get_by_role("group", name=name, exact=True).get_by_role("button", name=option).click()


def test_stepping_shows_the_board_the_probes_mistakes_and_the_moves(page, typed_game):
    moves = tuple(map(SQUARES.index, typed_game.split()))
    for length in (12, 11):
        board, mover = after(moves[:length])
        assert pieces(page, TRUE) == pieces(page, PROBE) == list(board)
        assert marked(page, TRUE, "focus") == [moves[length - 1]]
        expected = [s for s, cell in enumerate(cells(page, NEXT)) if "value" in cell]
        assert marked(page, NEXT, "legal") == expected == legal(board, 3 - mover)
        choose(page, "Move", "back")
    choose(page, "Layer", "0")
    misread = [s for s, read in enumerate(pieces(page, PROBE)) if read != after(moves[:10])[0][s]]
    assert misread == marked(page, PROBE, "wrong") != []
    page.get_by_text(f"Probe at layer 0: {len(misread)} wrong").wait_for()


def test_a_click_or_a_key_edits_a_square(page, typed_game):
    board, mover = after(tuple(map(SQUARES.index, typed_game.split())))
    changed, square = list(board), SQUARES.index("f4")
    cell(page, TRUE, "f4").click()
    for kind, held in (("flip", 3 - board[square]), ("erase", 0)):
        choose(page, "Edit", kind)
        changed[square] = held
        assert pieces(page, EDITED) == changed
        expected = [s for s, cell in enumerate(cells(page, EDITED)) if "value" in cell]
        assert marked(page, EDITED, "legal") == expected == legal(changed, 3 - mover)
        assert expected != legal(board, 3 - mover)
    cell(page, TRUE, "f4").focus()
    page.keyboard.press("Escape")
    assert pieces(page, EDITED) == list(board)
    assert page.evaluate("document.activeElement.dataset.square") == "f4"
    cell(page, TRUE, "e4").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert pieces(page, EDITED) == changed
    cell(page, TRUE, "a1").click()
    assert "a1 is empty" in page.locator(".remark").inner_text()


def test_chess_fits_a_phone_shows_its_last_move_and_says_why_it_refuses(
    open_page, chess_run, tmp_path
):
    report = board_games.explain(chess_run, input="f3 e5 g4 Qh4#", cases=20)
    page = open_page(report.save(tmp_path / "chess.html"), "dark", 390)
    assert cell(page, TRUE, "h4").locator(".label").last.inner_text().startswith("♛")
    assert page.inner_text(".scene figcaption") == "Move 4: black played d8h4. The game is over."
    page.get_by_role("group", name="Move", exact=True).get_by_role("button", name="3").click()
    assert page.inner_text(".scene figcaption").endswith("Black is to move.")
    cell(page, TRUE, "e5").click()
    assert "still has all 16 of its pieces" in page.inner_text(".remark")
    assert page_checks.small_text(page) == []
    a1, h8 = (cell(page, TRUE, square).bounding_box() for square in ("a1", "h8"))
    assert (a1["x"] < h8["x"], a1["y"] > h8["y"]) == (True, True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
