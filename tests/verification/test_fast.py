"""The fast exhaustive pass against the ordinary model."""

import numpy as np
import pytest
import torch

import pellucid
from pellucid.core.run import Record, Run
from pellucid.studies.max_of_list import TWO_DIGIT
from pellucid.verification.checkers import PlainChecker
from pellucid.verification.fast import fast_checker

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def untrained(tmp_path, **changes):
    recipe = TWO_DIGIT.recipe("default").override(changes)
    record = Record(study="max-2digit", recipe="default", settings=recipe.dump())
    return Run.assemble(tmp_path, record, recipe)


def good(_):
    return pellucid.load("zoo:max-2digit")


def imperfect(_):
    run, noise = good(_), torch.Generator().manual_seed(0)
    for weight in run.model.parameters():
        weight += 0.25 * weight.std() * torch.randn(weight.shape, generator=noise)
    return run


def assert_equal_tallies(run, numbers):
    domain = run.task.domain
    prefixes = domain.prefixes(numbers)
    fast = fast_checker(run.task, run.model, domain).tally(prefixes)
    plain = PlainChecker(run.task, run.model, domain).tally(prefixes)
    assert fast.checked == plain.checked == len(numbers) * len(domain.suffixes)
    np.testing.assert_array_equal(fast.cell_failures, plain.cell_failures)
    np.testing.assert_allclose(fast.cell_margins, plain.cell_margins, atol=2e-3)
    np.testing.assert_allclose(fast.worst.margin, plain.worst.margin, atol=2e-3)
    return plain.failures / plain.checked


@pytest.mark.parametrize(
    ("make", "least", "most"), [(good, 0, 0), (imperfect, 1e-4, 0.9), (untrained, 0.9, 1)]
)
def test_counts_equal_the_ordinary_models_on_a_random_subdomain(tmp_path, make, least, most):
    # The last three share their largest number, and so a block of lanes.
    numbers = np.append(np.random.default_rng(0).integers(10**6, size=2), [471203, 34747, 124700])
    assert least <= assert_equal_tallies(make(tmp_path), numbers) <= most


@pytest.mark.parametrize(
    "changes",
    [
        {"model.layers": 1, "task.length": 4},
        {"task.digits": 1, "task.length": 7, "model.heads": 3, "model.d_head": 5},
    ],
)
def test_other_shapes_of_model_and_task(tmp_path, changes):
    run = untrained(tmp_path, **changes)
    for weight in run.model.parameters():
        weight *= 2.5  # Sharp attention, so that a wrong key would show.
    assert_equal_tallies(run, np.array([7, 123, 999]))


def test_ties_are_decided_by_the_ordinary_model(tmp_path):
    run = untrained(tmp_path)
    run.model.unembed.weight.zero_()
    assert assert_equal_tallies(run, np.array([0])) == 1


@pytest.mark.parametrize("layer", [0, 1])
def test_scores_too_large_for_float32_to_add_go_to_the_ordinary_model(tmp_path, layer):
    run = good(tmp_path)
    run.model.attentions()[layer].W_k.weight.mul_(2.0**20)
    assert fast_checker(run.task, run.model, run.task.domain) is None


@pytest.mark.parametrize(
    "changes", [{"model.layers": 3}, {"model.norm": "rms"}, {"model.d_mlp": 8}, {"model.heads": 8}]
)
def test_a_model_that_the_tables_cannot_hold_is_declined(tmp_path, changes):
    run = untrained(tmp_path, **changes)
    assert fast_checker(run.task, run.model, run.task.domain) is None


def test_a_hooked_or_broken_model_is_declined(tmp_path):
    hooked, broken = untrained(tmp_path), untrained(tmp_path)
    hooked.model.blocks[0].register_forward_hook(lambda module, inputs, output: output * 0)
    broken.model.embed.weight[3, 0] = torch.nan
    for run in (hooked, broken):
        assert fast_checker(run.task, run.model, run.task.domain) is None
