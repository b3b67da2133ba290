"""Parts of a stack against those of Transformers. Whole models are compared in `tests/formats`."""

import pytest
import torch

from pellucid.layers.mlp import balance_loss

pytest.importorskip("transformers")


def test_a_routers_balance_loss_matches():
    from transformers.models.jamba.modeling_jamba import load_balancing_loss_func

    logits = torch.randn(3, 20, 4, generator=torch.Generator().manual_seed(0))
    expected = load_balancing_loss_func((logits.flatten(0, 1),), num_experts=4, top_k=2)
    torch.testing.assert_close(balance_loss(logits, 2), expected)


@pytest.mark.parametrize("queries", [7, 2])
def test_rotary_positions_are_llamas(queries):
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

    from pellucid.layers.rotary import Rotary

    q, k = torch.randn(2, 3, 2, 7, 8, generator=torch.Generator().manual_seed(0))
    theirs = LlamaRotaryEmbedding(LlamaConfig(hidden_size=16, num_attention_heads=2))
    their_q, their_k = apply_rotary_pos_emb(q, k, *theirs(q, torch.arange(7)[None]))
    torch.testing.assert_close(
        Rotary()(q[..., -queries:, :], k), (their_q[..., -queries:, :], their_k)
    )
