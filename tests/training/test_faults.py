"""Real kills, and writes that really fail."""

import errno
import os
import resource
import subprocess
import sys

import pytest
import torch

import pellucid
from pellucid.core.run import weights_hash
from pellucid.training.trainer import Trainer

SETTINGS = {
    "model.dropout": 0.1,
    "model.d_model": 16,
    "task.length": 3,
    "train.batch_size": 16,
    "train.hard_share": 0.25,
    "train.hard_pool": 16,
    "train.search_every": 3,
    "train.logs": 50,
}

# Forking spares twenty imports of PyTorch. Each child is killed a random time after it has
# passed its own twentieth of the steps, and saves so often that many kills land in a write.
KILLER = """
import os, random, signal, sys, threading
import pellucid.api, pellucid.studies.max_of_list
from pellucid.training import trainer

trainer._SECONDS_BETWEEN_CHECKPOINTS, step, rng = 0.005, trainer.Trainer._step, random.Random(0)
for kill in range(1, 21):
    delay = rng.uniform(0, 0.02)
    if not (child := os.fork()):
        def doomed(self, *args):
            if self.state.step >= 7 * kill:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
            if self.state.step >= 7 * kill + 5:
                signal.pause()
            return step(self, *args)

        trainer.Trainer._step = doomed
        pellucid.resume(sys.argv[1])
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def train(out, steps=150):
    return pellucid.train("max-1digit", out=out, steps=steps, settings=SETTINGS)


def outcome(folder):
    run = pellucid.load(folder)
    snapshots = {step: weights_hash(run.snapshot(step)) for step in run.snapshot_steps()}
    return (
        weights_hash(run.model),
        snapshots,
        [row | {"seconds": 0, "processor_seconds": 0} for row in run.history()],
    )


def test_twenty_kills_lose_nothing(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_step", lambda *_: 1 / 0)
        train(tmp_path / "killed")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", KILLER, tmp_path / "killed"], env=environment, check=True)
    assert 100 < pellucid.load(tmp_path / "killed").step < 150
    assert outcome(pellucid.resume(tmp_path / "killed")) == outcome(train(tmp_path / "whole"))
    assert not list((tmp_path / "killed").rglob(".*-*"))


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, cli):
    before = outcome(train(tmp_path / "full", 10))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # No file can grow to a checkpoint's size, so that write fails part of the way through.
    size = (tmp_path / "full" / "checkpoint.safetensors").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1000, limits[1]))
    try:
        ran = cli("resume", tmp_path / "full", "--steps", 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ran.refused(os.strerror(errno.EFBIG))
    assert outcome(tmp_path / "full")[0] == before[0]
    expected = outcome(pellucid.resume(train(tmp_path / "roomy", 10), steps=20))
    assert outcome(pellucid.resume(tmp_path / "full")) == expected
