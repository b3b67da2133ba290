"""An exhaustive pass gives one count, whoever checks its parts and whoever is killed."""

import json
import socket
import subprocess
import sys
from importlib import import_module

import psutil
import pytest
import torch
from processes import dask_cluster

import pellucid
from pellucid.verification.tally import Tally

FRACTION = 0.6

# Forking spares each pass its imports. The kills stop half way, so no pass ends by itself.
KILLER = """
import os, random, signal, sys, time
from pathlib import Path
import torch
torch.set_num_threads(1)
from pellucid import verify

run, fraction, rng, saved = Path(sys.argv[1]), float(sys.argv[2]), random.Random(0), []
verify(run, fraction=0.03)  # The kernel is loaded once, too.
def parts():
    return len(list(run.glob("results/*/parts-*/[0-9]*")))
while (before := parts()) < 30:
    if (child := os.fork()) == 0:
        verify(run, fraction=fraction)
        os._exit(0)
    began = time.monotonic()
    while parts() == before and time.monotonic() < began + 60:
        time.sleep(0.001)
    time.sleep(rng.random() * min(0.02, time.monotonic() - began))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
print(parts())
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A half-trained model with a million inputs, in a hundred parts."""
    settings = {"task.length": 6, "model.d_model": 16}
    out = tmp_path_factory.mktemp("run")
    return pellucid.train("max-1digit", out=out, steps=60, settings=settings).run


@pytest.fixture(scope="module")
def alone(run):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As each worker has, so that margins agree to the last bit.
    verdict = pellucid.verify(run, fraction=FRACTION)
    torch.set_num_threads(threads)
    assert 0 < verdict.failures < verdict.checked == 600_000
    return essentials(verdict)


def essentials(verdict):
    return verdict.checked, verdict.failures, verdict.flaws, verdict.min_margin, verdict.map


def test_a_pass_killed_at_random_moments_resumes_to_the_same_count(run, alone):
    command = [sys.executable, "-c", KILLER, run, str(FRACTION)]
    saved = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert 30 <= saved < 60
    assert essentials(pellucid.verify(run, fraction=FRACTION)) == alone


def test_a_pass_that_threads_cannot_fill_the_cores_with_goes_to_processes(run, alone, monkeypatch):
    monkeypatch.setattr(import_module("pellucid.api.verify"), "QUICK", 1000)
    monkeypatch.setattr(import_module("pellucid.api.verify"), "inspect_here", None)
    monkeypatch.setattr(import_module("pellucid.api.verify"), "processes_for", lambda *_: 2)
    monkeypatch.setattr(import_module("pellucid.api.verify"), "cores", lambda: 2)
    assert essentials(pellucid.verify(run, fraction=FRACTION)) == alone


def test_workers_never_speak_for_weights_that_they_do_not_have(run):
    edited = pellucid.load(run)
    with torch.no_grad():
        edited.model.embed.weight[3] = 0
    with pytest.raises(pellucid.InputError, match="other weights"):
        pellucid.verify(edited, fraction=0.01, workers=2)
    edited.model.register_forward_hook(lambda *_: None)
    with pytest.raises(pellucid.InputError, match="only in memory"):
        pellucid.verify(edited, workers=2)


def test_dask_gives_the_same_count_though_a_worker_is_killed(run, alone, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    real, saved, held = Tally.save, [], []
    with dask_cluster(tmp_path, ["victim", "survivor"]) as (client, workers):

        def save(self, path):
            real(self, path)
            saved.append(path)
            if len(saved) == 25:
                held.extend(*client.processing(["victim"]).values())
                victim = psutil.Process(workers["victim"].pid)
                for process in [victim, *victim.children()]:
                    process.kill()

        monkeypatch.setattr(Tally, "save", save)
        address = client.scheduler.address
        assert essentials(pellucid.verify(run, fraction=FRACTION, scheduler=address)) == alone
        assert held, "the worker had no parts left to lose"
        assert len(client.nthreads()) == 1
        assert not psutil.Process(workers["survivor"].pid).children()

        # The cluster is slow to start, so it serves a sweep too.
        swept = pellucid.sweep("max-1digit", seeds=2, steps=2, out="on-dask", scheduler=address)
        assert [run.figures["examples"] for run in swept.runs] == [256, 256]


def test_a_scheduler_that_does_not_answer_is_bad_input(run, cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("pellucid.parallel.executors._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert cli("verify", run, "--scheduler", address).refused("no Dask scheduler", address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert cli("verify", run, "--scheduler", address).refused("pip install 'dask[distributed]")
