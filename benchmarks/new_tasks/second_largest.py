"""Written after the decompiler's defaults were fixed, and decompiled once."""

import pellucid


@pellucid.task(
    inputs={"digits": pellucid.Slot(range(10), length=5, distinct=True)},
    answer=range(10),
    settings={"train.steps": 500, "model.heads": 2},
)
def second_largest(digits):
    """The second largest of five different digits."""
    return sorted(digits)[-2]
