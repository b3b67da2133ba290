"""How a model writes the board: the change in its activations that goes with each piece.

A probe's weights are a poor guide to that. They read one square, so they lean away from all that
would disturb the reading, and a step along them changes other squares too.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.games.game import SQUARES, Games
from pellucid.models.stack import Stack
from pellucid.studies.board_games.positions import RandomGames, classes_of, labels_of, sample_of
from pellucid.studies.board_games.task import GameTask

_RIDGE = 1.0
"""Keeps the direction of a piece that was never seen on a square at zero."""


def fit_directions(task: GameTask, model: Stack, games: int) -> Tensor:
    """`(layer, d_model, class, square)`: what that class adds to the activations, against empty.

    It is the least-squares fit of each layer's activations to the true board. The model's moves
    play no part in it.
    """
    layers, pieces = range(len(model.blocks)), classes_of(task.game) - 1
    gram = torch.zeros((), dtype=torch.float64)  # (feature, feature)
    sums = torch.zeros((), dtype=torch.float64)  # (layer, feature, d_model)
    mean = None
    for block in RandomGames(task, "fit", games):
        features, activations = _features(task, block), sample_of(model, block, layers).activations
        if mean is None:  # Roughly centred, or the ridge would spread the mean over the pieces.
            mean = activations.mean(1, keepdim=True)
        gram = gram + (features.T @ features).double()
        sums = sums + (features.T @ (activations - mean)).double()
    fitted = torch.linalg.inv(gram + _RIDGE * torch.eye(len(gram))) @ sums
    board = fitted[:, : pieces * len(SQUARES)].float()  # (layer, piece * square, d_model)
    return with_empty(board.mT.unflatten(-1, (pieces, len(SQUARES))))


def with_empty(pieces: Tensor) -> Tensor:
    """Put zeros, for the empty class, first in `(..., piece, square)`."""
    return F.pad(pieces, (0, 0, 1, 0))


def _features(task: GameTask, games: Games) -> Tensor:
    """`(position, feature)`: ones for the pieces, the move's number and the square it went to.

    The last two go with the pieces in real games, but an edit must leave them as they are. Having
    them in the fit keeps them out of the pieces' directions.
    """
    classes = F.one_hot(labels_of(games).long(), classes_of(task.game))  # (position, square, class)
    numbers = torch.from_numpy(games.live.nonzero()[1])
    ends = np.array([task.game.destination(move) for move in games.moves[games.live].tolist()])
    columns = (
        classes[..., 1:].mT.flatten(1),
        F.one_hot(numbers, task.context),
        F.one_hot(torch.from_numpy(ends), len(SQUARES)),
    )
    return torch.cat(columns, 1).float()
