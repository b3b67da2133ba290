import numpy as np
import pytest
import torch
from board_games.planted import after, legal

from pellucid.core.taps import Edit
from pellucid.games.othello import OTHELLO
from pellucid.studies import board_games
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


@torch.no_grad()
def test_edits_touch_the_last_position_alone_and_the_control_is_as_long(tiny):
    run = tiny("othello", 10, layers=3, mixers="mamba,attention", d_state=2)
    board_games.probe(run, games=20)
    probes, games = fitted(run)[1], OTHELLO.random_games(3, 0, 8)
    cases = [case_of(OTHELLO, games[row : row + 1], "flip", 27, ANY) for row in (2, 0)]
    paused, push = (
        Paused.before_last(run.model, games)[[2, 0]],
        Push(first=1, last=1, strength=3),
    )
    editor, seen = Editor(probes), []
    edited, lengths = editor.edited(paused, cases, push)
    assert (lengths[1] > 0).all()
    assert not lengths[[0, 2]].any()

    def by_hand(x):
        x = x.clone()
        for row, case in enumerate(cases):
            normal = probes.weight[1, :, case.new, 27] - probes.weight[1, :, case.old, 27]
            x[row, -1] += lengths[1, row] * normal / normal.norm()
            reading = probes[[1]](x[None, row])[0, -1, :, 27]
            spread = (normal @ probes.covariance[1] @ normal).sqrt()
            assert abs((reading[case.new] - reading[case.old]) / spread - 3) < 0.03
        return x

    whole = run.model(tokens_of(games[[2, 0]]), tap=Edit("blocks.1.resid_post", by_hand))
    torch.testing.assert_close(edited, whole[:, -1], atol=1e-4, rtol=1e-3)

    run.model.blocks[2].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0]))
    paused.logits()
    editor.at_random(paused, lengths, push, torch.Generator().manual_seed(0))
    torch.testing.assert_close((seen[1] - seen[0]).norm(dim=-1), lengths[1])


def test_a_report_says_what_the_model_was_told(report):
    assert "trained on 8 games of random moves" in report.html()
    assert "every legal move" in report.html()
