"""How far the mixing kernel's rounding can move any input's margin, from its tables alone.

The steps are those of the fast pass's bound, with each size at the most that the tables allow.
"""

import math

import torch

from pellucid.kernels.traces.recording import LARGEST_GAP
from pellucid.verification.fast.rounded import FUNCTION_UNITS, SLACK, UNIT
from pellucid.verification.mixing.tables import FIRST_HEADS, Tables


def largest_error(tables: Tables, length: int) -> float:
    """For sequences of `length` tokens. It is infinite or NaN for tables that overflow."""
    # (slice) and (first-layer head, slice): the longest that each can make a slice.
    own = tables.own.double().unflatten(-1, (-1, tables.width)).norm(dim=-1).amax(0)
    written = tables.written.double().unflatten(-1, (-1, tables.width)).norm(dim=-1).amax(0)
    size = own + written.sum(0)

    # A key's weight comes from its score, less the largest, and the two sides' logarithms. Those
    # round by at most six times the largest score in all, and by a little for each key summed.
    largest = tables.scores.double().abs().amax((0, 2))
    shift = (6 * largest + 3 * length + 8 * FUNCTION_UNITS) * UNIT
    summing = ((FIRST_HEADS + 1) * length + 20) * UNIT
    error = (math.log(2) * shift * shift.exp2()) @ written + summing * size

    # (second-layer head), and then the direct path.
    heads = tables.heads
    key, value, query, direct = size.split([heads, heads, heads, 1])
    key_error, value_error, query_error, direct_error = error.split([heads, heads, heads, 1])
    shift = (
        query * (key_error + key * (tables.d_head + 1) * UNIT)
        + query_error * (key + key_error)
        + (LARGEST_GAP + 2 * FUNCTION_UNITS) * UNIT
    )
    moved = (math.log(2) * shift + (2 * length + 3) * UNIT) * value * shift.exp2() + value_error
    summing = (heads * length + 2) * UNIT
    logits = torch.cat([moved, direct_error]).sum() + summing * torch.cat([value, direct]).sum()
    return SLACK * math.sqrt(2) * logits.item()  # A margin is the difference of two logits.
