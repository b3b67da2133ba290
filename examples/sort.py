"""Sorting, as a small GPT-2 was trained to do it: `BOS 9 4 7 1 SEP`, then `1 4 7 9 EOS`."""

import pellucid

LENGTHS = range(4, 21)


@pellucid.task(
    inputs={"xs": pellucid.Slot(range(150), length=LENGTHS, distinct=True)},
    answer=pellucid.Slot(range(150), length=LENGTHS),
    layout="BOS xs SEP answer EOS",
    tokens=[*range(150), "BOS", "SEP", "EOS", "PAD"],
)
def sort(xs):
    """From 4 to 20 distinct numbers below 150, in rising order."""
    return sorted(xs)
