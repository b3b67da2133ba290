"""Modules that take no tap, against PyTorch hooks that are written out by hand."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pellucid import interp
from pellucid.core.errors import InputError

METRIC = interp.logit_difference(1, 2)


class Odd(nn.Module):
    """Every way to lay an activation out: time first, flat, shared, repeated and in place."""

    def __init__(self, width):
        super().__init__()
        self.embed, self.places = nn.Embedding(11, width), nn.Embedding(9, width)
        self.lstm, self.cell = nn.LSTM(width, width), nn.GRUCell(width, width)
        self.by_time, self.flat = nn.Linear(width, width), nn.Linear(width, width)
        self.conv = nn.Conv1d(width, width, 1)
        self.act, self.drop, self.out = nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(width, 11)

    def forward(self, tokens):
        x = self.embed(tokens) + self.places(torch.arange(tokens.shape[1]))
        steps, (state, _) = self.lstm(x.transpose(0, 1))
        steps = self.by_time(steps.flatten(0, 1)).view_as(steps)
        x = torch.stack([self.cell(step, state[0]) for step in steps], 1)
        x = self.act(self.flat(x.flatten(0, 1))).view_as(x)
        return self.out(self.drop(self.conv(x.mT).mT))


@pytest.fixture(params=[5, 6, 7], ids="as-wide-as-{}".format)
def odd(request):
    """There are 5 prompts of 6 tokens, so an axis cannot be known by its size."""
    torch.manual_seed(0)
    return Odd(request.param).double().eval()


def has_hooks(module):
    return any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())


@torch.no_grad()
def by_hand(model, name, prompts, others, index, pick=lambda output: output):
    """The metric when a submodule's output at an index is what it is on the other prompts."""
    part, kept = model.get_submodule(name), []
    with part.register_forward_hook(lambda _, x, y: kept.append(pick(y).clone())):
        model(others)

    def paste(module, inputs, output):
        pick(output)[index] = kept[0][index]

    with part.register_forward_hook(paste):
        return METRIC(model(prompts)).mean()


def test_sites_are_submodules_with_the_batch_first(odd, prompts):
    stream = ("batch", "position", "neuron")
    assert interp.sites(odd, prompts) == {
        **dict.fromkeys(["embed", "places", "lstm", "flat", "act", "drop", "out"], stream),
        **dict.fromkeys(["lstm:1", "lstm:2"], ("batch", "axis1", "neuron")),
        **{f"cell#{call}": ("batch", "neuron") for call in range(6)},
        "conv": ("batch", "neuron", "position"),
        "logits": ("batch", "position", "token"),
    }
    kept = interp.cache(odd, prompts)
    assert_close(kept["places"].values, odd.places.weight[:6].expand(5, 6, -1))
    assert kept["flat"].values.min() < 0, "the ReLU that follows must not reach the cache"
    assert_close(kept["act"].values, kept["flat"].values.relu())
    assert kept["cell"].axes == ("site", "batch", "neuron")


def test_patching_equals_hooks_by_hand(odd, prompts, others):
    cases = {
        "embed": lambda p: by_hand(odd, "embed", prompts, others, (slice(None), p)),
        "lstm": lambda p: by_hand(odd, "lstm", prompts, others, p, lambda y: y[0]),
        "flat": lambda p: by_hand(odd, "flat", prompts, others, slice(p, None, 6)),
        "conv": lambda p: by_hand(odd, "conv", prompts, others, (..., p)),
    }
    for site, expected in cases.items():
        swept = interp.patch(odd, prompts, site, METRIC, source=others, over="position")
        assert_close(swept.values, torch.stack([expected(p) for p in range(6)]), msg=site)
    state = interp.patch(odd, prompts, "lstm:1", METRIC, source=others)
    assert_close(state.values, by_hand(odd, "lstm", prompts, others, ..., lambda y: y[1][0]))


def test_attribution_patching_is_exact_where_the_rest_is_linear(odd, prompts, others):
    options = {"source": others, "over": "neuron"}
    exact = interp.patch(odd, prompts, "act", METRIC, **options)
    assert_close(
        interp.attribution_patch(odd, prompts, "act", METRIC, **options).values, exact.values
    )
    assert exact.effect().values.abs().max() > 1e-6


def test_edits_last_for_one_call_even_one_that_raises(odd, prompts):
    before = odd(prompts)
    odd.train()
    assert_close(interp.ablate(odd, "conv")(prompts), odd.out.bias.expand(5, 6, 11))
    up = torch.ones(11, dtype=torch.float64)
    assert_close(interp.steer(odd, "out", up, position=-1)(prompts)[:, -1], before[:, -1] + 1)
    with pytest.raises(ZeroDivisionError):
        interp.replace(odd, "cell", lambda value: 1 // 0)(prompts)
    with pytest.raises(InputError, match="did you mean 'lstm'"):
        interp.ablate(odd, "lsmt")(prompts)
    assert odd.training and not has_hooks(odd)
    assert torch.equal(odd.eval()(prompts), before)


@pytest.mark.parametrize("site", ["lstm", "places", "cell"])
def test_ragged_prompts_are_each_as_they_are_alone(odd, site):
    ragged = [[1, 2, 3, 4], [5, 6]]
    together = interp.patch(odd, ragged, site, METRIC, source="zero", over="batch")
    alone = interp.patch(odd, ragged[1], site, METRIC, source="zero").values
    assert_close(together.sel(batch=1).values.flatten()[:2], alone.flatten()[:2])


def test_a_module_on_other_inputs_than_tokens():
    model = nn.Sequential(nn.Conv2d(3, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))
    images = torch.randn(4, 3, 4, 4)
    assert_close(interp.cache(model, images, "1")["1"].values, model[:2](images))
    assert_close(interp.ablate(model, "0")(images), model[3].bias.expand(4, 2))
