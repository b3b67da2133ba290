"""Tables whose rows are sums of rows for a token's parts, with chess moves as the tokens."""

import copy

import pytest
import torch

import pellucid
from pellucid.core.errors import InputError
from pellucid.formats.rewriting import Draft
from pellucid.models.stack import StackSettings
from pellucid.studies.chess.task import ChessSettings

chess = pytest.importorskip("chess")

ROWS = "parametrizations.weight.original"
TINY = {"model.d_model": 8, "model.layers": 1, "model.composed": True, "model.position_period": 2}
TINY |= {"task.context": 6, "train.batch_size": 2, "train.logs": 1, "task.test_games": 2}


@pytest.fixture(scope="module")
def task():
    return ChessSettings(context=6).build()


def test_a_moves_parts_are_its_own_and_name_the_squares_between(task):
    parts = {move: task.parts_of(move) for move in task.vocabulary}
    assert len({frozenset(own) for own in parts.values()}) == 1968
    for name, own in parts.items():
        move = chess.Move.from_uci(name)
        between = chess.SquareSet(chess.between(move.from_square, move.to_square))
        over = {part.removeprefix("over ") for part in own if part.startswith("over ")}
        assert over == set(map(chess.square_name, between))


@pytest.mark.parametrize("tied", [False, True])
def test_a_table_is_a_matrix_of_ones_times_the_rows(task, tied):
    model = StackSettings(d_model=8, composed=True, tied=tied).build(task)
    names = sorted({part for move in task.vocabulary for part in task.parts_of(move)})
    owned = (set(task.parts_of(move)) for move in task.vocabulary)
    ones = torch.tensor([[float(name in own) for name in names] for own in owned])
    for table in (model.embed, model.unembed):
        rows = table.get_parameter(ROWS)
        torch.testing.assert_close(table.weight, ones @ rows)
        gradient = torch.autograd.grad(table.weight.sum(), rows)[0]
        torch.testing.assert_close(gradient[:, 0], ones.sum(0))
    assert torch.equal(model.embed.weight, model.unembed.weight) == tied


def test_positions_a_period_apart_share_a_row(task):
    table = StackSettings(d_model=8, position_period=2).build(task).pos_embed
    before = table.weight.detach().clone()
    table.get_parameter(ROWS).data[0] += 1  # "phase 0" is first by name.
    assert (table.weight != before).all(1).tolist() == [True, False] * 3


def test_a_composed_run_is_stored_copied_and_exported_with_its_logits(tmp_path):
    settings = TINY | {"model.mixers": "attention"}
    run = pellucid.load(pellucid.train("chess", out=tmp_path / "run", steps=2, settings=settings))
    tokens = run.task.encode(["e4 e5 Nf3"])
    draft = Draft.of(run, "them")
    plain = draft.blank()
    plain.load_state_dict(draft.weights)
    torch.testing.assert_close(plain(tokens), run.model(tokens, saturate=False))
    assert torch.equal(copy.deepcopy(run.model)(tokens), run.model(tokens))

    run.model.settings = run.model.settings.replace(mixers="gru")
    with pytest.raises(InputError, match="GRU"):
        Draft.of(run, "them")


def test_tokens_without_parts_are_refused(tmp_path):
    with pytest.raises(InputError, match="no parts"):
        pellucid.train("othello", out=tmp_path / "run", settings={"model.composed": True})


def test_the_gru_recipe_trains_on_moves_built_from_parts(tmp_path):
    small = {"model.layers": 1, "model.d_model": 16, "task.context": 8, "task.test_games": 5}
    settings = small | {"train.logs": 2, "train.snapshots": 0}
    run = pellucid.load(pellucid.train("chess", "gru", out=tmp_path, steps=10, settings=settings))
    first, last = (row["train_loss"] for row in run.history())
    assert run.model.settings.composed and last < first
