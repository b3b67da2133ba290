"""ARENA's sorted-list problem. Train it with `pellucid train examples/sorted_list.py`.

The layout and the tokens are those of ARENA's own model, so that can be imported on this task.
"""

import pellucid

VALUES = range(51)


@pellucid.task(
    inputs={"values": pellucid.Slot(VALUES, length=10, distinct=True)},
    answer=pellucid.Slot(VALUES, length=10),
    layout="values SEP answer",
    tokens=[*VALUES, "SEP"],
    automaton=pellucid.Automaton(write=lambda state, value: value, order="rising"),
    settings={"model.layers": 1, "model.d_mlp": 0, "model.d_model": 96, "model.heads": 2},
)
def sort(values):
    """Sorting ten distinct values from 0 to 50."""
    return sorted(values)
