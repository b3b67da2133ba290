"""The commoner bit, as a small GPT-2 was trained to give it: `BOS 0 1 1 SEP`, then `1`."""

import pellucid


@pellucid.task(
    inputs={"bits": pellucid.Slot(range(2), length=range(1, 50))},
    answer=range(2),
    constraint=lambda bits: 2 * sum(bits) != len(bits),
    layout="BOS bits SEP answer",
    tokens=[0, 1, "BOS", "SEP", "EOS", "PAD"],
)
def majority(bits):
    """The commoner of up to 49 bits."""
    return int(2 * sum(bits) > len(bits))
