import copy
import itertools
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pellucid import interp
from pellucid.core.errors import InputError
from pellucid.core.taps import NO_TAP, Cache, Edit
from pellucid.interp import fused_kernel

METRIC = interp.logit_difference([0, 1, 2, 3, 4], 7)


def activations(model, tokens):
    cache = Cache()
    with torch.no_grad():
        model(tokens, tap=cache)
    return cache


def paste(new, index, old):
    old = old.clone()
    old[index] = new[index]
    return old


@torch.no_grad()
def looped(model, prompts, others, site, over, metric=METRIC):
    """One whole pass for each cell, with nothing from `interp` but the metric."""
    source = activations(model, others)
    new, dims = source[site], [source.axes[site].index(axis) for axis in over]
    result = new.new_empty([new.shape[dim] for dim in dims])
    for cell in itertools.product(*map(range, result.shape)):
        index = [slice(None)] * new.ndim
        for dim, place in zip(dims, cell, strict=True):
            index[dim] = place
        edit = Edit(site, partial(paste, new, tuple(index)))
        result[cell] = metric(model(prompts, tap=edit)).mean()
    return result


@pytest.fixture
def every_start(monkeypatch):
    """Prompts this small would otherwise all be replayed from their first position."""
    monkeypatch.setattr("pellucid.interp.replay._SMALL_PASS", 1)


@pytest.mark.parametrize("metric", [METRIC, lambda logits: logits.square().mean((1, 2))])
def test_batched_patching_equals_looped_at_every_site(model, prompts, others, metric, every_start):
    for site, axes in activations(model, prompts).axes.items():
        over = ["query" if "query" in axes else "position"]
        swept = interp.patch(model, prompts, site, metric, source=others, over=over)
        assert_close(swept.values, looped(model, prompts, others, site, over, metric), msg=site)


@pytest.mark.parametrize(
    ("architecture", "site", "over"),
    [
        ("gpt", "attn.z", ["head", "position"]),
        ("gpt", "attn.v", ["position", "head"]),
        ("gpt", "attn.pattern", ["key", "head"]),
        ("gpt", "mlp.post", ["neuron"]),
        ("gpt", "attn_out", []),
        ("mamba", "ssm.state", ["state", "position"]),
    ],
)
def test_any_axes_can_be_swept(build, prompts, others, architecture, site, over):
    model, metric = build(architecture), interp.log_probability(3, position=-2)
    swept = interp.patch(model, prompts, site, metric, source=others, over=over)
    assert swept.axes == ("layer", *over)
    for layer, row in enumerate(swept.values):
        assert_close(row, looped(model, prompts, others, f"blocks.{layer}.{site}", over, metric))
    assert swept.baseline == pytest.approx(metric(model(prompts)).mean().item())


def test_kinds_and_layers_become_axes(build, prompts, others):
    jamba = build("jamba")
    swept = interp.patch(jamba, prompts, "*_out", METRIC, source=others, over="batch")
    assert swept.shape == {"site": 3, "layer": 3, "batch": 5}
    assert swept.sel(site="attn_out", batch=0).values.isnan().tolist() == [True, False, True]
    patched = interp.ablate(jamba, "1.attn_out", others)
    assert_close(swept.sel(site="attn_out", layer=1).values, METRIC(patched(prompts)))


@pytest.mark.parametrize("source", ["zero", "mean", "resample"])
def test_an_ablation_sweep_equals_each_ablation(gpt, prompts, others, source):
    where = {"reference": others, "position": [2, -1]}
    swept = interp.patch(gpt, prompts, "z", METRIC, source=source, over="head", **where)
    ablated = interp.ablate(gpt, "1.attn.z", source, head=2, **where)
    assert_close(swept.values[1, 2], METRIC(ablated(prompts)).mean())


def test_a_sweep_keeps_the_edits_of_its_model(gpt, prompts, others):
    steered = interp.steer(gpt, "0.resid_post", torch.randn(5, 6, 16))
    swept = interp.patch(steered, prompts, "z", METRIC, source=others, over="head")
    assert_close(swept.values[1], looped(steered, prompts, others, "blocks.1.attn.z", ["head"]))


def test_a_model_that_is_not_a_stack_can_be_swept():
    class Pooling(nn.Linear):
        def forward(self, x, *, tap=NO_TAP):
            hidden = tap("hidden", super().forward(x), "batch position neuron")
            return hidden.tanh().mean(1)

    model, (x, y), metric = Pooling(3, 4), torch.randn(2, 6, 5, 3), lambda out: out[:, 1]
    swept = interp.patch(model, x, "hidden", metric, source=y, over="position")
    assert_close(swept.values, looped(model, x, y, "hidden", ["position"], metric))
    assert interp.ablate(model, "hidden", neuron=1)(x)[:, 1].eq(0).all()
    with pytest.raises(InputError, match="did you mean 'hidden'"):
        interp.ablate(model, "hiden")(x)


def test_attribution_patching_is_the_slope_of_patching(model, prompts, others):
    source, step = activations(model, others), 1e-6
    sites = [site for site in source.values if site.endswith(("resid_pre", "scores", "state", "z"))]
    for site in sites:
        estimate = interp.attribution_patch(
            model, prompts, site, METRIC, source=others, over="position"
        )
        nudged = interp.replace(
            model,
            site,
            lambda old, new=source[site]: old + step * (new - old).nan_to_num(0),
            position=3,
        )
        slope = (METRIC(nudged(prompts)).mean().item() - estimate.baseline) / step
        assert estimate.effect().values[3].item() == pytest.approx(slope, rel=1e-3, abs=1e-6), site
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("receiver", ["blocks.2.attn.k", "blocks.1.mlp.pre"])
@torch.no_grad()
def test_path_patching_equals_freezing_every_other_part(gpt, prompts, others, receiver):
    old, new = activations(gpt, prompts), activations(gpt, others)
    received, frozen = Cache(receiver), NO_TAP
    for site in old.values:
        if site.endswith(("attn.z", "mlp_out")):
            frozen += Edit(site, lambda _, site=site: old[site])
    head = (slice(None), slice(None), 1)
    sender = Edit("blocks.0.attn.z", partial(paste, new["blocks.0.attn.z"], head))
    gpt(prompts, tap=frozen + sender + received)
    expected = METRIC(gpt(prompts, tap=Edit(receiver, partial(paste, received[receiver], head))))
    where = {"head" if "attn" in receiver else "neuron": 1}
    paths = interp.path_patch(gpt, prompts, receiver, METRIC, source=others, **where)
    assert_close(paths.sel(part="head 0.1").values, expected.mean())
    assert "head 2.0" not in paths.labels("part")


def test_paths_to_the_logits_are_direct_attributions_without_a_norm(build, prompts):
    model = build("jamba", norm="none", saturating=False)
    paths = interp.path_patch(model, prompts, "logits", METRIC, source="zero")
    direct = interp.attribute_logits(model, prompts, METRIC).mean("batch")
    assert paths.labels("part") == direct.labels("part")
    assert_close(-paths.effect().values, direct.values)


@pytest.mark.parametrize(
    "metric",
    [
        lambda logits: logits[:, -1, 0].mean(),
        lambda logits: logits[torch.arange(5), -1, torch.arange(5)],
        lambda logits: logits[:, -1, 0] - torch.arange(5),
    ],
)
def test_a_metric_that_cannot_be_cut_into_chunks_is_refused(gpt, prompts, others, metric):
    with pytest.raises(InputError, match=r"interp\.Metric\(score, answers\)"):
        interp.patch(gpt, prompts, "z", metric, source=others)


@pytest.mark.parametrize("last", [1, 2])
def test_ragged_prompts_are_swept_as_each_is_alone(model, every_start, last):
    ragged, sources = [[1, 2, 3, 4], [5, 6], [7, 8, 9, 1]], [[1, 5, 6, 7], [0, 1], [7, 8, 2, 1]]
    options = {"site": "resid_pre", "metric": interp.logit(2, -last), "over": "position"}
    alone = [
        interp.patch(model, x, source=y, **options) for x, y in zip(ragged, sources, strict=True)
    ]
    effects = [
        nn.functional.pad(one.effect().values, (0, 4 - one.shape["position"])) for one in alone
    ]
    together = interp.patch(model, ragged, source=sources, **options)
    assert_close(together.effect().values, sum(effects) / 3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "gelu_new", "bias": False, "norm": "rms", "kv_heads": 2},
        {"activation": "relu", "norm": "none"},
        {"d_mlp": 0, "d_head": 8},
    ],
)
def test_fused_sweeps_equal_the_float64_loop(build, monkeypatch, settings):
    monkeypatch.setattr("pellucid.interp.fused._LARGE_SWEEP", 0)
    monkeypatch.setattr("pellucid.kernels.threads.thread_count", lambda: 1)
    monkeypatch.setattr(fused_kernel, "fill", filling := Mock(wraps=fused_kernel.fill))
    exact = build("gpt", **settings)
    model, (prompts, others) = copy.deepcopy(exact).float(), torch.randint(11, (2, 5, 9))
    for row, shared in enumerate([1, 9, 4, 8, 2]):
        others[row, :shared] = prompts[row, :shared]
    for site, over, metric in [
        ("attn.z", "head", METRIC),
        ("resid_pre", "position", METRIC),
        ("attn.v", "position", interp.log_probability(3, position=-3)),
        ("attn_out", "position", lambda logits: logits.square().mean((1, 2))),
    ]:
        swept = interp.patch(model, prompts, site, metric, source=others, over=over)
        for layer, row in enumerate(swept.values):
            expected = looped(exact, prompts, others, f"blocks.{layer}.{site}", [over], metric)
            assert_close(row, expected.float(), atol=1e-5, rtol=2e-5)
    assert filling.called


def test_a_sweep_keeps_the_hooks_of_its_model(gpt, prompts, others):
    gpt.blocks[1].register_forward_hook(lambda block, inputs, stream: stream.flip(1))
    swept = interp.patch(gpt, prompts, "0.attn.z", METRIC, source=others, over="head")
    assert_close(swept.values, looped(gpt, prompts, others, "blocks.0.attn.z", ["head"]))


@pytest.mark.parametrize("metric", [METRIC, interp.logit(9, -2), interp.log_probability(4)])
def test_unembedding_only_what_the_metric_reads(model, prompts, others, metric, monkeypatch):
    monkeypatch.setattr("pellucid.interp.patching._MANY_OUTPUTS", 0)
    swept = interp.patch(model, prompts, "1.resid_pre", metric, source=others, over="position")
    expected = looped(model, prompts, others, "blocks.1.resid_pre", ["position"], metric)
    assert_close(swept.values, expected)
    with pytest.raises(InputError, match="from 0 to 10"):
        interp.patch(model, prompts, "1.resid_pre", interp.logit(11), source=others)
