"""Attention with one head, and the mistakes that every attention exercise shares."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.judge.exercise import (
    EXP_HINT,
    Assumption,
    Case,
    Exercise,
    Mistake,
    mistake,
    overflow,
    rare,
    same,
)
from pellucid.layers.attention import attend

Step = Callable[..., Any]


def softmax_over(axis: int) -> Step:
    return lambda scores: scores.softmax(axis)


def hide_future(scores: Tensor, shift: int = 0, fill: float = -torch.inf) -> Tensor:
    """The queries are taken to be the last positions."""
    queries, keys = scores.shape[-2:]
    future = torch.ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1 + shift)
    return scores.masked_fill(future, fill)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score: Step = lambda q, k: q @ k.mT,
    divisor: Step = lambda q, k: q.shape[-1] ** 0.5,
    sharpness: float = 1.0,
    mask: Step = same,
    weigh: Step = lambda scores: scores.softmax(-1),
    mix: Step = torch.matmul,
) -> Tensor:
    return mix(weigh(mask(score(q, k) / divisor(q, k) * sharpness)), v)


def causal(q: Tensor, k: Tensor, v: Tensor, mask: Step = hide_future, **steps: Any) -> Tensor:
    return attention(q, k, v, mask=mask, **steps)


SCALE = "A score is a sum of products. How many, and how does the spread of such a sum grow?"
_SUMS = "Each query spreads a total weight of 1 over the keys. Which axis holds the keys?"
_PLAIN = "The weights are positive, add up to 1, and come from one softmax of the scaled scores."
ROLES = "Queries ask, keys are matched against them, and values are what gets mixed."

MISTAKES = [
    mistake("The scale is missing: the scores are not scaled", SCALE, divisor=lambda q, k: 1),
    mistake(
        "The scale is wrong: the scores are divided by the head size, without a square root",
        SCALE,
        divisor=lambda q, k: q.shape[-1],
    ),
    mistake(
        "The softmax is over the wrong axis: the queries, instead of the keys",
        _SUMS,
        weigh=softmax_over(-2),
    ),
    mistake("The softmax is missing: raw scores weigh the values", _PLAIN, weigh=same),
    *rare(
        mistake(
            "The scale is wrong: the scores are multiplied by what should divide them",
            SCALE,
            divisor=lambda q, k: q.shape[-1] ** -0.5,
        ),
        mistake(
            "The scale is wrong: it comes from the length of the sequence",
            SCALE,
            {"divisor": lambda q, k: k.shape[-2] ** 0.5},
            {"divisor": lambda q, k: q.shape[-2] ** 0.5},
        ),
        mistake(
            "The scale is applied after the softmax",
            _PLAIN,
            {"divisor": lambda q, k: 1, "mix": lambda p, v: p @ v / v.shape[-1] ** 0.5},
            {"mix": lambda p, v: p @ v / v.shape[-1] ** 0.5},
        ),
        mistake("The softmax is over the wrong axis: the batch", _SUMS, weigh=softmax_over(0)),
        mistake(
            "The softmax is over the wrong axes: all the scores together",
            _SUMS,
            *(
                {"weigh": lambda s, axis=axis: s.flatten(axis).softmax(-1).view_as(s)}
                for axis in (-2, 1, 0)
            ),
        ),
        mistake("The softmax is applied twice", _PLAIN, weigh=lambda s: s.softmax(-1).softmax(-1)),
        mistake("A log-softmax stands for the softmax", _PLAIN, weigh=lambda s: s.log_softmax(-1)),
        mistake("A sigmoid stands for the softmax", _PLAIN, weigh=torch.sigmoid),
        mistake(
            "The softmax is not normalised: the exponentials are never divided by their sum",
            _PLAIN,
            {"weigh": torch.exp},
            {"weigh": lambda s: (s - s.amax(-1, keepdim=True)).exp()},
        ),
        mistake(
            "The softmax is normalised over the wrong axis",
            _SUMS,
            {"weigh": lambda s: s.exp() / s.exp().sum(-1).unsqueeze(-2)},
            {"weigh": lambda s: F.normalize((s - s.amax(-1, keepdim=True)).exp(), 1, -2)},
        ),
        mistake(
            "Something else stands for the softmax: the scores are not exponentiated",
            _PLAIN,
            {"weigh": lambda s: s / s.sum(-1, keepdim=True)},
            {"weigh": lambda s: F.normalize(s, 1, -1)},
            {"weigh": lambda s: F.normalize(s.relu(), 1, -1)},
            {"weigh": torch.relu},
        ),
        mistake(
            "Each query takes only its best key: an argmax stands for the softmax",
            _PLAIN,
            weigh=lambda s: F.one_hot(s.argmax(-1), s.shape[-1]).to(s.dtype),
        ),
        mistake(
            "Every key gets the same weight, so the scores play no part",
            _PLAIN,
            sharpness=0.0,
        ),
        mistake("The scores have the wrong sign", "A better match weighs more.", sharpness=-1.0),
        mistake(
            "The scores are transposed: queries and keys are swapped in their product",
            "A row of scores belongs to one query.",
            score=lambda q, k: k @ q.mT,
        ),
        mistake(
            "The attention weights are transposed before they mix the values",
            "A row of weights belongs to one query.",
            mix=lambda pattern, v: pattern.mT @ v,
        ),
        mistake(
            "The keys are reshaped where they should be transposed",
            "A reshape gives the right shape, but leaves every value where it was.",
            score=lambda q, k: q @ k.reshape(k.mT.shape),
        ),
        mistake(
            "The queries and keys are normalised, so the scores are cosines",
            "A score is a plain dot product, scaled by a constant.",
            score=lambda q, k: F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT,
        ),
    ),
    Mistake("The scale is wrong: the scores are off by a constant factor", SCALE, [], "sharpness"),
]

_ALL_KEYS = "In this exercise, every query sees every key."
NEEDLESS_MASKS = rare(
    mistake(
        "A causal mask hides the later keys",
        _ALL_KEYS,
        {"mask": hide_future},
        {"mask": lambda s: hide_future(s, s.shape[-2] - s.shape[-1])},
    ),
    mistake(
        "A mask hides each position from itself",
        _ALL_KEYS,
        mask=lambda s: s.masked_fill(torch.eye(*s.shape[-2:], dtype=torch.bool), -torch.inf),
    ),
)

_VISIBLE = "A position sees itself and all earlier ones, and nothing else."
_NO_WEIGHT = "Hidden keys must get a weight of exactly 0, and the other weights add up to 1."
WRONG_MASKS = [
    mistake("The causal mask is missing: later positions are seen", _VISIBLE, mask=same),
    mistake(
        "The causal mask is off by one",
        _VISIBLE,
        {"mask": lambda s: hide_future(s, 1)},
        {"mask": lambda s: hide_future(s, -1, -1e30)},
    ),
    mistake(
        "The causal mask is the wrong way round: it hides the past",
        _VISIBLE,
        {"mask": lambda s: hide_future(s.mT).mT},
        {"mask": lambda s: hide_future(s.mT, -1, -1e30).mT},
    ),
    mistake(
        "The mask sets hidden scores to zero, which still gives them weight",
        _NO_WEIGHT,
        mask=lambda s: hide_future(s, fill=0.0),
    ),
    mistake(
        "The mask is applied after the softmax",
        _NO_WEIGHT,
        mask=same,
        weigh=lambda s: hide_future(s.softmax(-1), fill=0.0),
    ),
]


def _inputs_taken_as(names: str) -> Step:
    return lambda given: {role: getattr(given, n) for role, n in zip("QKV", names, strict=True)}


SWAPPED_INPUTS = [
    *(
        mistake(f"The inputs {a} and {b} are swapped", ROLES, _inputs_taken_as(names))
        for a, b, names in (("Q", "K", "KQV"), ("K", "V", "QVK"), ("Q", "V", "VKQ"))
    ),
    *(
        mistake(
            f"The input {unused} is ignored: {used} is used in its place",
            ROLES,
            _inputs_taken_as("QKV".replace(unused, used)),
        )
        for unused, used in permutations("QKV", 2)
    ),
    *rare(
        mistake(
            "The inputs K and V are ignored: Q is used for all three, as in self-attention",
            ROLES,
            _inputs_taken_as("QQQ"),
        ),
        mistake("The inputs are swapped all round", ROLES, *map(_inputs_taken_as, ("KVQ", "VQK"))),
    ),
]

MAGNITUDES = (15.0, 100.0, 0.0)
"""Inputs whose scores overflow `exp`, outgrow a clamp or a mask of -1000, and are exactly zero."""

LARGE_SCORES = overflow(f"Look at the softmax and any mask. {EXP_HINT}")
EQUAL_LENGTHS = Assumption(
    "The answer is right only when Q and K are equally long, so it fails in cross-attention",
    "Look for one sequence length that is used for both.",
    lambda case: case.but(keys=case.queries),
)

_USUAL = Case(batch=2, queries=5, keys=5, d_k=3, d_v=3)
_TIMED = Case(batch=8, queries=64, keys=64, d_k=32, d_v=32)

SCALED_DOT_PRODUCT = Exercise(
    summary="Scaled dot-product attention",
    names=("scaled_dot_product_attention", "attention"),
    statement="`Q` is `(batch, query, d_k)`, `K` is `(batch, key, d_k)`, and `V` is "
    "`(batch, key, d_v)`. Each query takes an average of the values, weighted by the softmax of "
    "its scaled dot products with the keys. Return `(batch, query, d_v)`. "
    "PyTorch's own attention is not allowed.",
    stub="def scaled_dot_product_attention(Q, K, V):\n    raise NotImplementedError",
    cases=[
        _USUAL,
        Case(batch=3, queries=4, keys=4, d_k=7, d_v=7),
        _USUAL.but(keys=7, d_v=6, reused=True),
        _USUAL.but(batch=1, queries=1),
        _USUAL.but(keys=1),
        *(_USUAL.but(magnitude=size) for size in MAGNITUDES),
        _TIMED,
    ],
    timed=_TIMED,
    inputs=lambda c, draw: {
        "Q": c.magnitude * draw(c.batch, c.queries, c.d_k),
        "K": c.magnitude * draw(c.batch, c.keys, c.d_k),
        "V": draw(c.batch, c.keys, c.d_v),
    },
    reference=attention,
    ours=attend,
    mistakes=[
        *MISTAKES,
        *NEEDLESS_MASKS,
        *SWAPPED_INPUTS,
    ],
    assumptions=[
        LARGE_SCORES,
        EQUAL_LENGTHS,
        Assumption(
            "The answer is right only when the values are as wide as the keys",
            "Check which width each step uses, the scale included.",
            lambda case: case.but(d_v=case.d_k),
        ),
    ],
    forbidden={"scaled_dot_product": "PyTorch's scaled_dot_product_attention"},
)

_SEQUENCE = Case(batch=2, length=5, d_k=3)
_LONG_SEQUENCE = Case(batch=8, length=64, d_k=32)

CAUSAL = replace(
    SCALED_DOT_PRODUCT,
    summary="Causal attention",
    names=("causal_attention",),
    statement="`Q`, `K` and `V` are `(batch, position, d_k)`. Compute scaled dot-product attention "
    "in which a position sees only itself and earlier ones. Return the shape of `V`. "
    "PyTorch's own attention is not allowed.",
    stub="def causal_attention(Q, K, V):\n    raise NotImplementedError",
    cases=[
        _SEQUENCE,
        Case(batch=3, length=4, d_k=7),
        _SEQUENCE.but(batch=1, length=1),
        _SEQUENCE.but(length=9, reused=True),
        *(_SEQUENCE.but(batch=8, magnitude=size) for size in MAGNITUDES),
        _LONG_SEQUENCE,
    ],
    timed=_LONG_SEQUENCE,
    inputs=lambda c, draw: {name: c.magnitude * draw(c.batch, c.length, c.d_k) for name in "QKV"},
    reference=causal,
    ours=lambda Q, K, V: attend(Q, K, V, hide_future(Q.new_zeros(Q.shape[1], K.shape[1]))),
    mistakes=[*WRONG_MASKS, *MISTAKES, *SWAPPED_INPUTS],
    assumptions=[LARGE_SCORES],
)
