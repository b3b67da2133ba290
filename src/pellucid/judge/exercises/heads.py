"""What the exercises with heads and projections share: their reference, and its mistakes."""

from itertools import combinations, permutations
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.judge.exercise import (
    Case,
    mistake,
    one_of,
    rare,
    same,
)
from pellucid.judge.exercises import attention
from pellucid.judge.exercises.attention import SCALE, Step

_NAMES = ("W_q", "W_k", "W_v", "W_o")
# Orders of the axes batch, position (s), head and d_head.
_RIGHT_ORDER, *_WRONG_ORDERS = map("".join, permutations("bshd"))


def split_as(order: str) -> Step:
    """Reads memory as if its axes were in this order, and gives `(batch, head, position, d)`."""

    def split(x: Tensor, d_head: int) -> Tensor:
        sizes = {"b": len(x), "s": x.shape[1], "h": -1, "d": d_head}
        return x.reshape([sizes[axis] for axis in order]).permute(*map(order.index, "bhsd"))

    return split


def merge_as(order: str) -> Step:
    return lambda z: z.permute(*map("bhsd".index, order)).reshape(len(z), z.shape[2], -1)


SPLIT, MERGE = split_as(_RIGHT_ORDER), merge_as(_RIGHT_ORDER)


def multi_head(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    d_model: int,
    num_heads: int,
    W_q: Step,
    W_k: Step,
    W_v: Step,
    W_o: Step,
    num_kv_heads: int | None = None,
    split: Step = SPLIT,
    share: Step = lambda x, group: x.repeat_interleave(group, 1),
    merge: Step = MERGE,
    **steps: Any,
) -> Tensor:
    q, k, v = (split(x, d_model // num_heads) for x in (W_q(Q), W_k(K), W_v(V)))
    if num_kv_heads:
        k, v = (share(x, num_heads // num_kv_heads) for x in (k, v))
    return W_o(merge(attention.attention(q, k, v, **steps)))


def _after(step: Step, *names: str) -> Step:
    """A change that adds a step after each of these projections."""
    return lambda given: {n: lambda x, n=n: step(getattr(given, n)(x)) for n in names}


def _twice(name: str) -> Step:
    return lambda given: _after(getattr(given, name), name)(given)


def _relaid(layer: Step, *names: str) -> Step:
    """A change that uses these projections' weights and biases in another way."""
    return lambda given: {n: lambda x, n=n: layer(x, **getattr(given, n).keywords) for n in names}


def taken_from(**sources: str) -> Step:
    return lambda given: {name: getattr(given, source) for name, source in sources.items()}


_SPLITTING = "A reshape never moves a value. A head owns one run of features at every position."
_MERGING = "A reshape never moves a value. Merging must undo the split, step by step."
_OWN = "Each of the four projections is used once, in its own place."
NOTHING_MORE = "The layer is four projections around the attention, and nothing more."

MISTAKES = [
    mistake(
        "The scale is wrong: it comes from d_model, instead of the size of a head",
        SCALE,
        lambda given: {"divisor": lambda q, k: given.d_model**0.5},
        lambda given: {"divisor": lambda q, k: given.d_model},
    ),
    mistake(
        "The heads are split wrongly: reshaped into place, without a transpose",
        _SPLITTING,
        split=split_as("bhsd"),
    ),
    mistake(
        "The heads are merged wrongly: reshaped without being transposed back",
        _MERGING,
        merge=merge_as("bhsd"),
    ),
    *(mistake(f"The projection {name} is skipped", _OWN, {name: same}) for name in _NAMES),
    *rare(
        mistake(
            "The scale is wrong: it comes from the number of heads, instead of their size",
            SCALE,
            lambda given: {"divisor": lambda q, k: given.num_heads**0.5},
            lambda given: {"divisor": lambda q, k: given.num_heads},
        ),
        mistake(
            "The softmax is over the wrong axis: the heads, instead of the keys",
            "Each query spreads a total weight of 1 over the keys, in each head.",
            weigh=attention.softmax_over(1),
        ),
        mistake(
            "The heads are split wrongly: each takes interleaved features, instead of one run",
            _SPLITTING,
            {"split": split_as("bsdh")},
            {"split": split_as("bsdh"), "merge": merge_as("bsdh")},
        ),
        mistake(
            "The heads are split and merged wrongly: reshaped both times, without a transpose",
            _SPLITTING,
            split=split_as("bhsd"),
            merge=merge_as("bhsd"),
        ),
        mistake(
            "The heads are split wrongly: the head axis is never moved before the positions, so "
            "heads attend to one another",
            "A matrix product works on the last two axes. Which two should those be?",
            *(
                {"split": lambda x, d: x.unflatten(-1, (-1, d)), "merge": merge}
                for merge in (lambda z: z.flatten(2), lambda z: MERGE(z).view(*z.shape[:2], -1))
            ),
        ),
        mistake(
            "The heads are split wrongly: their number and their size are swapped",
            _SPLITTING,
            *(
                lambda given, n=n: {
                    "num_heads": given.d_model // given.num_heads,
                    "divisor": lambda q, k: q.shape[n] ** 0.5,
                }
                for n in (1, -1)
            ),
        ),
        mistake(
            "The heads are never split: one head attends with the whole width",
            "Each head has scores and a softmax of its own.",
            {"num_heads": 1},
            lambda given: {"num_heads": 1, "sharpness": given.num_heads**0.5},
        ),
        mistake(
            "The heads are split wrongly: values of different positions or examples are mixed",
            _SPLITTING,
            *({"split": split_as(order)} for order in _WRONG_ORDERS),
            *({"split": split_as(order), "merge": merge_as(order)} for order in _WRONG_ORDERS),
        ),
        mistake(
            "The heads are merged wrongly: their axes are in the wrong order before the reshape",
            _MERGING,
            *({"merge": merge_as(order)} for order in _WRONG_ORDERS),
            {"merge": lambda z: MERGE(z.flatten(0, 1).unflatten(0, (-1, len(z))).transpose(0, 1))},
        ),
        mistake(
            "The heads are merged wrongly: they are joined in reverse order",
            _MERGING,
            merge=lambda z: MERGE(z.flip(1)),
        ),
        mistake(
            "The heads are merged wrongly: averaged or summed, instead of set side by side",
            "Each head keeps features of its own until the last projection.",
            {"merge": lambda z: MERGE(z.mean(1, keepdim=True).expand_as(z))},
            {"merge": lambda z: MERGE(z.sum(1, keepdim=True).expand_as(z))},
        ),
        mistake(
            "Only one of the heads is used",
            "Each head works on features of its own. Check the indices of any loop.",
            {"merge": lambda z: MERGE(z[:, :1].expand_as(z))},
            {"merge": lambda z: MERGE(z[:, -1:].expand_as(z))},
        ),
        mistake(
            "All the heads share one attention pattern",
            "Each head has scores and a softmax of its own.",
            {"mix": lambda pattern, v: pattern.mean(1, keepdim=True) @ v},
            {"mix": lambda pattern, v: pattern[:, :1] @ v},
            {"weigh": lambda s: s.mean(1, keepdim=True).softmax(-1)},
        ),
        *(
            mistake(f"The projections {a} and {b} are swapped", _OWN, taken_from(**{a: b, b: a}))
            for a, b in combinations(_NAMES, 2)
        ),
        *(
            mistake(f"The projection {b} is used in place of {a}", _OWN, taken_from(**{a: b}))
            for a, b in permutations(_NAMES, 2)
        ),
        mistake(
            "The projection W_q is used for queries, keys and values alike",
            _OWN,
            taken_from(W_k="W_q", W_v="W_q"),
        ),
        mistake(
            "The projections W_q, W_k and W_v are skipped",
            _OWN,
            dict.fromkeys(_NAMES[:3], same),
            dict.fromkeys(_NAMES, same),
        ),
        *(
            mistake(
                f"The projection {name} is applied twice",
                _OWN,
                _twice(name),
            )
            for name in _NAMES
        ),
        mistake(
            "A projection's bias is left out",
            "Call the layer, instead of multiplying by its weight.",
            *(
                _relaid(lambda x, weight, bias: F.linear(x, weight), *names)
                for names in (_NAMES, _NAMES[:3], *combinations(_NAMES, 1))
            ),
        ),
        mistake(
            "A projection's weight is used transposed",
            "nn.Linear stores its weight as (out, in). Call the layer instead.",
            *(
                _relaid(lambda x, weight, bias, b=b: F.linear(x, weight.T, b and bias), *names)
                for names in (_NAMES, _NAMES[:3], *combinations(_NAMES, 1))
                for b in (True, None)
            ),
        ),
        mistake(
            "An extra activation function is applied",
            NOTHING_MORE,
            *(
                _after(activation, *names)
                for activation in (F.relu, F.gelu, torch.tanh)
                for names in (_NAMES[3:], _NAMES[:3])
            ),
            {"merge": lambda z: MERGE(z).relu()},
        ),
        mistake(
            "An extra LayerNorm is applied",
            NOTHING_MORE,
            _after(lambda x: F.layer_norm(x, x.shape[-1:]), "W_o"),
        ),
    ),
    *attention.MISTAKES,
]
ONE_HEAD = one_of(
    "heads",
    "The answer is right only with one head",
    "Look at how the heads are split and merged, and at what depends on their size.",
)
BUILT_IN = dict.fromkeys(
    ("multi_head_attention_forward", "_native_multi_head_attention"), "torch.nn.MultiheadAttention"
)


def widths(case: Case) -> dict[str, int]:
    return {"d_model": case.heads * case.d_head, "num_heads": case.heads}


def square_projections(case: Case) -> dict[str, tuple[int, int]]:
    return dict.fromkeys(_NAMES, (case.heads * case.d_head,) * 2)
