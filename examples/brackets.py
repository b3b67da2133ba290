"""Balanced brackets. Train it with `pellucid train examples/brackets.py`."""

from itertools import accumulate

import pellucid


def depths(brackets):
    return list(accumulate(1 if bracket == "(" else -1 for bracket in brackets))


def sample(rng, length):
    """Uniform strings are seldom balanced, so most of these are, and the others nearly."""
    brackets = rng.sample("()" * (length // 2), length)
    if rng.random() < 0.75:  # Starting just after its lowest point balances it.
        start = depths(brackets).index(min(depths(brackets))) + 1
        brackets = brackets[start:] + brackets[:start]
    if rng.random() < 0.35:
        brackets[rng.randrange(length)] = rng.choice("()")
    return brackets


@pellucid.task(
    inputs={"brackets": pellucid.Slot("()", length=range(2, 25, 2))},
    answer=["no", "yes"],
    sample=sample,
    settings={"model.positions": "rotary", "model.d_model": 32},
)
def balanced(brackets):
    """Whether up to 24 brackets are balanced."""
    return "yes" if min(depths(brackets)) >= 0 == depths(brackets)[-1] else "no"
