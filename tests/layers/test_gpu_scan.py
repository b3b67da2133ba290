"""The Triton scan with no GPU: run by Triton's interpreter, and compiled for an H100.

Each takes a process of its own, as Triton decides on import whether it interprets.
"""

import os
import random
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from layers.test_scan import (
    assert_matches_float64,
    check_continuation,
    check_scan,
    operands,
    output_and_gradients,
)

from pellucid.layers.scan import Operands, operators, reference, selective_scan

triton = pytest.importorskip("triton", "3.6")  # The interpreter of 3.5 fails on a recent NumPy.

from pellucid.layers.scan import gpu  # noqa: E402


def in_a_process(check, **environment):
    """Run a function of this file, with the Triton kernels serving tensors on the CPU."""
    lines = [
        "from layers import test_gpu_scan as tests",
        "tests.operators.SCAN_KERNELS['cpu'] = 'gpu'",
        f"tests.{check.__name__}()",
    ]
    subprocess.run(
        [sys.executable, "-c", "\n".join(lines)],
        cwd=Path(__file__).parents[1],
        env={**os.environ, **environment},
        check=True,
    )


def as_the_mixer_gives(given, dtype=torch.bfloat16):
    """The code, B and C are columns of one tensor, and the matrices are transposed."""
    selection = torch.cat(given[2:5], -1).split([part.shape[-1] for part in given[2:5]], -1)
    parameters = (t.mT.contiguous().mT if t.ndim > 1 else t for t in given[5:])
    return Operands(given.x.to(dtype), given.gate.to(dtype), *selection, *parameters)


def scan(*given):
    return operators.selective_scan(*given, None)[0]


def interpret():
    # Memory that a kernel reads before any has written it will spoil the result.
    gpu._floats = lambda like, *shape: torch.full(shape, torch.nan)
    check_scan(operands(1, 67, 3, 2))  # Two segments, of chunks of the real size.

    # The interpreter is slow, so the rest cut short sequences into many short chunks.
    gpu.CHUNK = operators.CHUNK = 2
    assert gpu.Plan.of(1, 17, 3, 2).segments == 3
    check_scan(operands(2, 1, 5, 1))
    check_scan(operands(2, 9, 35, 3), initial=torch.randn(2, 3, 35))
    check_continuation(operands(2, 12, 4, 2), cut=5)
    check_random_shapes(count=4)
    for step in (-20.0, 1e4):  # Next to no decay, and total forgetting.
        given = operands(1, 9, 8, 4, step=step)
        check_scan(given._replace(D=given.D * 0), tolerance=1e-4)

    given = as_the_mixer_gives(operands(1, 9, 8, 4))
    check_scan(given, tolerance=2e-2)
    plain = output_and_gradients(scan, given)
    with torch.autocast("cpu", torch.bfloat16):
        assert all(map(torch.equal, output_and_gradients(scan, given), plain))

    given = as_the_mixer_gives(operands(1, 2, 8, 4))
    arguments = (*operators.selective_scan(*given, None), *given, None)
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(operators.selective_scan_backward, arguments, test_utils=checks)


def check_random_shapes(count):
    rng = random.Random(0)
    for _ in range(count):
        length, channels, states = rng.randint(5, 19), rng.randint(2, 32), rng.randint(1, 17)
        given = operands(1, length, channels, states, step=rng.uniform(-8, 2))
        initial = rng.choice([None, torch.randn(1, states, channels)])
        check_scan(as_the_mixer_gives(given, torch.float32), initial=initial)


def test_the_kernels_match_float64_under_the_interpreter():
    in_a_process(interpret, TRITON_INTERPRET="1")


def compile_for_an_h100():
    """Each launch compiles as it would there, for the same arguments, and then does not run."""
    h100 = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: h100,
    )
    triton.runtime.driver.set_active(driver)
    run, compiled = triton.JITFunction.run, []

    def only_compile(kernel, *arguments, warmup, **options):
        compiled.append(run(kernel, *arguments, warmup=True, **options))

    triton.JITFunction.run = only_compile
    output_and_gradients(scan, as_the_mixer_gives(operands(1, 200, 64, 16)))
    # Triton makes a constant of each number that is 1.
    initial = torch.zeros(1, 1, 1)
    output_and_gradients(lambda *x: operators.selective_scan(*x, initial)[0], operands(1, 1, 1, 1))
    assert len(compiled) == 4 + 2
    for kernel in compiled:
        path = Path(os.environ["TRITON_CACHE_DIR"]) / "kernel.cubin"
        path.write_bytes(kernel.asm["cubin"])
        line = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        usage = subprocess.run(line, capture_output=True, text=True, check=True).stdout
        assert re.search(r"\bSTACK:0\b", usage), f"{kernel.name} spills registers: {usage}"


def test_the_kernels_compile_for_an_h100_and_keep_to_registers(tmp_path):
    in_a_process(compile_for_an_h100, TRITON_CACHE_DIR=str(tmp_path))


def test_only_long_sequences_that_would_not_fill_a_gpu_are_cut():
    for sizes in ((256, 59, 576, 16), (64, 59, 288, 4), (1, 64, 8, 4), (512, 1024, 576, 16)):
        assert gpu.Plan.of(*sizes).segments == 1
    for sizes in ((8, 1024, 576, 16), (8, 2048, 1536, 16), (1, 8192, 1536, 16)):
        plan = gpu.Plan.of(*sizes)
        assert 2000 < plan.batch * plan.blocks * plan.segments <= 4096


def test_segments_cover_any_sequence_and_none_is_empty():
    rng = random.Random(0)
    for _ in range(1000):
        batch, length, channels = (int(10 ** rng.uniform(0, top)) for top in (3, 6, 4))
        plan = gpu.Plan.of(batch, length, channels, 16)
        assert (plan.segments - 1) * plan.span < length <= plan.segments * plan.span
        assert plan.span % gpu.CHUNK == 0 and plan.segments**2 <= length


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("sizes", [(3, 59, 72, 16), (2, 1001, 64, 16), (1, 300, 40, 40)])
def test_the_kernels_match_float64_on_a_gpu(sizes):
    def on_gpu(*given):
        moved = Operands(*(tensor.cuda() for tensor in given))
        return selective_scan(as_the_mixer_gives(moved, torch.float32))[0].cpu()

    given = operands(*sizes)
    assert_matches_float64(
        on_gpu, lambda *x: reference.selective_scan(Operands(*x))[0], given, tolerance=1e-4
    )
    first, second = (output_and_gradients(on_gpu, given) for _ in range(2))
    assert all(map(torch.equal, first, second))
