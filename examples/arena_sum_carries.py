"""The task of `arena_sum.py`, added a column at a time, with each carry marked as a variable.

pellucid import sum_model.pt --study examples/arena_sum_carries.py --out runs/carries
pellucid probe runs/carries --study examples/arena_sum_carries.py
"""

import pellucid

TERM = pellucid.Slot(range(5000), digits=4)
CARRIES = {1: "carry_to_tens", 10: "carry_to_hundreds", 100: "carry_to_thousands"}


@pellucid.task(
    inputs={"a": TERM, "b": TERM},
    answer=pellucid.Slot(range(10_000), digits=4),
    layout="a + b = answer",
    tokens="0123456789+=",
)
def add(a, b):
    """The sum of two numbers below 5,000."""
    total = carry = 0
    for place, name in CARRIES.items():
        column = a // place % 10 + b // place % 10 + carry
        total += column % 10 * place
        carry = pellucid.variable(name, column >= 10)
    return total + (a // 1000 + b // 1000 + carry) * 1000
