"""Running jobs side by side through `concurrent.futures`: on this machine, or on a Dask cluster.

Either executor has threads, and each thread hands its jobs to a worker process of its own. So jobs
never share PyTorch's generator or threads, and one that crashes takes no other with it.
"""

import os
import pickle
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pellucid.core.errors import InputError, missing_extra
from pellucid.core.progress import say
from pellucid.parallel.worker import Worker

MAX_WORKERS = 1024
_SECONDS_TO_CONNECT = 10

Key = TypeVar("Key")
Value = TypeVar("Value")
Jobs = Mapping[Key, tuple[Any, ...]]
Outcomes = Generator[tuple[Key, Value | Exception], None, None]


@dataclass(frozen=True)
class Pool:
    """Where jobs go: to local processes, by default one for each core, or to a Dask scheduler."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(f"--workers must be from 1 to {MAX_WORKERS:,}, not {self.workers}")
        if self.workers and self.scheduler:
            raise InputError("a --scheduler brings its own workers; leave out --workers")

    @property
    def asked_for(self) -> bool:
        """Whether the user wants more than one process, and has not just left it to the default."""
        return bool(self.scheduler) or (self.workers or 1) > 1

    def at_most(self, workers: int) -> "Pool":
        """Fewer local processes, each with more of the cores."""
        return self if self.scheduler else Pool(min(self.workers or cores(), workers))

    def run(self, function: Callable[..., Value], jobs: Jobs[Key]) -> Outcomes[Key, Value]:
        """Call `function` on each job's arguments, and yield each result or error as it comes.

        Closing the generator interrupts the jobs that are running and drops the rest.
        """
        if not jobs:
            return
        owner, threads = uuid.uuid4().hex, None
        if self.scheduler:
            opened = _dask(self.scheduler, owner)
        else:
            workers = self.workers or cores()
            opened, threads = _local(workers, owner), max(1, cores() // workers)
        with opened as executor:
            keys = {
                executor.submit(_in_worker, owner, threads, pickle.dumps((function, job))): key
                for key, job in jobs.items()
            }
            for future in as_completed(keys):
                yield keys.pop(future), _outcome(future)


def run_here(function: Callable[..., Value], jobs: Jobs[Key]) -> Outcomes[Key, Value]:
    """As `Pool.run`, but one by one in this process, for jobs that cannot be sent to another."""
    for key, job in jobs.items():
        try:
            outcome: Value | Exception = function(*job)
        except Exception as error:
            outcome = error
        yield key, outcome


def cores() -> int:
    """How many cores there are to share out. `OMP_NUM_THREADS` lowers it."""
    import torch  # A Dask worker imports this module, and has no use for PyTorch itself.

    return torch.get_num_threads()


def _outcome(future: Future[bytes]) -> Any:
    try:
        return pickle.loads(future.result())
    except CancelledError:
        return ConnectionError("the scheduler was lost; run the command again to go on")
    except Exception as error:  # The job could not answer: its worker was killed, for example.
        return ChildProcessError(str(error))


@contextmanager
def _local(workers: int, owner: str) -> Iterator[Executor]:
    with ThreadPoolExecutor(workers) as executor:
        try:
            yield executor
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            _dismiss(owner)


@contextmanager
def _dask(address: str, owner: str) -> Iterator[Executor]:
    try:
        from distributed import Client, Security
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    if address.startswith("tls://") and not getattr(Security(), "tls_ca_file", None):
        raise InputError(f"{address} needs keys; set the DASK_DISTRIBUTED__COMM__TLS variables")
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"no Dask scheduler answers at {address}; give the address that `dask scheduler` "
            "printed, such as tcp://127.0.0.1:8786"
        ) from None
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        executor = client.get_executor(pure=False)
        try:
            yield executor
        finally:
            if client.status == "running":
                with suppress(OSError):  # A cluster that is gone has nothing left to stop.
                    executor.shutdown(wait=False)
                    client.run(_dismiss, owner, on_error="ignore")


# What follows runs where the executor's threads are: here, or in each Dask worker.

_lock = threading.Lock()
_workers: dict[int, tuple[str, Worker]] = {}
"""Each thread's process, with the call of `Pool.run` that owns it."""
_dismissed: set[str] = set()


def _in_worker(owner: str, threads: int | None, call: bytes) -> bytes:
    thread = threading.get_ident()
    with _lock:
        if owner in _dismissed:
            raise CancelledError
        previous, worker = _workers.get(thread, (None, None))
        if not (worker and worker.alive and previous == owner):
            if worker:
                worker.stop()
            worker = Worker(threads or int(os.environ.get("OMP_NUM_THREADS") or 1))
            _workers[thread] = owner, worker
    return worker.answer(call)


def _dismiss(owner: str) -> None:
    with _lock:
        _dismissed.add(owner)
        threads = [thread for thread, (its_owner, _) in _workers.items() if its_owner == owner]
        workers = [_workers.pop(thread)[1] for thread in threads]
    with ThreadPoolExecutor(len(workers) or 1) as together:
        together.map(Worker.stop, workers)
