"""A Python process that answers pickled calls, one at a time, and the handle that owns it.

`multiprocessing` would run the user's script again in each worker, and its pool fails every job
when one worker is killed. This process imports only what a call needs, and dies alone.
"""

import _thread
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from typing import IO

from pellucid.core.allocator import keep_freed_memory
from pellucid.core.errors import InputError

_SECONDS_TO_STOP = 60


class Worker:
    def __init__(self, threads: int) -> None:
        limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
        path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | limits | path,
            process_group=0,  # Ctrl-C is for the owner, which passes it on once, through `stop`.
        )
        assert self.process.stdin and self.process.stdout
        self.calls, self.answers = self.process.stdin, self.process.stdout

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def answer(self, call: bytes) -> bytes:
        """From a pickled `(function, arguments)` to its pickled result, or the error it raised."""
        try:
            _send(call, self.calls)
            return pickle.load(self.answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            raise ChildProcessError(
                f"a worker process ended with status {self.process.returncode}; run the command "
                "again to go on, with fewer --workers if memory ran out"
            ) from None

    def stop(self) -> None:
        """Interrupt any call, as Ctrl-C would, and wait for it to save its work."""
        with contextlib.suppress(OSError):
            self.calls.close()
        try:
            self.process.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.answers.close()


def _send(message: bytes, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve() -> None:
    keep_freed_memory()
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever a call reads or prints must stay out of the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # On Windows a Ctrl-C comes here too. If the owner's request were the same signal, it would
    # count as a second one, which interrupts without saving.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the owner ends, so no worker is left running."""
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                calls.put(pickle.load(incoming))
        _thread.interrupt_main(signal.SIGTERM)
        calls.put(b"")

    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError), outgoing:
        threading.Thread(target=listen, daemon=True).start()
        while call := calls.get():
            _send(_outcome(call), outgoing)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _outcome(call: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(call)
        return pickle.dumps(function(*arguments))
    except (InputError, OSError) as error:
        return pickle.dumps(error)
    except Exception as error:  # Its class may be one that only this process can import.
        plain = RuntimeError(f"{type(error).__name__}: {error}")
        plain.add_note(traceback.format_exc())
        return pickle.dumps(plain)


if __name__ == "__main__":
    _serve()
