"""Written after the decompiler's defaults were fixed, and decompiled once."""

import pellucid


@pellucid.task(
    inputs={"digits": pellucid.Slot(range(10), length=6, distinct=True)},
    answer=range(10),
    constraint=lambda digits: digits[-1] != max(digits),
    settings={"train.steps": 500, "model.heads": 2},
)
def after_largest(digits):
    """The digit that follows the largest of six."""
    return digits[digits.index(max(digits)) + 1]
