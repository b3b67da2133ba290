"""Addition with its working shown. Train it with `pellucid train examples/scratchpad_addition.py`.

For 00478 + 00365 the model writes each column's total, lowest first, as 13 14 8 0 0, then 000843.
"""

import pellucid

DIGITS = 5
TERM = pellucid.Slot(range(10**DIGITS), digits=DIGITS)


def columns(a, b):
    totals, carry = [], 0
    for place in range(DIGITS):
        totals.append(a // 10**place % 10 + b // 10**place % 10 + carry)
        carry = totals[-1] // 10
    return totals


@pellucid.task(
    inputs={"a": TERM, "b": TERM},
    working=pellucid.Slot(range(20), length=DIGITS),
    work=columns,
    answer=pellucid.Slot(range(2 * 10**DIGITS), digits=DIGITS + 1),
    layout="a + b : working = answer",
    settings={"train.steps": 800},
)
def add(a, b):
    """The sum of two numbers of five digits, with a scratchpad."""
    return a + b
