import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from pellucid.kernels.compilation import EXP2_ERROR, exp2, kernel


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


def test_a_kernel_runs_where_it_cannot_be_cached():
    def successor(n):
        return n + 1

    successor.__code__ = successor.__code__.replace(co_filename="<nowhere>")
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(successor)
    assert kernel(successor)(1) == 2


THREADS = """
import numba, torch
from pellucid.kernels.compilation import parallel_kernel

@parallel_kernel
def threads():
    return numba.get_num_threads()

for wanted in (1, 2, 5):
    torch.set_num_threads(wanted)
    print(threads(), torch.get_num_threads())
"""


def test_kernels_follow_the_threads_of_pytorch_and_leave_them_alone():
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3", "MKL_DYNAMIC": "false"}
    printed = subprocess.check_output([sys.executable, "-c", THREADS], env=environment, text=True)
    assert printed.splitlines() == ["1 1", "2 2", "3 5"]
