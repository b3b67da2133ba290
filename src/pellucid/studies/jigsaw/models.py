"""The three jigsaw models.

Each maps patches `(batch, patch, value)`, with values from 0 to 1, to logits
`(batch, patch, place)`. None is told a patch's slot, so permuting the input permutes the output.
"""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.recipe import ModelSettings
from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers import MLP, Block, MultiHeadAttention, Norm
from pellucid.layers.block import RESIDUAL
from pellucid.models.stack import MAX_PARAMETERS
from pellucid.studies.jigsaw.geometry import SIDES
from pellucid.studies.jigsaw.propagation import BELIEFS, Propagation
from pellucid.studies.jigsaw.seams import SeamScorer
from pellucid.studies.jigsaw.task import FIRST_GUESS, NEIGHBOURS, POINTER, Jigsaw

SEAM_BIAS = "seam_bias"
"""The site of what the solver adds to its encoder's attention scores."""

# Brightness and two colour differences. The differences are small in photographs, and say much
# about a seam, so they are magnified.
_OPPONENT_COLOURS = ((1 / 3, 1 / 3, 1 / 3), (2.0, 0.0, -2.0), (2.25, -4.5, 2.25))


class EncoderSettings(ModelSettings):
    layers: int = Field(4, ge=1, le=32)
    d_model: int = Field(64, ge=1, le=2048)
    heads: int = Field(4, ge=1, le=64)
    d_mlp: int = Field(128, ge=1, le=8192)
    dropout: float = Field(0.0, ge=0, lt=1)

    def build(self, task: Jigsaw) -> nn.Module:
        return Plain(self, task)

    def size(self) -> int:
        """How many weights the blocks hold, which is nearly all of a large model's."""
        return self.layers * self.d_model * (4 * self.d_model + 2 * self.d_mlp)

    def attention(self, causal: bool = False) -> MultiHeadAttention:
        return MultiHeadAttention(self.d_model, self.heads, causal=causal, dropout=self.dropout)

    def block(self, causal: bool = False) -> Block:
        mlp = MLP(self.d_model, self.d_mlp)
        return Block(self.d_model, self.attention(causal), mlp, dropout=self.dropout)


class SolverSettings(EncoderSettings):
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
        return Solver(self, task)


class DecoderSettings(EncoderSettings):
    decoder_layers: int = Field(2, ge=1, le=32)

    def build(self, task: Jigsaw) -> nn.Module:
        return EncoderDecoder(self, task)

    def size(self) -> int:
        decoder = self.decoder_layers * self.d_model * (8 * self.d_model + 2 * self.d_mlp)
        return super().size() + decoder


class Encoder(nn.Module):
    """What the three models share: a transformer encoder with no position embedding."""

    colours: Tensor

    def __init__(self, settings: EncoderSettings, task: Jigsaw) -> None:
        super().__init__()
        if settings.size() > MAX_PARAMETERS:
            raise InputError(f"the model would pass {MAX_PARAMETERS:,} parameters; make it smaller")
        self.size = task.settings.patch_size
        colours = torch.tensor(_OPPONENT_COLOURS) if task.channels == 3 else torch.eye(1)
        self.register_buffer("colours", colours, persistent=False)
        # Not called `embed`, so that Muon trains it: pixels are too correlated for AdamW.
        self.read = nn.Linear(task.channels * self.size**2, settings.d_model)
        self.blocks = nn.ModuleList(settings.block() for _ in range(settings.layers))
        self.ln_final = Norm(settings.d_model)

    def tiles(self, patches: Tensor) -> Tensor:
        """`(batch, patch, channel, row, column)`, centred, and in opponent colours."""
        centred = (2 * patches - 1).unflatten(-1, (-1, self.size, self.size))
        return torch.einsum("oc,bpcyx->bpoyx", self.colours, centred)

    def encode(self, embedded: Tensor, tap: Tap, score_bias: Tensor | None = None) -> Tensor:
        x = tap("embed", embedded, RESIDUAL)
        for index, block in enumerate(self.blocks):
            x = block(x, score_bias=score_bias, tap=tap.scope(f"blocks.{index}"))
        return self.ln_final(x, tap=tap.scope("ln_final"))


class Plain(Encoder):
    """An ordinary encoder that classifies each patch."""

    def __init__(self, settings: EncoderSettings, task: Jigsaw) -> None:
        super().__init__(settings, task)
        self.unembed = nn.Linear(settings.d_model, task.count)

    def forward(
        self, patches: Tensor, *, teacher: Tensor | None = None, tap: Tap = NO_TAP
    ) -> Tensor:
        encoded = self.encode(self.read(self.tiles(patches).flatten(2)), tap)
        return self.unembed(encoded).log_softmax(-1)


class Solver(Encoder):
    """Scores every seam, guesses places with an encoder, then propagates beliefs.

    The seam scores also bias the encoder's attention, one side to a head, and a patch with no
    neighbour on that side is steered to itself.
    """

    def __init__(self, settings: SolverSettings, task: Jigsaw) -> None:
        super().__init__(settings, task)
        self.settings = settings
        self.seams = SeamScorer(
            task.channels,
            self.size,
            settings.seam_rows,
            settings.seam_features,
            settings.seam_hidden,
        )
        self.border_embed = nn.Linear(len(SIDES), settings.d_model, bias=False)
        self.unembed = nn.Linear(settings.d_model, task.count)
        self.propagation = Propagation(task.across)

    def forward(
        self, patches: Tensor, *, teacher: Tensor | None = None, tap: Tap = NO_TAP
    ) -> Tensor:
        tiles = self.tiles(patches)
        neighbours = tap(NEIGHBOURS, self.seams(tiles), "batch side patch neighbour")

        seams, borders = neighbours[..., :-1], neighbours[..., -1]
        bias = seams.diagonal_scatter(borders, dim1=-2, dim2=-1)
        bias = bias.repeat(1, self.settings.heads // len(SIDES), 1, 1)
        bias = tap(SEAM_BIAS, bias, "batch head query key")
        x = self.read(tiles.flatten(2)) + self.border_embed(borders.exp().mT)
        guess = tap(FIRST_GUESS, self.unembed(self.encode(x, tap, bias)).log_softmax(-1), BELIEFS)

        rounds = self.settings.training_rounds if self.training else self.settings.rounds
        return self.propagation(guess, neighbours, rounds, tap.scope("propagation"))


class EncoderDecoder(Encoder):
    """A decoder fills the grid place by place, pointing at one of the patches still unused.

    In training it is shown the right patches for the earlier places, through `teacher`, and its
    logits are each place's log-probabilities over patches. Otherwise it follows its own choices,
    and each patch's greatest logit is at the place that chose it.
    """

    def __init__(self, settings: DecoderSettings, task: Jigsaw) -> None:
        super().__init__(settings, task)
        width = settings.d_model
        self.place_embed = nn.Embedding(task.count, width)
        self.decoder = nn.ModuleList(DecoderBlock(settings) for _ in range(settings.decoder_layers))
        self.ln_pointer = Norm(width)
        self.pointer = nn.Linear(width, width)

    def forward(
        self, patches: Tensor, *, teacher: Tensor | None = None, tap: Tap = NO_TAP
    ) -> Tensor:
        memory = self.encode(self.read(self.tiles(patches).flatten(2)), tap)
        if teacher is not None:
            return self._decode(memory, teacher.argsort(-1)[:, :-1], tap).mT
        chosen = memory.new_zeros((len(memory), 0), dtype=torch.long)
        for _ in range(memory.shape[1] - 1):
            best = self._decode(memory, chosen, NO_TAP)[:, -1].argmax(-1, keepdim=True)
            chosen = torch.cat([chosen, best], 1)
        scores = self._decode(memory, chosen, tap)
        chosen = torch.cat([chosen, scores[:, -1].argmax(-1, keepdim=True)], 1)[..., None]
        # The margin breaks ties between identical patches.
        behind = (scores - scores.gather(-1, chosen)).clamp(max=-1e-3)
        return behind.scatter(-1, chosen, 0.0).mT

    def _decode(self, memory: Tensor, chosen: Tensor, tap: Tap) -> Tensor:
        """`(batch, place, patch)` for the places in `chosen`, and the next one."""
        previous = nn.functional.one_hot(chosen, memory.shape[1]).to(memory.dtype)
        previous = nn.functional.pad(previous, (0, 0, 1, 0))
        x = previous @ memory + self.place_embed.weight[: previous.shape[1]]
        for index, block in enumerate(self.decoder):
            x = block(x, memory, tap.scope(f"decoder.{index}"))
        scores = self.pointer(self.ln_pointer(x)) @ memory.mT / memory.shape[-1] ** 0.5
        scores = scores.masked_fill(previous.cumsum(1) > 0, -1e4)
        return tap(POINTER, scores.log_softmax(-1), "batch place patch")


class DecoderBlock(nn.Module):
    """Cross-attention to the patches, then a causal block over the places filled so far."""

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        self.ln_cross = Norm(settings.d_model)
        self.cross_attn = settings.attention()
        self.block = settings.block(causal=True)

    def forward(self, x: Tensor, memory: Tensor, tap: Tap) -> Tensor:
        x = x + self.cross_attn(self.ln_cross(x), memory, memory, tap=tap.scope("cross_attn"))
        return self.block(x, tap=tap)
