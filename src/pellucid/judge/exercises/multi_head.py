"""Attention with several heads, and with heads that share keys and values."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from pellucid.judge.exercise import Assumption, Case, Draw, Exercise, mistake, rare
from pellucid.judge.exercises import attention, heads
from pellucid.judge.exercises.attention import ROLES
from pellucid.layers import MultiHeadAttention


def _three_inputs(case: Case, draw: Draw) -> dict[str, Tensor]:
    Q, K, V = (
        case.magnitude * draw(case.batch, length, case.heads * case.d_head)
        for length in (case.queries, case.keys, case.keys)
    )
    return dict(zip("QKV", (Q, Q, Q) if case.one_input else (Q, K, V), strict=True))


_USUAL = Case(batch=2, queries=5, keys=5, heads=3, d_head=4, one_input=False)
_TIMED = _USUAL.but(batch=4, queries=48, keys=48, heads=8, d_head=16)

MULTI_HEAD = Exercise(
    summary="Multi-head attention",
    names=("MultiHeadAttention",),
    statement="Give the class four `nn.Linear(d_model, d_model)` members: `W_q`, `W_k`, `W_v` and "
    "`W_o`. `Q` is `(batch, query, d_model)`; `K` and `V` are `(batch, key, d_model)`, and may be "
    "longer or shorter than `Q`. Project them, and let each head run scaled dot-product attention "
    "on its own `d_model // num_heads` consecutive features. Join the heads, project the result, "
    "and return it in the shape of `Q`. There is no mask and no dropout. The class need not be an "
    "`nn.Module`. `torch.nn.MultiheadAttention` is not allowed.",
    stub="class MultiHeadAttention:\n"
    "    def __init__(self, d_model, num_heads):\n        raise NotImplementedError\n\n"
    "    def forward(self, Q, K, V):\n        raise NotImplementedError",
    cases=[
        _USUAL,
        _USUAL.but(batch=3, queries=4, keys=4, heads=2, d_head=7),
        _USUAL.but(queries=3, keys=7, heads=4, d_head=2),
        _USUAL.but(batch=1, queries=6, keys=2, heads=2, d_head=8),
        _USUAL.but(batch=1, queries=1, keys=1, heads=1),
        _USUAL.but(queries=1, heads=16, d_head=1),
        _USUAL.but(one_input=True),
        *(_USUAL.but(magnitude=size) for size in (*attention.MAGNITUDES, 0.01)),
        _USUAL.but(reused=True),
        _USUAL.but(evaluating=True),
        _USUAL.but(batch=1, queries=2, keys=1100, heads=2),
        _USUAL.but(batch=1, queries=300, keys=3, heads=1, d_head=64),
        _TIMED,
    ],
    timed=_TIMED,
    inputs=_three_inputs,
    settings=heads.widths,
    projections=heads.square_projections,
    reference=heads.multi_head,
    ours=MultiHeadAttention,
    mistakes=[
        *heads.MISTAKES,
        *attention.SWAPPED_INPUTS,
        *attention.NEEDLESS_MASKS,
        *rare(
            mistake(
                "The attention weights mix the keys, instead of the values",
                ROLES,
                heads.taken_from(V="K", W_v="W_k"),
            ),
            mistake(
                "The keys and values are swapped after their projections",
                ROLES,
                heads.taken_from(V="K", W_v="W_k", K="V", W_k="W_v"),
            ),
            mistake(
                "An extra residual connection adds the queries to the result",
                heads.NOTHING_MORE,
                lambda g: {"W_o": lambda z: g.W_o(z) + g.Q},
                lambda g: {"W_o": lambda z: g.W_o(z + g.Q)},
                lambda g: {"W_o": lambda z: g.W_o(z + g.W_q(g.Q))},
                lambda g: {"W_o": lambda z: F.layer_norm(g.W_o(z) + g.Q, [g.d_model])},
            ),
        ),
    ],
    assumptions=[attention.LARGE_SCORES, attention.EQUAL_LENGTHS, heads.ONE_HEAD],
    forbidden=heads.BUILT_IN,
)


class _OurGroupedQuery(MultiHeadAttention):
    def __init__(self, d_model: int, num_heads: int, num_kv_heads: int) -> None:
        super().__init__(d_model, num_heads, num_kv_heads=num_kv_heads)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, x, x)


def _grouped_projections(case: Case) -> dict[str, tuple[int, int]]:
    shared = case.heads * case.d_head
    full = shared * case.group
    return {"W_q": (full, full), "W_k": (full, shared), "W_v": (full, shared), "W_o": (full, full)}


# Here `heads` counts the key and value heads, each of which serves `group` query heads.
_GROUPS = Case(batch=2, length=5, heads=2, group=3, d_head=4)
_TIMED_GROUPS = Case(batch=4, length=48, heads=2, group=4, d_head=16)

GROUPED_QUERY = replace(
    MULTI_HEAD,
    summary="Grouped-query attention",
    names=("GroupedQueryAttention", "GroupQueryAttention"),
    statement="Multi-head self-attention on `x`, of shape `(batch, position, d_model)`, with only "
    "`num_kv_heads` key and value heads. Each serves a run of consecutive query heads. `W_q` and "
    "`W_o` are `nn.Linear(d_model, d_model)`; `W_k` and `W_v` map `d_model` to `num_kv_heads * "
    "(d_model // num_heads)`. There is no mask. Return the shape of `x`.",
    stub="class GroupedQueryAttention:\n"
    "    def __init__(self, d_model, num_heads, num_kv_heads):\n"
    "        raise NotImplementedError\n\n"
    "    def forward(self, x):\n        raise NotImplementedError",
    cases=[
        _GROUPS,
        Case(batch=3, length=4, heads=3, group=2, d_head=5),
        _GROUPS.but(batch=1, length=1, heads=1),
        _GROUPS.but(group=1, reused=True),
        _GROUPS.but(heads=1, evaluating=True),
        *(_GROUPS.but(magnitude=size) for size in attention.MAGNITUDES),
        _TIMED_GROUPS,
    ],
    timed=_TIMED_GROUPS,
    inputs=lambda c, draw: {
        "x": c.magnitude * draw(c.batch, c.length, c.heads * c.group * c.d_head)
    },
    settings=lambda c: heads.widths(c.but(heads=c.heads * c.group)) | {"num_kv_heads": c.heads},
    projections=_grouped_projections,
    reference=lambda x, **given: heads.multi_head(x, x, x, **given),
    ours=_OurGroupedQuery,
    mistakes=[
        mistake(
            "The key and value heads are tiled, so each serves the wrong query heads",
            "Write down which key head each query head gets. Neighbours should share one.",
            share=lambda x, group: x.repeat(1, group, 1, 1),
        ),
        *heads.MISTAKES,
        *attention.NEEDLESS_MASKS,
    ],
    assumptions=[
        attention.LARGE_SCORES,
        Assumption(
            "The answer is right only when no key head is shared",
            "Check how each key and value head reaches its group of query heads.",
            lambda case: case.but(group=1),
        ),
    ],
)
