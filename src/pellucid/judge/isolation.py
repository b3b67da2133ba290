"""Judging a file in a process of its own, so that a loop or a crash ends only that process.

This guards against accidents. It is no sandbox: the file can do whatever its user can.
"""

import faulthandler
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from pellucid.core.errors import InputError
from pellucid.judge import blame, source
from pellucid.judge.diagnosis import Finding
from pellucid.judge.exercises import EXERCISES
from pellucid.judge.judgement import Judgement, judge, seconds_for

INSIDE_A_CHECK = "PELLUCID_INSIDE_A_CHECK"
"""Set in the environment of a file that is being checked."""

_STARTUP_SECONDS = 120
_ENTRY = f"from {__name__} import _work_as_told; _work_as_told()"
_FRAME = re.compile(r'File "(.*)", line (\d+) in ')


def judge_file(name: str, path: Path, seconds: float) -> Judgement:
    pieces = source.read(path)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_apart = _fork if _can_fork() else _start_afresh
        run_apart(name, path.resolve(), seconds, folder)
        if (folder / "refusal").exists():
            raise InputError((folder / "refusal").read_text("utf-8"))
        if (folder / "judgement").exists():
            return Judgement.model_validate_json((folder / "judgement").read_bytes())
        stack = (folder / "stack").read_text("utf-8") if (folder / "stack").exists() else ""
    return Judgement.of(_cut_short(stack, pieces, seconds))


def _can_fork() -> bool:
    """Forking saves loading PyTorch again, but is safe only on Linux, with no GPU threads."""
    return sys.platform == "linux" and not torch.accelerator.device_count()


def _fork(name: str, path: Path, seconds: float, folder: Path) -> None:
    context = multiprocessing.get_context("fork")
    process = context.Process(target=_work, args=(name, path, seconds, folder))
    process.start()
    try:
        process.join(seconds + _STARTUP_SECONDS)
    finally:
        process.kill()
        process.join()


def _start_afresh(name: str, path: Path, seconds: float, folder: Path) -> None:
    """Not through `multiprocessing`, which would run the caller's script again."""
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-P", "-c", _ENTRY, name, path, str(seconds), folder],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            timeout=seconds + _STARTUP_SECONDS,
        )


def _work_as_told() -> None:
    name, path, seconds, folder = sys.argv[1:]
    del sys.argv[1:]  # The file may read them.
    _work(name, Path(path), float(seconds), Path(folder))


def _work(name: str, path: Path, seconds: float, folder: Path) -> None:
    torch.set_num_threads(1)  # A forked process has lost the threads of its parent's pool.
    os.environ |= {INSIDE_A_CHECK: "1", "MPLBACKEND": "Agg"}
    os.chdir(path.parent)
    sys.path.insert(0, str(path.parent))
    with (
        (folder / "stack").open("wb") as stack,
        Path(os.devnull).open("w", encoding="utf-8", errors="replace") as nowhere,
    ):
        sys.stdout = sys.stderr = nowhere
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
        # This watchdog needs nothing of the interpreter, so no `except` or C loop holds it off.
        faulthandler.enable(stack)
        faulthandler.dump_traceback_later(seconds, exit=True, file=stack)
        exercise = EXERCISES[name]
        try:
            answer = source.run(exercise, path, source.read(path))
        except InputError as error:
            (folder / "refusal").write_text(str(error), "utf-8")
        else:
            judgement = judge(exercise, answer)
            # The verdict stands even if the time runs out during the timing.
            (folder / "judgement").write_text(judgement.model_dump_json(), "utf-8")
            if judgement.passed:
                judgement.answer_seconds = seconds_for(exercise, answer)
                (folder / "judgement").write_text(judgement.model_dump_json(), "utf-8")
        os._exit(0)  # Threads that the file started are not waited for.


def _cut_short(stack: str, pieces: list[source.Piece], seconds: float) -> Finding:
    # The watchdog writes names in ASCII.
    names = {
        piece.name.encode("ascii", "backslashreplace").decode(): piece.name for piece in pieces
    }
    frames = [(names[file], int(line)) for file, line in _FRAME.findall(stack) if file in names]
    where = blame.at(blame.innermost(frames))
    if stack.startswith("Timeout"):
        return Finding(
            f"The time limit of {seconds:g} s ran out{where}",
            "Look for a loop that never ends. If the file only needs longer, raise --seconds.",
        )
    return Finding(
        f"Python crashed or was ended while it ran the file{where}",
        "Run the file yourself to see why. It may use up the memory, or exit.",
    )
