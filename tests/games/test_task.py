"""The task that the games share, by itself and through the commands."""

import dataclasses

import numpy as np
import othello_oracle as oracle
import pytest
import torch

import pellucid
from pellucid.games.game import SQUARES
from pellucid.games.othello import OTHELLO, random_games
from pellucid.studies.board_games.task import GameTask
from pellucid.studies.othello.recipes import OthelloSettings

TINY = {
    "model.layers": 1,
    "model.d_model": 16,
    "model.d_mlp": 16,
    "train.batch_size": 8,
    "task.test_games": 8,
}
OPTIONS = [word for name, value in TINY.items() for word in (f"--{name}", value)]
MOVES = random_games(200, 99).moves


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("othello") / "run"
    return pellucid.train("othello", out=out, steps=30, settings=TINY).run


@pytest.fixture
def seen(monkeypatch):
    """The games that reach the loss, each as the bytes of all its moves but the first."""
    games, loss = set(), GameTask.loss

    def watched(self, model, batch):
        games.update(map(bytes, batch["next"].numpy().astype(np.int8)))
        return loss(self, model, batch)

    monkeypatch.setattr(GameTask, "loss", watched)
    return games


def log_shares(model, row):
    with torch.no_grad():
        logits = model(torch.tensor(row[:-1]).clamp(0)[None])[0].double().numpy()
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def test_metrics_match_a_plain_computation(run, cli, saved):
    moves, model = MOVES[:20].copy(), pellucid.load(run).model
    moves[0, 1:] = moves[1, 25:] = -1
    hits, losses, floors = [], [], []
    for row in moves.tolist():
        shares = log_shares(model, row)
        for t, (*_, legal) in enumerate(oracle.replay(row[:-1])):
            if legal:
                hits.append(shares[t].argmax() in legal)
            if row[t + 1] >= 0:
                losses.append(-shares[t, row[t + 1]])
                floors.append(np.log(len(legal)))
    result = cli("eval", run, "--data", saved(moves.tobytes(), "a.bin"), "--json").json
    assert result["examples"] == 20
    assert 0 < np.mean(hits) < 1
    expected = {"legal_move_accuracy": hits, "loss": losses, "uniform_loss": floors}
    for name, values in expected.items():
        assert result["metrics"][name] == pytest.approx(np.mean(values), rel=1e-6)


@pytest.mark.parametrize("target", ["legal", "next"])
def test_the_training_loss_matches_a_plain_computation(run, target, saved):
    task, model = GameTask(OTHELLO, OthelloSettings(target=target)), pellucid.load(run).model
    row = MOVES[0, :40].tolist() + [-1] * 20
    saved("d3", "own/val/a.txt")
    task.prepare(saved(np.int8(row).tobytes(), "own/train/a.bin").parents[1])
    shares, total = log_shares(model, row), 0
    for t, (*_, legal) in enumerate(oracle.replay(row)):
        if target == "legal":
            total -= shares[t, legal].mean()
        elif row[t + 1] >= 0:
            total -= shares[t, row[t + 1]]
    loss = task.loss(model, task.sample(2, np.random.default_rng(0), 0))
    assert loss.item() == pytest.approx(total / 59, rel=1e-5)


@pytest.mark.parametrize("weight", [0, 20])
def test_the_loss_on_each_move_matches_a_plain_computation(run, weight, saved):
    task = GameTask(OTHELLO, OthelloSettings(target="each", yes_no=0, first_choice=weight))
    model, row = pellucid.load(run).model, MOVES[0, :40].tolist() + [-1] * 20
    saved("d3", "own/val/a.txt")
    task.prepare(saved(np.int8(row).tobytes(), "own/train/a.bin").parents[1])
    scores = model(torch.tensor(row[:40])[None], saturate=False)[0].detach().double().numpy()
    total = 0
    for odds, (*_, legal) in zip(np.exp(scores), oracle.replay(row), strict=True):
        total += np.log1p(odds).sum() - np.log(odds[legal]).sum()
        total -= weight * np.log(odds[legal].sum() / odds.sum())
    loss = task.loss(model, task.sample(2, np.random.default_rng(0), 0))
    assert loss.item() == pytest.approx(total / 59, rel=1e-5)
    assert all(x.isfinite().all() for x in torch.autograd.grad(loss, model.parameters()))


def test_the_board_never_reaches_a_batch(game, monkeypatch):
    task = GameTask(game, OthelloSettings(context=20))
    batch, draw = task.sample(3, np.random.default_rng(0), 0), game.random_games

    def without_boards(*arguments):
        games = draw(*arguments)
        return dataclasses.replace(games, boards=0 * games.boards, movers=0 * games.movers)

    monkeypatch.setattr(game, "random_games", without_boards)
    blind = task.sample(3, np.random.default_rng(0), 0)
    assert set(batch) == {"tokens", "legal", "next"}
    assert all(torch.equal(batch[name], blind[name]) for name in batch)


def test_eval_reads_a_folder_or_its_val(run, cli, saved):
    folder = saved(MOVES[:5].tobytes(), "games/train/a.bin").parents[1]
    saved("f5d6\nd3c3\n", "games/more/B.TXT")
    saved(b"\0", "games/._a.bin")
    saved("About these games", "games/README.md")
    assert cli("eval", run, "--data", folder, "--json").json["examples"] == 7
    saved(MOVES[5:8].tobytes(), "games/val/a.bin")
    assert cli("eval", run, "--data", folder, "--json").json["examples"] == 3
    assert cli("eval", run, "--games", 19, "--json").json["examples"] == 19


def test_eval_refuses_bad_data(run, cli, saved):
    path = saved("f5d6\nf5a1\n", "bad/a.txt")
    assert cli("eval", run, "--data", path.parent).refused("a.txt", "game 2, move 2")
    assert cli("eval", run, "--data", saved("", "none/a.md").parent).refused("no game files")


def test_training_never_sees_held_out_games(cli, saved, seen, tmp_path):
    # The same games again, in another order and format, must fall on the same side.
    folder = saved(MOVES[:60].tobytes(), "games/a.bin").parent
    lines = ("".join(SQUARES[move] for move in row if move >= 0) for row in MOVES[59::-1])
    saved("\n".join(lines), "games/b.txt")
    options = "--data", folder, "--steps", 60, "--out", tmp_path / "run", *OPTIONS
    assert "held-out" in cli("train", "othello", *options).out
    readings = pellucid.load(tmp_path / "run").task.games_in(folder).splitter.held_out()
    held = {bytes(row[1:]) for reading in readings for row in reading.games.moves}
    assert held
    assert seen == {bytes(row[1:]) for row in MOVES[:60]} - held
    assert cli("eval", tmp_path / "run", "--json").json["examples"] == 2 * len(held)


def test_training_never_sees_val(cli, saved, seen, tmp_path):
    saved(MOVES[:6].tobytes(), "games/train/a.bin")
    val = saved(MOVES[4:8].tobytes()[:-1], "games/val/a.bin")
    options = "--data", tmp_path / "games", "--steps", 5, "--out", tmp_path / "run", *OPTIONS
    assert cli("train", "othello", *options).refused("game 4", "truncated")
    assert not seen
    val.write_bytes(MOVES[4:8].tobytes())
    assert "4 examples: the held-out" in cli("train", "othello", *options).out
    assert seen == {bytes(row[1:]) for row in MOVES[:4]}


@pytest.mark.parametrize(
    ("names", "scored"),
    [
        (["train/a.bin", "test/a.bin"], 3),
        (["Train.bin", "VALID.bin"], 3),
        (["a.bin", "dev/a.bin"], 3),
        (["train.bin", "val.bin", "x/test.bin"], 4),
    ],
)
def test_files_named_as_held_out_are_never_trained_on(saved, seen, tmp_path, names, scored):
    for name, part in zip(names, (MOVES[:2], MOVES[2:5], MOVES[5:9]), strict=False):
        saved(part.tobytes(), f"games/{name}")
    folder = tmp_path / "games"
    trained = pellucid.train("othello", out=tmp_path / "run", data=folder, steps=4, settings=TINY)
    assert seen == {bytes(row[1:]) for row in MOVES[:2]}
    assert pellucid.evaluate(trained).examples == scored
    folder.rename(tmp_path / "moved")
    assert "random games" in pellucid.evaluate(trained).source


def test_a_run_on_random_games_does_not_take_up_data(run, cli, saved):
    assert cli("resume", run, "--data", saved(MOVES.tobytes(), "a.bin")).refused("without --data")
    assert pellucid.load(run).record.data is None


def test_the_next_move_target_is_the_published_loss_alone():
    task = OthelloSettings(target="next", yes_no=0.3).build()
    batch, logits = task.sample(2, np.random.default_rng(0), 0), torch.randn(2, 59, 64)
    losses = torch.nn.functional.cross_entropy(
        logits.mT, batch["next"], ignore_index=-1, reduction="none"
    )
    assert float(task.loss(lambda _: logits, batch)) == pytest.approx(float(losses.mean()))


def test_chess_files_with_nothing_to_score_are_counted(cli, test_data, tmp_path):
    run = pellucid.train("chess", out=tmp_path, steps=0, settings=TINY).run
    passed_over = cli("eval", run, "--data", test_data / "chess/crazyhouse.pgn", "--json").json
    assert (passed_over["examples"], passed_over["metrics"]) == (0, {"games_passed_over": 1})
    assert "2 have no position" in cli("eval", run, "--data", test_data / "chess/utf8-bom.pgn").out


def test_predict(run, cli):
    result = cli("predict", run, "f5", "d6", "--json").json
    shares = np.exp(log_shares(pellucid.load(run).model, [37, 43, -1])[-1])
    assert result["output"] == SQUARES[shares.argmax()]
    assert result["likeliest"][result["output"]] == pytest.approx(shares.max(), rel=1e-5)
    assert result["legal"] == ["c3", "c4", "c5", "c6", "c7"]
    assert cli("predict", run, "1. F5 D6", "--json").json == result
    assert pellucid.predict(run, np.array([37, 43, -1])).legal == result["legal"]
    assert cli("predict", run, "f5", "a1").refused("game 1", "move 2", "a1")
    assert cli("predict", run, "e6f4e3f6g5d6e7f5c5").refused("over")


def test_chess_through_the_commands(cli, saved, tmp_path):
    path = saved('1. e4 e5 2. Nf3 Nc6 3. Bb5 *\n1. d4 d5 *\n[Variant "Atomic"]\n1. e4 *', "a.pgn")
    run = tmp_path / "run"
    options = "--data", path, "--steps", 2, "--out", run, "--task.context", 3, *OPTIONS
    # Too few games for one to be held out.
    assert "a sample of random games" in cli("train", "chess", *options).out
    result = cli("eval", run, "--data", path, "--json").json
    assert result["examples"] == 2
    assert result["metrics"]["games_cut_short"] == result["metrics"]["games_passed_over"] == 1
    assert len(cli("predict", run, "e4", "--json").json["legal"]) == 20
    assert cli("predict", run, "e4", "e4").refused("game 1", "move 1 for black")
    assert cli("predict", run, "e4 e5 Nf3 Nc6").refused("up to 3 moves")
