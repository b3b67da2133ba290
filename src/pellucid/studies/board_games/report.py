"""The report on a model of a board game: the explorer, then what was measured.

Names of files go only in tables' cells, since prose and captions read markup.
"""

from pathlib import Path

import torch

from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation, counted, percent
from pellucid.core.run import Run
from pellucid.games.game import Games
from pellucid.interp.probes import LinearProbes
from pellucid.models.guest import is_plain_stack
from pellucid.models.portable import runs_in_page
from pellucid.models.stack import StackSettings
from pellucid.report import Block, Figures, Prose, Report, Section, Table
from pellucid.report.live import another_input
from pellucid.report.sections import evaluation_table, run_report
from pellucid.studies.board_games import data as sources
from pellucid.studies.board_games import explorer, findings
from pellucid.studies.board_games.comparing import on_random_games
from pellucid.studies.board_games.intervention import CASES, Intervention, intervene
from pellucid.studies.board_games.positions import task_of
from pellucid.studies.board_games.probed import Probed
from pellucid.studies.board_games.probing import fitted, score
from pellucid.studies.board_games.scoring import Score, pieces_of
from pellucid.studies.board_games.task import GameTask

MOST_CASES = 10_000
_MOST_OWN_GAMES = 2000

_HOW_TO_PLAY = (
    "The model runs in this page. Click a dot to play there, or type moves such as `f5 d6 c3` and "
    "press Enter. The address keeps the game, so Back takes a move back."
)
_HOW_TO_EXPLORE = (
    "Step through the game, and point at a square to follow it across the boards. **Next move** "
    "shows the model's first choices with their probabilities, as many as there are legal moves. "
    "Click a piece to flip it to the other side, or erase it, in the model's activations, and see "
    "what the model then expects; Escape undoes that. The arrow keys and Enter work too."
)


@torch.no_grad()
def explain(
    run: Run, *, input: str | None = None, data: Path | None = None, cases: int = CASES
) -> Report:
    """Explore the game in `input`, else the first in `data`, else a random one."""
    if not 1 <= cases <= MOST_CASES:
        raise InputError(f"--cases must be from 1 to {MOST_CASES:,}, not {cases}")
    task = task_of(run)
    own, source = _own_games(task, data.expanduser()) if data else (None, "")
    played, about = _to_explore(task, input, own)
    probed, probes = fitted(run)
    found, editor = intervene(run, probed, probes, cases)
    evaluation = on_random_games(run)

    is_live = task.game.script is not None and runs_in_page(run.model)
    explore = explorer.live if is_live else explorer.recorded
    boards, length = explore(task, run.model, played, probed, editor, found.push), played.moves.size
    boards.shown = length if input else (length + 2) // 3
    how = f"{_HOW_TO_EXPLORE}\n\n{about} {_HOW_TO_PLAY if is_live else _not_live(run)}"
    blocks: list[Block] = [
        findings.opening(_stack_settings(run), evaluation, probed, found),
        _headline(evaluation, probed, found),
        *_what_it_learned_from(run),
        Section("Explore", [Prose(how), boards]),
        findings.reading(task.game, probed),
        findings.editing(found),
        Section("Legal play", [evaluation_table(evaluation)]),
    ]
    metrics = evaluation.metrics | _metrics(probed, found)
    if own:
        section, measured = _on_own_games(run, own, source, probed, probes)
        blocks.append(section)
        metrics |= {f"data_{name}": value for name, value in measured.items()}
    return run_report(_title(run), run, blocks, metrics)


def _stack_settings(run: Run) -> StackSettings:
    assert isinstance(run.recipe.model, StackSettings)
    return run.recipe.model


def _title(run: Run) -> str:
    task, model = task_of(run), _stack_settings(run)
    title = f"The {task.game.name} board inside {model.described}"
    is_told_less = task.settings.target == "next" and not run.record.imported_from
    return f"{title}, taught only the moves played" if is_told_less else title


def _not_live(run: Run) -> str:
    if task_of(run).game.script is None:
        return another_input(run, f"the page does not have the rules of {task_of(run).game.name}")
    is_stack = is_plain_stack(run.model)
    return another_input(run, "it is too large" if is_stack else "it is not a plain stack")


def _own_games(task: GameTask, path: Path) -> tuple[Games, str]:
    """The first games that have a position to score, and where they are from."""
    parts, files = list[Games](), task.games_in(path)
    selection = files.splitter.asked_for()
    for reading in selection:
        parts.append(reading.games[reading.games.live[:, 0]])
        if sum(map(len, parts)) >= _MOST_OWN_GAMES:
            break
    if not sum(map(len, parts)):
        raise InputError(f"there is nothing to score in {path}; give other games")
    return Games.joined(parts)[:_MOST_OWN_GAMES], f"the first of {files.describe(selection)}"


def _to_explore(task: GameTask, text: str | None, own: Games | None) -> tuple[Games, str]:
    if text is not None:
        game, about = task.parse(text), "This is your game."
    elif own:
        game, about = own[:1], "This is the first game in `--data`."
    else:
        game = task.game.random_games(1, sources.EXPLORER_SEED, task.context + 1)
        about = "This is a random game."
    if not game.live.any():
        raise InputError("no move can follow any of this game's; give a game with some moves")
    if game.live.sum() > task.context:
        about += f" The model reads only its first {task.context} moves."
    # One move past those that are read, so that the last move of a whole game shows.
    return game[:, : min(int((game.movers >= 0).sum()), task.context + 1)], about


def _headline(evaluation: Evaluation, probed: Probed, found: Intervention) -> Figures:
    every = found.outcomes["all"]
    return Figures(
        {
            "first choice is legal": percent(evaluation.metrics["legal_move_accuracy"]),
            f"cells read at layer {probed.best_layer}": percent(probed.best.cell_accuracy),
            "whole boards read": percent(probed.best.board_accuracy),
            "errors on edited moves": (
                f"{every.unedited.changed:.2f} → {every.edited.changed:.2f}"
            ),
        }
    )


def _what_it_learned_from(run: Run) -> list[Block]:
    if run.record.imported_from:
        return []
    games = counted(run.step * run.recipe.train.batch_size, "game")
    source = "drawn from `--data`" if run.record.data else "of random moves"
    told = "only the move that was played next, as published models are"
    if task_of(run).settings.target != "next":
        told = (
            "**every legal move**, which is more than published models are told: they learn only "
            "from the move that was played"
        )
    text = f"This model was trained on {games} {source}. In each position it was told {told}."
    return [Prose(f"{text} It was never shown a board.")]


def _metrics(probed: Probed, found: Intervention) -> dict[str, float]:
    every = found.outcomes["all"]
    metrics: dict[str, float] = {"best_layer": probed.best_layer, "intervention_cases": every.cases}
    reads = {"": probed.best, "untrained_": probed.untrained, "prior_": probed.prior}
    for prefix, read in reads.items():
        metrics[f"{prefix}cell_accuracy"] = read.cell_accuracy
        metrics[f"{prefix}board_accuracy"] = read.board_accuracy
    metrics["real_board_errors"] = every.untouched
    for name in ("unedited", "edited", "random", "one_position", "late"):
        errors = getattr(every, name)
        metrics |= {f"{name}_errors": errors.moves, f"{name}_changed_errors": errors.changed}
    return metrics


def _on_own_games(
    run: Run, games: Games, source: str, probed: Probed, probes: LinearProbes
) -> tuple[Section, dict[str, float]]:
    legality, best = Score(), [probed.best_layer]
    legality.add(run.model, games)
    read = score(task_of(run), run.model, probes[best], best, pieces_of(games[:, :-1])).accuracy()
    legal = Evaluation.of(len(games), "", legality.metrics(random=False)).metrics
    row = [source, len(games), f"{legal['legal_move_accuracy']:.2%}", *findings.shares(read)]
    columns = ["source", "games", "first choice is legal", "cells", "whole boards"]
    note = f"Up to {_MOST_OWN_GAMES:,} first games are scored, by the probe fitted on random games."
    return Section("Your games", [Table(columns, [row]), Prose(note)]), legal | read.model_dump()
