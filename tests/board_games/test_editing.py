import numpy as np
import pytest
import torch
from board_games.planted import after, legal

from pellucid.core.taps import Edit
from pellucid.games.game import SQUARES
from pellucid.games.othello import OTHELLO
from pellucid.studies import board_games
from pellucid.studies.board_games import intervention
from pellucid.studies.board_games.directions import fit_directions
from pellucid.studies.board_games.edits import KINDS, Editor, Paused, Push, case_of, top_moves
from pellucid.studies.board_games.intervention import Group
from pellucid.studies.board_games.probing import fitted
from pellucid.studies.board_games.scoring import tokens_of

ANY = torch.ones(13, 64, dtype=torch.bool)


def test_a_model_that_uses_its_board_follows_the_edit_and_not_a_random_direction(report):
    metrics = report.metrics
    assert metrics["intervention_cases"] == 120
    assert metrics["unedited_changed_errors"] > 1
    assert metrics["edited_changed_errors"] < 0.1
    assert metrics["edited_errors"] < 0.3
    assert metrics["random_changed_errors"] > 0.8 * metrics["unedited_changed_errors"]
    assert "moves follow an edit" in report.html()


def test_the_directions_are_those_in_which_the_board_was_planted(planted):
    fitted = fit_directions(planted.task, planted.model, 150)[1]  # (d_model, class, square)
    written = planted.model.first.T.unflatten(-1, (64, 3)).mT
    for square in (18, 20, 29, 44):
        for piece in (1, 2):
            expected = written[:, piece, square] - written[:, 0, square]
            assert (fitted[:, piece, square] - expected).norm() < 0.1 * expected.norm()


def test_a_stored_edit_is_not_fitted_again_and_does_the_same(tiny, monkeypatch):
    run = tiny("othello", 10, layers=2)
    board_games.probe(run, games=20)
    first = board_games.explain(run, cases=20).html()
    monkeypatch.setattr(intervention, "fit_directions", lambda *_: pytest.fail("it fitted again"))
    assert board_games.explain(run, cases=20).html() == first


def test_a_model_that_ignores_its_board_is_not_said_to_follow(chess_run, tmp_path):
    (tmp_path / "two.pgn").write_text("1. e4 e5 2. Nf3 *\n\n1. d4 d5 *\n")
    report = board_games.explain(chess_run, data=tmp_path / "two.pgn", cases=20)
    assert "Edits do not halve" in report.html()
    assert "Your games" in report.html()
    assert 0.5 < report.metrics["data_cell_accuracy"] <= 1


@pytest.mark.parametrize("length", [1, 9, 30, 56])
def test_a_cases_legal_moves_are_those_of_the_changed_board(length):
    played = OTHELLO.random_games(1, length, length)
    board, mover = after(tuple(played.moves[0].tolist()))
    side = 3 - mover if legal(board, 3 - mover) else mover
    for kind in KINDS:
        for square, held in enumerate(board):
            changed = [*board[:square], 3 - held if kind == "flip" else 0, *board[square + 1 :]]
            case = case_of(OTHELLO, played, kind, square, ANY)
            found = np.flatnonzero(case.after).tolist() if case else []
            assert found == (legal(changed, side) if held else [])


def test_errors_are_false_positives_plus_false_negatives():
    logits = torch.tensor([[5.0, 4, 3, 2, 1], [1, 2, 3, 4, 5]])
    before, now = torch.tensor(
        [[[1, 1, 0, 0, 0], [0, 0, 0, 1, 1]], [[1, 0, 0, 1, 1], [0, 0, 0, 0, 1]]]
    ).bool()
    assert top_moves(logits, now).tolist() == [[1, 1, 1, 0, 0], [0, 0, 0, 0, 1]]
    assert Group(None, [], before, now).errors(logits).tolist() == [[4, 3], [0, 0]]


def test_the_position_before_is_edited_only_if_the_piece_stood_there():
    played = OTHELLO.parse("f5 d6")  # White's move turns d5 over, and leaves f5 and d4.
    classes = {
        name: case_of(OTHELLO, played, "flip", SQUARES.index(name), ANY)[2:4]
        for name in ("f5", "d4", "d5", "d6")
    }
    assert classes["f5"] == ([2, 1], [1, 2])
    assert classes["d4"] == ([1, 2], [2, 1])
    assert classes["d5"] == classes["d6"] == ([0, 2], [0, 1])


@pytest.mark.parametrize("positions", [1, 2])
@torch.no_grad()
def test_edits_touch_the_last_positions_alone_and_the_control_is_as_long(tiny, positions):
    run = tiny("othello", 10, layers=3, mixers="mamba,attention", d_state=2)
    board_games.probe(run, games=20)
    probes, games = fitted(run)[1], OTHELLO.random_games(3, 0, 8)
    cases = [case_of(OTHELLO, games[row : row + 1], "flip", 27, ANY) for row in (2, 0)]
    paused = Paused.before_last(run.model, games)[[2, 0]]
    push = Push(first=1, last=1, strength=1, positions=positions)
    directions = 10 * probes.weight[1] + 1  # Any will do to which the probe answers.
    editor, seen = Editor(probes, {1: directions}), []
    edited, lengths = editor.edited(paused, cases, push)
    assert lengths[1].any(0).tolist() == [positions == 2, True]
    assert not lengths[[0, 2]].any()

    def by_hand(x):
        x = x.clone()
        for row, at in lengths[1].nonzero().tolist():
            old, new = cases[row].old[at], cases[row].new[at]
            direction = directions[:, new, 27] - directions[:, old, 27]
            x[row, at - 2] += lengths[1, row, at] * direction / direction.norm()
            reading = probes[[1]](x[None, row])[0, at - 2, :, 27]
            gap = direction @ (probes.weight[1, :, new, 27] - probes.weight[1, :, old, 27])
            assert abs((reading[new] - reading[old]) / gap - 1) < 0.01
        return x

    whole = run.model(tokens_of(games[[2, 0]]), tap=Edit("blocks.1.resid_post", by_hand))
    torch.testing.assert_close(edited, whole[:, -1], atol=1e-4, rtol=1e-3)

    run.model.blocks[2].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    paused.logits()
    editor.at_random(paused, lengths, push, torch.Generator().manual_seed(0))
    torch.testing.assert_close((seen[1] - seen[0]).norm(dim=-1), lengths[1])


def test_a_report_says_what_the_model_was_told(report):
    assert "trained on 8 games of random moves" in report.html()
    assert "every legal move" in report.html()
