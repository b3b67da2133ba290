import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from board_games.planted import after, relative

from pellucid.core.errors import InputError
from pellucid.interp.probes import residuals
from pellucid.report import Report, Table
from pellucid.studies import board_games
from pellucid.studies.board_games import probing
from pellucid.studies.board_games.positions import RandomGames, labels_of
from pellucid.studies.board_games.probed import Probed, stored_probes


def prefixes(blocks):
    return [
        tuple(games.moves[game, : move + 1].tolist())
        for games in blocks
        for game, move in zip(*games.live.nonzero(), strict=True)
    ]


@pytest.fixture(scope="module")
def jamba(tiny):
    run = tiny("othello", 59, layers=2, mixers="mamba,attention", d_state=2)
    return run, board_games.probe(run, games=20)


def test_a_planted_board_is_found_where_it_is_and_nowhere_else(probed):
    blind, *knowing = probed.layers
    assert all(layer.board_accuracy > 0.97 for layer in knowing)
    assert blind.board_accuracy < 0.1
    assert probed.best_layer in (1, 2)
    assert max(blind.cell_accuracy, probed.untrained.cell_accuracy) < 0.9
    # The two layers hold the board in different bases.
    assert probed.transfer[1][1] > 0.99 > 0.8 > probed.transfer[1][2]
    # Colour is mine and yours crossed with whose turn it is, which takes a hidden layer.
    assert probed.contrasts["linear"].cell_accuracy < 0.95
    assert probed.contrasts["nonlinear"].cell_accuracy > probed.contrasts["linear"].cell_accuracy


def test_every_figure_is_what_plain_arithmetic_gives_for_the_stored_probe(jamba):
    run, probed = jamba
    probes, (games,) = stored_probes(run), RandomGames(run.task, "score", probed.scored_games)
    truth = np.array([relative(moves) for moves in prefixes([games])])
    x = residuals(run.model, torch.tensor(games.moves).clamp(0).long(), [0, 1])[:, games.live]
    logits = np.einsum("lpd,ldcs->lpcs", x.double(), probes.weight.double())
    right = (logits + probes.bias[:, None].numpy()).argmax(2) == truth
    for layer, own in zip(probed.layers, right, strict=True):
        assert layer.cell_accuracy == pytest.approx(own.mean(), abs=1e-4)
        assert layer.board_accuracy == pytest.approx(own.all(1).mean(), abs=1e-3)
    best, moves = right[probed.best_layer], games.live.nonzero()[1]
    assert probed.by_square == pytest.approx(best.mean(0), abs=1e-3)
    by_move = [best[moves == move].mean() for move in range(59)]
    assert [read.cell_accuracy for read in probed.by_move] == pytest.approx(by_move, abs=1e-3)
    fitted_on = np.array([relative(m) for m in prefixes(RandomGames(run.task, "fit", 20))])
    commonest = [np.bincount(square).argmax() for square in fitted_on.T]
    assert probed.prior.cell_accuracy == pytest.approx((truth == commonest).mean())


def test_yours_is_the_side_that_has_just_moved_even_around_a_pass(jamba):
    (games,) = RandomGames(jamba[0].task, "fit", 40)
    assert ((games.movers[:, 1:] == games.movers[:, :-1]) & games.live[:, 1:]).any()
    played = prefixes([games])
    assert np.array_equal(labels_of(games), [relative(moves) for moves in played])
    assert np.array_equal(labels_of(games, relative=False), [after(moves)[0] for moves in played])


def test_no_game_serves_two_purposes(jamba):
    blocks = (RandomGames(jamba[0].task, purpose, 120) for purpose in ("fit", "choose", "score"))
    games = [row.tobytes() for some in blocks for block in some for row in block.moves]
    assert len(set(games)) == len(games) == 360


def test_snapshots_give_a_curve_that_outlasts_them(jamba, monkeypatch):
    run, probed = jamba
    steps = [stage.step for stage in probed.training]
    assert steps == sorted({0, *run.snapshot_steps(), run.step})
    assert len(steps) > 2
    monkeypatch.setattr(run, "snapshot_steps", list)
    assert board_games.probe(run, games=20).training == probed.training


def test_a_quick_look_replaces_no_larger_fit_or_sample(tiny):
    def files():
        return {path.name: path.read_bytes() for path in run.results_folder().iterdir()}

    run = tiny("othello", 10, layers=1)
    assert not board_games.probe(run, games=30).larger_fit_kept
    board_games.explain(run, cases=20)
    before = files()
    for games, passes in ((20, 5), (30, 1)):
        smaller = board_games.probe(run, games=games, passes=passes)
        assert smaller.size == (games, passes)
        assert "not stored" in str(smaller)
    assert board_games.explain(run, cases=10).metrics["intervention_cases"] == 10
    assert files() == before
    for path in run.results_folder().glob("*.safetensors"):  # As a model may be shipped.
        path.unlink()
    board_games.explain(run, cases=20)
    assert Probed.stored(run).size == (30, 2)
    assert files()["directions.safetensors"] == before["directions.safetensors"]
    board_games.probe(run, games=40)
    assert Probed.stored(run).size == (40, 2)


def test_results_belong_to_one_set_of_weights(jamba):
    run = replace(jamba[0], model=copy.deepcopy(jamba[0].model))
    assert Probed.stored(run).layers == jamba[1].layers
    hook = run.model.register_forward_hook(lambda *_: None)
    assert (Probed.stored(run), stored_probes(run)) == (None, None)
    hook.remove()
    run.model.embed.weight.data[:] = torch.nan
    assert (Probed.stored(run), stored_probes(run)) == (None, None)
    with pytest.raises(InputError, match="not finite"):
        board_games.probe(run, games=20)


def test_a_comparison_sets_stored_figures_beside_published_ones(jamba, monkeypatch):
    run, probed = jamba
    monkeypatch.setattr(probing, "_fit", lambda *_: pytest.fail("it fitted again"))
    blocks = board_games.comparison({"a": run}, [("<b>Theirs</b>", 0.9877, 0.67, 2.036)], "Note.")
    ours, theirs = next(b for b in blocks[0].walk() if isinstance(b, Table)).cells()
    assert ours[6:8] == [f"{probed.best.cell_accuracy:.2%}", f"{probed.best.board_accuracy:.1%}"]
    assert theirs[6:] == ["98.77%", "67%", "2.036"]
    assert "<b>Theirs" not in Report("", blocks=blocks).html()


def test_the_command(jamba, cli):
    folder = jamba[0].folder
    layers = cli("probe", folder, "--games", 20, "--json").json["layers"]
    assert layers == [layer.model_dump() for layer in jamba[1].layers]
    assert {"layer", "cell_accuracy", "board_accuracy"} <= layers[0].keys()
    assert f"{jamba[1].best.cell_accuracy:.2%}" in str(jamba[1])
    assert cli("probe", folder, "--games", 3).refused("--games", "20")
    assert cli("probe", folder, "--passes", 0).refused("--passes")
    assert cli("explain", folder, "--cases", 0).refused("--cases")
    assert cli("explain", folder, "--input", "f5", "a1").refused("a1", "2")
    assert cli("explain", folder, "--data", folder / "none.pgn").refused("does not exist")
