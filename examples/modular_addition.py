"""Grokking. Train it with `pellucid train examples/modular_addition.py`, then `explain` the run.

The model learns its share of the sums by heart long before it finds the rule for the others.
"""

import pellucid

P = 113


@pellucid.task(
    inputs={"a": range(P), "b": range(P)},
    answer=range(P),
    layout="a b = answer",
    settings={
        "task.train_share": 0.25,
        "model.layers": 1,
        "model.d_mlp": 256,
        "train.steps": 3000,
        "train.batch_size": 512,
        "train.weight_decay": 0.15,
        "train.logs": 100,
        "train.snapshots": 20,
    },
)
def add(a, b):
    """Addition modulo 113."""
    return (a + b) % P
