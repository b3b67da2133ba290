"""What a comparison of runs adds for a board game: the board beside published results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from pellucid.core.machines import hardware
from pellucid.core.results import Evaluation
from pellucid.core.run import Run
from pellucid.report import Block, Prose, Row, Section, Table
from pellucid.report.charts import STYLES, Band, Bands
from pellucid.studies.board_games.intervention import INTERVENTION, Intervention
from pellucid.studies.board_games.positions import task_of
from pellucid.studies.board_games.probed import Probed
from pellucid.studies.board_games.probing import probe

EVALUATION = "random-games"
_TITLES = {"cell_accuracy": "Cells right, %", "board_accuracy": "Whole boards right, %"}
_MOST_PROBED = 4
"""More runs than this, as in a sweep, are not probed unasked."""


class Published(NamedTuple):
    """Someone else's result. Shares are from 0 to 1."""

    model: str
    cells: float | None = None
    boards: float | None = None
    loss: float | None = None


def comparison(
    runs: Mapping[str, Run], published: Sequence[Published] = (), note: str = ""
) -> list[Block]:
    """The board as each run holds it.

    Args:
        runs: The runs, under the names that the rest of the comparison gives them.
        published: Other people's results, to go below theirs.
        note: Where the published figures are from, and how far they compare.
    """
    found = {name: Probed.stored(run) for name, run in runs.items()}
    if list(found.values()).count(None) <= _MOST_PROBED:
        found = {name: stored or probe(runs[name]) for name, stored in found.items()}
    probed = {name: result for name, result in found.items() if result}
    rows: list[Sequence[object]] = [_row(name, runs[name], probed[name]) for name in probed]
    for model, cells, boards, loss in (Published(*row) for row in published):
        shares = [None if share is None else f"{100 * share:.4g}%" for share in (cells, boards)]
        rows.append([f"{model} (published)", *[None] * 5, *shares, loss and f"{loss:.3f}"])
    notes = [
        "A run's cells and boards are read by the linear probe of its best layer, and like its "
        "loss they are of a sample of random games.",
        note,
    ]
    if missing := len(runs) - len(probed):
        notes.append(f"{missing:,} runs are left out until `pellucid probe` is run on them.")
    columns = [
        "model",
        "parameters",
        "games trained on",
        "moves told",
        "hardware",
        "games probed on",
        "cells right",
        "whole boards right",
        "loss",
    ]
    blocks: list[Block] = [Table(columns, rows)] if rows else []
    blocks.append(Prose(" ".join(filter(None, notes))))
    if probed:
        drawn = dict(list(probed.items())[:STYLES])
        blocks.append(Row([_by_depth(drawn, measure) for measure in _TITLES]))
    return [Section("The board", [*blocks, *_edits(runs)])]


def on_random_games(run: Run) -> Evaluation:
    """How legally the run plays, which is stored for the next report."""
    if not (evaluation := run.result(EVALUATION, Evaluation)):
        task = task_of(run)
        with torch.no_grad():
            evaluation = task.evaluate(run.model, games=task.settings.test_games)
        run.save_result(EVALUATION, evaluation)
    return evaluation


def _row(name: str, run: Run, probed: Probed) -> list[object]:
    history, loss = run.history(), on_random_games(run).metrics.get("loss")
    return [
        name,
        run.parameters,
        int(history[-1]["examples"]) if history else None,
        "the one played" if task_of(run).settings.target == "next" else "all legal",
        hardware(run.record.machines),
        probed.best.games,
        f"{probed.best.cell_accuracy:.2%}",
        f"{probed.best.board_accuracy:.1%}",
        loss and f"{loss:.3f}",
    ]


def _edits(runs: Mapping[str, Run]) -> list[Block]:
    """For the runs that `explain` has measured."""
    rows = []
    for name, run in runs.items():
        if found := run.result(INTERVENTION, Intervention):
            every = found.outcomes["all"]
            errors = (every.unedited, every.edited, every.random)
            label = name if found.along == "directions" else f"{name} (by an older, cruder edit)"
            rows.append([label, every.cases, *(f"{e.changed:.2f}" for e in errors)])
    columns = ["model", "cases", "unedited", "edited", "random direction"]
    caption = "Editing one square: mean errors on the moves whose legality changed"
    return [Table(columns, rows, caption)] if rows else []


def _by_depth(probed: Mapping[str, Probed], measure: str) -> Bands:
    lines: dict[str, Band | None] = {}
    for name, result in probed.items():
        depths = [(layer.layer + 1) / len(result.layers) for layer in result.layers]
        shares = [100 * getattr(layer, measure) for layer in result.layers]
        lines[name] = Band(depths, shares, shares, shares)
    return Bands(
        lines, title=_TITLES[measure], x_label="share of the layers passed", size=(4.4, 2.8)
    )
