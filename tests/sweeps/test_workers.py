"""Real worker processes: what they survive, and that none outlives its owner."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from processes import wait_for

import pellucid
from pellucid.parallel.executors import Pool
from pellucid.parallel.worker import Worker

SCRIPT = """
import pellucid

print("begun")  # There is no `if __name__ == "__main__"`, so a worker must not run this file.
swept = pellucid.sweep("task.py", steps=[2, 3], out="out", workers=1)
print(pellucid.verify(swept.runs[0].run, study="task.py", workers=2).checked)
print(swept.model_dump_json())
"""
TASK = """
import pellucid

@pellucid.task(inputs=dict(a=range(5), b=range(5)), answer=range(5), constraint=int.__ne__)
def larger(a, b):
    return max(a, b)
"""


def test_a_job_that_raises_prints_or_is_killed_stops_no_other():
    sources = ["1 / 0", "__import__('signal').raise_signal(9)", "print('noise') or 42"]
    outcomes = dict(Pool(1).run(eval, {i: (source,) for i, source in enumerate(sources)}))
    assert "ZeroDivisionError" in str(outcomes[0])
    assert isinstance(outcomes[1], ChildProcessError)
    assert outcomes[2] == 42


@pytest.mark.parametrize(("pool", "threads"), [(Pool(), "1"), (Pool(3), "2"), (Pool(9), "1")])
def test_workers_share_out_the_cores(monkeypatch, pool, threads):
    monkeypatch.setattr("pellucid.parallel.executors.cores", lambda: 8)
    assert list(pool.run(os.getenv, {0: ("OMP_NUM_THREADS",)})) == [(0, threads)]
    assert list(pool.at_most(2).run(os.getenv, {0: ("OMP_NUM_THREADS",)})) == [(0, "4")]


def test_a_worker_that_is_stopped_while_it_starts_ends_quietly(capfd):
    worker = Worker(1)
    worker.stop()
    assert (worker.process.returncode, capfd.readouterr().err) == (0, "")


def test_a_script_needs_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "task.py").write_text(TASK)
    command = [sys.executable, "script.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    begun, checked, result = ran.stdout.splitlines()
    assert (begun, checked) == ("begun", "20")
    assert [run["figures"]["examples"] for run in json.loads(result)["runs"]] == [256, 384]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_however_a_sweep_ends_its_workers_save_and_stop(tmp_path, how):
    line = "sweep max-1digit --steps 100000000 --train.logs 100000000 --seeds 2 --workers 1"
    with subprocess.Popen(
        [sys.executable, "-m", "pellucid", *line.split(), "--out", tmp_path],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        try:
            wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob("*/metrics.jsonl")))
            (worker,) = psutil.Process(owner.pid).children()
            owner.send_signal(how)
            assert owner.wait(60) == (130 if how == signal.SIGINT else -how)
        finally:
            owner.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    (folder,) = tmp_path.iterdir()
    assert pellucid.load(folder).step > 0
