"""Kernels that run on several threads.

Numba takes seconds to compile a `prange`, since it goes over all that the loop calls three more
times. So there is just one, which knows its work only by an address.
"""

import contextlib
import functools
import os
import sys
import threading
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils, types

from pellucid.kernels.compilation import Kernel, compile_once, intrinsic, kernel

# On Linux, Numba's OpenMP loops run on the threads that PyTorch already keeps spinning. On macOS
# they would load a second OpenMP, which can crash beside PyTorch's.
_POOLS = {"linux": ["omp", "tbb", "workqueue"], "darwin": ["workqueue", "tbb", "omp"]}
if sys.platform in _POOLS and "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = _POOLS[sys.platform]  # type: ignore[attr-defined]

_PROCESS = os.getpid()
_this_thread = threading.local()
_one_launch = threading.Lock()

# A job is a function of the address of its arguments, and of its thread's number.
_JOB_TAKES = (types.intp, types.intp)


def parallel_kernel(function: Kernel) -> Any:
    """Like `kernel`, for one that calls `on_threads`. Only Python can call the result."""
    compiled = compile_once(function)

    @functools.wraps(function)
    def launch(*args: Any) -> Any:
        _follow_pytorch()
        # Numba's own pool aborts Python if two threads use it at once.
        with _one_launch if numba.threading_layer() == "workqueue" else contextlib.nullcontext():
            return compiled(*args)

    return launch


def thread_count() -> int:
    """How many threads a parallel kernel runs on: PyTorch's setting, within Numba's pool."""
    if os.getpid() != _PROCESS:  # After a fork, OpenMP would end the child on its first use.
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def _follow_pytorch() -> None:
    """Give Numba PyTorch's thread count, if that has changed since this thread last did."""
    if getattr(_this_thread, "followed", None) != (wanted := torch.get_num_threads()):
        numba.set_num_threads(thread_count())
        # Starting Numba's pool overwrites the OpenMP setting that PyTorch reads.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
        _this_thread.followed = wanted


@kernel(inline=True)
def share(count: int, thread: int, threads: int) -> tuple[int, int]:
    """Where one thread's part of `range(count)` starts and stops."""
    return count * thread // threads, count * (thread + 1) // threads


@intrinsic
def on_threads(typing: Any, threads: Any, work: Any, arguments: Any) -> Any:
    """Call the kernel `work(thread, threads, *arguments)` for each thread at once, and wait."""
    working = work.get_call_type(typing, (types.intp, types.intp, *arguments), {})
    spread = typing.resolve_value_type(_spread)
    spreading = spread.get_call_type(typing, (types.intp,) * 3, {})

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        count, _, given = args
        shared = cgutils.pack_struct(builder, [cgutils.intp_t(0), count, given])
        packed = cgutils.alloca_once_value(builder, shared)

        # The job unpacks them again, and calls `work`.
        job = ir.Function(builder.module, _job_type(context), builder.module.get_unique_name("job"))
        job.linkage = "internal"
        inside = ir.IRBuilder(job.append_basic_block())
        address, thread = context.call_conv.get_arguments(job)
        found = inside.load(inside.inttoptr(address, packed.type))
        borrowed = _borrowed(context, inside, arguments, inside.extract_value(found, 2))
        passed = [thread, inside.extract_value(found, 1), *cgutils.unpack_tuple(inside, borrowed)]
        context.get_function(work, working)(inside, passed)
        context.call_conv.return_native_none(inside)

        addresses = [builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (job, packed)]
        context.get_function(spread, spreading)(builder, [count, *addresses])
        failed = builder.extract_value(builder.load(packed), 0)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failed)):
            # Kernels check no index and no divisor, so only an allocation can fail.
            context.call_conv.return_user_exc(builder, MemoryError, ())

    return types.none(types.intp, work, arguments), generate


def _borrowed(context: Any, builder: Any, kind: Any, value: ir.Value) -> ir.Value:
    """The value with no owners for its arrays, or threads would vie to count references to them."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        kinds: Any = kind  # Numba's annotations do not say that it can be looped over.
        parts = zip(kinds, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *p) for p in parts])
    return value


def _job_type(context: Any) -> ir.FunctionType:
    return context.call_conv.get_function_type(types.none, _JOB_TAKES)


@intrinsic
def _run(_typing: Any, _job: Any, _arguments: Any, _thread: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        job = builder.inttoptr(args[0], _job_type(context).as_pointer())
        status, _ = context.call_conv.call_function(builder, job, types.none, _JOB_TAKES, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            # An exception cannot leave a thread, so the first word of the arguments tells of it.
            builder.store(cgutils.intp_t(1), builder.inttoptr(args[1], cgutils.intp_t.as_pointer()))

    return types.none(types.intp, *_JOB_TAKES), generate


@functools.partial(compile_once, parallel=True)
def _spread(threads: int, job: int, arguments: int) -> None:
    if threads == 1:
        _run(job, arguments, 0)
    else:
        for thread in numba.prange(threads):
            _run(job, arguments, thread)
