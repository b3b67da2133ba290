"""Key-value recall: after `c 4 a 1 h 7 e 2` and the query `h`, the answer is `7`.

Train it with `pellucid train examples/recall.py`.
"""

import pellucid

KEYS, VALUES, PAIRS = "abcdefgh", "01234567", 4


def is_table(table, query):
    """Whether keys and values take turns, no key comes twice, and the query is one of them."""
    keys, values = set(table[::2]), set(table[1::2])
    return len(keys) == PAIRS and query in keys and keys <= set(KEYS) and values <= set(VALUES)


def sample(rng):
    table = []
    for key in rng.sample(KEYS, PAIRS):
        table += [key, rng.choice(VALUES)]
    return table, rng.choice(table[::2])


@pellucid.task(
    inputs={"table": pellucid.Slot(KEYS + VALUES, length=2 * PAIRS), "query": KEYS},
    answer=VALUES,
    layout="BOS table query answer",
    constraint=is_table,
    sample=sample,
    settings={"model.heads": 2, "model.d_mlp": 0},
)
def recall(table, query):
    """The value that follows a key."""
    return dict(zip(table[::2], table[1::2], strict=True))[query]
