"""Attention as the first layer. A key's weight depends only on two places, and what a head writes
only on one, so both are tables, and all that is left to do for an input is to mix rows."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pellucid.kernels.traces.recording import LARGEST_GAP, Op, Value
from pellucid.layers import MultiHeadAttention, Norm
from pellucid.verification.fast.attention import scaled_queries
from pellucid.verification.fast.places import Places
from pellucid.verification.fast.rounded import UNIT, Rounded, exactly, reading, writing

MAX_WEIGHTS = 2**22
"""A larger table of weights would be slower than computing them."""
_WIDEST_RANGE = 200
"""Of a query's largest score, in powers of two. Float32 holds a little more."""


@dataclass(frozen=True)
class FirstAttention:
    weights: Tensor
    """`(query's place × places + key's place, head)`: the softmax's terms."""
    rows: Tensor
    """`(place, head + 1, d_model)`: what each head writes, and last all that is constant."""

    @classmethod
    def of(cls, attention: MultiHeadAttention, norm: Norm, places: Places) -> Self | None:
        """None where the weights are too many, or range too widely, for a table."""
        heads, context = attention.num_heads, places.context
        if len(places.stream) ** 2 * heads > MAX_WEIGHTS:
            return None

        def by_head(weights: Tensor) -> Tensor:
            """`(token, head, position, d_head)`, with shared keys and values once for each head."""
            flat = exactly(weights, places.normalized)
            split = flat.unflatten(0, (context, -1)).unflatten(2, (-1, attention.d_head))
            return split.repeat_interleave(heads // split.shape[2], 2).movedim(0, 2)

        q = by_head(scaled_queries(attention, norm))
        k = by_head(reading(attention.W_k, norm))
        v = by_head(reading(attention.W_v, norm))
        if attention.rotary:
            q, k = attention.rotary(q, k)
        # (query's position, query's token, key's position, key's token, head)
        future = torch.ones(context, context, dtype=torch.bool).triu(1)[:, None, :, None, None]
        scores = torch.einsum("ahqd,bhkd->qakbh", q, k).masked_fill(future, -torch.inf)
        # Whatever the keys' tokens are, a query's largest score lies between these.
        least, most = scores.amin(3, True).amax(2, True), scores.amax((2, 3), True)
        if not (most - least).max() <= _WIDEST_RANGE:
            return None
        exponents = (scores - least).clamp(min=-LARGEST_GAP) - (most - least) / 2

        W_o = writing(attention.W_o, norm)
        written = torch.einsum("thpd,mhd->pthm", v, W_o[:, :-1].unflatten(1, (heads, -1)))
        # A head writes its mean row whatever it attends to. Smaller rows are mixed with less error.
        means = written.mean((0, 1))
        own = places.stream + W_o[:, -1] + means.sum(0)
        rows = torch.cat([written.flatten(0, 1) - means, own[:, None]], 1)
        return cls(exponents.exp2().reshape(-1, heads), rows)

    def __call__(self, places: Value, wanted: int) -> Rounded:
        """The residual stream after attention, at the last `wanted` of all the places so far."""
        recorder, keys, heads = places.recorder, len(places), self.weights.shape[1]
        pairs = places[-wanted:, None] * len(self.rows) + places
        weights = pairs.look_up(self.weights).movedim(2, 1)  # (query, head, key)
        pattern = weights * (1 / weights.sum())
        out = recorder.new(wanted, self.rows.shape[2])
        recorder.record(Op.MIX_ROWS, out, pattern, places, table=self.rows)
        # Each share of the pattern is rounded `keys + 3` times, and then all are summed.
        longest = self.rows.norm(dim=2).amax(0).sum()
        error = ((heads + 1) * keys + 6) * UNIT * longest
        return Rounded(out, recorder.constant(error).expand((wanted, 1)))
