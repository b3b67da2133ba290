"""Binary sums, as a small GPT-2 was trained to write them: `BOS 1 1 + 1 SEP`, then `1 0 0 EOS`."""

import pellucid

# No number is padded, so each starts with a 1. That is in the layout, and these bits follow it.
LOWER_BITS = pellucid.Slot(range(2), length=range(10))


@pellucid.task(
    inputs={"a": LOWER_BITS, "b": LOWER_BITS},
    answer=pellucid.Slot(range(2), length=range(2, 12)),
    layout="BOS 1 a + 1 b SEP answer EOS",
    tokens=[0, 1, "+", "BOS", "SEP", "EOS", "PAD"],
)
def add(a, b):
    """The sum of two numbers of up to ten bits, highest first."""
    total = sum(int("".join(map(str, [1, *bits])), 2) for bits in (a, b))
    return [int(bit) for bit in f"{total:b}"]
