"""The jigsaw transformers.

Each maps patches `(batch, patch, value)`, with values from 0 to 1, to logits
`(batch, patch, place)`. None is told a patch's slot, so permuting the input permutes the output.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.recipe import ModelSettings
from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers import MLP, Block, MultiHeadAttention, Norm
from pellucid.layers.block import RESIDUAL
from pellucid.models.stack import MAX_PARAMETERS
from pellucid.studies.jigsaw.task import POINTER, Jigsaw

# Brightness and two colour differences. The differences are small in photographs, and say much
# about a seam, so they are magnified.
_OPPONENT_COLOURS = ((1 / 3, 1 / 3, 1 / 3), (2.0, 0.0, -2.0), (2.25, -4.5, 2.25))


class EncoderSettings(ModelSettings):
    layers: int = Field(4, ge=1, le=32)
    d_model: int = Field(64, ge=1, le=2048)
    heads: int = Field(4, ge=1, le=64)
    d_mlp: int = Field(128, ge=1, le=8192)
    dropout: float = Field(0.0, ge=0, lt=1)
    read_bias: float = Field(0.0, ge=0, le=100)
    """The spread of the patch embedding's first bias; 0 for PyTorch's own, which is small.

    A norm keeps only a vector's direction. Beside a large bias, that still tells its length.
    """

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


class DecoderSettings(EncoderSettings):
    decoder_layers: int = Field(2, ge=1, le=32)

    def build(self, task: Jigsaw) -> nn.Module:
        return EncoderDecoder(self, task)

    def size(self) -> int:
        decoder = self.decoder_layers * self.d_model * (8 * self.d_model + 2 * self.d_mlp)
        return super().size() + decoder


class Tiles(nn.Module):
    """A fixed linear map of patches to `(batch, patch, channel, row, column)`.

    The values are centred, and in opponent colours.
    """

    colours: Tensor

    def __init__(self, task: Jigsaw) -> None:
        super().__init__()
        self.size = task.settings.patch_size
        colours = torch.tensor(_OPPONENT_COLOURS) if task.channels == 3 else torch.eye(1)
        self.register_buffer("colours", colours, persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        centred = (2 * patches - 1).unflatten(-1, (-1, self.size, self.size))
        return torch.einsum("oc,bpcyx->bpoyx", self.colours, centred)


class Encoder(nn.Module):
    """What the models share: a transformer encoder with no position embedding."""

    def __init__(self, settings: EncoderSettings, task: Jigsaw) -> None:
        super().__init__()
        if settings.size() > MAX_PARAMETERS:
            raise InputError(f"the model would pass {MAX_PARAMETERS:,} parameters; make it smaller")
        self.tiles = Tiles(task)
        # Not called `embed`, so that Muon trains it: pixels are too correlated for AdamW.
        self.read = nn.Linear(task.channels * task.settings.patch_size**2, settings.d_model)
        if settings.read_bias:
            nn.init.normal_(self.read.bias, std=settings.read_bias)
        self.blocks = nn.ModuleList(settings.block() for _ in range(settings.layers))
        self.ln_final = Norm(settings.d_model)

    def embedded(self, patches: Tensor) -> Tensor:
        return self.read(self.tiles(patches).flatten(2))

    def encode(self, embedded: Tensor, tap: Tap, score_bias: Tensor | None = None) -> Tensor:
        x = self.through(range(len(self.blocks)), tap("embed", embedded, RESIDUAL), tap, score_bias)
        return self.ln_final(x, tap=tap.scope("ln_final"))

    def through(
        self, layers: range, x: Tensor, tap: Tap, score_bias: Tensor | None = None
    ) -> Tensor:
        """The stream after these layers, given the one before them."""
        for layer in layers:
            x = self.blocks[layer](x, score_bias=score_bias, tap=tap.scope(f"blocks.{layer}"))
        return x


class Plain(Encoder):
    """An ordinary encoder that classifies each patch."""

    def __init__(self, settings: EncoderSettings, task: Jigsaw) -> None:
        super().__init__(settings, task)
        self.unembed = nn.Linear(settings.d_model, task.count)

    def forward(
        self, patches: Tensor, *, teacher: Tensor | None = None, tap: Tap = NO_TAP
    ) -> Tensor:
        return self.unembed(self.encode(self.embedded(patches), tap)).log_softmax(-1)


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
        memory = self.encode(self.embedded(patches), tap)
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
