"""With the same weights, the stack is Hugging Face Transformers' Mamba and Jamba."""

import pytest
import torch

from pellucid.core.taps import Cache
from pellucid.layers.mlp import balance_loss
from pellucid.models.stack import Stack, StackSettings

transformers = pytest.importorskip("transformers")

SHARED = {"layers": 4, "d_model": 32, "norm": "rms", "positions": "none"}
SHAPE = {"vocab_size": 13, "hidden_size": 32, "num_hidden_layers": 4, "pad_token_id": None}


def mixer_weights(theirs):
    W_in, W_gate = theirs.in_proj.weight.chunk(2)
    weights = {"W_in.weight": W_in, "W_gate.weight": W_gate, "A_log": theirs.A_log, "D": theirs.D}
    return weights | renamed(
        theirs,
        conv="conv1d",
        W_select="x_proj",
        W_step="dt_proj",
        W_out="out_proj",
        step_norm="dt_layernorm",
        B_norm="b_layernorm",
        C_norm="c_layernorm",
    )


def mlp_weights(theirs):
    if not hasattr(theirs, "router"):
        return renamed(theirs, W_in="gate_proj", W_up="up_proj", W_out="down_proj")
    weights = renamed(theirs, router="router")
    for index, both in enumerate(theirs.experts.gate_up_proj):
        matrices = (*both.chunk(2), theirs.experts.down_proj[index])
        for name, matrix in zip(("W_in", "W_up", "W_out"), matrices, strict=True):
            weights[f"experts.{index}.{name}.weight"] = matrix
    return weights


def block_weights(theirs):
    weights = renamed(theirs, ln1="norm", ln2="pre_ff_layernorm")
    weights |= renamed(theirs, ln1="input_layernorm")
    if hasattr(theirs, "self_attn"):
        projections = {f"W_{letter}": f"{letter}_proj" for letter in "qkvo"}
        weights |= under("attn", renamed(theirs.self_attn, **projections))
    else:
        weights |= under("ssm", mixer_weights(getattr(theirs, "mixer", None) or theirs.mamba))
    if hasattr(theirs, "feed_forward"):
        weights |= under("mlp", mlp_weights(theirs.feed_forward))
    return weights


def model_weights(theirs):
    body = theirs.base_model
    weights = renamed(theirs, unembed="lm_head")
    weights |= renamed(body, embed="embeddings", ln_final="norm_f")
    weights |= renamed(body, embed="embed_tokens", ln_final="final_layernorm")
    for index, layer in enumerate(body.layers):
        weights |= under(f"blocks.{index}", block_weights(layer))
    return {name: weight.detach().clone() for name, weight in weights.items()}


def renamed(module, **names):
    return {
        f"{ours}.{kind}": weight
        for ours, theirs in names.items()
        if hasattr(module, theirs)
        for kind, weight in getattr(module, theirs).named_parameters()
    }


def under(prefix, weights):
    return {f"{prefix}.{name}": weight for name, weight in weights.items()}


def mamba():
    config = transformers.MambaConfig(**SHAPE, use_associative_scan=False)
    return transformers.MambaForCausalLM(config), {"mixers": "mamba", "tied": True}


def jamba():
    config = transformers.JambaConfig(
        **SHAPE,
        **{"intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2},
        **{"attn_layer_period": 3, "attn_layer_offset": 1, "num_experts": 4},
        **{"rms_norm_eps": 1e-5, "use_mamba_kernels": False, "use_associative_scan": False},
    )
    return transformers.JambaForCausalLM(config), {
        **{"mixers": "mamba,attention,mamba", "kv_heads": 2, "inner_norms": True},
        **{"d_mlp": 24, "activation": "swiglu", "experts": 4, "expert_period": 2},
    }


def pair(architecture):
    torch.manual_seed(0)
    theirs, settings = architecture()
    with torch.no_grad():
        for parameter in theirs.parameters():  # So that no gain is 1 and no bias is 0.
            parameter += 0.1 * torch.randn_like(parameter)
    ours = Stack(StackSettings.parse(SHARED | settings), vocabulary=13, context=64)
    ours.load_state_dict(model_weights(theirs))
    return ours, theirs.eval()


@pytest.mark.parametrize("length", [1, 37])
@pytest.mark.parametrize("architecture", [mamba, jamba])
def test_logits_and_gradients_match(architecture, length):
    ours, theirs = pair(architecture)
    tokens = torch.randint(13, (3, length))
    logits = ours(tokens), theirs(tokens, use_cache=False).logits
    torch.testing.assert_close(*logits, rtol=1e-4, atol=2e-5)

    for each in logits:
        each.sin().sum().backward()
    for parameter in theirs.parameters():  # The same renaming then serves for the gradients.
        parameter.data = parameter.grad
    expected = model_weights(theirs)
    for name, parameter in ours.named_parameters():
        allowed = 1e-4 * expected[name].abs().max().item() + 1e-6
        torch.testing.assert_close(parameter.grad, expected[name], rtol=0, atol=allowed, msg=name)


def test_a_routers_balance_loss_matches():
    from transformers.models.jamba.modeling_jamba import load_balancing_loss_func

    ours, _ = pair(jamba)
    cache = Cache("*.router")
    ours(torch.randint(13, (3, 20)), tap=cache)
    logits = cache["blocks.1.mlp.router"]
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
