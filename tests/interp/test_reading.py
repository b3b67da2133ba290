"""Caches, attributions, lenses and weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pellucid import interp
from pellucid.core.errors import InputError
from pellucid.models.stack import Stack, StackSettings


def test_a_cache_keeps_only_what_is_asked_for(gpt, prompts):
    kept = interp.cache(gpt, prompts, "pattern", "1.resid_*", "logits", position=-1)
    streams = [f"blocks.1.resid_{when}" for when in ("pre", "mid", "post")]
    assert set(kept) == {*(f"blocks.{i}.attn.pattern" for i in range(3)), *streams, "logits"}
    assert kept["pattern"].shape == {"layer": 3, "batch": 5, "head": 4, "key": 6}
    assert_close(kept["logits"].values, gpt(prompts)[:, -1])


def test_attributions_sum_to_the_logits(model, prompts):
    shares = interp.attribute_logits(model, prompts)
    assert_close(shares.sum("part").values, model(prompts))
    metric = interp.logit_difference([0, 1, 2, 3, 4], 9, position=-2)
    scored = interp.attribute_logits(model, prompts, metric)
    assert_close(scored.sum("part").values, metric(model(prompts)))


def test_attributions_follow_edits(gpt, prompts):
    ablated = interp.ablate(gpt, "1.attn.z", head=2)
    shares = interp.attribute_logits(ablated, prompts)
    assert shares.sel(part=["head 1.2", "edits"]).values.abs().max() < 1e-12
    steered = interp.steer(ablated, "2.resid_post", torch.randn(16))
    assert_close(interp.attribute_logits(steered, prompts).sum("part").values, steered(prompts))


def test_a_nonlinear_metric_has_no_attribution(gpt, prompts):
    with pytest.raises(InputError, match="not linear"):
        interp.attribute_logits(gpt, prompts, interp.log_probability(1))


def test_the_lens_rescales_at_each_layer(gpt, prompts):
    lens, streams = interp.logit_lens(gpt, prompts), interp.cache(gpt, prompts, "resid_post")
    for layer, stream in enumerate(streams.values()):
        normed = F.layer_norm(stream.values, (16,), gpt.ln_final.weight, gpt.ln_final.bias)
        assert_close(lens.sel(after=f"layer {layer}").values, gpt.unembed(normed))


def test_the_lens_ends_at_the_logits(model, prompts):
    metric = interp.log_probability(2)
    assert_close(interp.logit_lens(model, prompts, metric).values[:, -1], metric(model(prompts)))


def test_implicit_attention_gives_the_scan(build, prompts):
    jamba = build("jamba")
    kept = interp.cache(jamba, prompts, "2.ssm.y", "2.ssm.post_conv")
    each = torch.stack([interp.implicit_attention(jamba, prompts, 2, c).values for c in range(32)])
    y = torch.einsum("cbqk,bkc->bqc", each, kept["2.ssm.post_conv"].values)
    assert_close(y, kept["2.ssm.y"].values)
    assert_close(interp.implicit_attention(jamba, prompts, 2).values, each.abs().mean(0))
    with pytest.raises(InputError, match=r"not Mamba.*\[0, 2\]"):
        interp.implicit_attention(jamba, prompts, 1)


def test_top_inputs_are_the_strongest(gpt):
    many = torch.randint(11, (900, 7))
    neuron = interp.cache(gpt, many, "1.mlp.post", neuron=3)["1.mlp.post"].values
    top = interp.top_inputs(gpt, many, "1.mlp.post", neuron=3, count=4)
    assert top.values == pytest.approx(neuron.amax(1).topk(4).values.tolist())
    assert top.values == pytest.approx(neuron[top.rows, top.positions].tolist())
    assert interp.top_inputs(gpt, many, "1.mlp.post", neuron=3, position=-2).positions == [5] * 10
    with pytest.raises(InputError, match="neuron="):
        interp.top_inputs(gpt, many, "1.mlp.post")


def test_qk_and_ov_circuits_are_what_the_heads_compute(build):
    model = build("attention-only", positions="none", kv_heads=2)
    tokens = torch.tensor([[4, 9]])
    scores = interp.cache(model, tokens, "0.attn.attn_scores")["0.attn.attn_scores"]
    assert_close(interp.qk_circuit(model, 0).values[:, 9, 4], scores.values[0, :, 1, 0])
    heads = [f"head 0.{head}" for head in range(4)]
    written = interp.attribute_logits(model, tokens).sel(batch=0, part=heads, position=0)
    assert_close(interp.ov_circuit(model, 0).values[:, 4], written.values)


@pytest.mark.parametrize("circuit", [interp.qk_circuit, interp.ov_circuit])
@pytest.mark.parametrize("choice", [(2, [7, 1], 3), ([3, 0], "4", slice(2, 6)), (1, 2, 3)])
def test_a_part_of_a_circuit_is_that_part_of_the_whole(gpt, circuit, choice):
    whole = circuit(gpt, 1)
    expected = whole.sel(**dict(zip(whole.axes, choice, strict=True)))
    part = circuit(gpt, 1, **dict(zip(("head", "rows", "columns"), choice, strict=True)))
    assert_close(part.values, expected.values)
    assert part.axes == expected.axes
    assert all(part.labels(axis) == expected.labels(axis) for axis in part.axes)


@pytest.mark.parametrize("circuit", [interp.qk_circuit, interp.ov_circuit])
def test_a_large_vocabularys_circuit_is_computed_in_parts(circuit):
    model = Stack(StackSettings(d_model=12, heads=12), vocabulary=50_257, context=4)
    with pytest.raises(InputError, match=r"113 GiB.*rows="):
        circuit(model, 0)
    assert circuit(model, 0, rows=[464, 257]).values.shape == (12, 2, 50_257)


def test_a_chart_of_several_heads_saves_as_one_figure(build, tmp_path):
    chart = interp.qk_circuit(build("attention-only", heads=2), 0).chart()
    figure = chart.save(tmp_path / "heads.svg").read_text(encoding="utf-8")
    assert all(f", head {head}<" in figure for head in range(2))


def test_weight_views_are_live(gpt, prompts):
    weights = interp.Weights(gpt)
    held, circuit = weights["1.attn.W_Q"].values, interp.qk_circuit(gpt, 1).values
    before = held.clone()
    gpt(prompts).sum().backward()
    torch.optim.SGD(gpt.parameters(), 0.1).step()
    assert not torch.equal(held, before)
    assert torch.equal(held[2], gpt.blocks[1].attn.W_q.weight[8:12].T)
    assert not torch.equal(interp.qk_circuit(gpt, 1).values, circuit)
    gpt.float()
    assert weights["W_Q"].values.dtype == torch.float32
    gpt.to("meta")
    assert all(view.values.is_meta for view in weights.values())


def test_labelled_values_are_chosen_by_name():
    values = torch.tensor([[1.0, -5.0, torch.nan], [2.0, 3.0, 4.0]])
    grid = interp.Labelled(values, ("layer", "token"), {"token": "abc"}, "grid")
    assert float(grid.sel(layer=-1, token="b")) == 3
    assert grid.sel(token=["c", "a"]).labels("token") == ["c", "a"]
    assert np.asarray(grid.mean("token")).tolist() == [-2, 3]
    assert grid.top(1) == [{"layer": "0", "token": "b", "value": -5}]
    assert len(grid.top(100)) == 5
    assert repr(grid) == "<grid (layer: 2, token: 3)>"
    with pytest.raises(InputError, match="did you mean 'layer'"):
        grid.sel(layers=0)
