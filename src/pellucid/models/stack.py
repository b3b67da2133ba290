"""The residual stack: one causal sequence model for every task that has tokens.

Its settings make it the attention-only transformer, GPT, Mamba or Jamba.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor, nn

from pellucid.core.errors import InputError, within_memory
from pellucid.core.prompts import PAD
from pellucid.core.recipe import ModelSettings
from pellucid.core.taps import NO_TAP, Cache, Tap
from pellucid.core.task import Model, Tokenized
from pellucid.layers import (
    MLP,
    Block,
    Experts,
    Linear,
    MambaMixer,
    Memory,
    MultiHeadAttention,
    Norm,
)
from pellucid.layers.block import RESIDUAL, NormKind
from pellucid.layers.mlp import Activation, balance_loss
from pellucid.layers.rotary import Rotary

MAX_PARAMETERS = 10**9
MAX_CONTEXT = 65_536

Mixer = Annotated[Literal["attention", "mamba"], BeforeValidator(lambda name: str(name).lower())]


class StackSettings(ModelSettings):
    """The defaults give an attention-only model with no norm or bias."""

    layers: int = Field(1, ge=1, le=256)
    mixers: tuple[Mixer, ...] = Field(("attention",), min_length=1)
    """Repeated through the layers: `attention`, `mamba`, or for Jamba `mamba,mamba,attention`."""
    d_model: int = Field(64, ge=1, le=16_384)
    heads: int = Field(4, ge=1, le=256)
    kv_heads: int = Field(0, ge=0, le=256)
    """How many key and value heads the query heads share; 0 for one each."""
    d_head: int = Field(0, ge=0, le=4096)
    """0 for `d_model / heads`."""
    d_state: int = Field(16, ge=1, le=256)
    """The size of each Mamba channel's state."""
    expand: int = Field(2, ge=1, le=16)
    """Mamba's channels, as a multiple of `d_model`."""
    d_conv: int = Field(4, ge=1, le=64)
    """How many positions Mamba's convolution sees."""
    d_rank: int = Field(0, ge=0, le=4096)
    """How many numbers Mamba's steps are computed through; 0 for `d_model / 16`."""
    step_scale: float = Field(1.0, gt=0, le=100)
    """Multiplies Mamba's initial steps, which the paper spreads from 0.001 to 0.1."""
    inner_norms: bool = False
    """Jamba's RMSNorms inside the Mamba mixer."""
    d_mlp: int = Field(0, ge=0, le=65_536)
    """0 for no MLPs."""
    activation: Activation = "gelu"
    experts: int = Field(0, ge=0, le=256)
    """How many MLPs make a mixture of experts; 0 for plain MLPs."""
    experts_per_token: int = Field(2, ge=1)
    expert_period: int = Field(1, ge=1)
    """One layer in this many has experts, the last of each group."""
    balance_weight: float = Field(0.01, ge=0)
    """The weight in training of the loss that spreads tokens over the experts."""
    norm: NormKind = "none"
    eps: float = Field(1e-5, ge=0, le=1)
    """What a norm adds to the variance."""
    bias: bool = False
    positions: Literal["learned", "rotary", "none"] = "learned"
    rotary_base: float = Field(10_000.0, gt=1, le=1e12)
    """With rotary positions, the slowest pair of a head turns by about one over this a position."""
    rotary_share: float = Field(1.0, gt=0, le=1)
    """The share of each head that rotary positions turn."""
    shift_positions: bool = False
    """In training, start each sequence at a random one of the learned positions."""
    context: int = Field(0, ge=0, le=MAX_CONTEXT)
    """How many positions are learned, if more than the task needs."""
    tied: bool = False
    """Whether the unembedding is the embedding."""
    dropout: float = Field(0.0, ge=0, lt=1)
    embed_std: float = Field(0.02, gt=0)
    """The spread of the initial token and position embeddings."""
    quiet_start: bool = False
    """Start every mixer's and MLP's output weights at zero."""
    saturating: bool = False
    """Pass the logits through a log-sigmoid, so that all sure answers are equally likely."""

    @model_validator(mode="after")
    def _every_setting_takes_effect(self) -> Self:
        if (
            needed := max(len(self.mixers), self.expert_period if self.experts else 1)
        ) > self.layers:
            raise ValueError(f"mixers or expert_period spans {needed} layers; raise layers to that")
        if self.shift_positions and self.positions != "learned":
            raise ValueError("only learned positions can be shifted; leave out shift_positions")
        if self.experts and not self.d_mlp:
            raise ValueError("experts are MLPs; give them a size with d_mlp")
        if 0 < self.experts < self.experts_per_token:
            raise ValueError(f"there are only {self.experts} experts; lower experts_per_token")
        return self

    @property
    def head_size(self) -> int:
        return self.d_head or self.d_model // self.heads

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
        return Stack(self, len(task.vocabulary), context, len(task.output_vocabulary))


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
        if _size(settings) + width * rows > MAX_PARAMETERS:
            raise InputError(f"the model would pass {MAX_PARAMETERS:,} parameters; make it smaller")

        self.embed = nn.Embedding(vocabulary, width)
        self.pos_embed = nn.Embedding(context, width) if settings.positions == "learned" else None
        self.blocks = nn.ModuleList(_block(settings, layer) for layer in range(settings.layers))
        self.ln_final = Norm(width, settings.norm, settings.eps)
        self.unembed = Linear(width, outputs or vocabulary, settings.bias)
        for table in filter(None, (self.embed, self.pos_embed)):
            nn.init.normal_(table.weight, std=settings.embed_std)
        nn.init.normal_(self.unembed.weight, std=0.02)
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
    ) -> Tensor:
        """With `last`, the final block and the logits cover only that many final positions.

        With `memory`, the tokens continue the sequences that were last passed with it. A call
        that raises leaves it as it was. From a token of -1, which is padding, the logits are NaN.
        """
        if _has_padding(tokens):
            logits = self(tokens.clamp(min=0), tap=tap, last=last, memory=memory)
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
        logits = self.read_out(x, tap=tap)
        if memory and draft:
            memory.length, memory.kept = stop, draft.kept
        return logits

    def read_out(self, x: Tensor, *, tap: Tap = NO_TAP, outputs: Tensor | None = None) -> Tensor:
        """The logits of a residual stream: all of them, or those of these `outputs`."""
        x = self.ln_final(x, tap=tap.scope("ln_final"))
        if outputs is None:
            logits = self.unembed(x)
        else:
            bias = None if self.unembed.bias is None else self.unembed.bias[outputs]
            logits = F.linear(x, self.unembed.weight[outputs], bias)
        if not self.settings.saturating:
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


def _block(s: StackSettings, layer: int) -> Block:
    mixer = _mamba(s) if s.mixers[layer % len(s.mixers)] == "mamba" else _attention(s)
    return Block(s.d_model, mixer, _mlp(s, layer) if s.d_mlp else None, s.norm, s.dropout, s.eps)


def _attention(s: StackSettings) -> MultiHeadAttention:
    rotary = Rotary(s.rotary_base, s.rotary_share) if s.positions == "rotary" else None
    return MultiHeadAttention(
        s.d_model,
        s.heads,
        causal=True,
        bias=s.bias,
        d_head=s.d_head,
        num_kv_heads=s.kv_heads,
        rotary=rotary,
    )


def _mamba(s: StackSettings) -> MambaMixer:
    mixer = MambaMixer(
        s.d_model,
        d_state=s.d_state,
        expand=s.expand,
        d_conv=s.d_conv,
        d_rank=s.d_rank,
        step_scale=s.step_scale,
        inner_norms=s.inner_norms,
        eps=s.eps,
    )
    # As in the authors' models, the stream's initial spread does not grow with depth.
    mixer.W_out.weight.data /= math.sqrt(s.layers * (2 if s.d_mlp else 1))
    return mixer


def _mlp(s: StackSettings, layer: int) -> MLP | Experts:
    mixed = s.experts and (layer + 1) % s.expert_period == 0
    mlps = [MLP(s.d_model, s.d_mlp, s.activation, s.bias) for _ in range(s.experts if mixed else 1)]
    return Experts(s.d_model, mlps, s.experts_per_token) if mixed else mlps[0]


def _size(s: StackSettings) -> int:
    """Roughly how many parameters the blocks have, without building them."""
    attention = 4 * (s.d_head * s.heads or s.d_model)
    mamba = s.expand * (3 * s.d_model + 3 * s.d_state + s.d_conv)
    mixer = max(mamba if name == "mamba" else attention for name in s.mixers)
    mlp = (3 if s.activation == "swiglu" else 2) * s.d_mlp
    return s.layers * s.d_model * (mixer + mlp * max(1, s.experts // s.expert_period))
