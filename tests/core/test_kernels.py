import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numba.core import event

from pellucid.kernels.compilation import EXP2_ERROR, exp2, kernel
from pellucid.kernels.traces.recording import Op, Recorder
from pellucid.kernels.traces.tensors import TensorMachine
from pellucid.kernels.traces.vectors import VectorMachine
from pellucid.verification.fast.rounded import FUNCTION_UNITS, UNIT


# Not cached: Numba would tie the cache to the name that pytest gives this module.
@numba.njit(fastmath={"contract", "reassoc", "nsz", "arcp"})
def powers_of_two(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = exp2(x[i])
    return out


def test_exp2_stays_within_its_stated_error():
    x = np.concatenate([np.linspace(-126, 127, 10**6), np.linspace(-1, 1, 10**6)]).astype("f4")
    assert np.abs(powers_of_two(x) / np.exp2(x.astype("f8")) - 1).max() <= EXP2_ERROR


def test_exp2_is_exact_at_integers_and_saturates():
    x = np.array([-np.inf, -1e30, -127, -126, -1, 0, 10, 127, 128, 1e30, np.inf, np.nan], "f4")
    expected = [0, 0, 0, 2.0**-126, 0.5, 1, 1024, 2.0**127, np.inf, np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(powers_of_two(x), expected)


@pytest.mark.parametrize(
    ("machine", "allowed"),
    [
        (VectorMachine(torch.float32), FUNCTION_UNITS * UNIT),
        (TensorMachine(torch.float32, torch.device("cpu")), FUNCTION_UNITS * UNIT),
        (VectorMachine(torch.float64), 1e-11),
    ],
)
@pytest.mark.parametrize(
    ("op", "exact", "scale"),
    [
        (Op.EXP2, torch.exp2, lambda x, y: y),
        (Op.SIGMOID, torch.sigmoid, lambda x, y: 1),
        (Op.GELU, F.gelu, lambda x, y: x.abs()),
        (Op.SOFTPLUS, lambda x: -F.logsigmoid(-x), lambda x, y: y * (2 + x.abs() / 3)),
    ],
)
def test_a_traces_functions_are_as_close_as_the_bounds_assume(machine, allowed, op, exact, scale):
    lanes, recorder = machine.lanes_for(320, 1), Recorder(machine.sums_alike)
    given, wanted = recorder.lasting(100), recorder.lasting(100)
    rng, shape = np.random.default_rng(0), (100, lanes, 100)
    whole = rng.integers(-(2**24), 2**24, shape, np.int32) >> rng.integers(24, size=shape) | 1
    wanted[:] = (given * 2.0**-18).apply(op)
    trace = recorder.finish(wanted)
    found = machine.run([trace], np.zeros(100, int), whole.astype(np.int32), given, wanted)
    x = torch.from_numpy(whole).double() * 2.0**-18
    assert ((torch.from_numpy(found) - exact(x)).abs() / scale(x, exact(x))).max() <= allowed


def test_a_kernel_runs_where_it_cannot_be_cached():
    def successor(n):
        return n + 1

    successor.__code__ = successor.__code__.replace(co_filename="<nowhere>")
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(successor)
    assert kernel(successor)(1) == 2


def test_a_helper_is_compiled_once_and_only_into_the_kernel_that_calls_it():
    def uncached(function):
        function.__code__ = function.__code__.replace(co_filename="<nowhere>")
        return kernel(function)

    double = uncached(lambda x: 2 * x)
    quadruple = uncached(lambda x: double(double(x)))
    with event.install_recorder("numba:compile") as recorder:
        assert uncached(lambda x: quadruple(x) + double(x) + double(1))(5) == 32
    _, *helpers = (each.data["dispatcher"] for _, each in recorder.buffer if each.is_start)
    assert len(helpers) == 2
    for helper in helpers:
        (compiled,) = helper.overloads.values()
        assert compiled.fndesc.mangled_name + ":" not in compiled.library.get_asm_str()
    assert double(4) == 8


THREADS = """
import numba, numpy as np, torch
from pellucid.kernels.compilation import kernel
from pellucid.kernels.threads import on_threads, parallel_kernel, share, thread_count

@kernel
def sign(thread, threads, names):
    for index in range(*share(len(names), thread, threads)):
        names[index] += 1 + numba.get_thread_id()

@parallel_kernel
def sign_all(threads, names):
    on_threads(threads, sign, (names,))

for wanted in (1, 2, 5):
    torch.set_num_threads(wanted)
    sign_all(thread_count(), names := np.zeros(6, int))
    print(numba.get_num_threads(), torch.get_num_threads(), *sorted(names))
"""


def test_kernels_follow_the_threads_of_pytorch_and_leave_them_alone():
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3", "MKL_DYNAMIC": "false"}
    printed = subprocess.check_output([sys.executable, "-c", THREADS], env=environment, text=True)
    assert printed.splitlines() == ["1 1 1 1 1 1 1 1", "2 2 1 1 1 2 2 2", "3 5 1 1 2 2 3 3"]


MISHAPS = """
import multiprocessing, numpy as np, torch
from pellucid.kernels.compilation import kernel
from pellucid.kernels.threads import on_threads, parallel_kernel, thread_count

@kernel
def allocate(thread, threads, sizes):
    sizes[thread] = len(np.empty(sizes[thread]))

@parallel_kernel
def allocate_all(threads, sizes):
    on_threads(threads, allocate, (sizes,))

def fits(*sizes):
    try:
        allocate_all(thread_count(), np.array(sizes))
    except MemoryError:
        return False
    return True

torch.set_num_threads(2)
print(fits(1, 1), fits(1, 2**58), fits(2**58, 1))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fits, (1, 1)).get(60))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_a_thread_that_fails_is_heard_and_a_forked_child_runs_kernels():
    environment = {**os.environ, "NUMBA_NUM_THREADS": "2", "MKL_DYNAMIC": "false"}
    printed = subprocess.check_output([sys.executable, "-c", MISHAPS], env=environment, text=True)
    assert printed.split() == ["True", "False", "False", "True"]
