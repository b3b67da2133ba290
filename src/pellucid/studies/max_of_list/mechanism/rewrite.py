"""An attention-only model, rewritten from its weights as rules that compute the same thing.

Each head's terms and channels are turned to their principal directions on a sample, so that the few
that matter come apart from the many that do not.
"""

import torch
from torch import Tensor

from pellucid.models.stack import Stack
from pellucid.studies.max_of_list.mechanism.rules import DIGITS, Reduced, Rule

_TINY = 1e-6
"""A direction with less than this share of the strongest one's effect is left out."""


def rewrite(model: Stack, tokens: Tensor, outputs: int) -> Reduced:
    length = tokens.shape[1]
    # A special token is known from its position, so its embedding joins that position's.
    special = tokens.mode(0).values
    places = model.embed.weight[special] * (special >= DIGITS)[:, None]
    if model.pos_embed is not None:
        places = places + model.pos_embed.weight[:length]
    meaning = torch.cat([model.embed.weight[:DIGITS], places])  # (feature, d_model)
    unembed = model.unembed.weight - model.unembed.weight.mean(0)

    rules: list[Rule] = []
    for layer, attention in enumerate(model.attentions()):
        is_last = layer == len(model.blocks) - 1
        features = Reduced(tuple(rules), meaning, length, outputs).trace(tokens).features
        queries = torch.arange(length - outputs if is_last else 0, length)
        q, k, v = (
            (meaning @ linear.weight.T).unflatten(1, (attention.num_heads, -1)).unbind(1)
            for linear in (attention.W_q, attention.W_k, attention.W_v)
        )
        written = []
        for head, out in enumerate(attention.W_o.weight.T.chunk(attention.num_heads)):
            places = torch.zeros(len(queries), length)
            rule = Rule(layer, head, queries, places, q[head] / len(out) ** 0.5, k[head], v[head])
            rule, out = _principal(rule, features, out, out @ unembed.T if is_last else out)
            rules.append(rule)
            written.append(out)
        meaning = torch.cat([meaning, *written])
    return Reduced(tuple(rules), meaning @ unembed.T, length, outputs)


def _principal(rule: Rule, features: Tensor, out: Tensor, effect: Tensor) -> tuple[Rule, Tensor]:
    """The same rule in principal directions, and what its channels add to the residual stream."""
    queries, keys = features[:, rule.queries] @ rule.query, features @ rule.key
    # What depends on positions alone can go in the table, so it counts for little here.
    to_query, to_key = _balance(queries, keys - 0.7 * keys.mean(0) - 0.3 * keys.mean((0, 1)))
    query, key = rule.query @ to_query, rule.key @ to_key
    means = features.mean(0)
    whole = (means[rule.queries] @ rule.query) @ (means @ rule.key).T
    places = whole - (means[rule.queries] @ query) @ (means @ key).T

    heard = rule.attend(features) @ (features @ rule.value)
    to_channel, from_channel = _balance(heard - heard.mean(0), effect.T)
    spread = ((heard - heard.mean(0)) @ to_channel).flatten(0, 1).std(0).clamp(1e-9)
    value = rule.value @ to_channel / spread
    turned = Rule(rule.layer, rule.head, rule.queries, places, query, key, value)
    return turned, (from_channel * spread).T @ out


def _balance(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """`a` and `b` such that `(left @ a) @ (right @ b).T` is `left @ right.T`, strongest first."""
    roots = []
    for side in (left, right):
        rows = side.flatten(0, -2).double()
        moments = rows.T @ rows / len(rows)
        ridge = 1e-9 * moments.trace() + 1e-20
        roots.append(torch.linalg.cholesky(moments + ridge * torch.eye(len(moments))))
    u, strengths, vt = torch.linalg.svd(roots[0].T @ roots[1])
    kept = strengths > _TINY * strengths[0]
    u, strengths, vt = u[:, kept], strengths[kept], vt[kept]
    a, b = roots[1] @ vt.T / strengths.sqrt(), roots[0] @ u / strengths.sqrt()
    return a.float(), b.float()
