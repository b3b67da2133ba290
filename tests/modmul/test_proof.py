"""The proof, against running the network on every narrow addition."""

import copy
import dataclasses
import random
import shutil
from itertools import islice, product

import numpy as np
import pytest
import torch

import pellucid
from pellucid.studies.modmul import automaton, horner, proof
from pellucid.studies.modmul.cell import log_likelihood
from pellucid.studies.modmul.proof import Addition


def every_addition(width, factor=2):
    moduli = range(1 << width - 1, 1 << width)
    cases = [(x, y, p, g) for p in moduli for x, y, g in product(range(p), range(p), (0, 1))]
    return [Addition(*case, factor) for case in cases]


def network_input(additions):
    *numbers, gates, _ = zip(*additions, strict=True)
    width = additions[0].p.bit_length()
    return horner.features(*(horner.bit_rows(n, width) for n in numbers), torch.tensor(gates))


def wrong(cell, additions):
    results = horner.numbers_of(cell(network_input(additions)) > 0)
    return [case for case, got in zip(additions, results, strict=True) if got != case.answer]


def test_the_shipped_cell_is_proved_with_a_wide_margin(cli, either):
    verdict = cli("verify", either.name, "--json")
    assert (verdict.status, verdict.json["method"], verdict.json["failures"]) == (0, "proof", 0)
    assert verdict.json["min_margin"] > 1
    assert not wrong(either.model, every_addition(5, either.task.factor))


def test_a_cell_is_refuted_against_the_other_specification(either):
    verdict = proof.prove(either.model.arrays(), 3 - either.task.factor)
    assert verdict.headline.startswith("Refuted")


def test_the_shipped_cell_gives_a_whole_step_in_one_call(shipped):
    draw = random.Random(0)
    moduli = [draw.getrandbits(70) | 1 << 69 for _ in range(100)]
    cases = [(draw.randrange(p), draw.randrange(p), p, draw.getrandbits(1)) for p in moduli]
    got = horner.numbers_of(shipped.model(network_input([Addition(*c, 2) for c in cases])) > 0)
    assert got == [(2 * t + bit * y) % p for t, y, p, bit in cases]


@pytest.mark.parametrize("seed", range(6))
def test_the_first_fault_is_real_and_shortest(either, noisy, seed):
    cell, factor = noisy(0.01 + 0.015 * seed, seed, either), either.task.factor
    faults = list(islice(proof.Exploration(automaton.extract(cell.arrays()), factor).faults(), 20))
    assert all(wrong(cell, [fault]) for fault in faults)
    shortest = faults[0].p.bit_length() if faults else 6
    assert not any(
        wrong(cell, every_addition(width, factor)) for width in range(2, min(shortest, 6))
    )


def test_a_fault_that_needs_forty_bits_is_found():
    """The second pass is given a counter, and writes the wrong bit when it reaches 39."""
    weights = pellucid.load("zoo:modmul-addition").model.arrays()
    start, move, output, turn = automaton.minimise(automaton.extract(weights))
    size, writing = len(move), turn == np.arange(len(move))
    layers = range(40)
    machine = automaton.Automaton(
        start,
        np.vstack([move + size * min(n + 1, 39) * writing[:, None] for n in layers]),
        np.vstack([output ^ (n == 39) for n in layers]),
        np.concatenate([turn + size * n for n in layers]),
    )
    fault = next(proof.Exploration(machine, 1).faults())
    assert fault.p.bit_length() == 40
    assert proof.trace(machine, fault).result != fault.answer


@pytest.mark.parametrize("name", ["read.2.weight", "write.0.weight", "write.4.weight"])
def test_a_damaged_weight_gives_products_that_really_fail(cli, either, tmp_path, name):
    run = pellucid.load(shutil.copytree(either.folder, tmp_path / "damaged"))
    weight = run.model.state_dict()[name].view(-1)
    weight[weight.abs().argmax()] *= -30
    run.save_weights()
    verdict = cli("verify", run.folder, "--json")
    assert verdict.status == 1
    assert verdict.json["failures"] == len(verdict.json["counterexamples"]) > 0
    for case in verdict.json["counterexamples"]:
        a, b, p = case["input"]
        assert int(pellucid.predict(run, a, b, p).output) == case["got"] != a * b % p


def test_an_exact_automaton_with_a_thin_margin_is_not_proved(shipped):
    cell = copy.deepcopy(shipped.model)
    for weight in (cell.write[4].weight, cell.write[4].bias):
        weight.data[-1] *= 1e-4
    verdict = proof.prove(cell.arrays(), 2)
    assert verdict.headline.startswith("Not proved") and not verdict.counterexamples


def test_weights_that_are_not_numbers_are_not_proved(shipped):
    assert proof.prove({k: w * np.nan for k, w in shipped.model.arrays().items()}, 2).failed


@torch.no_grad()
def test_float32_is_within_the_rounding_bound(shipped):
    weights = shipped.model.arrays()
    exact = automaton.preactivations(weights, automaton.every_input(shipped.model.state_bits))
    states, outputs = shipped.model.tables()
    errors = [exact[..., :-1] - states.numpy(), exact[1, ..., -1] - outputs.numpy()]
    assert 0 < max(np.abs(error).max() for error in errors) < proof.margin_and_rounding(weights)[1]


@pytest.mark.parametrize("seed", range(4))
def test_minimising_keeps_the_behaviour(noisy, seed):
    machine = automaton.extract(noisy(0.1 * seed, seed).arrays())
    small = automaton.minimise(machine)
    assert len(automaton.minimise(small).move) == len(small.move) < len(machine.move)
    for addition in every_addition(4)[::7]:
        assert proof.trace(small, addition).result == proof.trace(machine, addition).result


@torch.no_grad()
def test_the_likelihood_is_a_distribution_that_sharpens_to_the_hard_cell(noisy):
    cell, targets = noisy(0.3, 0), horner.bit_rows(range(8), 3).long()
    bits = network_input([Addition(3, 4, 5, 1, 2)] * 8)
    soft = log_likelihood(tuple(table / 20 for table in cell.tables()), bits, targets).exp()
    sharp = log_likelihood(tuple(table * 1e4 for table in cell.tables()), bits, targets).exp()
    assert float(soft.sum()) == pytest.approx(1, abs=1e-4) and soft.max() < 0.9
    assert float(sharp[horner.numbers_of(cell(bits) > 0)[0]]) == pytest.approx(1, abs=1e-4)


def test_a_cell_can_be_searched_too(shipped, noisy):
    assert not pellucid.verify(shipped, search=True, tries=300).failed
    damaged = dataclasses.replace(shipped, model=noisy(0.3, 0))
    found = pellucid.verify(damaged, search=True, tries=300).counterexamples
    assert found and all(case.got != case.expected for case in found)
