"""The attention layer against PyTorch's own, and against the usual judge of the exercise."""

import pytest
import torch
from torch import nn
from torch_judge.tasks import get_task

from pellucid import MultiHeadAttention
from pellucid.core.taps import Cache


@pytest.mark.parametrize("index", range(6))
def test_torch_judge_passes_it(index):
    code = get_task("mha")["tests"][index]["code"].replace("{fn}", "MultiHeadAttention")
    exec(code, {"MultiHeadAttention": MultiHeadAttention})  # The judge's code holds the asserts.


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("tapped", [True, False])
@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(3, 7, False), (1, 40, False), (40, 40, True)]
)
def test_outputs_and_gradients_match_pytorchs(queries, keys, causal, tapped, training):
    torch.manual_seed(0)
    ours = MultiHeadAttention(24, 4, causal=causal).double().train(training)
    theirs = nn.MultiheadAttention(24, 4, batch_first=True).double()
    inward = ours.W_q, ours.W_k, ours.W_v
    weights = {
        "in_proj_weight": torch.cat([layer.weight for layer in inward]),
        "in_proj_bias": torch.cat([layer.bias for layer in inward]),
        "out_proj.weight": ours.W_o.weight,
        "out_proj.bias": ours.W_o.bias,
    }
    inputs = [
        torch.randn(2, n, 24, dtype=torch.double, requires_grad=True) for n in (queries, keys, keys)
    ]
    mask = torch.ones(queries, keys, dtype=torch.bool).triu(1) if causal else None
    expected, _ = torch.func.functional_call(theirs, weights, tuple(inputs), {"attn_mask": mask})
    actual = ours(*inputs, tap=Cache()) if tapped else ours(*inputs)
    torch.testing.assert_close(actual, expected)

    pull, leaves = torch.randn_like(actual), [*inputs, *ours.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, pull) for y in (actual, expected)))
