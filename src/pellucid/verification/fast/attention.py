"""Attention in a trace. Keys and values last, so a trace computes only those of new positions."""

import math

import torch
from torch import Tensor

from pellucid.kernels.traces.recording import LARGEST_GAP, Op, Recorder, Value
from pellucid.layers import MultiHeadAttention, Norm
from pellucid.verification.fast.places import Read
from pellucid.verification.fast.rounded import (
    FUNCTION_UNITS,
    UNIT,
    Affine,
    Rounded,
    reading,
    writing,
)

MASKED = -1e30
"""The score of a later key. One that rivals it has an infinite error anyway."""


def scaled_queries(attention: MultiHeadAttention, norm: Norm) -> Tensor:
    """The queries' weights, scaled so that scores are in powers of two."""
    return reading(attention.W_q, norm) / (math.log(2) * math.sqrt(attention.d_head))


def softmax(scores: Value) -> Value:
    """Over the last axis, in base two."""
    weights = scores.apply(Op.WEIGHT, scores.amax())
    return weights * (1 / weights.sum())


class Attention:
    def __init__(
        self,
        attention: MultiHeadAttention,
        norm: Norm,
        recorder: Recorder,
        context: int,
    ) -> None:
        self.d_head, self.groups = attention.d_head, attention.num_kv_heads
        W_q, W_k = scaled_queries(attention, norm), reading(attention.W_k, norm)
        W_v, W_o = reading(attention.W_v, norm), writing(attention.W_o, norm)
        if not attention.rotary:
            W_k, W_q = _triangular(W_k, W_q, self.d_head)
        W_v, columns = _triangular(W_v, W_o[:, :-1].T, self.d_head)
        W_o = torch.cat([columns.T, W_o[:, -1:]], 1)
        self.W_q = Affine.of(W_q, attention.num_heads)
        self.W_k, self.W_v = (Affine.of(weights, self.groups) for weights in (W_k, W_v))
        self.W_o = Affine.of(W_o)
        self.keys = recorder.lasting(context, self.groups * self.d_head)
        self.values = recorder.lasting(context, self.groups * self.d_head)
        # (position, group): what the bound needs of the keys and values, up to each position.
        self.key_size, self.key_error, self.value_error, self.value_squares = (
            recorder.lasting(context, self.groups) for _ in range(4)
        )
        self.positions = recorder.constant(torch.arange(context))
        self.turns = None
        if attention.rotary:
            angles = attention.rotary.angles(context, attention.rotary.pairs(self.d_head), W_k)
            self.turns = recorder.constant(angles.cos()), recorder.constant(angles.sin())

    def __call__(self, read: Read, start: int, stop: int, wanted: int) -> Rounded:
        """Given positions `start:stop`, what it writes at the last `wanted` of them."""
        key = self._turned(read(self.W_k, stop - start, self.keys[start:stop]), stop)
        value = read(self.W_v, stop - start, self.values[start:stop])
        self.key_size[start:stop] = key.size
        self.key_error[start:stop] = key.error
        self.value_error[start:stop] = value.error
        self.value_squares[start:stop] = value.squares
        query = self._turned(read(self.W_q, wanted, None), stop)

        # Heads are split as (group, member), where a group shares its keys and values.
        queries = query.value.reshape(wanted, self.groups, -1, 1, self.d_head)
        keys = self.keys[:stop].reshape(stop, self.groups, 1, self.d_head).movedim(0, 2)
        values = self.values[:stop].reshape(stop, self.groups, 1, self.d_head).movedim(0, 3)
        scores = queries.dot(keys)[..., 0]  # (query, group, member, key)
        if wanted > 1:
            recent = self.positions[stop - wanted : stop]
            future = recent.apply(Op.GREATER, recent[:, None]) * MASKED  # (query, key)
            scores[..., -wanted:] = scores[..., -wanted:] + future[:, None, None]
        pattern = softmax(scores)
        mixed = pattern[..., None, :].dot(values)[..., 0]  # (query, group, member, d_head)

        mixed_squares = mixed.dot(mixed)[..., 0]
        errors = self._head_errors(query, pattern, mixed_squares).reshape(wanted, -1)
        heads = Rounded(mixed.reshape(wanted, -1), errors.dot(errors).sqrt())
        return self.W_o(heads.knowing(mixed_squares.reshape(wanted, -1).sum()))

    def _head_errors(self, query: Rounded, pattern: Value, mixed_squares: Value) -> Value:
        """`(query, group, member)`. Wrong scores move a head only as far as its values differ."""
        keys = pattern.shape[-1]
        key_size, key_error, value_error = (
            kept[:keys].movedim(0, 1).amax()
            for kept in (self.key_size, self.key_error, self.value_error)
        )
        size, error = (x.reshape(*pattern.shape[:-1]) for x in (query.size, query.error))
        shift = (  # The most that any score is out by.
            size * (key_size * ((self.d_head + 1) * UNIT) + key_error)
            + error * (key_size + key_error)
            + (LARGEST_GAP + 2 * FUNCTION_UNITS) * UNIT
        )
        squares = pattern.dot(self.value_squares[:keys].movedim(0, 1)[:, None])[..., 0]
        # The variance of the values under the pattern, with room for its own rounding.
        variance = squares * (1 + 8 * (keys + self.d_head) * UNIT) - mixed_squares
        moved = shift * math.log(2) * variance.sqrt() + squares.sqrt() * ((2 * keys + 3) * UNIT)
        return moved * shift.apply(Op.EXP2) + value_error

    def _turned(self, x: Rounded, stop: int) -> Rounded:
        """Rotary positions, in place. They keep every length."""
        if self.turns is None:
            return x
        cos, sin = (turn[stop - len(x.value) : stop, None] for turn in self.turns)
        pairs, heads = cos.shape[-1], x.value.reshape(len(x.value), -1, self.d_head)
        first, second = heads[..., :pairs], heads[..., pairs : 2 * pairs]
        turned = first * cos - second * sin, second * cos + first * sin
        heads[..., :pairs], heads[..., pairs : 2 * pairs] = turned
        return x.and_rounded(5 * UNIT)


def _triangular(weights: Tensor, partner: Tensor, d_head: int) -> tuple[Tensor, Tensor]:
    """Rotate each head so that its rows of `weights` start with zeros, which the kernel skips.

    The rows of `partner` are rotated alike, so that every product of the two stays as it was.
    """
    rotation, triangle = torch.linalg.qr(weights.unflatten(0, (-1, d_head)), "complete")
    members = partner.unflatten(0, (len(rotation), -1, d_head))  # (group, member, d_head, input)
    return triangle.flatten(0, 1), (rotation.mT[:, None] @ members).flatten(0, 2)
