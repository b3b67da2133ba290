"""The residual stack: one causal sequence model for every task that has tokens."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.recipe import ModelSettings
from pellucid.core.taps import NO_TAP, Tap
from pellucid.core.task import Model, Tokenized
from pellucid.layers.attention import MultiHeadAttention
from pellucid.layers.block import MLP, RESIDUAL, Activation, Block, Norm, NormKind

MAX_PARAMETERS = 10**9


class StackSettings(ModelSettings):
    """The defaults give an attention-only model with no norm or bias."""

    layers: int = Field(1, ge=1, le=256)
    d_model: int = Field(64, ge=1, le=16_384)
    heads: int = Field(4, ge=1, le=256)
    d_head: int = Field(0, ge=0, le=4096)
    """0 for `d_model / heads`."""
    d_mlp: int = Field(0, ge=0, le=65_536)
    """0 for no MLPs."""
    activation: Activation = "gelu"
    norm: NormKind = "none"
    bias: bool = False
    positions: Literal["learned", "none"] = "learned"
    context: int = Field(0, ge=0, le=65_536)
    """How many positions are learned, if more than the task needs."""
    dropout: float = Field(0.0, ge=0, lt=1)
    embed_std: float = Field(0.02, gt=0)
    """The spread of the initial token and position embeddings."""

    def build(self, task: Tokenized) -> "Stack":
        context = max(self.context, task.context)
        return Stack(self, len(task.vocabulary), context, len(task.output_vocabulary))


class Stack(nn.Module):
    """Maps tokens `(batch, position)` to logits `(batch, position, output token)`."""

    def __init__(
        self, settings: StackSettings, vocabulary: int, context: int, outputs: int | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        self.context = context
        width = settings.d_model
        inner = settings.d_head * settings.heads or width
        per_layer = 4 * inner + 3 * settings.d_mlp
        if width * (settings.layers * per_layer + 2 * vocabulary + context) > MAX_PARAMETERS:
            raise InputError(f"the model would pass {MAX_PARAMETERS:,} parameters; make it smaller")

        self.embed = nn.Embedding(vocabulary, width)
        self.pos_embed = nn.Embedding(context, width) if settings.positions == "learned" else None
        self.blocks = nn.ModuleList(_block(settings) for _ in range(settings.layers))
        self.ln_final = Norm(width, settings.norm)
        self.unembed = nn.Linear(width, outputs or vocabulary, settings.bias)
        for table in filter(None, (self.embed, self.pos_embed)):
            nn.init.normal_(table.weight, std=settings.embed_std)
        nn.init.normal_(self.unembed.weight, std=0.02)

    def forward(self, tokens: Tensor, *, tap: Tap = NO_TAP, last: int | None = None) -> Tensor:
        """With `last`, the final block and the logits cover only that many final positions."""
        x = tap("embed", self.embed(tokens), RESIDUAL)
        if self.pos_embed is not None:
            length = tokens.shape[-1]
            if length > self.context:
                raise InputError(f"{length} tokens are more than this model's {self.context}")
            x = x + tap("pos_embed", self.pos_embed.weight[:length].expand_as(x), RESIDUAL)
        for index, block in enumerate(self.blocks):
            is_final = index == len(self.blocks) - 1
            x = block(x, last=last if is_final else None, tap=tap.scope(f"blocks.{index}"))
        return self.unembed(self.ln_final(x, tap=tap.scope("ln_final")))


def final_logits(model: Model, tokens: Tensor, count: int) -> Tensor:
    """Any model's logits at the last `count` positions. A stack skips the work for the others."""
    if isinstance(model, Stack):
        return model(tokens, last=count)
    return model(tokens)[:, -count:]


def _block(s: StackSettings) -> Block:
    attn = MultiHeadAttention(s.d_model, s.heads, causal=True, bias=s.bias, d_head=s.d_head)
    mlp = MLP(s.d_model, s.d_mlp, s.activation, s.bias) if s.d_mlp else None
    return Block(s.d_model, attn, mlp, s.norm, s.dropout)
