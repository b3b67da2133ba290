"""The explorer: a game, move by move, with what the probes read and what edits do."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pellucid.games.game import Game, Games
from pellucid.interp.probes import residuals
from pellucid.models.portable import portable, portable_tensor
from pellucid.report.board import Boards, Edit, Forecast, LiveBoards, Piece, Position, Setting
from pellucid.studies.board_games import edits
from pellucid.studies.board_games.edits import KINDS, Case, Editor, Paused, Push, top_moves
from pellucid.studies.board_games.positions import other_side
from pellucid.studies.board_games.probed import Probed
from pellucid.studies.board_games.scoring import legal_of, tokens_of
from pellucid.studies.board_games.task import GameTask

MOST_EDITED = 120
"""In a longer recorded game, only this many last positions can be edited."""


@torch.no_grad()
def recorded(
    task: GameTask, model: nn.Module, played: Games, probed: Probed, editor: Editor, push: Push
) -> Boards:
    """The one game `played`, with every reading and edit worked out now."""
    game, seen = task.game, probed.seen()
    count = min(int(played.live.sum()), task.context)  # How many moves the model reads.
    tokens = tokens_of(played[:, :count])
    activations = residuals(model, tokens, range(len(probed.layers)))[:, 0]
    classes = editor.probes(activations).argmax(2).numpy()  # (layer, move, square)
    forecasts = _forecasts(model(tokens)[0], legal_of(played, len(game.move_names))[0, :count])
    positions = []
    for index, (move, mover) in enumerate(zip(played.moves[0], played.movers[0], strict=True)):
        so_far = played[:, : index + 1]
        board = so_far[:, -1:].cells()[0, 0].tolist()
        following = game.following(played, index) if played.live[0, index] else None
        position = Position(int(move), int(mover), following, board, [], None, {})
        if index < count:
            # "Mine" comes first among the classes, and is side 0 once side 1 has moved.
            read = classes[:, index] if mover else other_side(classes[:, index], game)
            is_early = index < count - MOST_EDITED
            made = (
                _too_early(board) if is_early else _edits(game, model, so_far, seen, editor, push)
            )
            position = position._replace(
                readings=read.tolist(), forecast=forecasts[index], edits=made
            )
        positions.append(position)
    return Boards(_setting(task, probed), positions)


def live(
    task: GameTask, model: nn.Module, played: Games, probed: Probed, editor: Editor, push: Push
) -> LiveBoards:
    """A game for the reader to play, which starts as the one `played`."""
    assert task.game.script
    tables: dict[str, Tensor] = {}
    for layer, weight in enumerate(editor.probes.weight):
        tables |= {f"weight.{layer}": weight, f"bias.{layer}": editor.probes.bias[layer, None]}
    tables |= {f"direction.{layer}": editor.directions[layer] for layer in push.layers}
    runnable = {
        "stack": portable(model),
        "tables": {name: _against_empty(table) for name, table in tables.items()},
        "push": push.model_dump(),
        "longestStep": edits.LONGEST_STEP,
        "seen": probed.seen().tolist(),
        "refusals": {"unseen": edits.UNSEEN, "stuck": edits.STUCK},
    }
    moves = [task.game.move_names[move] for move in played.moves[0]]
    return LiveBoards(_setting(task, probed), task.game.script, runnable, moves)


def _against_empty(table: Tensor) -> dict[str, Any]:
    """From `(d_model, class, square)` to a row for each piece and square, less the empty one's."""
    return portable_tensor((table[:, 1:] - table[:, :1]).flatten(1).T)


def _edits(
    game: Game, model: nn.Module, played: Games, seen: Tensor, editor: Editor, push: Push
) -> dict[str, dict[int, Edit]]:
    board, cases = played[:, -1:].cells()[0, 0], list[Case]()
    made: dict[str, dict[int, Edit]] = {kind: {} for kind in KINDS}
    for kind in KINDS:
        for square in np.flatnonzero(board).tolist():
            found = edits.case_or_reason(game, played, kind, square, seen)
            if isinstance(found, str):
                made[kind][square] = found
            else:
                cases.append(found)
    if cases:
        paused = Paused.before_last(model, played)[[0] * len(cases)]
        legal = torch.from_numpy(np.stack([case.after for case in cases]))
        forecasts = _forecasts(editor.edited(paused, cases, push)[0], legal)
        flipped = other_side(board, game)
        for case, forecast in zip(cases, forecasts, strict=True):
            piece = int(flipped[case.square]) if case.kind == "flip" else 0
            made[case.kind][case.square] = (piece, forecast)
    return made


def _too_early(board: list[int]) -> dict[str, dict[int, Edit]]:
    reason = f"this page holds edits of only the last {MOST_EDITED} positions"
    return {kind: dict.fromkeys(np.flatnonzero(board).tolist(), reason) for kind in KINDS}


def _forecasts(logits: Tensor, legal: Tensor) -> list[Forecast]:
    percents = (100 * logits.softmax(-1)).round().long().numpy()
    return [
        Forecast(
            np.flatnonzero(allowed).tolist(), np.flatnonzero(top).tolist(), shares[top].tolist()
        )
        for allowed, top, shares in zip(
            legal.numpy(), top_moves(logits, legal).numpy(), percents, strict=True
        )
    ]


def _setting(task: GameTask, probed: Probed) -> Setting:
    game = task.game
    return Setting(
        sides=game.sides,
        pieces=_pieces(game),
        moves=[(name, game.destination(move)) for move, name in enumerate(game.move_names)],
        first_rank_on_top=game.first_rank_on_top,
        context=task.context,
        layers=len(probed.layers),
        best_layer=probed.best_layer,
        edits=KINDS,
    )


def _pieces(game: Game) -> list[Piece]:
    # The variation selector keeps a font from putting an emoji in one picture's place.
    pictures = np.reshape(
        [picture + "\N{VARIATION SELECTOR-15}" for picture in game.pictures], (2, -1)
    )
    return [Piece("empty")] + [
        Piece(f"a {side} {name}", picture, other if side == "white" else "")
        for side, own, others in zip(game.sides, pictures, pictures[::-1], strict=True)
        for name, picture, other in zip(game.pieces, own, others, strict=True)
    ]
