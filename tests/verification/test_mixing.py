"""The mixing pass against the ordinary model in float64."""

import copy

import numpy as np
import pytest
import torch

import pellucid
from pellucid.core.run import Record, Run
from pellucid.studies.max_of_list import TWO_DIGIT
from pellucid.verification.checkers import PlainChecker
from pellucid.verification.fast.checker import FastChecker
from pellucid.verification.mixing.bound import largest_error
from pellucid.verification.mixing.checker import MixingChecker
from pellucid.verification.planning import pick_checker


@pytest.fixture(autouse=True)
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


def picked(run):
    return pick_checker(run.task, run.model, 10**10)


def assert_equal_tallies(run, numbers):
    checker, prefixes = picked(run), run.task.domain.prefixes(numbers)
    assert isinstance(checker, MixingChecker)
    ours = checker.tally(prefixes)
    exact = PlainChecker(run.task, copy.deepcopy(run.model).double()).tally(prefixes)
    assert ours.checked == exact.checked == len(numbers) * len(run.task.domain.suffixes)
    np.testing.assert_array_equal(ours.cell_failures, exact.cell_failures)
    np.testing.assert_array_equal(ours.failing.in_order(), exact.failing.in_order())
    allowed = min(2e-3, largest_error(checker.tables, run.task.context))
    np.testing.assert_allclose(ours.cell_margins, exact.cell_margins, atol=allowed)
    np.testing.assert_allclose(ours.worst.margin, exact.worst.margin, atol=allowed)
    np.testing.assert_allclose(*(np.sort(x.closest.keys) for x in (ours, exact)), atol=allowed)
    return exact.failures / exact.checked


@pytest.mark.parametrize(
    ("make", "least", "most"), [(good, 0, 0), (imperfect, 1e-4, 0.9), (untrained, 0.9, 1)]
)
def test_counts_equal_float64s_on_a_subdomain(tmp_path, make, least, most):
    # The last two share their largest number, and so a block of lanes.
    numbers = np.array([850_624, 471_203, 34_747])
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
    assert_equal_tallies(run, np.array([7, 999]))


@pytest.mark.parametrize("layer", [0, 1])
def test_scores_too_large_for_its_bound_go_to_the_fast_pass(tmp_path, layer):
    run = good(tmp_path)
    run.model.attentions()[layer].W_k.weight.mul_(2.0**20)
    assert isinstance(picked(run), FastChecker)


@pytest.mark.parametrize(
    "changes", [{"model.layers": 3}, {"model.norm": "rms"}, {"model.d_mlp": 8}, {"model.heads": 8}]
)
def test_so_does_a_model_that_the_tables_cannot_hold(tmp_path, changes):
    assert isinstance(picked(untrained(tmp_path, **changes)), FastChecker)


def test_a_hooked_or_broken_model_gets_the_plain_pass(tmp_path):
    hooked, broken = untrained(tmp_path), untrained(tmp_path)
    hooked.model.blocks[0].register_forward_hook(lambda module, inputs, output: output * 0)
    broken.model.embed.weight[3, 0] = torch.nan
    assert all(isinstance(picked(run), PlainChecker) for run in (hooked, broken))
