"""Training under torchrun, on loopback, against one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pellucid

# An odd batch splits unevenly, and the pool of hard inputs must be the same on every rank.
SETTINGS = {
    "model.d_model": "16",
    "task.length": "3",
    "train.batch_size": "33",
    "train.hard_share": "0.25",
    "train.hard_pool": "16",
    "train.search_every": "3",
    "train.clip": "0.5",
    "train.logs": "4",
}


def on_two_ranks(*words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", str(port), "--no-python"]
    done = subprocess.run(
        [*launch, Path(sys.executable).with_name("pellucid"), *map(str, words), "--json"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)  # One object, so only one rank printed.


def assert_same(folder, other):
    a, b = pellucid.load(folder), pellucid.load(other)
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), atol=2e-4, rtol=0)
    for row, expected in zip(a.history(), b.history(), strict=True):
        assert row | {"seconds": 0, "processor_seconds": 0} == pytest.approx(
            expected | {"seconds": 0, "processor_seconds": 0}, abs=1e-3
        )


def test_two_ranks_give_the_weights_of_one_and_either_resumes_the_other(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    pellucid.train("max-1digit", out=one, steps=12, settings=SETTINGS)
    assert on_two_ranks("train", "max-1digit", "--out", two, "--steps=12", *flags)["steps"] == 12
    assert_same(two, one)

    pellucid.resume(two, steps=20)
    assert on_two_ranks("resume", one, "--steps=20")["examples"] == 20 * 33
    assert_same(two, one)


def test_more_ranks_than_examples_are_refused(cli, monkeypatch, tmp_path):
    for name, value in {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    assert cli("train", "max-1digit", "--out", tmp_path, "--train.batch_size", 3).refused("ranks")
    assert not list(tmp_path.iterdir())
