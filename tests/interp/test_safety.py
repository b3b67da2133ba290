"""Faults that such toolkits are prone to."""

import weakref
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pellucid import interp
from pellucid.core.errors import InputError
from pellucid.core.taps import Cache, Edit
from pellucid.interp import weights

METRIC = interp.logit(3)


def test_an_intervention_that_raises_leaves_nothing_behind(gpt, prompts):
    def spoil(value):
        value.zero_()
        raise ZeroDivisionError

    before = gpt.train()(prompts)
    for site in ("pos_embed", "1.attn.z"):
        with pytest.raises(ZeroDivisionError):
            interp.cache(interp.replace(gpt, site, spoil), prompts)
    assert torch.equal(gpt(prompts), before)
    assert all(module.training for module in gpt.modules())
    assert torch.is_grad_enabled()


def test_a_function_that_returns_nothing_is_told_so(gpt, prompts):
    class Forgetful(Cache):
        def visit(self, name, value, axes):
            pass

    site = "blocks.1.attn.z"
    models = [interp.replace(gpt, site, lambda value: None)]
    for tap in (Edit(site, lambda value: None), Forgetful(site), Forgetful(site) + Cache()):
        models.append(partial(gpt, tap=tap))
    for model in models:
        with pytest.raises(InputError, match=f"{site} returned None"):
            model(prompts)


@pytest.mark.parametrize(
    ("site", "nearest"),
    [
        ("blocks.0.attn.patern", "blocks.0.attn.pattern"),
        ("blocks.0.hook_resid_pre", "blocks.0.resid_pre"),
        ("2.attn.z", "1.attn.z"),  # There is no such layer.
        ("resid_mid", "resid_pre"),  # It never fires in a model without MLPs.
    ],
)
def test_an_unknown_site_suggests_the_nearest(build, prompts, site, nearest):
    model = build("attention-only")
    calls = [
        lambda: interp.cache(model, prompts, "z", site),
        lambda: interp.ablate(model, site),
        lambda: interp.steer(model, site, torch.ones(16)),
        lambda: interp.patch(model, prompts, site, METRIC, source="zero"),
        lambda: interp.path_patch(model, prompts, site, METRIC, source="zero"),
        lambda: interp.cache(model, prompts)[site],
    ]
    for call in calls:
        with pytest.raises(InputError, match=f"did you mean '{nearest}'"):
            call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m, x: interp.ablate(m, "z", heads=1), "did you mean 'head'"),
        (lambda m, x: interp.ablate(m, "z", head=4)(x), "no head 4"),
        (lambda m, x: interp.ablate(m, "z", "mean"), "reference"),
        (lambda m, x: interp.ablate(m, "z", "mean", reference=x[:, :3])(x), "length of 6"),
        (lambda m, x: interp.ablate(m, "z", x[:, :3])(x), "equal length"),
        (lambda m, x: interp.steer(m, "resid_pre", torch.ones(3))(x), "do not fit"),
        (lambda m, x: interp.steer(m, "resid_pre", torch.ones(10, 16))(x.repeat(2, 1)), "not fit"),
        (lambda m, x: interp.replace(m, "z", torch.ones(10, 4, 4))(x.repeat(2, 1)), "not fit"),
        (lambda m, x: interp.ablate(m, "z")(torch.tensor([[1, 2, -1]])), "no padding"),
        (lambda m, x: interp.patch(m, x, [], METRIC, source="zero"), "names no site"),
        (lambda m, x: interp.cache(m, x, 0), "names no site"),
        (lambda m, x: interp.logit_lens(m, x, interp.logit("7")), "only a run knows"),
        (lambda m, x: interp.logit_difference(1, ["7", 3]), "either numbers or"),
        (lambda m, x: interp.cache(m, [[1, 11]]), "no token 11"),
        (lambda m, x: interp.cache(m, [[1, -1, 2]]), "gap"),
        (lambda m, x: interp.cache(m, []), "no prompts"),
        (lambda m, x: interp.cache(m, "3 7 2"), "encode"),
        (lambda m, x: interp.logit_lens(m, x, interp.logit([1, 2])), "2 rows for 5 prompts"),
        (lambda m, x: interp.logit_lens(m, x, interp.logit(11)), "from 0 to 10"),
    ],
)
def test_bad_input_is_named(gpt, prompts, call, words):
    with pytest.raises(InputError, match=words):
        call(gpt, prompts)


def test_caching_and_intervening_work_in_one_call(gpt, prompts):
    direction = torch.randn(16, dtype=torch.float64)
    edited = interp.steer(
        interp.ablate(gpt, "0.attn.z", head=1), "1.resid_pre", direction, position=2
    )
    kept = interp.cache(edited, prompts)
    assert kept["0.attn.z"].values.abs().amax((0, 1, 3)).eq(0).tolist() == [0, 1, 0, 0]
    added = kept["1.resid_pre"].values - kept["0.resid_post"].values
    assert_close(added, torch.eye(6)[2, :, None] * direction.expand(5, 6, 16))
    assert_close(kept["logits"].values, edited(prompts))


def test_ablations_put_in_what_they_say(gpt, prompts, others):
    def seen(model, tokens):
        return interp.cache(model, tokens, "1.mlp_out")["1.mlp_out"].values

    theirs = seen(gpt, others)
    mean = seen(interp.ablate(gpt, "1.mlp_out", "mean", reference=others), prompts[:, :4])
    assert_close(mean, theirs.mean(0)[:4].expand(5, 4, 16))
    donors = []
    for seed in range(2):
        drawn = seen(
            interp.ablate(gpt, "1.mlp_out", "resample", reference=others, seed=seed), prompts
        )
        distances, rows = (drawn[:, None] - theirs).abs().amax((2, 3)).min(1)
        assert distances.max() < 1e-12
        donors.append(rows.tolist())
    assert donors[0] != donors[1]


def test_ablated_scores_do_not_see_the_future(gpt, prompts):
    uniform = interp.cache(interp.ablate(gpt, "attn_scores"), prompts, "pattern")["pattern"]
    assert uniform.sel(layer=0, batch=0, head=0, query=1).values.tolist() == [0.5, 0.5, 0, 0, 0, 0]


def test_dropout_adds_no_noise(build, prompts, others):
    model = build("gpt", dropout=0.5)
    quiet = interp.patch(model, prompts, "z", METRIC, source=others, over="head")
    again = interp.patch(model.train(), prompts, "z", METRIC, source=others, over="head")
    assert torch.equal(again.values, quiet.values)


TOOLS = {
    "cache": lambda m, x, **o: interp.cache(m, x, "resid_post", position=-1, **o)["resid_post"],
    "attribution": lambda m, x, **o: interp.attribute_logits(m, x, METRIC, **o),
    "lens": lambda m, x, **o: interp.logit_lens(m, x, METRIC, **o),
    "patch": lambda m, x, **o: interp.patch(
        m, x, "*_out", METRIC, source="zero", over="batch", **o
    ),
    "estimate": lambda m, x, **o: interp.attribution_patch(
        m, x, "*_out", METRIC, source="zero", over="batch", **o
    ),
}


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_padding_changes_no_result(model, tool):
    ragged = [[1, 2, 3, 4, 5], [6, 7], [8, 9, 10], [0, 5]]
    left = torch.tensor([[-1] * (7 - len(row)) + row for row in ragged])
    right = torch.tensor([row + [-1] * (7 - len(row)) for row in ragged])
    alone = [tool(model, row) for row in ragged]
    expected = torch.cat([one.values for one in alone], alone[0].axes.index("batch"))
    for padded in (ragged, left, right):
        assert_close(tool(model, padded).values, expected, equal_nan=True)


def test_padding_enters_no_mean(gpt):
    long, short = [1, 2, 3, 4], [5, 6]
    each = [interp.cache(gpt, row, "1.resid_pre")["1.resid_pre"].values[0] for row in (long, short)]
    mean = interp.mean_activations(gpt, [long, short], "1.resid_pre")["1.resid_pre"].values
    assert_close(mean, torch.cat([(each[0][:2] + each[1]) / 2, each[0][2:]]))


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made inside it held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.now, self.peak = set(), 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                storage = tensor.untyped_storage()
                if storage.data_ptr() not in self.live:
                    self._count(storage.data_ptr(), storage.nbytes())
                    weakref.finalize(storage, self._count, storage.data_ptr(), -storage.nbytes())
        return result

    def _count(self, address, size):
        self.live ^= {address}
        self.now += size
        self.peak = max(self.peak, self.now)


@pytest.mark.parametrize("architecture", ["gpt", "mamba"])
@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_a_large_set_stays_within_its_budget(build, architecture, tool):
    model, many, budget = build(architecture), torch.randint(11, (300, 9)), 1_500_000
    with PeakMemory() as free:
        expected = tool(model, many)
    with PeakMemory() as bounded:
        result = tool(model, many, budget=budget)
    assert bounded.peak <= budget < free.peak
    assert_close(result.values, expected.values)


def test_a_result_past_the_budget_is_refused_at_once(gpt):
    many = torch.randint(11, (100_000, 9))
    with PeakMemory() as used, pytest.raises(InputError, match=r"over the budget of 1,024\.0 MiB"):
        interp.cache(gpt, many)
    assert used.peak < 3 * many.nbytes


def test_a_cache_of_padded_prompts_can_be_put_back(gpt):
    ragged, other = [[1, 2, 3], [4, 5]], [[6, 7, 8], [9, 10]]
    theirs = interp.cache(gpt, other, "1.resid_pre", "logits")
    patched = interp.replace(gpt, "1.resid_pre", theirs["1.resid_pre"])
    logits = interp.cache(patched, ragged, "logits")["logits"]
    assert_close(logits.values, theirs["logits"].values, equal_nan=True)


def test_values_may_differ_by_prompt_or_by_position(gpt, prompts):
    clean = interp.cache(gpt, prompts, "1.resid_pre")["1.resid_pre"].values
    for shape in [(5, 1, 16), (6, 16), (1, 8, 16)]:
        values = torch.randn(shape, dtype=torch.float64)
        steered = interp.cache(interp.steer(gpt, "1.resid_pre", values), prompts, "1.resid_pre")
        assert_close(steered["1.resid_pre"].values, clean + values[..., :6, :])


@pytest.mark.parametrize("source", ["mean", "resample"])
@pytest.mark.parametrize("copies", [1, 3])
def test_one_prompt_is_not_its_own_reference(gpt, prompts, others, source, copies):
    alike = prompts[:1].repeat(copies, 1)
    for tool in (interp.patch, interp.attribution_patch, interp.path_patch):
        with pytest.raises(InputError, match="reference="):
            tool(gpt, alike, "1.attn.v", METRIC, source=source)
        swept = tool(gpt, alike, "1.attn.v", METRIC, source=source, reference=others)
        assert swept.effect().values.abs().max() > 1e-3
    with pytest.raises(InputError, match="reference="):
        interp.find_circuit(gpt, alike, source=source)


@pytest.mark.parametrize("tool", [interp.patch, interp.attribution_patch])
def test_a_sweep_has_no_cells_past_the_end_of_a_prompt(gpt, tool):
    swept = tool(gpt, [[1, 2], [1, 2, 3]], "0.attn.z", METRIC, source="zero", over="batch position")
    assert swept.values.isnan().tolist() == [[False, False, True], [False] * 3]


def test_the_listed_sites_can_be_cached(model, prompts):
    listed = interp.sites(model)
    assert {
        name: v.axes for name, v in interp.cache(model, prompts, list(listed)).items()
    } == listed


def test_the_cached_states_of_an_edited_model_are_those_that_it_reads(build, prompts):
    model = build("mamba")
    kept = interp.cache(interp.ablate(model, "0.ssm.state", position=2), prompts, "0.ssm.*")
    state, C, x, y = (kept[f"0.ssm.{name}"].values for name in ("state", "C", "post_conv", "y"))
    assert_close((state * C[:, :, None]).sum(-1) + model.blocks[0].ssm.D * x, y)


def test_looking_up_a_weight_views_no_other_layer(gpt, monkeypatch):
    viewed, views = [], weights._block_views
    monkeypatch.setattr(weights, "_block_views", lambda block: viewed.append(block) or views(block))
    interp.Weights(gpt)["blocks.1.attn.W_Q"]
    assert viewed == [gpt.blocks[1]]
