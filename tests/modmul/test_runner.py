"""The fast runner, against Python's integers and against the network run directly."""

import random
import tracemalloc
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pellucid
from pellucid.core.taps import NO_TAP, Edit
from pellucid.studies.modmul import automaton, challenge
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.compiled_runner import CompiledRunner
from pellucid.studies.modmul.digits import from_bits, to_bits
from pellucid.studies.modmul.runner import Runner
from pellucid.studies.modmul.task import decimal


def run(runner, problems):
    inputs = [tuple(map(to_bits, problem[:3])) for problem in problems]
    return [from_bits(bits) for bits in runner.multiply(inputs)]


def mixed_problems(seed):
    draw = random.Random(seed)
    moduli = [draw.randrange(1 << w - 1, 1 << w) for w in (2, 3, 4, 5, 9, 17, 21) for _ in range(3)]
    return [Problem(*(draw.getrandbits(draw.randint(0, 7)) for _ in "ab"), p) for p in moduli]


@pytest.fixture(scope="module", params=[Runner, CompiledRunner])
def runner(either, request):
    return request.param(automaton.extract(either.model.arrays()), either.task.settings.whole_step)


def test_the_public_benchmark(cli, shipped, test_data):
    result = cli("eval", "zoo:modmul", "--data", test_data / "modmul-public-benchmark", "--json")
    metrics = result.json["metrics"]
    assert (metrics["correct"], result.json["examples"]) == (1100, 1100)
    assert (metrics["overall_accuracy"], metrics["highest_tier_above_90"]) == (1, 10)
    assert shipped.parameters < 10_000


@given(st.lists(st.tuples(*[st.integers(0, 2**130)] * 2, st.integers(2, 2**130)), max_size=5))
def test_any_numbers(runner, triples):
    assert run(runner, triples) == [a * b % p for a, b, p in triples]


def test_numbers_with_long_carries(runner):
    moduli = [2, 3, 4, 6, 561, 2**64, 10**40, 2**127 - 1, 2**256 + 1, 2**521 - 1]
    operands = [0, 1, 2**128 + 1, 2**127 - 1, 2**200]
    triples = [(a, b, p) for p in moduli for a in [*operands, p - 1, p] for b in [*operands, p - 1]]
    triples += [(2**2048 + 1, 2**2048 + 1, p) for p in (2**1279 - 1, 2**2048 - 1557)]
    assert run(runner, triples) == [a * b % p for a, b, p in triples]


def test_a_modulus_of_16384_bits(shipped):
    draw = random.Random(0)
    a, b, p = (
        draw.getrandbits(200),
        draw.getrandbits(16_384),
        draw.getrandbits(16_384) | 1 << 16_383,
    )
    assert pellucid.predict(shipped, a, b, p).output == decimal(a * b % p)


@pytest.mark.parametrize(("scale", "seed"), [(0, 0), (0.08, 1), (0.15, 2), (0.3, 3), (3, 4)])
def test_equal_to_the_network_even_when_it_is_wrong(either, noisy, scale, seed):
    cell, problems = noisy(scale, seed, either), mixed_problems(seed)
    direct = either.task.multiply(partial(cell, tap=NO_TAP), problems)
    runner = Runner(automaton.extract(cell.arrays()), either.task.settings.whole_step)
    assert run(runner, problems) == direct
    assert [run(runner, [problem])[0] for problem in problems] == direct
    compiled = CompiledRunner(automaton.extract(cell.arrays()), runner.whole_step)
    assert run(compiled, problems) == direct
    runner.reads_by_tree = False
    runner.writer.covers[:] = False
    assert run(runner, problems) == direct
    if scale >= 0.15:
        assert direct != [problem.answer for problem in problems]


def test_the_shipped_cells_never_walk_chunk_by_chunk(runner, monkeypatch):
    monkeypatch.delattr(Runner, "_walk")
    problems = challenge.generate(1) + challenge.generate(5)
    assert run(runner, problems) == [problem.answer for problem in problems]


def test_a_tap_reaches_the_state(shipped):
    forgetful = partial(shipped.model, tap=Edit("write.*.state", torch.ones_like))
    assert shipped.task.score(forgetful, mixed_problems(0))["accuracy"] < 0.5


def test_one_long_operand_does_not_pad_the_others(shipped):
    problems = [Problem(a, 3, 5) for a in [*range(5000), 2**4000]]
    runner = Runner(automaton.extract(shipped.model.arrays()), whole_step=True)
    tracemalloc.start()
    answers = run(runner, problems)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answers == [problem.answer for problem in problems]
    assert peak < 5000 * 4000
