"""The shipped game models, measured afresh on small samples."""

import pytest

import pellucid
from pellucid import studies
from pellucid.core.run import ZOO
from pellucid.studies.board_games.positions import RandomGames
from pellucid.studies.board_games.probing import fitted, score

NAMES = ("transformer", "jamba", "mamba-small", "mamba", "mamba-next")
OTHELLO = [f"zoo:othello-{name}" for name in NAMES]


@pytest.mark.parametrize("name", [*OTHELLO, "zoo:chess"])
def test_a_model_is_its_recipes_and_plays_legally(name):
    run = pellucid.load(name)
    assert run.recipe == studies.get(run.record.study).recipe(run.record.recipe)
    assert run.parameters <= (3.4e6 if name == "zoo:othello-mamba-next" else 2e6)
    least = 0.99 if name in OTHELLO else 0.98
    assert pellucid.evaluate(run, games=60).metrics["legal_move_accuracy"] >= least


@pytest.mark.parametrize(
    ("name", "cells", "boards"),
    [("othello-mamba", 0.98, 0.7), ("othello-mamba-next", 0.98, 0.65), ("chess", 0.9, 0.03)],
)
def test_the_shipped_probe_reads_the_board(name, cells, boards):
    run = pellucid.load(f"zoo:{name}")
    probed, probes = fitted(run)
    best, games = [probed.best_layer], RandomGames(run.task, "score", 60)
    found = score(run.task, run.model, probes[best], best, games).accuracy()
    assert found.cell_accuracy > cells
    assert found.board_accuracy > boards


def test_the_zoo_stays_small():
    assert sum(path.stat().st_size for path in ZOO.rglob("*")) < 50e6
