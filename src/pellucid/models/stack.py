"""The residual stack: one causal sequence model for every task that has tokens.

Its settings make it the attention-only transformer, GPT, Mamba or Jamba.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from pellucid.core.errors import InputError, within_memory
from pellucid.core.prompts import PAD
from pellucid.core.taps import NO_TAP, Cache, Tap
from pellucid.core.task import Composite, Model, Tokenized
from pellucid.layers import (
    Linear,
    Memory,
    MultiHeadAttention,
    Norm,
)
from pellucid.layers.block import RESIDUAL
from pellucid.layers.composed import compose
from pellucid.layers.mlp import balance_loss
from pellucid.models.blocks import BlockSettings, build_block, parameters_in_blocks

MAX_PARAMETERS = 10**9
MAX_CONTEXT = 65_536
_UNEMBED_STD = 0.02


class StackSettings(BlockSettings):
    """The defaults give an attention-only model with no norm or bias."""

    shift_positions: bool = False
    """In training, start each sequence at a random one of the learned positions."""
    position_period: int = Field(0, ge=0, le=MAX_CONTEXT)
    """Learned positions that are this far apart also share a row, as a side's turns may; or 0."""
    context: int = Field(0, ge=0, le=MAX_CONTEXT)
    """How many positions are learned, if more than the task needs."""
    tied: bool = False
    """Whether the unembedding is the embedding."""
    composed: bool = False
    """Whether a token's rows in both tables are sums of rows for its parts, as the task names."""
    embed_std: float = Field(0.02, gt=0)
    """The spread of the initial token and position embeddings."""
    quiet_start: bool = False
    """Start every mixer's and MLP's output weights at zero."""
    output_bias: float = Field(0.0, ge=-100, le=100)
    """Added to the unembedding's initial biases, if any. Below 0, each output starts unlikely."""
    saturating: bool = False
    """Pass the logits through a log-sigmoid, so that all sure answers are equally likely."""

    @model_validator(mode="after")
    def _positions_can_shift(self) -> Self:
        if self.shift_positions and self.positions != "learned":
            raise ValueError("only learned positions can be shifted; leave out shift_positions")
        return self

    @property
    def attention_only(self) -> bool:
        """Whether the model is plain attention heads and nothing else, so linear around them."""
        extras = self.d_mlp or self.bias or self.norm != "none" or self.saturating
        extras = extras or self.positions == "rotary"
        return set(self.mixers) == {"attention"} and self.kv_heads in (0, self.heads) and not extras

    def build(self, task: Tokenized) -> "Stack":
        if self.tied and list(task.vocabulary) != list(task.output_vocabulary):
            raise InputError("this task reads and writes different tokens; set --model.tied false")
        if self.shift_positions and self.context <= task.context:
            raise InputError(
                f"shifted positions need more than the task's {task.context}; raise --model.context"
            )
        context = max(self.context, task.context)
        stack = Stack(self, len(task.vocabulary), context, len(task.output_vocabulary))
        if self.composed:
            self._compose(stack, task)
        return stack

    def _compose(self, stack: "Stack", task: Tokenized) -> None:
        if not isinstance(task, Composite):
            raise InputError("this task's tokens have no parts; set --model.composed false")
        read = compose(stack.embed, [*map(task.parts_of, task.vocabulary)], self.embed_std)
        parts = [*map(task.parts_of, task.output_vocabulary)]
        written = compose(stack.unembed, parts, _UNEMBED_STD)
        if self.tied:
            written.original = read.original


class Stack(nn.Module):
    """Maps tokens `(batch, position)` to logits `(batch, position, output token)`."""

    @within_memory("the model")
    def __init__(
        self, settings: StackSettings, vocabulary: int, context: int, outputs: int | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        self.context = context
        width = settings.d_model
        rows = vocabulary + context + (outputs or vocabulary)
        if parameters_in_blocks(settings) + width * rows > MAX_PARAMETERS:
            raise InputError(f"the model would pass {MAX_PARAMETERS:,} parameters; make it smaller")

        self.embed = nn.Embedding(vocabulary, width)
        self.pos_embed = nn.Embedding(context, width) if settings.positions == "learned" else None
        self.blocks = nn.ModuleList(
            build_block(settings, layer) for layer in range(settings.layers)
        )
        self.ln_final = Norm(width, settings.norm, settings.eps)
        self.unembed = Linear(width, outputs or vocabulary, settings.bias)
        for table in filter(None, (self.embed, self.pos_embed)):
            nn.init.normal_(table.weight, std=settings.embed_std)
        nn.init.normal_(self.unembed.weight, std=_UNEMBED_STD)
        if settings.bias:
            self.unembed.bias.data += settings.output_bias
        if self.pos_embed is not None and (period := settings.position_period):
            parts = [[f"position {place}", f"phase {place % period}"] for place in range(context)]
            compose(self.pos_embed, parts, settings.embed_std)
        if settings.quiet_start:
            for name, weight in self.blocks.named_parameters():
                if name.endswith(("W_o.weight", "W_out.weight")):
                    nn.init.zeros_(weight)
        if settings.tied:
            self.unembed.weight = self.embed.weight

    def forward(
        self,
        tokens: Tensor,
        *,
        tap: Tap = NO_TAP,
        last: int | None = None,
        memory: Memory | None = None,
        saturate: bool = True,
    ) -> Tensor:
        """With `last`, the final block and the logits cover only that many final positions.

        With `memory`, the tokens continue the sequences that were last passed with it. A call
        that raises leaves it as it was. From a token of -1, which is padding, the logits are NaN.

        With `saturate=False`, a saturating model gives its scores before the log-sigmoid.
        """
        if _has_padding(tokens):
            logits = self(tokens.clamp(min=0), tap=tap, last=last, memory=memory, saturate=saturate)
            padding = (tokens == PAD).cummax(-1).values[..., -logits.shape[-2] :, None]
            return logits.masked_fill(padding, torch.nan)
        draft = memory.copy_for(self._mixers()) if memory else None
        start = memory.length if memory else 0
        stop = start + tokens.shape[-1]
        x = tap("embed", self.embed(tokens), RESIDUAL)
        if self.pos_embed is not None:
            self._require_room(stop)
            table = self.pos_embed.weight
            if self.training and self.settings.shift_positions and memory is None:
                shifts = torch.randint(self.context - stop + 1, (len(x), 1), device=x.device)
                places = table[shifts + torch.arange(stop, device=x.device)]
            else:
                places = table[start:stop].expand_as(x)
            x = x + tap("pos_embed", places, RESIDUAL)
        for index, block in enumerate(self.blocks):
            wanted = last if index == len(self.blocks) - 1 else None
            x = block(x, last=wanted, memory=draft, tap=tap.scope(f"blocks.{index}"))
        logits = self.read_out(x, tap=tap, saturate=saturate)
        if memory and draft:
            memory.length, memory.kept = stop, draft.kept
        return logits

    def finish(self, x: Tensor, half: int, last: int) -> Tensor:
        """The logits at the `last` positions, from the stream that one half of a block reads.

        The halves count from 0 for the first mixer, 1 for the first MLP, and so on.
        """
        final_mixer = 2 * len(self.blocks) - 2
        if half > final_mixer:
            x = x[:, -last:]
        for step in range(half, final_mixer + 2):
            block: Any = self.blocks[step // 2]
            wanted = last if step == final_mixer else None
            x = block.feed(x) if step % 2 else block.mix(x, last=wanted)
        return self.read_out(x)

    def read_out(
        self, x: Tensor, *, tap: Tap = NO_TAP, outputs: Tensor | None = None, saturate: bool = True
    ) -> Tensor:
        """The logits of a residual stream: all of them, or those of these `outputs`."""
        x = self.ln_final(x, tap=tap.scope("ln_final"))
        if outputs is None:
            logits = self.unembed(x)
        else:
            bias = None if self.unembed.bias is None else self.unembed.bias[outputs]
            logits = F.linear(x, self.unembed.weight[outputs], bias)
        if not (self.settings.saturating and saturate):
            return logits
        return F.logsigmoid(logits.to(self.unembed.weight.dtype))  # Not in autocast's precision.

    @torch.no_grad()
    def generate(
        self,
        tokens: Tensor,
        count: int,
        choose: Callable[[Tensor], Tensor] = lambda logits: logits.argmax(-1),
    ) -> Tensor:
        """Append `count` tokens to each sequence, reading every position only once.

        `choose` maps the logits `(batch, output token)` to the next input tokens `(batch)`.
        """
        self._require_room(tokens.shape[-1] + count - 1)
        pieces, memory = [tokens], Memory()
        for _ in range(count):
            pieces.append(choose(self(pieces[-1], last=1, memory=memory)[:, 0])[:, None])
        return torch.cat(pieces, dim=1)

    def attentions(self) -> list[MultiHeadAttention]:
        return [part for part in self.modules() if isinstance(part, MultiHeadAttention)]

    def regularized(self, loss_of: Callable[[Model], Tensor]) -> Tensor:
        """What training minimises: `loss_of(model)`, plus the experts' balance loss."""
        if not self.settings.experts:
            return loss_of(self)
        routers = Cache("*.mlp.router")

        def watched(tokens: Tensor, *, tap: Tap = NO_TAP, **options: Any) -> Tensor:
            return self(tokens, tap=tap + routers, **options)

        loss, per_token = loss_of(watched), self.settings.experts_per_token
        imbalance = [balance_loss(logits, per_token) for logits in routers.values.values()]
        return loss + self.settings.balance_weight * torch.stack(imbalance).mean()

    def _mixers(self) -> list[Any]:
        return [block.attn or block.ssm for block in self.blocks]

    def _require_room(self, length: int) -> None:
        if self.pos_embed is not None and length > self.context:
            raise InputError(
                f"{length} tokens are more than this model's {self.context} positions; give fewer"
            )


def _has_padding(tokens: Tensor) -> bool:
    # Looking would make a GPU wait, and a compiler stop; there, padding is the caller's to remove.
    can_look = tokens.is_cpu and not torch.compiler.is_compiling() and tokens.numel() > 0
    return (
        can_look and not torch._C._functorch.is_batchedtensor(tokens) and bool(tokens.min() == PAD)
    )


def room_of(model: Model) -> int:
    """How many tokens a model can read, as far as is known."""
    stack = getattr(model, "stack", model)  # An edited model has the room of its stack.
    return stack.context if isinstance(stack, Stack) and stack.pos_embed else 2**31


def final_logits(model: Model, tokens: Tensor, count: int) -> Tensor:
    """Any model's logits at the last `count` positions. A stack skips the work for the others."""
    if isinstance(model, Stack):
        return model(tokens, last=count)
    return model(tokens)[:, -count:]
