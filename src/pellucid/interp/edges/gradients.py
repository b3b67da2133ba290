"""Scoring all edges at once: a sender's move, times the gradient at a receiver's input."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.interp.edges.trials import Trial
from pellucid.models.circuit.passes import Pass

Scores = NDArray[Any]
"""`(sender, receiver)`, and zero where there is no edge."""

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def integrated(trial: Trial, steps: int) -> Scores:
    """Each edge's mean score, with gradients taken on the way from corrupted to clean embeddings.

    This is EAP-IG (Hanna et al. 2024), except that each prompt has its own `steps` points on that
    way. Between them they cover it, and so catch attention that turns over in a moment. With no
    steps, the gradient is the corrupted prompt's.
    """
    graph, totals = trial.graph, np.zeros(trial.graph.every.shape)
    for number, batch in enumerate(trial.batches):
        clean = trial.start(number, graph.every)
        moves, corrupted = all_moves(clean), clean.baseline["embed"]
        # Multiples of the golden ratio are spread evenly, however many there are.
        offsets = torch.from_numpy((0.5 + _GOLDEN_RATIO * batch.chunk.rows) % 1).to(moves)
        shares = [(step + offsets) / steps for step in range(steps)] or [0 * offsets]
        summed: dict[int, Tensor] = {}
        for share in shares:
            embedded = corrupted + share[:, None, None] * moves[0]
            walk = Pass(graph, graph.every, embedded, clean.baseline, clean.last, watched=True)
            with torch.enable_grad():
                scores = trial.scores(number, walk)
                if not scores.requires_grad:
                    raise InputError(
                        "the metric has no gradient; use one that has, such as logit_difference"
                    )
                for receiver, gradient in at_receivers(walk, scores.sum()).items():
                    summed[receiver] = gradient + summed.get(receiver, 0)
        totals += products(clean, moves, summed) / len(shares)
    return totals / trial.count


def at_receivers(walk: Pass, value: Tensor) -> dict[int, Tensor]:
    """The gradient of a value at each input of a watched pass."""
    gradients = torch.autograd.grad(value, list(walk.inputs.values()), materialize_grads=True)
    return dict(zip(walk.inputs, gradients, strict=True))


@torch.no_grad()
def all_moves(walk: Pass) -> Tensor:
    """`(sender, batch, position, d_model)`, and zero where a node reads nothing or is not read."""
    graph = walk.graph
    moves = walk.move(0).new_zeros(len(graph.senders), *walk.move(0).shape)
    for number in {0, *graph.owners[walk.mask.any(0)].tolist()} - {len(graph.senders)}:
        move = walk.move(number)
        moves[number, :, -move.shape[1] :] = move
    return moves


def products(walk: Pass, moves: Tensor, gradients: dict[int, Tensor]) -> Scores:
    """For each edge, its sender's move times its receiver's gradient, summed over the batch."""
    graph, scores = walk.graph, np.zeros(walk.graph.every.shape)
    alike = defaultdict(list)  # Receivers with the same senders and positions make one product.
    for receiver, gradient in gradients.items():
        alike[int(graph.every[:, receiver].sum()), gradient.shape[1]].append(receiver)
    for (senders, count), receivers in alike.items():
        sent = moves[:senders, :, -count:].flatten(1)  # (sender, batch × position × d_model)
        received = torch.stack([gradients[receiver] for receiver in receivers]).flatten(1)
        scores[:senders, receivers] = (sent @ received.T).cpu().double().numpy()
    return scores
