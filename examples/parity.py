"""Does a model learn parity, or only the parity of short lists? The sweep's report plots both.

pellucid sweep examples/parity.py --model.mixers attention mamba --seeds 3
"""

import pellucid

BITS = pellucid.Slot([0, 1], length=range(1, 17))


@pellucid.task(
    inputs={"bits": BITS},
    answer=BITS,
    per_position=True,
    settings={"model.positions": "rotary", "model.d_model": 32, "train.steps": 1000},
)
def parity(bits):
    """After each bit, whether an odd number of ones have come."""
    return [sum(bits[: place + 1]) % 2 for place in range(len(bits))]
