"""Written after the decompiler's defaults were fixed, and decompiled once."""

import pellucid


@pellucid.task(
    inputs={"letters": pellucid.Slot("abc", length=range(1, 11))},
    answer=range(11),
    settings={"train.steps": 500, "model.layers": 1, "model.heads": 2},
)
def count_a(letters):
    """How many of up to ten letters are a."""
    return letters.count("a")
