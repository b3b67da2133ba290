"""A rule with two variables. Train it, then `pellucid probe RUN --study examples/equalities.py`."""

import pellucid

VALUES = range(100)


def pair(rng):
    """Equal a third of the time. At a half, neither pair alone would hint at the answer."""
    return [rng.choice(VALUES)] * 2 if rng.random() < 1 / 3 else rng.sample(VALUES, 2)


@pellucid.task(
    inputs={"a": VALUES, "b": VALUES, "c": VALUES, "d": VALUES},
    answer=[False, True],
    sample=lambda rng: (*pair(rng), *pair(rng)),
    settings={"train.steps": 1000},
)
def equalities(a, b, c, d):
    """Whether two pairs agree on being equal."""
    left = pellucid.variable("left", a == b)
    right = pellucid.variable("right", c == d)
    return left == right
