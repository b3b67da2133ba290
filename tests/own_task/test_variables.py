"""A rule's variables, neurons and frequencies, on models that are built by hand."""

import math

import numpy as np
import pytest
import torch

import pellucid
from pellucid import analysis, interp
from pellucid.tasks.tracing import swapped, trace

BLANK = {"model.layers": 1, "model.heads": 1, "model.norm": "none", "model.positions": "none"}
BIG, ODD, LOOKUP, ONE, HIT = range(5)


def blank_run(task, folder, **settings):
    settings = BLANK | {f"model.{name}": value for name, value in settings.items()}
    run = pellucid.load(pellucid.train(task, out=folder, steps=0, settings=settings))
    for weight in run.model.parameters():
        weight.data.zero_()
    return run


@pellucid.task(inputs={"a": range(24), "b": range(24, 48)}, answer=range(3), layout="a b answer")
def count(a, b):
    big = pellucid.variable("big", a >= 12)
    odd = pellucid.variable("odd", b % 2)
    pellucid.variable("idle", b % 4 >= 2)
    pellucid.variable("fixed", [1, 2])
    pellucid.variable("each", a * 100 + b)
    if a > 100:
        pellucid.variable("absent", a)
    return big + (odd and b % 3 == 0)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """It uses `big`, through a neuron. It holds `odd`, but looks up what the rule makes of that."""
    run = blank_run(
        count, tmp_path_factory.mktemp("counter"), d_model=16, d_mlp=4, activation="relu"
    )
    model, (block,) = run.model, run.model.blocks
    a, b = torch.arange(24), torch.arange(24, 48)
    with torch.no_grad():
        table = model.embed.weight
        table[:, 8:] = torch.randn(48, 8, generator=torch.Generator().manual_seed(0))
        table[a, BIG], table[b, ODD] = (a >= 12).float(), 10.0 * (b % 2)
        table[b, LOOKUP], table[b, ONE] = ((b % 2 > 0) & (b % 3 == 0)).float(), 1
        block.attn.W_v.weight[0, BIG], block.attn.W_o.weight[BIG, 0] = 2, 1
        block.mlp.W_in.weight[2, BIG], block.mlp.W_out.weight[HIT, 2] = 1, 1
        for answer, row in enumerate(model.unembed.weight):  # Highest where it equals the sum.
            row[HIT], row[LOOKUP], row[ONE] = 8 * answer, 8 * answer, -4 * answer**2
    assert pellucid.verify(run).failures == 0
    return run


@pytest.fixture(scope="module")
def found(counter):
    return pellucid.probe(counter)


def test_a_used_variable_is_told_from_one_that_is_only_present(found):
    big, odd = found["big"], found["odd"]
    assert (big.probe_accuracy, big.interchange_accuracy, big.unchanged_accuracy) == (1, 1, 1)
    assert big.verdict == "read and used" and big.rank == 1
    assert big.controls.commonest_value == 0.5 >= big.controls.source_answer
    assert max(big.controls.random_subspace, big.controls.untrained_interchange) < 0.6
    assert odd.probe_accuracy == 1 and odd.verdict == "read and not used" and not odd.used
    assert found["idle"].interchange_accuracy is None
    assert {"name", "site", "probe_accuracy", "interchange_accuracy"} <= set(
        found.model_dump()["variables"][0]
    )


def test_a_variable_that_cannot_be_read_gets_a_line(found, counter):
    for line in (
        "fixed is constant: it is [1, 2]",
        "each takes too many values",
        "absent is never",
    ):
        assert f"\n{line}" in str(found)
    nothing = pellucid.probe(counter, variables="fixed,bgi")
    assert [x.name for x in nothing.skipped] == ["bgi", "fixed"]
    assert "No variable was found" in analysis.variables.section(nothing).__html__()


def test_a_rule_without_variables_is_refused(write, tiny, tmp_path):
    run = pellucid.load(pellucid.train(write(), out=tmp_path / "run", settings=tiny))
    assert analysis.variables.measure(run) is None
    for call in (lambda: pellucid.probe(run), lambda: pellucid.sweep(write(), probe=True)):
        with pytest.raises(pellucid.InputError, match=r"pellucid\.variable"):
            call()


def test_a_swap_gives_what_the_rule_would_with_that_value():
    digits = pellucid.Slot(range(10), length=2)

    @pellucid.task(inputs={"a": digits, "b": digits}, answer=digits)
    def add(a, b):
        carry = 0
        for x, y in zip(a, b, strict=True):
            yield (x + y + carry) if carry > 1 else (x + y + carry) % 10
            carry = pellucid.variable("carry", (x + y + carry) // 10)

    inputs = add.layout.from_values([([7, 1], [5, 2]), ([1, 9], [1, 9]), ([0, 9], [0, 9])])
    first, second = trace(add, inputs)
    assert (first.name, first.values, second.values[1]) == ("carry#0", {0: 1, 1: 0, 2: 0}, 1)
    rows, _, targets = swapped(add, inputs, first.mark, [0, 1, 5])  # The last leaves the slot.
    assert rows.tolist() == [0, 1] and targets.tolist() == [[2, 3], [2, 9]]
    assert list(add([7, 1], [5, 2])) == [2, 4]


def test_variables_serve_varying_lengths_and_scratchpads(tiny, tmp_path):
    @pellucid.task(
        inputs={"xs": pellucid.Slot(range(6), length=range(1, 5))},
        working=pellucid.Slot(range(6), length=range(1, 5)),
        work=lambda xs: sorted(set(xs)),
        answer=pellucid.Slot(range(6), length=range(5)),
    )
    def above(xs):
        least = pellucid.variable("least", xs[0])
        return [x for x in xs if x > least]

    run = pellucid.load(pellucid.train(above, out=tmp_path / "run", settings=tiny))
    (least,) = analysis.variables.measure(run).variables
    assert least.grid("probe_accuracy").sel(site=0, position=1).values == 1 and not least.used
    assert analysis.neurons.measure(run).places


def test_any_labels_can_be_probed_at_any_site(counter):
    pairs = [(a, b) for a in range(24) for b in range(24, 48)]
    prompts, labels = counter.task.encode(pairs), ["odd" if b % 2 else "even" for _, b in pairs]
    probe = interp.probe(counter, prompts, labels)
    assert probe.accuracy.shape == {"layer": 1, "position": 2} and probe.scored == 144
    before, there = probe.accuracy.values[0].tolist()
    assert there == 1 and before <= probe.commonest < 0.6 and "untrained" in repr(probe)
    heads = interp.probe(counter, prompts, [a >= 12 for a, _ in pairs], "0.attn.z", position=-1)
    assert heads.accuracy.values.tolist() == [1]
    by_position = [[a >= 12, None] for a, _ in pairs]
    assert float(interp.probe(counter, prompts, by_position, "embed").accuracy) == 1
    noise = np.random.default_rng(0).integers(2, size=len(pairs))
    assert interp.probe(counter, prompts, noise).accuracy.values.max() < 0.62
    for wrong in (labels[1:], [0] * len(pairs), np.arange(len(pairs)) / 7):
        with pytest.raises(pellucid.InputError):
            interp.probe(counter, prompts, wrong)


class Turned(torch.nn.Module):
    """Someone else's module, whose hidden layer has two bits along turned axes."""

    def __init__(self):
        super().__init__()
        self.turn = torch.linalg.qr(torch.randn(6, 6, generator=torch.Generator().manual_seed(1))).Q
        self.hidden = torch.nn.Linear(6, 6, bias=False)
        self.hidden.weight.data = self.turn.clone()

    def forward(self, x):
        first, second = (self.hidden(x) @ self.turn)[:, :2].T
        return 4 * torch.stack([-first - second, first - second, second - first, first + second], 1)


def test_the_subspace_of_any_module_is_recovered():
    model, seeded = Turned(), torch.Generator().manual_seed(0)
    prompts, sources = torch.randn(2, 800, 6, generator=seeded)
    answers = (sources[:, 0] > 0) + 2 * (prompts[:, 1] > 0)
    found = interp.find_subspace(model, prompts, sources, answers, "hidden")
    assert found.rank == 1 and abs(found.basis[:, 0] @ model.turn[:, 0]) > 0.995
    assert found.accuracy > 0.93 and max(found.random.changed, found.untrained.changed) < 0.6
    for wrong in ({"answers": answers + 9}, {"sources": sources[1:]}, {"rank": 0}):
        given = {"sources": sources, "answers": answers, "site": "hidden"} | wrong
        with pytest.raises(pellucid.InputError):
            interp.find_subspace(model, prompts, **given)


def test_a_neuron_is_described_in_words_that_were_tested(counter):
    found = analysis.neurons.measure(counter)
    ((group,),) = (place.groups for place in found.places)
    assert (group.responds_to, group.neurons) == ("the variable `big`", [2])
    assert group.predicted == group.only == 1 and group.without < 0.7
    assert "<strong>confirmed</strong>" in analysis.neurons.section(found).__html__()


def test_the_frequencies_that_a_model_works_with_are_named(tmp_path):
    size, keys = 41, [3, 7, 16]
    shift = pellucid.task(inputs={"a": range(size)}, answer=range(size), layout="a answer")
    run = blank_run(shift(lambda a: (a + 5) % size), tmp_path, d_model=8, d_mlp=0)
    angles = 2 * math.pi * torch.arange(size)[:, None] * torch.tensor([*keys, 11]) / size
    waves = torch.cat([angles.cos(), angles.sin()], 1)
    run.model.embed.weight.data = waves * torch.tensor([1, 1, 1, 0.1] * 2)
    run.model.unembed.weight.data = waves.roll(5, 0) * torch.tensor([1, 1, 1, 0] * 2)
    run.task.train_share = 1
    found = analysis.frequencies.measure(run)
    assert sorted(found.keys) == keys and found.confirmed
    assert found.shares[2] == pytest.approx(1 / 3.01, rel=1e-4)
    assert (found.test.only, found.control.without) == (1, 1)
    assert max(found.test.without, found.control.only) <= found.chance

    run.model.embed.weight.data = torch.randn(size, 8, generator=torch.Generator().manual_seed(0))
    words = analysis.frequencies.section(analysis.frequencies.measure(run)).__html__()
    assert "key frequencies" not in words and "No few frequencies stand out" in words
