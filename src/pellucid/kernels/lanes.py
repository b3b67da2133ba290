"""A Numba type for 16 float32 numbers that are computed on together.

LLVM maps it to whatever the processor has: one AVX-512 register, two of AVX2 or four of NEON.
Kernels write `+ - * /` as for plain numbers, and a plain number stands for 16 copies of itself.
"""

import operator
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import (
    lower_cast,
    models,
    overload,
    register_jitable,
    register_model,
)
from numba.np.arrayobj import populate_array

from pellucid.kernels.compilation import LOG2_E, emit_exp2, intrinsic, kernel

LANES = 16
_BYTES = 4 * LANES
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)
_UNALIGNED = cgutils.int32_t(1)

inline = register_jitable(forceinline=True, error_model="numpy", no_cfunc_wrapper=True)
"""Marks a function that is compiled into the kernels that call it. Python cannot hold lanes."""


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _broadcast(builder: Any, scalar: ir.Value) -> ir.Value:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, _WORDS(0))


@lower_cast(types.Number, lanes)
def _from_number(context: Any, builder: Any, source: Any, _target: Any, value: Any) -> ir.Value:
    return _broadcast(builder, context.cast(builder, value, source, types.float32))


def _call(builder: Any, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _operation(emit: Any, result: Any = lanes) -> Any:
    """Make a function for kernels from `emit(builder, *operands)`. Numbers become lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        typed = zip(cgutils.unpack_tuple(builder, args[0]), signature.args[0], strict=True)
        return emit(builder, *(context.cast(builder, arg, kind, lanes) for arg, kind in typed))

    return intrinsic(lambda _context, *args: (result(types.StarArgTuple(args)), generate))


def _overload(instruction: str, *operators: Any) -> None:
    apply = _operation(lambda b, x, y: getattr(b, instruction)(x, y, flags=("contract",)))
    for function in operators:
        overload(function)(lambda x, y: (lambda x, y: apply(x, y)) if lanes in (x, y) else None)


_overload("fadd", operator.add, operator.iadd)
_overload("fsub", operator.sub, operator.isub)
_overload("fmul", operator.mul, operator.imul)
_overload("fdiv", operator.truediv)

splat = _operation(lambda _, x: x)
exp2 = _operation(emit_exp2)
maximum = _operation(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
absolute = _operation(lambda b, x: _call(b, f"llvm.fabs.v{LANES}f32", _FLOATS, x))
square_root = _operation(lambda b, x: _call(b, f"llvm.sqrt.v{LANES}f32", _FLOATS, x))
multiply_add = _operation(lambda b, *xyz: _call(b, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *xyz))


def _emit_total(builder: Any, x: ir.Value) -> ir.Value:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    call = _call(builder, name, _FLOATS.element, _FLOATS.element(-0.0), x)
    call.fastmath.add("reassoc")
    return call


total = _operation(_emit_total, types.float32)


def arrays(*tensors: torch.Tensor) -> list[Any]:
    """Views for a kernel to `load` from. NumPy has no bfloat16, so uint16 stands for it.

    Tensors that need gradients can be viewed only while gradients are off.
    """
    return [(t.view(torch.uint16) if t.dtype == torch.bfloat16 else t).numpy() for t in tensors]


def _window(context: Any, builder: Any, row_type: Any, row: Any, start: Any) -> tuple[Any, ...]:
    """The address of `row[start]`, whether the row fills every lane, and which lanes it fills."""
    array = context.make_array(row_type)(context, builder, row)
    stored = _HALF_WORDS if row_type.dtype == types.uint16 else _FLOATS
    address = builder.bitcast(builder.gep(array.data, [start]), stored.as_pointer())
    left = builder.trunc(builder.sub(builder.extract_value(array.shape, 0), start), _WORDS.element)
    filled = builder.icmp_signed("<", _WORDS(list(range(LANES))), _broadcast(builder, left))
    return address, builder.icmp_signed(">=", left, left.type(LANES)), filled


def _masked(builder: Any, action: str, stored: ir.Type, *args: ir.Value) -> ir.Value:
    """A load or store of some lanes. NEON has none, so whole vectors take a branch around it."""
    name = f"llvm.masked.{action}.v{LANES}{stored.element.intrinsic_name}.p0"
    return _call(builder, name, stored if action == "load" else ir.VoidType(), *args)


@intrinsic
def load(_context: Any, row: Any, start: Any) -> Any:
    """`row[start : start + LANES]`, with zeros past the end. The row must be contiguous."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> ir.Value:
        address, whole, filled = _window(context, builder, row, *args)
        stored = address.type.pointee
        result = cgutils.alloca_once(builder, stored)
        with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(builder.load(address, align=1), result)
            with some_lanes:
                some = _masked(builder, "load", stored, address, _UNALIGNED, filled, stored(None))
                builder.store(some, result)
        if stored == _FLOATS:
            return builder.load(result)
        upper_half = builder.shl(builder.zext(builder.load(result), _WORDS), _WORDS(16))
        return builder.bitcast(upper_half, _FLOATS)

    return lanes(row, types.intp), generate


@intrinsic
def store(_context: Any, row: Any, start: Any, value: Any) -> Any:
    """The reverse of `load`. Lanes past the row's end are dropped."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address, whole, filled = _window(context, builder, row, *args[:2])
        numbers = args[2] if address.type.pointee == _FLOATS else _to_bfloat16(builder, args[2])
        with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(numbers, address, align=1)
            with some_lanes:
                _masked(builder, "store", numbers.type, numbers, address, _UNALIGNED, filled)

    return types.none(row, types.intp, lanes), generate


def _to_bfloat16(builder: Any, x: ir.Value) -> ir.Value:
    rounded = builder.add(builder.bitcast(x, _WORDS), _WORDS(0x8000))
    return builder.trunc(builder.lshr(rounded, _WORDS(16)), _HALF_WORDS)


@intrinsic
def prefetch(_context: Any, row: Any, start: Any) -> Any:
    """Start fetching `row[start]` into the second-level cache. Any address is safe."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = builder.bitcast(_window(context, builder, row, *args)[0], cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(cgutils.int32_t, (0, 2, 1)))

    return types.none(row, types.intp), generate


_TABLE = types.Array(lanes, 2, "C")


def _table(context: Any, builder: Any, data: Any, shape: Any, owner: Any = None) -> ir.Value:
    table, size = context.make_array(_TABLE)(context, builder), cgutils.intp_t(_BYTES)
    data = builder.bitcast(data, _FLOATS.as_pointer())
    populate_array(table, data, shape, [builder.mul(shape[1], size), size], size, owner)
    return table._getvalue()


@intrinsic
def as_lanes(_context: Any, numbers: Any, _rows: Any, _columns: Any) -> Any:
    """View an aligned float32 array as a table of lanes."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> ir.Value:
        source = context.make_array(numbers)(context, builder, args[0])
        context.nrt.incref(builder, numbers, args[0])
        return _table(context, builder, source.data, args[1:], source.meminfo)

    return _TABLE(numbers, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def registers(_context: Any, rows: Any, columns: Any) -> Any:
    """An unfilled table of constant size, which LLVM keeps in registers. Never return it."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> ir.Value:
        data = cgutils.alloca_once(builder, _FLOATS, rows.literal_value * columns.literal_value)
        return _table(context, builder, data, args)

    return _TABLE(rows, columns), generate


@kernel
def aligned(size: int) -> Any:
    """Float32 zeros that start on a cache line."""
    numbers = np.zeros(size + LANES, np.float32)
    misalignment = -numba.intp(numbers.ctypes.data) % _BYTES // 4
    return numbers[misalignment : misalignment + size]


@inline
def scratch(rows: int, columns: int) -> Any:
    """A table of lanes, all zero."""
    return as_lanes(aligned(rows * columns * LANES), rows, columns)


@inline
def accumulate(row: Any, start: int, value: Any) -> None:
    """`row[start : start + LANES] += value`."""
    store(row, start, load(row, start) + value)


@inline
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp2(x * -LOG2_E))


@inline
def silu_and_slope(x: Any) -> tuple[Any, Any]:
    """`x * sigmoid(x)` and its derivative."""
    opening = sigmoid(x)
    silu = x * opening
    return silu, opening + silu * (1 - opening)


@inline
def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, with a small relative error even where it is nearly zero."""
    tail = exp2(absolute(x) * -LOG2_E)
    # log(1 + tail) = 2 atanh(s), whose series converges quickly because s <= 1/3.
    s = tail / (2 + tail)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return maximum(x, 0) + s * series
