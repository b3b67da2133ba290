"""Written after the decompiler's defaults were fixed, and decompiled once."""

from itertools import accumulate

import pellucid

NUMBERS = pellucid.Slot(range(20), length=8)


@pellucid.task(
    inputs={"numbers": NUMBERS},
    answer=NUMBERS,
    per_position=True,
    settings={"train.steps": 500, "model.layers": 1},
)
def running_minimum(numbers):
    """At each of eight numbers, the smallest so far."""
    return list(accumulate(numbers, min))
