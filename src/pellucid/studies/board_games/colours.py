"""Reading the pieces' colours, in contrast to reading whose they are: mine or yours.

A colour follows from mine or yours together with which side has just moved. So where a probe cannot
read colours, two more probes tell whether it is too weak or the model does not hold the side.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from pellucid.games.game import Games
from pellucid.interp.probes import Sample, fit_linear, fit_nonlinear, is_right
from pellucid.studies.board_games.positions import Tally, classes_of, labels_of
from pellucid.studies.board_games.task import GameTask

TOLD_SIDE = "nonlinear_told_side"


class ColourProbes:
    """Probes of one layer, which keep their own scores.

    Args:
        task: The game, and how many of its moves are read.
        activations: `(1, position, d_model)` for each block of games.
        blocks: Those games. Any beyond the activations are left out.
        passes: How many times the probes with a hidden layer go over them.
    """

    def __init__(
        self, task: GameTask, activations: Sequence[Tensor], blocks: Iterable[Games], passes: int
    ) -> None:
        pairs = list(zip(activations, blocks, strict=False))
        count, classes = len(pairs), classes_of(task.game)
        colours = [_colours(x, games) for x, games in pairs]
        told = (_colours(_with_side(x, games), games) for x, games in pairs)
        sides = (Sample(x, _sides(games)) for x, games in pairs)
        self._probes = {
            "linear": fit_linear(colours, count, classes, 1),
            "nonlinear": fit_nonlinear(colours, count, classes, passes),
            TOLD_SIDE: fit_nonlinear(told, count, classes, passes),
        }
        self._side_probe = fit_nonlinear(sides, count, 2, passes)
        self.tallies = {kind: Tally(1, task.context) for kind in self._probes}
        self._sides_right: list[Tensor] = []

    def score(self, activations: Tensor, games: Games) -> None:
        """Add some games, and their activations `(1, position, d_model)`, to the scores."""
        for kind, probe in self._probes.items():
            x = _with_side(activations, games) if kind == TOLD_SIDE else activations
            self.tallies[kind].add(games, probe, _colours(x, games))
        self._sides_right.append(is_right(self._side_probe(activations), _sides(games)).flatten())

    @property
    def side_accuracy(self) -> float:
        """The share of the scored positions in which the side that has just moved is read."""
        return float(torch.cat(self._sides_right).double().mean())


def _colours(activations: Tensor, games: Games) -> Sample:
    return Sample(activations, labels_of(games, relative=False))


def _sides(games: Games) -> Tensor:
    """`(position, 1)`: the side that has just moved."""
    return torch.from_numpy(games.movers[games.live])[:, None]


def _with_side(activations: Tensor, games: Games) -> Tensor:
    return torch.cat([activations, _sides(games)[None].float()], -1)
