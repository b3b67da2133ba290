"""The fast pass against the ordinary model in float64, on every kind of stack and task."""

import copy
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import pellucid
from pellucid import Slot
from pellucid.kernels.traces.tensors import TensorMachine
from pellucid.kernels.traces.vectors import VectorMachine
from pellucid.models.circuit.graph import Graph
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.stack import StackSettings
from pellucid.tasks.scoring import token_margins
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.checkers import RULED_OUT, PlainChecker
from pellucid.verification.fast.checker import FastChecker
from pellucid.verification.fast.walk import Walker
from pellucid.verification.referee import DISPUTED, Referee, sample_of

CPU = torch.device("cpu")
BITS = Slot([0, 1], length=range(1, 8))
NUMBER = Slot(range(20), digits=3, base=3)
TASKS = [
    pellucid.task(inputs={"xs": Slot(range(4), length=4)}, answer=range(2))(lambda xs: xs[1] % 2),
    pellucid.task(inputs={"a": NUMBER, "b": NUMBER}, answer=Slot(range(4), digits=2, base=2))(
        lambda a, b: (a + b) % 4
    ),
    pellucid.task(inputs={"xs": BITS}, answer=BITS, per_position=True)(lambda xs: sorted(xs)),
    pellucid.task(inputs={"xs": BITS}, answer=Slot([1], length=range(3)))(
        lambda xs: [1] * (sum(xs) % 3)
    ),
    pellucid.task(
        inputs={"xs": Slot(range(7), length=3, distinct=True, separator=",")},
        answer=range(2),
        constraint=lambda xs: sum(xs) % 3 > 0,
    )(lambda xs: max(xs) % 2),
    pellucid.task(
        inputs={"xs": Slot(range(3), length=5)},
        answer=range(2),
        working=range(2),
        work=lambda xs: xs[0] % 2,
        layout="xs working answer",
    )(lambda xs: sum(xs) % 2),
]
MIXERS = [["attention"], ["mamba"], ["attention"], ["gru"], ["attention", "mamba", "gru"]]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def random_case(seed):
    """A task, and a stack of any architecture with weights that make every part of it count."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    mixers, (heads, kv_heads) = MIXERS[seed % len(MIXERS)], pick((1, 0), (3, 0), (4, 2), (5, 1))
    d_mlp = pick(0, 7, 16)
    settings = StackSettings(
        layers=max(len(mixers), pick(1, 2, 2, 3)),
        mixers=mixers,
        d_model=pick(5, 8, 19, 48),
        heads=heads,
        kv_heads=kv_heads,
        d_head=pick(4, 7, 12),
        d_state=pick(3, 16),
        d_conv=pick(1, 4),
        expand=pick(1, 2),
        inner_norms=pick(False, True),
        step_scale=10,
        d_mlp=d_mlp,
        activation=pick("gelu", "gelu_new", "relu", "silu", "swiglu"),
        experts=pick(0, 0, 3) if d_mlp else 0,
        norm=pick("none", "layer", "rms"),
        bias=pick(False, True),
        positions=pick("learned", "rotary", "none"),
        rotary_share=pick(0.5, 1),
        saturating=pick(False, False, True),
        embed_std=1,
    )
    definition = TASKS[seed % len(TASKS)]
    task = TokenTask("case", definition.layout, definition)
    model = settings.build(task).eval()
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.5 / math.sqrt(weight.shape[-1])
    return task, model


def enlarge_scores(model, times):
    for attention in model.attentions():
        attention.W_k.weight.mul_(times)


def nearly_tie(model):
    """Two outputs whose weights differ in their last bit, and whose biases not at all."""
    for weights in model.unembed.parameters():
        weights[1] = weights[0]
    model.unembed.weight[1, ::2] = model.unembed.weight[0, ::2].nextafter(torch.tensor(1.0))


def fast_checker(task, model, device=None):
    sample = sample_of(task)[:64]
    return FastChecker(Referee.of(task, model, sample), sample, device)


def assert_equals_float64(checker, task, model, numbers=None):
    domain = task.domain
    prefixes = domain.prefixes(np.arange(domain.prefix_count) if numbers is None else numbers)
    ours = checker.tally(prefixes)
    exact = PlainChecker(task, copy.deepcopy(model).double()).tally(prefixes)
    assert ours.checked == exact.checked > 0
    assert ours.answers_digest == exact.answers_digest
    assert ours.flaws.get(RULED_OUT) == exact.flaws.get(RULED_OUT)
    assert ours.flaws.get("missing EOS") == exact.flaws.get("missing EOS")
    np.testing.assert_array_equal(ours.cell_failures, exact.cell_failures)
    np.testing.assert_array_equal(ours.failing.in_order(), exact.failing.in_order())
    return ours, exact


@pytest.mark.parametrize("seed", range(30))
def test_counts_equal_float64s_for_any_architecture_and_task(seed):
    task, model = random_case(seed)
    ours, exact = assert_equals_float64(fast_checker(task, model), task, model)
    np.testing.assert_allclose(ours.cell_margins, exact.cell_margins, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_and_for_a_circuit_of_any_edges(seed):
    task, model = random_case(seed)
    graph, tokens = Graph(model), task.solved(sample_of(task))[0]
    means = pellucid.interp.mean_activations(model, tokens, graph.sites)
    mask = graph.every & (np.random.default_rng(seed).random(graph.every.shape) < 0.6)
    circuit = CircuitModel(graph, mask, {site: means[site].values[None] for site in graph.sites})
    ours, exact = assert_equals_float64(fast_checker(task, circuit), task, circuit)
    np.testing.assert_allclose(ours.cell_margins, exact.cell_margins, atol=1e-3)

    tokens, targets = (x.numpy() for x in task.solved(sample_of(task)[:64]))
    wide = copy.deepcopy(circuit).double()
    rough, fine = (
        Walker(wide, task.context, VectorMachine(dtype)).margins(tokens, targets)
        for dtype in (torch.float32, torch.float64)
    )
    assert not (np.abs(rough.margin - fine.margin) > rough.error).any()


@pytest.mark.parametrize("seed", [0, 2, 4, 7, 10, 12, 15])
@pytest.mark.parametrize("times", [2**5, 2**20])
def test_and_with_large_scores(seed, times):
    task, model = random_case(seed)
    enlarge_scores(model, times)
    assert_equals_float64(fast_checker(task, model), task, model)


@pytest.mark.parametrize("seed", [0, 6, 7, 18])
def test_and_with_near_ties_which_float32_is_said_to_dispute(seed):
    task, model = random_case(seed)
    nearly_tie(model)
    ours, _ = assert_equals_float64(fast_checker(task, model), task, model)
    assert ours.flaws[DISPUTED] > 0


@pytest.mark.parametrize(("noise", "fails"), [(0, False), (0.5, True)])
def test_and_for_a_good_model_and_a_damaged_one(noise, fails):
    run, generator = pellucid.load("zoo:max-2digit"), torch.Generator().manual_seed(0)
    for weight in run.model.parameters():
        weight += noise * weight.std() * torch.randn(weight.shape, generator=generator)
    checker = fast_checker(run.task, run.model)
    ours, _ = assert_equals_float64(checker, run.task, run.model, np.array([471_203]))
    assert (checker.tries_float32, ours.failures > 0) == (True, fails)


def test_and_for_a_published_model(test_data, tmp_path):
    study = Path(__file__).parents[2] / "examples" / "arena_sum.py"
    source = test_data / "checkpoints" / "arena" / "sum_model.pt"
    run = pellucid.load(pellucid.import_run(source, tmp_path, study=study).run, study)
    checker = fast_checker(run.task, run.model)
    ours, _ = assert_equals_float64(checker, run.task, run.model, np.array([4505]))
    assert checker.tries_float32
    assert ours.worst.inputs[0].tolist() == [4505, 4095]


def test_ties_are_wrong():
    task, model = random_case(0)
    for weights in model.unembed.parameters():
        weights[1] = weights[0]
    ours, _ = assert_equals_float64(fast_checker(task, model), task, model)
    assert ours.failures == ours.checked


def test_experts_that_tie_are_chosen_as_the_ordinary_model_chooses():
    task, model = random_case(13)
    model.blocks[0].mlp.router.weight.zero_()
    ours, exact = assert_equals_float64(fast_checker(task, model), task, model)
    np.testing.assert_allclose(ours.cell_margins, exact.cell_margins, atol=1e-3)


def test_an_overflow_in_float32_is_left_to_float64():
    task, model = random_case(0)
    model.embed.weight[2] *= 1e30
    assert_equals_float64(fast_checker(task, model), task, model)


@pytest.mark.parametrize("seed", range(6))
def test_the_tensor_code_gives_the_same_counts(seed):
    task, model = random_case(seed)
    assert_equals_float64(fast_checker(task, model, CPU), task, model)


def test_float32_is_not_tried_where_a_program_lets_products_round_more():
    task, model = random_case(0)
    assert fast_checker(task, model, CPU).tries_float32
    products = torch.backends.mkldnn.matmul
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        assert not fast_checker(task, model, CPU).tries_float32
    finally:
        products.fp32_precision = before


@pytest.mark.parametrize(
    ("seed", "times"), [*itertools.product(range(30, 50), [1]), (0, 30), (2, 30), (10, 1000)]
)
def test_real_errors_stay_under_the_bound(seed, times):
    task, model = random_case(seed)
    enlarge_scores(model, times)
    model = model.double().requires_grad_(False)
    tokens, targets = task.solved(task.domain.everything()[-40:])
    due = (targets >= 0).numpy()
    logits = model(tokens.clamp(min=0), last=targets.shape[1])
    exact = token_margins(logits, targets.clamp(min=0))[due]
    machines = [VectorMachine(torch.float32), VectorMachine(torch.float64)]
    if seed % 3 == 0:
        machines.append(TensorMachine(torch.float32, CPU))
    for machine in machines:
        found = Walker(model, task.context, machine).margins(tokens.numpy(), targets.numpy())
        error = np.abs(found.margin[due] - exact) - np.spacing(np.abs(exact))
        if machine.dtype == torch.float64:
            assert error.max() < 1e-8
        else:
            assert not (error > found.error[due]).any()
            assert times > 1 or np.isfinite(found.error[due]).any() or len(model.blocks) > 2
