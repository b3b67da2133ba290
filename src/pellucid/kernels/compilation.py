"""What every Numba kernel shares: compilation, and an exponential that vectorises.

Importing Numba takes a few tenths of a second, so import a module of kernels where it is
first needed.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.extending import overload
from numpy.polynomial import Chebyshev, Polynomial

from pellucid.kernels.linking import HelperCompiler, KernelCompiler

Kernel = Callable[..., Any]

intrinsic: Any = numba.extending.intrinsic
"""Numba's decorator for a function that emits LLVM. Its own annotation miscounts the arguments."""

LOG2_E = 1.4426950408889634

EXP2_ERROR = 2.5e-7
"""The largest relative error of `exp2`, for arguments from -126 to 127."""

# 2**f = 1 + c1 f + ... + c5 f**5, minimax on [-1/2, 1/2]. Highest power first.
_EXP2_COEFFICIENTS = (0.00132647273, 0.00967151277, 0.0555073374, 0.240222421, 0.693146978, 1.0)
_EXP2_SERIES = Chebyshev.interpolate(lambda f: 2**f, 8, (-0.5, 0.5)).convert(kind=Polynomial)
_EXP2_DOUBLE_COEFFICIENTS = tuple(_EXP2_SERIES.coef[::-1].tolist())  # Out by at most 2e-12.

# Numba gives its fast-math flags only to instructions that have none, so this flag keeps the
# rounding in `exp2` from being simplified away.
_EXACT = {"flags": ("contract",)}

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # Checking for division by zero would stop vectorisation.
    "no_cfunc_wrapper": True,  # An entry point for C would be compiled and never called.
}
AS_HELPER: Any = {**_OPTIONS, "pipeline_class": HelperCompiler}
"""Numba's options for a function that is compiled as part of the kernels that call it."""


def kernel(function: Kernel | None = None, *, inline: bool = False) -> Any:
    """Compile a function once per machine. Python and other kernels can both call it.

    `inline` is for small helpers in an inner loop.

    Numba's cache notices a change to the kernel's own file only. After editing a helper in
    another file, delete the `__pycache__` folder beside the kernel.
    """
    if function is None:
        return functools.partial(kernel, inline=inline)
    compiled = compile_once(function)

    def from_python(*args: Any, **kwargs: Any) -> Any:
        return compiled(*args, **kwargs)

    # Kernels get a version of their own, which is far quicker to compile.
    from_kernels = overload(from_python, {**AS_HELPER, "forceinline": inline}, strict=False)
    from_kernels(lambda *args, **kwargs: function)
    return functools.update_wrapper(from_python, function)


def compile_once(function: Kernel, **options: Any) -> Any:
    """Numba's `njit`, with the result kept on disk and the interpreter's lock released."""
    compiled = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS, **options)(
        function
    )
    # Numba caches beside the source or, failing that, in the user's cache folder. It raises
    # if it can write to neither, and then each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


@intrinsic
def exp2(_context: Any, x: Any) -> Any:
    """`2**x` in float32, for use inside kernels. Unlike `math.exp`, it lets a loop vectorise.

    The relative error is at most `EXP2_ERROR`, and integer powers are exact. The result is 0
    below -126.5 and infinite from 127.5. NaN stays NaN. For `e**x`, pass `x * float32(LOG2_E)`.
    """
    return numba.float32(numba.float32), lambda _c, builder, _s, args: emit_exp2(builder, args[0])


def emit_exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The instructions of `exp2`, for one float32 or a vector of either precision."""
    bits, fraction_bits, bias = (64, 52, 1023) if is_double(x) else (32, 23, 127)
    coefficients = _EXP2_DOUBLE_COEFFICIENTS if is_double(x) else _EXP2_COEFFICIENTS
    integer = ir.IntType(bits)
    if isinstance(x.type, ir.VectorType):
        integer = ir.VectorType(integer, x.type.count)

    for comparison, bound in (("<", x.type(-float(bias))), (">", x.type(bias + 1.0))):
        x = builder.select(builder.fcmp_ordered(comparison, x, bound), bound, x)
    # Adding this rounds a number to an integer, and leaves that integer's biased exponent in the
    # lowest bits.
    rounder = x.type(1.5 * 2**fraction_bits + bias)
    rounded = builder.fadd(x, rounder, **_EXACT)
    fraction = builder.fsub(x, builder.fsub(rounded, rounder, **_EXACT), **_EXACT)
    exponent = builder.shl(builder.bitcast(rounded, integer), integer(fraction_bits))
    series = emit_polynomial(builder, fraction, coefficients)
    return builder.fmul(series, builder.bitcast(exponent, x.type), **_EXACT)


def emit_polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """The highest power's coefficient comes first."""

    def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return builder.fadd(builder.fmul(a, b, **_EXACT), c, **_EXACT)

    # Estrin's scheme joins terms in pairs, so that few operations wait for one another.
    constant, *terms = (x.type(coefficient) for coefficient in reversed(coefficients))
    power = x
    while len(terms) > 1:
        pairs = [terms[i : i + 2] for i in range(0, len(terms), 2)]
        terms = [multiply_add(pair[1], power, pair[0]) if pair[1:] else pair[0] for pair in pairs]
        power = builder.fmul(power, power, **_EXACT)
    return multiply_add(terms[0], x, constant)


def is_double(x: ir.Value) -> bool:
    return getattr(x.type, "element", x.type) == ir.DoubleType()
