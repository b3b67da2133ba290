"""Attention picks among several paths by size and mode. Each must equal PyTorch's layer."""

import pytest
import torch
from torch import nn

from pellucid.core.taps import NO_TAP, Cache
from pellucid.layers import MultiHeadAttention


def pair(causal):
    torch.manual_seed(0)
    ours = MultiHeadAttention(32, 2, causal=causal).double()
    theirs = nn.MultiheadAttention(32, 2, batch_first=True).double()
    inward = (ours.W_q, ours.W_k, ours.W_v)
    theirs.in_proj_weight.data = torch.cat([layer.weight for layer in inward])
    theirs.in_proj_bias.data = torch.cat([layer.bias for layer in inward])
    theirs.out_proj.load_state_dict(ours.W_o.state_dict())
    return ours, theirs


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 9), (2, 9), (9, 9), (5, 40), (40, 40)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_every_path_is_the_same_attention(queries, keys, causal, training):
    ours, theirs = pair(causal)
    inputs = [torch.randn(3, n, 32).double().requires_grad_() for n in (queries, keys, keys)]
    future = torch.arange(keys) > torch.arange(keys - queries, keys)[:, None]
    expected = theirs(*inputs, attn_mask=future if causal else None)[0]
    gradients = torch.autograd.grad(expected.sin().sum(), inputs)
    for tap in (NO_TAP, Cache()):
        got = ours.train(training)(*inputs, tap=tap)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(torch.autograd.grad(got.sin().sum(), inputs), gradients)
        with torch.no_grad():
            torch.testing.assert_close(ours(*inputs, tap=tap), expected)


@pytest.mark.parametrize("length", [9, 40])
def test_masked_padding_on_the_left_changes_nothing(length):
    ours, _ = pair(causal=True)
    x = torch.randn(2, length, 32).double()
    padding = torch.zeros(1, length).double().index_fill(1, torch.arange(3), -torch.inf)
    results = [ours(x, x, x, score_bias=padding)[:, 3:], ours(*[x[:, 3:]] * 3)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), ours.parameters()) for y in results))


@pytest.mark.parametrize("causal", [False, True])
def test_a_boolean_bias_is_a_mask_on_every_path(causal):
    ours, theirs = pair(causal)
    x, seen = torch.randn(2, 9, 32).double(), (torch.rand(9, 9) < 0.5).fill_diagonal_(True)
    expected = theirs(x, x, x, attn_mask=~(seen.tril() if causal else seen))[0]
    for tap in (NO_TAP, Cache()):
        with torch.no_grad():
            torch.testing.assert_close(ours(x, x, x, score_bias=seen, tap=tap), expected)
