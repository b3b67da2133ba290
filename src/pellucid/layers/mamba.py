"""The Mamba mixer (Gu and Dao 2023, section 3.4 and figure 3)."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.linear import Linear
from pellucid.layers.memory import Memory
from pellucid.layers.scan import Operands, causal_conv, selective_scan
from pellucid.layers.scan.reference import PER_CHANNEL
from pellucid.layers.tracing import is_transformed

_PER_STATE = "batch position state"
_INITIAL_STEPS = (0.001, 0.1)
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


class MambaMixer(nn.Module):
    """Maps `(batch, position, d_model)` to the same shape. A position sees only earlier ones.

    There are `expand * d_model` channels, each with a state of `d_state` numbers. The steps are
    computed through `d_rank` numbers, by default `d_model / 16`. `inner_norms` adds Jamba's
    RMSNorms on those numbers, B and C.

    Sites: `pre_conv`, `post_conv`, `gate` (before its SiLU), `B`, `C`, `delta`, `state`, `y`
    (before gating) and `gated`. Only `delta`, `state` and `y` are inside the fast kernel.
    """

    def __init__(
        self,
        d_model: int,
        *,
        d_state: int = 16,
        expand: int = 2,
        d_conv: int = 4,
        d_rank: int | None = None,
        step_scale: float = 1.0,
        inner_norms: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        if min(d_model, d_state, expand, d_conv) < 1:
            raise InputError("d_model, d_state, expand and d_conv must each be at least 1")
        channels, rank = expand * d_model, d_rank or math.ceil(d_model / 16)
        self.selection_sizes = (rank, d_state, d_state)
        self.W_in = Linear(d_model, channels, bias=False)
        self.W_gate = Linear(d_model, channels, bias=False)
        self.conv = nn.Conv1d(channels, channels, d_conv, groups=channels)
        self.W_select = Linear(channels, sum(self.selection_sizes), bias=False)
        self.step_norm, self.B_norm, self.C_norm = (
            nn.RMSNorm(size, eps) if inner_norms else nn.Identity() for size in self.selection_sizes
        )
        self.W_step = Linear(rank, channels)
        self.W_out = Linear(channels, d_model, bias=False)

        # Section 3.6: A is -1, -2, -3, ..., and the steps start spread over two decades.
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))
        steps = torch.empty(channels).uniform_(*map(math.log, _INITIAL_STEPS)).exp() * step_scale
        self.W_step.bias = nn.Parameter(steps.expm1().log())  # The inverse of softplus.

    @property
    def A(self) -> Tensor:
        """`(channel, state)`, all negative. A step of `delta` keeps `exp(delta * A)` of a state."""
        return -self.A_log.exp()

    def forward(self, x: Tensor, *, memory: Memory | None = None, tap: Tap = NO_TAP) -> Tensor:
        """With `memory`, `x` continues the sequences that were last passed with it."""
        if x.ndim != 3:
            raise InputError(
                f"Mamba reads (batch, position, d_model), not {tuple(x.shape)}; "
                "for one sequence, pass x[None]"
            )
        if memory is None and tap is NO_TAP and self._trains_in_one_piece(x):
            return self._in_one_piece(x)
        earlier, state = memory.kept.get(self, (None, None)) if memory else (None, None)
        gate = tap("gate", self.W_gate(x), PER_CHANNEL)
        inputs = tap("pre_conv", self.W_in(x), PER_CHANNEL)
        if earlier is not None:
            inputs = torch.cat([earlier, inputs], dim=1)
        mixed = causal_conv(inputs, self.conv.weight.squeeze(1).T, cast(Tensor, self.conv.bias))
        if earlier is not None:
            mixed = mixed[:, earlier.shape[1] :]
        mixed = tap("post_conv", mixed, PER_CHANNEL)

        selection = self.W_select(mixed).to(self.D.dtype)  # Autocast must not round the norms.
        step_code, B, C = selection.split(self.selection_sizes, dim=-1)
        B, C = tap("B", self.B_norm(B), _PER_STATE), tap("C", self.C_norm(C), _PER_STATE)
        step = (self.W_step.weight.T, self.W_step.bias)
        operands = Operands(mixed, gate, self.step_norm(step_code), B, C, *step, self.A.T, self.D)
        gated, state = selective_scan(operands, state, keep_state=memory is not None, tap=tap)
        output = self.W_out(tap("gated", gated, PER_CHANNEL))
        if memory is not None and state is not None:
            memory.kept[self] = (inputs[:, -self.conv.kernel_size[0] :].clone(), state)
        return output

    def _in_one_piece(self, x: Tensor) -> Tensor:
        from pellucid.layers.scan.cpu_mixer import Mixer  # Numba is slow to import.

        matrices = (self.W_in, self.W_gate, self.W_select, self.W_out)
        return Mixer.apply(
            *(x, *(layer.weight for layer in matrices), self.conv.weight, self.conv.bias),
            *(self.W_step.weight, self.W_step.bias, self.A_log, self.D),
        )

    def _trains_in_one_piece(self, x: Tensor) -> bool:
        """The one piece calls no inner layer, and has no forward-mode derivative."""
        return (
            self.training
            and _HAS_AVX512
            and isinstance(self.B_norm, nn.Identity)
            and x.is_cpu
            and x.dtype == self.D.dtype == torch.float32
            and x.shape[2:] == (self.W_in.in_features,)
            and not torch.is_autocast_enabled("cpu")
            and not torch.compiler.is_compiling()
            and all(map(_is_plain, (self.W_in, self.W_gate, self.W_select, self.W_out)))
            and not any(map(_has_hooks, self.children()))
            and not is_transformed()
        )


def _is_plain(layer: nn.Module) -> bool:
    """Whether its weight says all that it does, as it would not once wrapped by an adapter."""
    return type(layer) is Linear


def _has_hooks(layer: nn.Module) -> bool:
    forward = layer._forward_hooks or layer._forward_pre_hooks
    return bool(forward or layer._backward_hooks or layer._backward_pre_hooks)
