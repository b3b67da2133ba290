"""A stack's forward pass as traces, each of which goes on from a prefix that is already done."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from pellucid.kernels.traces.recording import Machine, Op, Recorder, Trace, Value
from pellucid.layers import MLP, Block, GRUMixer, MambaMixer
from pellucid.models.stack import Stack
from pellucid.verification.fast.attention import MASKED, Attention
from pellucid.verification.fast.first_attention import FirstAttention
from pellucid.verification.fast.gru import GRU
from pellucid.verification.fast.mamba import Mamba
from pellucid.verification.fast.mlp import Dense, Mixture
from pellucid.verification.fast.places import Places, Read
from pellucid.verification.fast.rounded import (
    FUNCTION_UNITS,
    SLACK,
    UNIT,
    Affine,
    Rounded,
    eps_of,
    reading,
)

_Mixer = FirstAttention | Attention | Mamba | GRU
_FEW_OUTPUTS = 1024


@dataclass(frozen=True)
class _Layer:
    mixer: _Mixer
    mlp: Callable[[Rounded], Rounded] | None


class Forward:
    """Reads tokens and then targets from `given`, and leaves each position's result in `results`.

    Args:
        model: A stack in float64.
        context: The most positions that it will be given.
        machine: What will run the traces. Rounding is bounded in float32, and in float64 the
            error is left at zero.
    """

    def __init__(self, model: Stack, context: int, machine: Machine) -> None:
        self.recorder = Recorder(machine.sums_alike)
        self.is_bounded = machine.dtype == torch.float32
        self.given = self.recorder.lasting(2 * context)
        self.results = self.recorder.lasting(context, 2)
        """`(position, 2)`: the target's margin, and the most that rounding can have moved it."""
        self.eps = eps_of(model.ln_final)
        self.places = Places(model, context)
        self.first_places = self.recorder.constant(torch.arange(context) * len(model.embed.weight))
        self._prepare([block for block in model.blocks if isinstance(block, Block)])

        self.saturating = model.settings.saturating
        self.unembed = _unembedding(model)
        self.outputs = self.recorder.constant(torch.arange(len(model.unembed.weight)))
        self._traces: dict[tuple[int, int, int], Trace] = {}

    def trace(self, start: int, first_output: int, stop: int) -> Trace:
        """Compute positions `start:stop`, where targets are due from `first_output` on."""
        if (key := (start, first_output, stop)) not in self._traces:
            outputs = stop - max(start, first_output)
            targets = self.given[stop : 2 * stop - first_output][-outputs:]
            self._score(self._stream(start, stop, outputs), targets, self.results[:stop][-outputs:])
            self._traces[key] = self.recorder.finish(self.results)
        return self._traces[key]

    def _prepare(self, blocks: list[Block]) -> None:
        self.layers = [self._layer(block, is_first=block is blocks[0]) for block in blocks]

    def _layer(self, block: Block, is_first: bool) -> _Layer:
        shared = block.ln1, self.recorder, self.places.context
        mixer: _Mixer
        if isinstance(block.ssm, MambaMixer):
            mixer = Mamba(block.ssm, *shared)
        elif isinstance(block.ssm, GRUMixer):
            mixer = GRU(block.ssm, *shared)
        elif block.attn is None:
            raise NotImplementedError(f"no trace is written for {type(block.ssm).__name__}")
        elif is_first and (tabled := FirstAttention.of(block.attn, block.ln1, self.places)):
            mixer = tabled
        else:
            mixer = Attention(block.attn, *shared)
        if isinstance(block.mlp, MLP):
            return _Layer(mixer, Dense(block.mlp, block.ln2))
        return _Layer(mixer, Mixture(block.mlp, block.ln2) if block.mlp else None)

    def _stream(self, start: int, stop: int, outputs: int) -> Rounded:
        """The residual stream after the last layer, which is computed only at the outputs."""
        places = self.given[:stop] + self.first_places[:stop]
        x = None
        for layer in self.layers:
            wanted = outputs if layer is self.layers[-1] else stop - start
            if isinstance(layer.mixer, FirstAttention):
                x = layer.mixer(places, wanted)
            elif x is None:
                written = layer.mixer(self.places.reader(places), start, stop, wanted)
                x = self.places.embedded(places[-wanted:]).plus(written)
            else:
                written = layer.mixer(self._reader(x), start, stop, wanted)
                x = x.last(wanted).plus(written)
            if layer.mlp:
                x = x.plus(layer.mlp(x.normalized(self.eps)))
        assert x is not None
        return x

    def _reader(self, x: Rounded) -> Read:
        normalized = x.normalized(self.eps)
        return lambda affine, count, out: affine(normalized.last(count), out)

    def _score(self, x: Rounded, targets: Value, results: Value) -> None:
        logits = self.unembed(x.normalized(self.eps))
        is_target = targets[:, None].apply(Op.EQUAL, self.outputs)
        own = logits.value.dot(is_target)
        rival = (logits.value + is_target * MASKED).amax()
        error = logits.error
        if self.saturating:  # The log-sigmoid keeps the logits' order, and is no steeper than 1.
            own, rival = ((x * -1).apply(Op.SOFTPLUS) * -1 for x in (own, rival))
            error = error + (own + rival - 1) * (-FUNCTION_UNITS * UNIT)
        results[:, :1] = own - rival
        if self.is_bounded:
            results[:, 1:] = error * SLACK


def _unembedding(model: Stack) -> Affine:
    """Its error is that of the difference between any two logits."""
    weights = reading(model.unembed, model.ln_final)
    is_linear = not model.settings.saturating
    if is_linear:  # What all logits share changes no margin, but would add error.
        weights = weights - weights.mean(0)
    one = Affine.of(weights, groups=len(weights)).by_worst_group()
    gain = 2 * one.gain
    if is_linear and 1 < len(weights) <= _FEW_OUTPUTS:
        gain = torch.pdist(weights[:, :-1]).amax(0, keepdim=True)
    return Affine(weights, gain, 2 * one.slips, 2 * one.floor)
