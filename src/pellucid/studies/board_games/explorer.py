"""The explorer: one game, move by move, with what the probes read and what edits do."""

import numpy as np
import torch
from torch import Tensor, nn

from pellucid.games.game import Game, Games
from pellucid.interp.probes import residuals
from pellucid.report.board import Boards, Forecast, Piece, Position
from pellucid.studies.board_games.edits import KINDS, Editor, Paused, Push, case_of, top_moves
from pellucid.studies.board_games.positions import other_side
from pellucid.studies.board_games.probed import Probed
from pellucid.studies.board_games.scoring import legal_of, tokens_of

Edits = dict[str, dict[int, tuple[int, Forecast]]]

MOST_EDITED = 120
"""In a longer game, only this many last positions can be edited."""


def explorer(
    game: Game, model: nn.Module, played: Games, probed: Probed, editor: Editor, push: Push, at: int
) -> Boards:
    """`played` is one game, all of whose moves another may follow. It opens after move `at`."""
    tokens, length, seen = tokens_of(played), played.moves.shape[1], probed.seen()
    read = (
        editor.probes(residuals(model, tokens, range(len(probed.layers)))[:, 0]).argmax(2).numpy()
    )
    forecasts = _forecasts(model(tokens)[0], legal_of(played, len(game.move_names))[0])
    positions = []
    for index, (move, mover) in enumerate(zip(played.moves[0], played.movers[0], strict=True)):
        so_far, edits = played[:, : index + 1], _no_edits()
        if index >= length - MOST_EDITED:
            edits = _edits(game, model, so_far, seen, editor, push)
        positions.append(
            Position(
                int(move),
                f"Move {index + 1}: {game.sides[mover]} played {game.move_names[move]}",
                so_far[:, -1:].cells()[0, 0].tolist(),
                # "Mine" comes first among the classes, and is side 0 once side 1 has moved.
                (read[:, index] if mover else other_side(read[:, index], game)).tolist(),
                forecasts[index],
                edits,
            )
        )
    moves = {move: (name, game.destination(move)) for move, name in enumerate(game.move_names)}
    return Boards(
        positions, _pieces(game), moves, KINDS, game.first_rank_on_top, at - 1, probed.best_layer
    )


def _edits(
    game: Game, model: nn.Module, played: Games, seen: Tensor, editor: Editor, push: Push
) -> Edits:
    board, edits = played[:, -1:].cells()[0, 0], _no_edits()
    tried = (case_of(game, played, k, int(s), seen) for k in KINDS for s in np.flatnonzero(board))
    if cases := list(filter(None, tried)):
        paused = Paused.before_last(model, played)[[0] * len(cases)]
        legal = torch.from_numpy(np.stack([case.after for case in cases]))
        forecasts = _forecasts(editor.edited(paused, cases, push)[0], legal)
        flipped = other_side(board, game)
        for case, forecast in zip(cases, forecasts, strict=True):
            piece = int(flipped[case.square]) if case.kind == "flip" else 0
            edits[case.kind][case.square] = (piece, forecast)
    return edits


def _no_edits() -> Edits:
    return {kind: {} for kind in KINDS}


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
