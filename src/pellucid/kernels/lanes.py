"""A Numba type for 16 float32 numbers that are computed on together.

LLVM maps it to whatever the processor has: one AVX-512 register, two of AVX2 or four of NEON.
Kernels write `+ - * /` as for plain numbers, and a plain number stands for 16 copies of itself.
Its twin for float64 holds 8 numbers, and has the same arithmetic.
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

from pellucid.kernels.compilation import AS_HELPER, emit_exp2, intrinsic, kernel

LANES = 16
_BYTES = 4 * LANES
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)
_UNALIGNED = cgutils.int32_t(1)

inline = register_jitable(forceinline=True, **AS_HELPER)
"""Marks a function that is compiled into the kernels that call it. Python cannot hold lanes."""


class LanesType(types.Type):
    def __init__(self, number: Any) -> None:
        self.number = number
        self.count = 8 * _BYTES // number.bitwidth
        super().__init__(name=f"Lanes({number})")


lanes = LanesType(types.float32)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        number = manager.lookup(kind.number).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.count))


def _broadcast(builder: Any, scalar: ir.Value, count: int = LANES) -> ir.Value:
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, count)(0))


@lower_cast(types.Number, LanesType)
def _from_number(context: Any, builder: Any, source: Any, target: Any, value: Any) -> ir.Value:
    return _broadcast(builder, context.cast(builder, value, source, target.number), target.count)


def _call(builder: Any, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _builtin(name: str) -> Any:
    """What emits one of LLVM's own functions, which are named for the type of their operands."""

    def emit(builder: Any, *args: ir.Value) -> ir.Value:
        kind = args[0].type
        return _call(
            builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *args
        )

    return emit


def _among(*kinds: Any) -> LanesType | None:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def operation(emit: Any, result: Any = None) -> Any:
    """Make a function for kernels from `emit(builder, *operands)`. Numbers become lanes."""

    def typed(_context: Any, *kinds: Any) -> Any:
        common = _among(*kinds) or lanes

        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> ir.Value:
            given = zip(cgutils.unpack_tuple(builder, args[0]), kinds, strict=True)
            return emit(builder, *(context.cast(builder, x, kind, common) for x, kind in given))

        return (result or common)(types.StarArgTuple(kinds)), generate

    return intrinsic(typed)


def _overload(instruction: str, *operators: Any) -> None:
    apply = operation(lambda b, x, y: getattr(b, instruction)(x, y, flags=("contract",)))
    for function in operators:
        register = overload(function, AS_HELPER)
        register(lambda x, y: (lambda x, y: apply(x, y)) if _among(x, y) else None)


_overload("fadd", operator.add, operator.iadd)
_overload("fsub", operator.sub, operator.isub)
_overload("fmul", operator.mul, operator.imul)
_overload("fdiv", operator.truediv)

splat = operation(lambda _, x: x)
exp2 = operation(emit_exp2)
maximum = operation(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
minimum = operation(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), y, x))
maximum_or_nan = operation(
    lambda b, x, y: b.select(b.or_(b.fcmp_ordered("<", x, y), b.fcmp_unordered("uno", y, y)), y, x)
)
"""`maximum` and `minimum` pass on only their first operand's NaN, and this passes on either's."""
absolute = operation(_builtin("fabs"))
square_root = operation(_builtin("sqrt"))
multiply_add = operation(_builtin("fmuladd"))
is_greater = operation(lambda b, x, y: b.uitofp(b.fcmp_ordered(">", x, y), x.type))
is_equal = operation(lambda b, x, y: b.uitofp(b.fcmp_ordered("==", x, y), x.type))
like = operation(lambda _, _example, number: number)
"""`like(example, number)` is `splat(number)` in the precision of `example`."""


def _emit_is_uniform(builder: Any, x: ir.Value) -> ir.Value:
    first = _broadcast(builder, builder.extract_element(x, cgutils.int32_t(0)), x.type.count)
    equal = builder.fcmp_ordered("==", x, first)
    return _call(builder, f"llvm.vector.reduce.and.v{x.type.count}i1", cgutils.bool_t, equal)


is_uniform = operation(_emit_is_uniform, types.boolean)
"""Whether all lanes hold the same number."""


def _emit_total(builder: Any, x: ir.Value) -> ir.Value:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    call = _call(builder, name, _FLOATS.element, _FLOATS.element(-0.0), x)
    call.fastmath.add("reassoc")
    return call


total = operation(_emit_total, types.float32)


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
