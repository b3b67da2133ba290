import numpy as np
import pytest
import torch

import pellucid
from pellucid import Automaton, Slot
from pellucid.models.stack import StackSettings
from pellucid.tasks.token_task import TokenTask

CARRY = Automaton(
    0, lambda carry, a, b: (carry + a + b) // 3, lambda carry, a, b: (carry + a + b) % 3
)
TERNARY = Slot(range(27), digits=3, base=3)
ANY_LENGTH = Slot(range(3), length=range(5))

# Small tasks of every shape that the prover takes: the options, and the automaton.
TASKS = {
    "sum": (
        {
            "inputs": {"a": TERNARY, "b": Slot(range(9, 27), digits=3, base=3, reverse=True)},
            "answer": Slot(range(81), digits=4, base=3),
            "layout": "a + b = answer EOS",
        },
        CARRY,
    ),
    "halving": (
        {"inputs": {"a": TERNARY}, "answer": TERNARY, "layout": "a a = answer"},
        Automaton(0, lambda r, d: (3 * r + d) % 2, lambda r, d: (3 * r + d) // 2, order="backward"),
    ),
    "max of numbers": (
        {
            "inputs": {"xs": Slot(range(7), digits=2, base=3, length=3, separator="SEP")},
            "answer": Slot(range(7), digits=2, base=3),
        },
        Automaton(0, max),
    ),
    "max at the last token": (
        {
            "inputs": {"xs": Slot(range(5), length=4)},
            "answer": range(5),
            "layout": "xs",
            "per_position": True,
        },
        Automaton(0, max),
    ),
    "running max": (
        {"inputs": {"xs": ANY_LENGTH}, "answer": ANY_LENGTH, "per_position": True},
        Automaton(0, max, max),
    ),
    "max from here on": (
        {"inputs": {"xs": ANY_LENGTH}, "answer": ANY_LENGTH.replace(separator="AND")},
        Automaton(0, max, max, order="backward"),
    ),
    "sort": (
        {
            "inputs": {"xs": Slot(range(6), length=range(4), distinct=True)},
            "answer": Slot(range(6), length=range(4)),
        },
        Automaton(write=lambda _, x: x, order="rising"),
    ),
    "median": (
        {"inputs": {"xs": Slot("abcde", length=3, distinct=True)}, "answer": "abcde"},
        Automaton((), lambda seen, x: (*seen, x), end=lambda seen: seen[1], order="rising"),
    ),
}


@pytest.fixture(scope="session")
def small_tasks():
    definitions = {name: pellucid.task(**given)(steps) for name, (given, steps) in TASKS.items()}
    return {name: TokenTask(name, x.layout, x) for name, x in definitions.items()}


@pytest.fixture(scope="session")
def random_model():
    """One layer of any architecture, with every weight, gain and bias random."""

    def make(task, seed, **changes):
        rng = np.random.default_rng(seed)
        heads, kv_heads = [(1, 1), (2, 2), (4, 2)][seed % 3]
        settings = {
            "d_model": int(rng.choice([2, 5, 8])),
            "heads": heads,
            "kv_heads": kv_heads,
            "d_head": 4,
            "d_mlp": int(rng.choice([0, 6, 6])),
            "activation": ["relu", "gelu", "gelu_new", "silu", "swiglu"][seed % 5],
            "norm": str(rng.choice(["none", "rms", "layer"])),
            "eps": float(rng.choice([1e-5, 0.1])),
            "bias": bool(rng.integers(2)),
            "positions": str(rng.choice(["learned", "learned", "rotary", "none"])),
            "rotary_share": float(rng.choice([0.5, 1])),
        }
        model = StackSettings(**settings | changes).build(task).eval().requires_grad_(False)
        scale = rng.choice([0.3, 1, 3])  # The last gives scores in the thousands.
        for weight in model.parameters():
            weight.copy_(torch.from_numpy(rng.normal(0, scale, weight.shape)))
        return model

    return make
