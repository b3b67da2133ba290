"""What differs on Windows and macOS, brought about on any system."""

import os
import signal
import subprocess
import sys

import pytest

from pellucid.core import shell
from pellucid.training.interrupts import deferred_interrupt

SOFTMAX = """def softmax(x, dim):
    e = (x - x.amax(dim, keepdim=True)).exp()
    return e / e.sum(dim, keepdim=True)
print("\u2705")
"""
UNGUARDED = """
import pellucid
from pellucid.cli import main
from pellucid.judge import isolation

isolation._can_fork = lambda: False
print("started", pellucid.check("softmax", "answer.py").passed, flush=True)
main(["starter", "mha", "--out", "\\u7df4.ipynb"])
"""
TWO_THREADS = """
import threading, numba, torch
from pellucid.layers import MambaMixer

mixer, x = MambaMixer(32).requires_grad_(False), torch.randn(4, 400, 32)
mixer(x)
threads = [threading.Thread(target=lambda: [mixer(x) for _ in range(30)]) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
print(numba.threading_layer())
"""


def printed(folder, script, **variables):
    (folder / "script.py").write_text(script, "utf-8")
    command = [sys.executable, "script.py"]
    return subprocess.check_output(command, cwd=folder, env=os.environ | variables).decode()


def test_a_narrow_code_page_and_no_fork_spoil_neither_a_check_nor_piped_output(tmp_path):
    (tmp_path / "answer.py").write_text(SOFTMAX, "utf-8")
    out = printed(tmp_path, UNGUARDED, PYTHONIOENCODING="cp1252")
    assert out.count("started") == out.count("started True") == 1
    assert "\u7df4.ipynb" in out


def test_the_users_thread_pool_is_kept_and_two_threads_may_share_it(tmp_path):
    choice = {"NUMBA_THREADING_LAYER_PRIORITY": "workqueue omp tbb"}
    assert printed(tmp_path, TWO_THREADS, **choice).strip() == "workqueue"


def test_a_ctrl_c_and_the_owners_request_to_stop_count_as_one():
    with deferred_interrupt() as requested:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        assert requested.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("system", "line"),
    [
        ("win32", r'pip C:\runs\a "C:\my runs" "chess>=1"'),
        ("darwin", r"pip 'C:\runs\a' 'C:\my runs' 'chess>=1'"),
    ],
)
def test_commands_are_quoted_for_the_systems_shell(monkeypatch, system, line):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        written = shell.command_line(["pip", r"C:\runs\a", r"C:\my runs", "chess>=1"])
    assert written == line
