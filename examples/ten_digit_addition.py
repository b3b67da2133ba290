"""The ten-digit adders' task: `0000000005+0000000007=`, then the sum, lowest digit first."""

import pellucid


@pellucid.task(
    inputs=dict.fromkeys("ab", pellucid.Slot(range(10**10), digits=10)),
    answer=pellucid.Slot(range(10**11), digits=11, reverse=True),
    layout="a + b = answer",
    tokens=[*"0123456789+=", "PAD", "EOS"],
    automaton=pellucid.Automaton(  # Column by column, from the lowest. The last carry ends the sum.
        start=0,
        step=lambda carry, a, b: (carry + a + b) // 10,
        write=lambda carry, a, b: (carry + a + b) % 10,
    ),
)
def add(a, b):
    return a + b
