"""The page's forward pass against PyTorch's: the logits, every site, and edits."""

import json
import math
import random
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pellucid
from pellucid.api.runs import zoo_names
from pellucid.core.taps import Cache, Edit
from pellucid.models.portable import portable, runs_in_page
from pellucid.models.stack import Stack, StackSettings

pytestmark = pytest.mark.browser

CHOICES = {
    "layers": [3],
    "mixers": [("attention",), ("mamba",), ("gru",), ("mamba", "attention", "gru")],
    "d_model": [8, 12],
    "heads": [2, 4],
    "kv_heads": [0, 1, 2],
    "d_head": [5, 6],
    "d_state": [1, 3],
    "expand": [1, 2],
    "d_conv": [1, 2, 4],
    "d_rank": [0, 3],
    "inner_norms": [False, True],
    "d_mlp": [0, 7, 9],
    "activation": ["gelu", "gelu_new", "relu", "silu", "swiglu"],
    "experts": [0, 3],
    "experts_per_token": [1, 2],
    "expert_period": [1, 2],
    "norm": ["none", "layer", "rms"],
    "eps": [1e-5, 0.1],
    "bias": [False, True],
    "positions": ["learned", "rotary", "none"],
    "rotary_base": [10.0, 10_000.0],
    "rotary_share": [0.5, 1.0],
    "position_period": [0, 2],
    "context": [0, 12],
    "tied": [False, True],
    "composed": [False, True],
    "saturating": [False, True],
}
ONLY_IN_TRAINING = {"step_scale", "balance_weight", "dropout", "shift_positions", "embed_std"}
ONLY_IN_TRAINING |= {"quiet_start", "output_bias"}
WORDS = list("abcdefg")
TASK = SimpleNamespace(
    vocabulary=WORDS, output_vocabulary=WORDS, context=9, parts_of=lambda w: [w, str(w < "d")]
)

# Passes the tokens in three pieces, and on the way tries a token that it then takes back.
RUN = """([tokens, zeroed, sites]) => {
  const edits = Object.fromEntries(sites.map((site) => [site, (rows) => rows]));
  const zero = (row) => row.slice().fill(0, 0, zeroed.count);
  if (zeroed) edits[zeroed.site] = (rows) => rows.map(zero);
  const passes = [];
  for (const piece of [tokens.slice(0, 3), tokens.slice(3, 4), tokens.slice(4)]) {
    stack.run([0], { after: passes.at(-1) });
    passes.push(stack.run(piece, { after: passes.at(-1), edits }));
  }
  const plain = (row) => Array.from(row, (x) => (typeof x === "number" ? x : plain(x)));
  const seen = sites.map((site) => [site, passes.flatMap((pass) => plain(pass.sites[site]))]);
  const logits = passes.flatMap((pass) => plain(pass.logits));
  return JSON.stringify({ logits, ...Object.fromEntries(seen) });
}"""


@pytest.fixture(scope="module")
def in_page(chromium):
    page = chromium.new_page()
    for name in ("layers.js", "stack.js"):
        page.add_script_tag(content=(files("pellucid.report") / "assets" / name).read_text())

    def load(model):
        assert runs_in_page(model)
        page.evaluate(
            "(data) => { window.stack = new Stack(JSON.parse(data)) }", json.dumps(portable(model))
        )
        return lambda tokens, zeroed=None, sites=(): json.loads(
            page.evaluate(RUN, [tokens[0].tolist(), zeroed, list(sites)])
        )

    yield load
    page.close()


def random_stack(seed):
    chance = random.Random(seed)
    chosen = {name: chance.choice(options) for name, options in CHOICES.items()}
    chosen["experts"] *= bool(chosen["d_mlp"])
    torch.manual_seed(seed)
    model = StackSettings(**chosen).build(TASK).eval()
    for name, weight in model.named_parameters():
        spread = 1 if "embed" in name or weight.ndim == 1 else 0.5 / weight.shape[-1] ** 0.5
        weight.data = torch.randn_like(weight) * spread
    return model


def ablation(model):
    """The first head, or half of the first recurrent layer's channels, set to zero."""
    block = model.blocks[0]
    site = "blocks.0.attn.z" if block.attn else "blocks.0.ssm.gated"
    count = block.attn.d_head if block.attn else model.settings.d_model // 2

    def zero(value):
        flat = value.flatten(2).clone()
        flat[..., :count] = 0
        return flat.view_as(value)

    return {"site": site, "count": count}, Edit(site, zero)


@torch.no_grad()
def assert_same_logits(run, model, tokens):
    zeroed, tap = ablation(model)
    whole, ablated = model(tokens)[0], model(tokens, tap=tap)[0]
    assert (whole - ablated).abs().max() > 2e-3
    np.testing.assert_allclose(run(tokens)["logits"], whole, atol=1e-3, rtol=0)
    np.testing.assert_allclose(run(tokens, zeroed)["logits"], ablated, atol=1e-3, rtol=0)


SEEDS = range(40)


def test_the_random_stacks_take_every_value_of_every_setting():
    assert set(StackSettings.model_fields) == set(CHOICES) | ONLY_IN_TRAINING
    drawn = [random_stack(seed).settings for seed in SEEDS]
    for name, options in CHOICES.items():
        assert {getattr(settings, name) for settings in drawn} == set(options)


@pytest.mark.parametrize("seed", SEEDS)
@torch.no_grad()
def test_a_random_stack_has_the_same_logits_and_sites(in_page, seed):
    model = random_stack(seed)
    run, tokens, cache = in_page(model), torch.randint(len(WORDS), (1, TASK.context)), Cache()
    model(tokens, tap=cache)
    sites = [site for site in cache.values if not site.endswith(".state")]
    found = run(tokens, sites=sites)
    for site in sites:
        if site.endswith(("pattern", "attn_scores")):
            for query, heads in enumerate(found[site]):
                expected = cache[site][0, :, query, : query + 1]
                np.testing.assert_allclose(heads, expected, atol=1e-3, rtol=1e-4, err_msg=site)
        else:
            expected = cache[site][0].flatten(1)
            np.testing.assert_allclose(found[site], expected, atol=1e-3, rtol=1e-4, err_msg=site)
    assert_same_logits(run, model, tokens)


@pytest.mark.parametrize("name", zoo_names())
def test_a_shipped_stack_has_the_same_logits(in_page, name):
    run = pellucid.load(name)
    if not isinstance(run.model, Stack):
        assert not runs_in_page(run.model)
        return
    torch.manual_seed(0)
    tokens = torch.randint(len(run.task.vocabulary), (1, min(run.task.context, 20)))
    assert_same_logits(in_page(run.model), run.model, tokens)


def test_a_stack_with_a_hook_is_not_run_from_its_weights():
    model = random_stack(0)
    model.unembed.register_forward_hook(lambda layer, inputs, output: output * math.pi)
    assert not runs_in_page(model)
