"""The ten-digit adders' task: `0000000005+0000000007=`, then the sum, lowest digit first."""

import pellucid


@pellucid.task(
    inputs=dict.fromkeys("ab", pellucid.Slot(range(10**10), digits=10)),
    answer=pellucid.Slot(range(10**11), digits=11, reverse=True),
    layout="a + b = answer",
    tokens=[*"0123456789+=", "PAD", "EOS"],
)
def add(a, b):
    return a + b
