"""The machine that runs traces in the Numba kernel: it encodes their steps as instructions."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pellucid.kernels.traces.instruction import OPERANDS, OUTER_PRODUCT, WORDS
from pellucid.kernels.traces.interpreter import interpret
from pellucid.kernels.traces.recording import Op, Step, Trace, Value

_CELL_BYTES = 64

Axis = tuple[int, tuple[int, ...]]
"""A loop: its length, and the stride along it of the result and of each operand."""


class VectorMachine:
    """A cell is one vector of lanes: 16 of them in float32, and 8 in float64."""

    sums_alike = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.lanes = _CELL_BYTES // dtype.itemsize
        self._lock = threading.Lock()
        self._code: dict[Trace, NDArray[np.int64]] = {}
        self._offsets: dict[Tensor, int] = {}
        self._tables = torch.empty(0, dtype=dtype)
        """Every table so far, one after another."""
        self._spare_cells = 0

    def lanes_for(self, inputs: int, cells: int) -> int:
        return self.lanes

    def run(
        self, traces: Sequence[Trace], order: NDArray, inputs: NDArray, given: Value, wanted: Value
    ) -> NDArray[Any]:
        """See `Machine`."""
        with self._lock:
            code = [self._encoded(trace) for trace in traces]
            tables = self._tables.numpy()
        ends = np.cumsum([0, *map(len, code)])
        latest = max(traces, key=lambda trace: trace.lasting_cells)
        origin = latest.lasting_cells
        # Memory from PyTorch is aligned for vector loads; NumPy's need not be.
        cells = origin + max(trace.cells for trace in traces)
        memory = torch.empty(cells, self.lanes, dtype=self.dtype).numpy()
        memory[:origin] = 0
        for value, numbers in latest.constants:
            memory[origin + value.start :][: numbers.numel()] = numbers.numpy().reshape(-1, 1)
        results = np.empty((wanted.view.numel(), *inputs.shape[1:]), memory.dtype)
        spare = torch.empty(self._spare_cells, self.lanes, dtype=self.dtype).numpy()
        offsets = np.empty(self.lanes + len(given), np.int64)
        interpret(
            *(np.concatenate(code), ends[order], ends[order + 1], tables),
            *(memory[origin:], spare, offsets, inputs, given.start, results, wanted.start),
        )
        return results

    def _encoded(self, trace: Trace) -> NDArray[np.int64]:
        if trace not in self._code:
            rows = [row for step in trace.steps for row in self._instructions(step)]
            self._code[trace] = np.array([row + [0] * (WORDS - len(row)) for row in rows])
        return self._code[trace]

    def _instructions(self, step: Step) -> Iterator[list[int]]:
        """The kernel runs three loops. Any further axes are written out, an instruction each."""
        values = step.out, *step.operands
        opcode, axes = _loops(step)
        axes = [(1, (0,) * len(values))] * (3 - len(axes)) + axes
        outer, inner = axes[:-3], axes[-3:]
        table = 0 if step.table is None else self._offset(step.op, step.table)
        if step.table is not None and step.op in (Op.MIX_ROWS, Op.SCAN):
            needed = len(step.out) * (step.table.shape[-1] + 2 * self.lanes) * 2
            self._spare_cells = max(self._spare_cells, needed)
        for indices in itertools.product(*(range(length) for length, _ in outer)):
            row = [opcode, *(length for length, _ in inner), table, step.out.shape[-1]]
            row += [0] * (OPERANDS - len(row))
            for which, value in enumerate(values):
                skipped = sum(i * axis[1][which] for i, axis in zip(indices, outer, strict=True))
                row += [value.start + skipped, *(strides[which] for _, strides in inner)]
            yield row

    def _offset(self, op: Op, table: Tensor) -> int:
        if table not in self._offsets:
            if op == Op.LINEAR:
                numbers = _tiled(table)
            else:
                numbers = (table if op == Op.LOOK_UP else _padded(table, self.lanes)).flatten()
            numbers = F.pad(numbers, (0, self.lanes))  # The kernel may read a little past the end.
            self._offsets[table] = len(self._tables)
            self._tables = torch.cat([self._tables, _padded(numbers, self.lanes).to(self.dtype)])
        return self._offsets[table]


def _loops(step: Step) -> tuple[int, list[Axis]]:
    """A step's opcode, and its loops from the outermost."""
    out, first, *others = step.out, *step.operands
    if step.op == Op.LINEAR:  # Rows, outputs, inputs.
        (down, across), (rows, columns) = out.view.stride(), first.view.stride()
        assert across == columns == 1
        return step.op, [(len(out), (down, rows)), (out.shape[1], (1, 0)), (first.shape[1], (0, 1))]
    if step.op == Op.MIX_ROWS:  # Queries, heads, keys. All values are contiguous.
        return step.op, [(length, (0, 0, 0)) for length in first.shape]
    if step.op == Op.SCAN:  # Channels, states.
        channels, states = first.shape
        strides = out.view.stride(0), first.view.stride(0), 1, 1, 0, 0
        return step.op, [(channels, strides), (states, (0,) * 6)]

    values = out, first, *others
    shape = out.shape if step.op == Op.LOOK_UP else first.shape
    axes = [(n, tuple(x.view.stride(i) for x in values)) for i, n in enumerate(shape)]
    if step.op < Op.LARGEST:
        return step.op, _merged(axes)
    free = _merged(axes[:-1])
    if step.op == Op.DOT:
        # Where each operand is constant along one axis, what is loaded can be used twice.
        left, right = ([axis for axis in free if axis[1][other] == 0] for other in (2, 1))
        if left and right and left[-1] is not right[-1]:
            rest = [axis for axis in free if axis is not left[-1] and axis is not right[-1]]
            return OUTER_PRODUCT, [*rest, left[-1], right[-1], axes[-1]]
    return step.op, [*free, axes[-1]]


def _merged(axes: list[Axis]) -> list[Axis]:
    """As few loops as visit the same cells, with the longest innermost."""
    merged: list[Axis] = []
    for length, strides in axes:
        if merged and merged[-1][1] == tuple(length * stride for stride in strides):
            merged[-1] = merged[-1][0] * length, strides
        elif length > 1:
            merged.append((length, strides))
    return sorted(merged, key=lambda axis: axis[0])


def _tiled(weights: Tensor) -> Tensor:
    """Six outputs at a time, or four at the end. A tile starts with how many of the first inputs
    it skips, as their weights are all zero. Each input's weights follow, and then the biases."""
    tiles, done = [], 0
    while (left := len(weights) - done) > 0:
        height = 4 if left <= 4 or left == 8 else 6
        tile = _padded(weights[done : done + height].T, height)  # (input + 1, output)
        skipped = (tile[:-1] == 0).all(1).cumprod(0).sum(0, keepdim=True)
        tiles += [skipped.double(), tile.flatten()]
        done += height
    return torch.cat(tiles)


def _padded(numbers: Tensor, multiple: int) -> Tensor:
    return F.pad(numbers, (0, -numbers.shape[-1] % multiple))
