"""A rule with two variables. Train it, then `pellucid probe RUN --study examples/equalities.py`."""

import pellucid

VALUES = range(20)


def draw(rng):
    """Each pair is equal half of the time, which uniform draws would make it one time in 20."""
    pairs = [
        [rng.choice(VALUES)] * 2 if rng.random() < 0.5 else rng.sample(VALUES, 2) for _ in "12"
    ]
    return (*pairs[0], *pairs[1])


@pellucid.task(
    inputs={"a": VALUES, "b": VALUES, "c": VALUES, "d": VALUES},
    answer=[False, True],
    sample=draw,
)
def equalities(a, b, c, d):
    """Whether two pairs agree on being equal."""
    left = pellucid.variable("left", a == b)
    right = pellucid.variable("right", c == d)
    return left == right
