"""What probing finds, and how it is kept beside a run's weights."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor

from pellucid.core import files
from pellucid.core.plain import is_hooked
from pellucid.core.results import Probing
from pellucid.core.run import Run
from pellucid.interp.probes import LinearProbes
from pellucid.studies.board_games.directions import with_empty
from pellucid.studies.board_games.positions import Accuracy

FIGURES, THROUGH_TRAINING, WEIGHTS = "probes", "probes-training", "probes.safetensors"
_RARE = 0.002

WHOSE = (
    "“Yours” are the pieces of the side that has just moved and “mine” are the other side's, "
    "even when that side must pass."
)


class Layer(Accuracy):
    layer: int
    """The block whose output is read, from 0."""
    games: int
    """How many games its probe was fitted on."""


class Stage(Layer):
    """The best of a few layers, at one step of training."""

    step: int


class Training(BaseModel):
    stages: list[Stage]


class Probed(Probing):
    layers: list[Layer]
    """The linear probes for mine, yours and empty."""
    best_layer: int
    """Chosen on games that are neither fitted on nor scored."""
    scored_games: int
    passes: int
    contrasts: dict[str, Layer]
    """Probes of the best layer for each piece's colour: `linear`, `nonlinear`, and
    `nonlinear_told_side`, which is also told the side that has just moved."""
    side_accuracy: float | None = None
    """How often a non-linear probe of the best layer reads that side. Chance is a half."""
    untrained: Layer
    prior: Accuracy
    """Of always guessing each square's commonest class."""
    by_move: list[Accuracy]
    """At the best layer, after move 1, move 2 and so on."""
    by_square: list[float]
    """At the best layer, for a1, b1 and so on."""
    transfer: list[list[float]]
    """`[fitted on][applied to]`: the share of cells that one layer's probe reads from another."""
    transfer_games: int
    frequencies: list[list[float]]
    """`[class][square]`: the share of positions in which the square holds it."""
    training: list[Stage] = []
    seconds: float = 0.0
    larger_fit_kept: bool = False
    """Whether this fit was left unstored, because the run has a larger one."""

    @property
    def best(self) -> Layer:
        return self.layers[self.best_layer]

    @property
    def size(self) -> tuple[int, int]:
        """The games and passes that were asked for. The control, too, is fitted on those."""
        return self.untrained.games, self.passes

    def figures(self) -> dict[str, float]:
        most_right = max(self.layers, key=lambda layer: layer.cell_accuracy)
        return most_right.model_dump(exclude={"games"})

    def seen(self) -> Tensor:
        """`(class, square)`: whether the probes met it often enough to have a direction for it."""
        return torch.tensor(self.frequencies) >= _RARE

    def __str__(self) -> str:
        rows = {f"layer {layer.layer}": layer for layer in self.layers}
        rows |= {
            f"colours, {kind.replace('_', ' ')}, layer {layer.layer}": layer
            for kind, layer in self.contrasts.items()
        }
        rows |= {f"step {stage.step:,}, layer {stage.layer}": stage for stage in self.training}
        rows[f"untrained, layer {self.untrained.layer}"] = self.untrained
        width = max(map(len, rows))

        def line(name: str, read: Accuracy, note: str = "") -> str:
            return f"{name:<{width}}  {read.cell_accuracy:7.2%}  {read.board_accuracy:7.2%}{note}"

        notes = []
        if (side := self.side_accuracy) is not None:
            notes.append(f"Which side has just moved is read in {side:.1%} of positions.")
        if self.larger_fit_kept:
            notes.append("This fit is not stored. The run keeps a larger one, which reports use.")
        return "\n".join(
            [
                f"{'':<{width}}    cells   boards  games fitted on",
                *(
                    line(name, row, f"  {row.games:,}{'  (best)' * (row is self.best)}")
                    for name, row in rows.items()
                ),
                line("per-square prior", self.prior),
                f"Scored on a sample of {self.scored_games:,} other random games. Probes are "
                "linear and read mine, yours or empty, except those for colours.",
                WHOSE,
                *notes,
            ]
        )

    def store(self, run: Run, probes: LinearProbes) -> None:
        # Only the differences between classes matter, so the empty one need not be kept.
        against_empty = {name: t[..., 1:, :] - t[..., :1, :] for name, t in vars(probes).items()}
        store_pieces(run, WEIGHTS, against_empty)
        run.save_result(FIGURES, self)
        if self.training:
            run.save_result(THROUGH_TRAINING, Training(stages=self.training))

    @classmethod
    def stored(cls, run: Run) -> Self | None:
        return run.result(FIGURES, cls)


def stored_probes(run: Run) -> LinearProbes | None:
    tensors = stored_pieces(run, WEIGHTS)
    return LinearProbes(tensors["weight"], tensors["bias"]) if tensors else None


def store_pieces(run: Run, name: str, tensors: Mapping[str, Tensor]) -> None:
    """Keep tensors `(..., piece, square)` among the results. The empty class is zero in each."""
    if not is_hooked(run.model):
        files.write_tensors(run.results_folder() / name, tensors, classes="pieces")


def stored_pieces(run: Run, name: str) -> dict[str, Tensor] | None:
    """Those tensors as `(..., class, square)`. A shipped model's are stored in half precision."""
    if not (path := run.result_file(name)):
        return None
    tensors, notes = files.read_tensors(path)
    if notes.get("classes") != "pieces":  # Pellucid 0.1.0 stored the empty class too.
        return tensors
    return {name: with_empty(tensor.float()) for name, tensor in tensors.items()}
