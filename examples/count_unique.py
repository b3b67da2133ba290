"""The May 2026 puzzle. Train it with `pellucid train examples/count_unique.py`."""

import pellucid


@pellucid.task(
    inputs={"symbols": pellucid.Slot("abcdefghij", length=10)},
    answer=range(1, 11),
    automaton=pellucid.Automaton(start=frozenset(), step=lambda seen, new: seen | {new}, end=len),
    settings={
        "model.layers": 2,
        "model.d_model": 32,
        "model.d_mlp": 0,
        "model.norm": "none",
        "model.positions": "none",
        # Uniform draws almost never have one symbol, or all ten. The search finds those that do.
        "train.hard_share": 0.25,
        "train.steps": 3000,
    },
)
def count_unique(symbols):
    """How many distinct symbols there are among ten."""
    return len(set(symbols))
