"""What an exhaustive pass says and does about its length, its threads, its device and its files."""

import shutil
import threading
import tracemalloc
from importlib import import_module

import numpy as np
import pytest
import torch

import pellucid
from pellucid.core.run import ZOO
from pellucid.kernels.traces.tensors import TensorMachine
from pellucid.parallel.threads import overlapped, pytorch_threads
from pellucid.verification import planning
from pellucid.verification.checkers import BatchChecker, Pace
from pellucid.verification.exhaustive import Scope


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ZOO / "max-1digit", tmp_path / "run")


@pytest.fixture
def slow(folder, monkeypatch):
    """Its 100,000 inputs take three days."""
    monkeypatch.setattr("pellucid.verification.exhaustive.QUICK", 1000)
    monkeypatch.setattr("pellucid.verification.search.TRIES", 300)
    monkeypatch.setattr(BatchChecker, "pace", Pace(0, 3 * 0.864 * torch.get_num_threads()))
    return folder


def test_a_pass_of_over_a_day_says_how_long_and_offers_other_ways(slow, cli):
    refused = cli("verify", slow, "--method", "exhaustive")
    assert refused.refused("about 3 days", "--search", "--fraction 0.01", "--shard 1/6")
    searched = cli("verify", slow, "--json")
    assert searched.json["method"] == "search"
    assert "about 3 days" in searched.err
    assert "about 3 days" in searched.json["notes"][0]


def test_its_shards_run_and_then_merge(slow, cli):
    assert "about 22 hours" in cli("verify", slow, "--shard", "1/4").err
    for shard in "2/4", "3/4":
        cli("verify", slow, "--shard", shard)
    assert cli("verify", slow, "--json").json["complete"]


def test_a_right_model_that_float32_gets_wrong_is_not_called_verified():
    definition = pellucid.task(inputs={"x": range(30_000)}, answer=range(2))(lambda x: 0)
    settings = {"model.layers": 1, "model.d_model": 2, "model.heads": 1, "model.d_mlp": 0}
    run = pellucid.load(
        pellucid.train(definition, steps=0, settings=settings | {"model.norm": "none"}).run,
        definition,
    )
    with torch.no_grad():
        for weight in run.model.parameters():
            weight.zero_()
        run.model.embed.weight[:] = torch.tensor([1, 2.0**-30])  # Float32 loses the second.
        run.model.unembed.weight[:] = torch.tensor([[1, 1], [1, 0]])
    for fraction in 0.5, 1:  # The plain pass, and the fast one.
        verdict = pellucid.verify(run, fraction=fraction)
        assert (verdict.failures, verdict.disputed) == (0, verdict.checked)
    assert verdict.headline.endswith("in float64, but wrong on 30,000 of them in float32")
    assert "Verified" not in str(verdict)


def test_threads_give_the_same_verdict_and_leave_the_rule_to_the_caller(tmp_path):
    callers = set()

    def rule(xs):
        callers.add(threading.current_thread())
        return sum(xs) % 2

    task = pellucid.task(inputs={"xs": pellucid.Slot(range(8), length=5)}, answer=range(2))(rule)
    run = pellucid.train(task, out=tmp_path, steps=0, settings={"model.d_model": 8})
    verdicts = []
    for threads in 1, 3:
        with pytorch_threads(threads):
            verdicts.append(pellucid.verify(run.run, study=task).model_dump(exclude={"seconds"}))
            assert torch.get_num_threads() == threads
    assert verdicts[0] == verdicts[1]
    assert callers == {threading.current_thread()}


def test_few_jobs_are_made_ahead_and_none_past_a_barrier():
    made, done = [], []

    def jobs():
        for number in range(40):
            if number == 30:
                yield None
                assert len(done) == 30
            made.append(number)
            yield lambda number=number: number

    for number in overlapped(jobs(), 2):
        done.append(number)
        assert len(made) - len(done) <= 4
    assert done == made == list(range(40))


@pytest.mark.parametrize(
    ("serial", "cores", "processes"), [(0.1, 2, 1), (0.09, 14, 2), (0.5, 2, 2), (1, 14, 14)]
)
def test_a_rule_that_would_starve_the_threads_is_spread_over_processes(serial, cores, processes):
    assert planning.processes_for(Pace(serial, 1 - serial), 10**6, cores) == processes


def test_a_device_runs_the_tensor_code_and_one_that_is_missing_is_refused(folder, cli, monkeypatch):
    assert cli("verify", folder, "--device", "cuda:99").refused("cuda:99", "--device cpu")
    assert cli("verify", folder, "--device", "abacus").refused("unknown device")
    expected, turns, run = pellucid.verify(folder, fraction=0.3), [], TensorMachine.run
    monkeypatch.setattr(TensorMachine, "run", lambda *given: turns.append(1) or run(*given))
    scope = Scope(fraction=0.3, device=torch.device("cpu"))
    verdict = import_module("pellucid.verification").verify(pellucid.load(folder), scope=scope)
    assert turns
    assert (verdict.checked, verdict.min_margin) == (expected.checked, expected.min_margin)


def test_the_largest_domains_are_listed_in_bounded_memory(tmp_path):
    slots = {"a": range(10**6), "b": range(10**5)}
    task = pellucid.task(
        inputs={name: pellucid.Slot(values, digits=6) for name, values in slots.items()},
        answer=range(2),
    )(lambda a, b: (a + b) % 2)
    run = pellucid.train(task, out=tmp_path, steps=0, settings={"model.d_model": 8})
    assert pellucid.load(run.run, task).task.domain.prefix_count == 10**7
    tracemalloc.start()
    verdict = pellucid.verify(run.run, study=task, fraction=1e-7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (verdict.checked, verdict.domain) == (10_000, 10**11)
    assert peak < 2**28
    assert np.ptp(verdict._closest[:, 1]) > 0


def test_a_pass_discards_its_parts_and_nothing_else(folder):
    pellucid.verify(folder, shard="1/2")
    (parts,) = folder.glob("results/*/parts-all")
    kept = [parts / "mine.safetensors", parts / "notes.txt"]
    for path in kept:
        path.write_text("A user's.")
    assert pellucid.verify(folder).complete
    assert sorted(parts.iterdir()) == kept
