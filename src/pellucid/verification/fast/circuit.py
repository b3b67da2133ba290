"""A circuit of edges as traces. Each part has an input of its own, and each head three."""

import copy
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from pellucid.kernels.traces.recording import Machine, Value
from pellucid.layers import MLP, Block, MambaMixer, MultiHeadAttention
from pellucid.models.circuit.graph import Node
from pellucid.models.circuit.model import CircuitModel
from pellucid.verification.fast.attention import Attention
from pellucid.verification.fast.forward import Forward
from pellucid.verification.fast.gru import GRU
from pellucid.verification.fast.mamba import Mamba
from pellucid.verification.fast.mlp import Dense, Mixture
from pellucid.verification.fast.rounded import UNIT, Affine, Rounded

_Part = Attention | Mamba | GRU | Dense | Mixture


class CircuitForward(Forward):
    """As `Forward`, for a circuit in float64."""

    def __init__(self, circuit: CircuitModel, context: int, machine: Machine) -> None:
        self.circuit = circuit
        self.mask = circuit.graph.reaching_logits(circuit.mask)
        super().__init__(circuit.stack, context, machine)

    def _prepare(self, blocks: list[Block]) -> None:
        nodes = self.circuit.graph.nodes
        read = [number for number in np.flatnonzero(self.mask.any(1)).tolist() if number]
        self.parts = {number: self._part(nodes[number], blocks) for number in read}
        self.embeddings = self._centred(self.circuit.stack.embed.weight)

    def _part(self, node: Node, blocks: list[Block]) -> _Part:
        block = blocks[node.layer]
        shared = block.ln1, self.recorder, self.places.context
        if node.kind == "mlp":
            assert block.mlp is not None
            mlp = block.mlp
            return Dense(mlp, block.ln2) if isinstance(mlp, MLP) else Mixture(mlp, block.ln2)
        if block.attn is not None:
            return Attention(_one_head(block.attn, node.head), *shared)
        assert block.ssm is not None
        ssm = block.ssm
        return Mamba(ssm, *shared) if isinstance(ssm, MambaMixer) else GRU(ssm, *shared)

    def _stream(self, start: int, stop: int, outputs: int) -> Rounded:
        graph = self.circuit.graph
        written = {0: self._exact(self.given[start:stop].look_up(self.embeddings))}

        @cache
        def summed(stream: str, senders: tuple[int, ...], count: int) -> Rounded:
            fixed = self._centred(self.circuit.fixed_part(stream, senders, stop)[-count:])
            total = self._exact(self.recorder.constant(fixed))
            for sender in senders:
                total = total.plus(written[sender].last(count))
            return total

        @cache
        def normalized(stream: str, senders: tuple[int, ...], count: int) -> Rounded:
            return summed(stream, senders, count).normalized(self.eps)

        def senders_of(receiver: int) -> tuple[int, ...]:
            return tuple(np.flatnonzero(self.mask[:, receiver]).tolist())

        for number, part in self.parts.items():
            node = graph.nodes[number]
            wanted = outputs if node.layer == len(graph.blocks) - 1 else stop - start

            def at(port: int, count: int, node: Node = node) -> Rounded:
                return normalized(node.stream, senders_of(node.receivers[port]), count)

            written[number] = _run(part, at, start, stop, wanted)
        logits = graph.nodes[-1]
        return summed(logits.stream, senders_of(logits.receivers[0]), outputs)

    def _centred(self, rows: Tensor) -> Tensor:
        """LayerNorm ignores the stream's mean, so as in `writing`, none is written."""
        is_layer_norm = self.circuit.stack.ln_final.kind == "layer"
        return rows - rows.mean(1, keepdim=True) if is_layer_norm else rows

    def _exact(self, stored: Value) -> Rounded:
        """Its only error is that of being stored in the machine's precision."""
        none = self.recorder.constant(0.0).expand((len(stored), 1))
        return Rounded(stored, none).and_rounded(UNIT)


def _run(
    part: _Part, at: Callable[[int, int], Rounded], start: int, stop: int, wanted: int
) -> Rounded:
    """What a part writes. `at(port, count)` is one of its inputs, at so many last positions."""
    if isinstance(part, Dense | Mixture):
        return part(at(0, wanted))

    def read(affine: Affine, count: int, out: Value | None) -> Rounded:
        ports = [part.W_q, part.W_k, part.W_v] if isinstance(part, Attention) else [affine]
        return affine(at([each is affine for each in ports].index(True), count), out)

    return part(read, start, stop, wanted)


def _one_head(attention: MultiHeadAttention, head: int) -> MultiHeadAttention:
    """That head alone, without the bias that all of them share."""
    single, size = copy.deepcopy(attention), attention.d_head
    shared = head * attention.num_kv_heads // attention.num_heads
    single.num_heads = single.num_kv_heads = 1
    for layer, number in ((single.W_q, head), (single.W_k, shared), (single.W_v, shared)):
        for name, weights in list(layer.named_parameters()):
            setattr(layer, name, _fixed(weights.split(size)[number]))
    single.W_o.weight = _fixed(single.W_o.weight.split(size, 1)[head])
    single.W_o.register_parameter("bias", None)
    return single


def _fixed(weights: Tensor) -> nn.Parameter:
    return nn.Parameter(torch.clone(weights), requires_grad=False)
