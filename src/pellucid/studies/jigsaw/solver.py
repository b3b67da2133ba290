"""The seam solver, which is no transformer, and its variant with an encoder in the middle.

Like the models in `models`, each maps patches to logits, and is told no patch's slot.
"""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.studies.jigsaw.geometry import SIDES
from pellucid.studies.jigsaw.models import Encoder, EncoderSettings, Tiles
from pellucid.studies.jigsaw.propagation import BELIEFS, Propagation
from pellucid.studies.jigsaw.seams import SeamScorer
from pellucid.studies.jigsaw.task import FIRST_GUESS, NEIGHBOURS, Jigsaw

SEAM_BIAS = "seam_bias"
"""The site of what is added to the encoder's attention scores."""

_BY_SIDE = "batch side patch neighbour"


class SolverSettings(EncoderSettings):
    layers: int = Field(4, ge=0, le=32)
    """Of an encoder that guesses places before propagation. With 0 there is no encoder."""
    seam_rows: int = Field(3, ge=1, le=64)
    """How many rows of pixels the seam scorer reads on each side of a seam."""
    seam_features: int = Field(48, ge=2, le=256)
    seam_hidden: int = Field(32, ge=1, le=256)
    rounds: int = Field(32, ge=1, le=1000)
    """Rounds of belief propagation when solving."""
    training_rounds: int = Field(6, ge=1, le=100)

    @model_validator(mode="after")
    def _a_head_for_each_side(self) -> Self:
        if self.heads % len(SIDES):
            raise ValueError("heads must be a multiple of 4, since each side gets its own")
        return self

    def build(self, task: Jigsaw) -> nn.Module:
        return EncoderSolver(self, task) if self.layers else Solver(self, task)

    def scorer(self, task: Jigsaw) -> SeamScorer:
        sizes = self.seam_rows, self.seam_features, self.seam_hidden
        return SeamScorer(task.channels, task.settings.patch_size, *sizes)

    def rounds_for(self, model: nn.Module) -> int:
        return self.training_rounds if model.training else self.rounds


class Solver(nn.Module):
    """Scores every seam, then propagates beliefs about places, starting from none."""

    def __init__(self, settings: SolverSettings, task: Jigsaw) -> None:
        super().__init__()
        self.settings = settings
        self.tiles = Tiles(task)
        self.seams = settings.scorer(task)
        self.propagation = Propagation(task.across)

    def forward(
        self, patches: Tensor, *, teacher: Tensor | None = None, tap: Tap = NO_TAP
    ) -> Tensor:
        neighbours = tap(NEIGHBOURS, self.seams(self.tiles(patches)), _BY_SIDE)
        batch, count, _ = patches.shape
        no_guess = neighbours.new_zeros(batch, count, count)
        rounds = self.settings.rounds_for(self)
        return self.propagation(no_guess, neighbours, rounds, tap.scope("propagation"))


class EncoderSolver(Encoder):
    """Scores every seam, guesses places with an encoder, then propagates beliefs.

    The seam scores also bias the encoder's attention, one side to a head, and a patch with no
    neighbour on that side is steered to itself.
    """

    def __init__(self, settings: SolverSettings, task: Jigsaw) -> None:
        super().__init__(settings, task)
        self.settings = settings
        self.seams = settings.scorer(task)
        self.border_embed = nn.Linear(len(SIDES), settings.d_model, bias=False)
        self.unembed = nn.Linear(settings.d_model, task.count)
        self.propagation = Propagation(task.across)

    def forward(
        self, patches: Tensor, *, teacher: Tensor | None = None, tap: Tap = NO_TAP
    ) -> Tensor:
        tiles = self.tiles(patches)
        neighbours = tap(NEIGHBOURS, self.seams(tiles), _BY_SIDE)

        seams, borders = neighbours[..., :-1], neighbours[..., -1]
        bias = torch.diagonal_scatter(seams, borders, dim1=-2, dim2=-1)
        bias = bias.repeat(1, self.settings.heads // len(SIDES), 1, 1)
        bias = tap(SEAM_BIAS, bias, "batch head query key")
        x = self.read(tiles.flatten(2)) + self.border_embed(borders.exp().mT)
        guess = tap(FIRST_GUESS, self.unembed(self.encode(x, tap, bias)).log_softmax(-1), BELIEFS)

        rounds = self.settings.rounds_for(self)
        return self.propagation(guess, neighbours, rounds, tap.scope("propagation"))
