"""Causal attention that goes on from a cache of keys and values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pellucid.judge import blame, rules
from pellucid.judge.exercise import Case, Exercise, mistake, one_of
from pellucid.judge.exercises import attention, heads
from pellucid.judge.exercises.attention import Step, hide_future
from pellucid.layers import MultiHeadAttention
from pellucid.layers.memory import Memory

_Cache = tuple[Tensor, Tensor]


def _reference(
    x: Tensor,
    cache: _Cache | None,
    d_model: int,
    num_heads: int,
    W_q: Step,
    W_k: Step,
    W_v: Step,
    W_o: Step,
    split: Step = heads.SPLIT,
    merge: Step = heads.MERGE,
    extend: Step = lambda old, new: torch.cat([old, new], 2),
    keep: Step = lambda extended, new: extended,
    **steps: Any,
) -> tuple[Tensor, _Cache]:
    q, new_k, new_v = (split(W(x), d_model // num_heads) for W in (W_q, W_k, W_v))
    k, v = (new_k, new_v) if cache is None else map(extend, cache, (new_k, new_v))
    return W_o(merge(attention.causal(q, k, v, **steps))), (keep(k, new_k), keep(v, new_v))


def _in_stretches(forward: Step, x: Tensor, lengths: Sequence[int]) -> dict[str, Any]:
    outputs, cache = {}, None
    for call, stretch in enumerate(x.split(list(lengths), 1), 1):
        match returned := forward(stretch.contiguous(), cache):
            case output, (_, _) as cache:
                outputs[f"output of call {call}"] = output
            case _:
                raise blame.Fault(
                    f"The answer returns {rules.kind_of(returned)}, and not "
                    f"(output, (keys, values)){blame.at(blame.definition(forward))}",
                    "The caller keeps the cache, and hands it back with the next call.",
                )
    return outputs | dict(zip(("key cache", "value cache"), cache or (), strict=True))


class _Ours(MultiHeadAttention):
    def __init__(self, d_model: int, num_heads: int) -> None:
        super().__init__(d_model, num_heads, causal=True)

    def forward(self, x: Tensor, cache: _Cache | None) -> Any:  # type: ignore[override]
        memory = Memory(kept={self: _heads_and_positions_swapped(cache)} if cache else {})
        output = super().forward(x, x, x, memory=memory)
        return output, _heads_and_positions_swapped(memory.kept[self])


def _heads_and_positions_swapped(cache: _Cache) -> _Cache:
    return cache[0].transpose(1, 2), cache[1].transpose(1, 2)


_OFFSET = "The new queries are the last positions. Each sees the cache, and new keys up to its own."
_GROWS = "After each call, the cache holds every position so far, oldest first."
_USUAL = Case(batch=2, first=3, later=2, more_calls=2, heads=3, d_head=4)
_TIMED = Case(batch=4, first=32, later=1, more_calls=8, heads=8, d_head=16)

KEY_VALUE_CACHE = Exercise(
    summary="Causal attention with a key-value cache",
    names=("KVCacheAttention",),
    statement="Causal multi-head self-attention with `nn.Linear(d_model, d_model)` members `W_q`, "
    "`W_k`, `W_v` and `W_o`, fed a sequence a few positions at a time. `x` is `(batch, new "
    "positions, d_model)`. Return `(output, (keys, values))`: the output for the new positions, "
    "and the keys and values of all positions so far, each `(batch, head, position, d_model // "
    "num_heads)`. That pair comes back as `cache` in the next call. Gradients flow through it.",
    stub="class KVCacheAttention:\n"
    "    def __init__(self, d_model, num_heads):\n        raise NotImplementedError\n\n"
    "    def forward(self, x, cache=None):\n        raise NotImplementedError",
    cases=[
        _USUAL,
        Case(batch=3, first=4, later=3, more_calls=3, heads=2, d_head=7),
        _USUAL.but(batch=1, first=1, later=1, heads=1),
        _USUAL.but(later=1, reused=True),
        _USUAL.but(evaluating=True),
        *(_USUAL.but(magnitude=size) for size in attention.MAGNITUDES),
        _TIMED,
    ],
    timed=_TIMED,
    inputs=lambda c, draw: {
        "x": c.magnitude * draw(c.batch, c.first + c.later * c.more_calls, c.heads * c.d_head),
        "positions per call": (c.first, *[c.later] * c.more_calls),
    },
    settings=heads.widths,
    projections=heads.square_projections,
    drive=_in_stretches,
    reference=_reference,
    ours=_Ours,
    mistakes=[
        mistake(
            "The causal mask takes no account of the cached positions",
            _OFFSET,
            mask=lambda s: hide_future(s, s.shape[-2] - s.shape[-1]),
        ),
        mistake(
            "The causal mask is left out once there is a cache",
            _OFFSET,
            mask=lambda s: hide_future(s) if s.shape[-2] == s.shape[-1] else s,
        ),
        mistake("The cache is ignored", _GROWS, extend=lambda old, new: new),
        mistake(
            "The new keys and values are put before the cached ones",
            _GROWS,
            extend=lambda old, new: torch.cat([new, old], 2),
        ),
        mistake(
            "The cache that is returned holds only the newest positions",
            _GROWS,
            keep=lambda extended, new: new,
        ),
        *attention.WRONG_MASKS,
        *heads.MISTAKES,
    ],
    assumptions=[
        attention.LARGE_SCORES,
        one_of("later", "The answer is right only for one new position at a time", _OFFSET),
        heads.ONE_HEAD,
    ],
    forbidden=heads.BUILT_IN,
)
