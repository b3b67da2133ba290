"""Binary sums, as a small GPT-2 was trained to write them: `BOS 1 1 + 1 SEP`, then `1 0 0 EOS`."""

import pellucid

TERM = pellucid.Slot(range(2), length=range(1, 11))


@pellucid.task(
    inputs={"a": TERM, "b": TERM},
    answer=pellucid.Slot(range(2), length=range(1, 12)),
    constraint=lambda a, b: all(bits[0] == 1 or bits == [0] for bits in (a, b)),
    layout="BOS a + b SEP answer EOS",
    tokens=[0, 1, "+", "BOS", "SEP", "EOS", "PAD"],
)
def add(a, b):
    """The sum of two numbers of up to ten bits, highest first."""
    total = sum(int("".join(map(str, bits)), 2) for bits in (a, b))
    return [int(bit) for bit in f"{total:b}"]
