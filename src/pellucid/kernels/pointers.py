"""Bare pointers, for kernels whose loops are too short to afford an array's bookkeeping.

Nothing checks an index, and whoever calls the kernel keeps the arrays alive.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from pellucid.kernels.compilation import intrinsic
from pellucid.kernels.lanes import LanesType

Pointer = Any


@intrinsic
def start_of(_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def advanced(_context: Any, pointer: Any, _count: Any) -> Any:
    return pointer(pointer, types.intp), lambda _c, builder, _s, args: builder.gep(
        args[0], args[1:]
    )


@intrinsic
def as_vectors(_context: Any, numbers: Any) -> Any:
    """A pointer to aligned numbers, as one to lanes of their precision."""
    vectors = types.CPointer(LanesType(numbers.dtype))

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(vectors))

    return vectors(numbers), generate


@intrinsic
def lane_count(_context: Any, numbers: Any) -> Any:
    """How many of the numbers at a pointer make one vector: a constant, so loops unroll."""
    return types.intp(numbers), lambda *_: cgutils.intp_t(LanesType(numbers.dtype).count)


@intrinsic
def four_columns(_context: Any, numbers: Any, offsets: Any) -> Any:
    """Each lane reads the four numbers at its own offset, and they come back as four vectors."""
    kind = LanesType(numbers.dtype)
    result = types.UniTuple(kind, 4)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def shuffled(x: Any, y: Any, picks: Iterable[int]) -> Any:
            mask = list(picks)
            return builder.shuffle_vector(x, y, ir.VectorType(cgutils.int32_t, len(mask))(mask))

        def joined(lanes: range) -> Any:
            """The four numbers of each of these lanes, end to end."""
            if (half := len(lanes) // 2) > 0:
                return shuffled(joined(lanes[:half]), joined(lanes[half:]), range(8 * half))
            offset = builder.load(builder.gep(args[1], [cgutils.intp_t(lanes[0])]))
            four = ir.VectorType(context.get_value_type(numbers.dtype), 4).as_pointer()
            return builder.load(builder.bitcast(builder.gep(args[0], [offset]), four), align=1)

        def woven(x: Any, y: Any, *picks: int) -> Any:
            """In every four places, the picks from x's four (0 to 3) and y's (4 to 7)."""
            starts = range(0, kind.count, 4)
            return shuffled(x, y, (s + p % 4 + p // 4 * kind.count for s in starts for p in picks))

        a, b, c, d = (joined(range(first, kind.count, 4)) for first in range(4))
        columns = []
        for picks in (0, 4, 1, 5), (2, 6, 3, 7):
            upper, lower = woven(a, b, *picks), woven(c, d, *picks)
            columns += [woven(upper, lower, 0, 1, 4, 5), woven(upper, lower, 2, 3, 6, 7)]
        return context.make_tuple(builder, result, columns)

    return result(numbers, offsets), generate


@intrinsic
def keep_loops_rolled(_context: Any) -> Any:
    """Stop LLVM from unrolling the caller's loops, which only slows those of a dozen rounds."""
    return types.none(), lambda _c, builder, _s, _a: builder.function.attributes.add("optsize")
