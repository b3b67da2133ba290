"""The usual site names on other libraries' models."""

import pytest
import torch
from torch.testing import assert_close

from pellucid import interp

transformers = pytest.importorskip("transformers")

METRIC = interp.logit_difference(1, 2)
SIZES = {"vocab_size": 11, "hidden_size": 16, "num_hidden_layers": 2}
HEADS = SIZES | {"num_attention_heads": 4, "intermediate_size": 24}
GROUPED = HEADS | {"num_key_value_heads": 2, "head_dim": 4}
CONFIGURATIONS = {
    "gpt2": SIZES | {"num_attention_heads": 4},
    "gpt_neox": HEADS | {"rotary_pct": 0.5},
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], GROUPED),
    "mamba": SIZES,
}


def live(kind, **options):
    torch.manual_seed(0)
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGURATIONS[kind], **tokens)
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model.eval()


@pytest.mark.parametrize("kind", CONFIGURATIONS)
@torch.no_grad()
def test_the_streams_add_up_and_can_be_patched(kind, prompts, others):
    model = live(kind)
    kept = {name: one.values for name, one in interp.cache(model, prompts).items()}
    assert_close(kept["logits"], model(prompts).logits, atol=1e-4, rtol=1e-4)
    writers = ["ssm_out"] if kind == "mamba" else ["attn_out", "mlp_out"]
    written = sum(kept[f"blocks.1.{site}"] for site in writers)
    assert_close(kept["blocks.0.resid_post"] + written, kept["blocks.1.resid_post"])
    streams = [name for name in kept if ".resid_" in name]
    swept = interp.patch(model, prompts, streams, METRIC, source=others)
    expected = METRIC(model(others).logits).mean()
    assert_close(swept.values, expected.expand(len(streams)), atol=1e-4, rtol=1e-4)
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@torch.no_grad()
def test_heads_and_patterns_are_those_that_the_model_uses(kind, attention, prompts):
    model = live(kind, attn_implementation=attention)
    kept = interp.cache(model, prompts, "1.attn.*")
    pattern, v, z = (kept[f"blocks.1.attn.{site}"].values for site in ("pattern", "v", "z"))
    theirs = live(kind, attn_implementation="eager")(prompts, output_attentions=True).attentions
    assert_close(pattern, theirs[1])
    assert_close(
        torch.einsum("bhqk,bkhd->bqhd", pattern, v.repeat_interleave(4 // v.shape[2], 2)), z
    )
    blind = interp.ablate(model, "1.attn.pattern", head=2)(prompts)
    assert_close(blind, interp.ablate(model, "1.attn.z", head=2)(prompts), atol=1e-5, rtol=1e-4)
    even = interp.cache(interp.ablate(model, "attn_scores"), prompts, "pattern")["pattern"]
    assert even.sel(layer=1, batch=0, head=0, query=1).values.tolist() == [0.5, 0.5, 0, 0, 0, 0]


def test_a_submodule_is_named_by_its_ending_and_dropout_is_off(prompts):
    model = live("gpt2").train()
    kept = interp.cache(model, prompts, "h.0.mlp", "0.mlp_out")
    assert_close(kept["h.0.mlp"].values, kept["0.mlp_out"].values)
    assert_close(interp.cache(model, prompts, "h.0.mlp")["h.0.mlp"].values, kept["h.0.mlp"].values)
    assert model.training


@torch.no_grad()
def test_transformer_lens_gives_its_own_activations_and_patches(prompts, others):
    lens = pytest.importorskip("transformer_lens")
    from transformer_lens import patching

    if "HookedTransformer" in lens.__all__:
        sizes = {"n_layers": 2, "d_model": 16, "n_ctx": 9, "d_head": 4, "d_vocab": 11}
        model = lens.HookedTransformer(lens.HookedTransformerConfig(**sizes, act_fn="gelu"))
    else:
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        gpt2 = live("gpt2", attn_implementation="eager")
        model = build_bridge_from_module(gpt2, "GPT2LMHeadModel", hf_config=gpt2.config)
        model.enable_compatibility_mode(no_processing=True)
    _, theirs = model.run_with_cache(others)
    ours = interp.cache(model, others, "resid_*", "q", "z", "pattern", "mlp.post", "mlp_out")
    assert len(ours) == 16
    for name, one in ours.items():
        assert_close(one.values, theirs[".hook_".join(name.rsplit(".", 1))], msg=name)
    expected = patching.get_act_patch_attn_head_out_all_pos(
        model, prompts, theirs, lambda logits: METRIC(logits).mean()
    )
    swept = interp.patch(model, prompts, "z", METRIC, source=others, over="head")
    assert_close(swept.values, expected)
    assert not any(point.fwd_hooks for point in model.hook_dict.values())
