"""Values, and the steps that computing with them records."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any, Protocol, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor

LARGEST_GAP = 60
"""`WEIGHT` goes no lower than 2 to minus this. Less would change nothing, and can be slow."""


class Op(IntEnum):
    """`tensors.py` defines each."""

    COPY = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    GREATER = auto()
    EQUAL = auto()
    WEIGHT = auto()
    ROOT = auto()
    EXP2 = auto()
    GELU = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    # Those above work on each number alone.
    LARGEST = auto()
    DOT = auto()
    LINEAR = auto()
    LOOK_UP = auto()
    MIX_ROWS = auto()
    SCAN = auto()


@dataclass(eq=False)
class Block:
    """Some *cells* of memory. A cell holds one number for each lane."""

    size: int
    start: int = 0
    """Negative for a block that lasts from one trace to the next."""


Operand: TypeAlias = "Value | Tensor | float"


@dataclass(frozen=True, eq=False)
class Value:
    """An array of one input's numbers. It is indexed, viewed and broadcast as a tensor is."""

    recorder: "Recorder"
    block: Block
    view: Tensor
    """A stand-in with no contents, which has the shape, strides and offset."""

    @property
    def shape(self) -> torch.Size:
        return self.view.shape

    @property
    def start(self) -> int:
        return self.block.start + int(self.view.storage_offset())

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, index: Any) -> "Value":
        return replace(self, view=self.view[index])

    def __setitem__(self, index: Any, value: "Value") -> None:
        self.recorder.record(Op.COPY, self[index], value.expand(self[index].shape))

    def reshape(self, *shape: int) -> "Value":
        return replace(self, view=self.view.view(shape))

    def expand(self, shape: Sequence[int]) -> "Value":
        return replace(self, view=self.view.expand(shape))

    def movedim(self, source: int, destination: int) -> "Value":
        return replace(self, view=self.view.movedim(source, destination))

    def windows(self, size: int) -> "Value":
        """Every run of `size` along the first axis, as a new last axis."""
        return replace(self, view=self.view.unfold(0, size, 1))

    def apply(self, op: Op, *others: Operand) -> "Value":
        """An operation on each number alone."""
        operands = self._broadcast(*others)
        return self.recorder.record(op, self.recorder.new(*operands[0].shape), *operands)

    def __add__(self, other: Operand) -> "Value":
        return self.apply(Op.ADD, other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply(Op.SUBTRACT, other)

    def __mul__(self, other: Operand) -> "Value":
        return self.apply(Op.MULTIPLY, other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.apply(Op.DIVIDE, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.recorder.constant(other) / self

    def sqrt(self) -> "Value":
        return self.apply(Op.ROOT)

    def amax(self) -> "Value":
        """The largest along the last axis, which is kept with a size of one."""
        return self.recorder.record(Op.LARGEST, self.recorder.new(*self.shape[:-1], 1), self)

    def dot(self, other: Operand) -> "Value":
        """The sum of products along the last axis, which is kept with a size of one."""
        left, right = self._broadcast(other)
        return self.recorder.record(Op.DOT, self.recorder.new(*left.shape[:-1], 1), left, right)

    def sum(self) -> "Value":
        return self.dot(1.0)

    def linear(self, weights: Tensor, out: "Value | None" = None) -> "Value":
        """Map `(row, input)` to `(row, output)`. The last column of `weights` is the bias."""
        out = self.recorder.new(len(self), len(weights)) if out is None else out
        return self.recorder.record(Op.LINEAR, out, self, table=weights)

    def look_up(self, table: Tensor, out: "Value | None" = None) -> "Value":
        """The row of `table` that each of these whole numbers names, as a new last axis."""
        out = self.recorder.new(*self.shape, table.shape[1]) if out is None else out
        return self.recorder.record(Op.LOOK_UP, out, self[..., None], table=table)

    def _broadcast(self, *others: Operand) -> list["Value"]:
        values = [x if isinstance(x, Value) else self.recorder.constant(x) for x in (self, *others)]
        views = torch.broadcast_tensors(*(value.view for value in values))
        return [replace(value, view=view) for value, view in zip(values, views, strict=True)]


@dataclass(frozen=True)
class Step:
    op: Op
    out: Value
    operands: tuple[Value, ...]
    table: Tensor | None
    """Float64 numbers that are the same for every lane."""


@dataclass(frozen=True, eq=False)
class Trace:
    steps: list[Step]
    cells: int
    """How many it needs, beside the lasting ones."""
    lasting_cells: int
    constants: list[tuple[Value, Tensor]]
    """All that the recorder had by then."""


class Machine(Protocol):
    """What runs traces. Several threads may call `run` at once."""

    dtype: torch.dtype
    sums_alike: bool
    """Whether all outputs of a `LINEAR` step add up their terms in the same order."""

    def lanes_for(self, inputs: int, cells: int) -> int:
        """How many lanes to deal this many inputs into, for traces of this many cells."""

    def run(
        self, traces: Sequence[Trace], order: NDArray, inputs: NDArray, given: Value, wanted: Value
    ) -> NDArray[Any]:
        """Take turns on fresh memory, and return `(number in wanted, lane, turn)`.

        Args:
            traces: From one recorder.
            order: For each turn, the index of the trace to run.
            inputs: `(number, lane, turn)`: whole numbers, which each turn first puts in `given`.
            given: A lasting vector.
            wanted: A lasting, contiguous value, which is read at the end of each turn.
        """


@dataclass
class Recorder:
    """Records traces that share their lasting cells."""

    sums_alike: bool
    """That of the machine which will run them."""
    lasting_cells: int = 0
    _constants: dict[tuple[Any, ...], tuple[Value, Tensor]] = field(default_factory=dict)
    _steps: list[Step] = field(default_factory=list)

    def new(self, *shape: int) -> Value:
        """A value whose cells are reused once the trace has no more need of it."""
        view = torch.empty(shape, dtype=torch.uint8)
        return Value(self, Block(view.numel()), view)

    def lasting(self, *shape: int) -> Value:
        """A value that starts as zeros, and keeps what one trace writes for the next."""
        value = self.new(*shape)
        self.lasting_cells += value.block.size
        value.block.start = -self.lasting_cells
        return value

    def constant(self, numbers: Tensor | float) -> Value:
        numbers = torch.as_tensor(numbers, dtype=torch.float64).detach()
        key = numbers.shape, numbers.numpy().tobytes()
        if key not in self._constants:
            self._constants[key] = self.lasting(*numbers.shape), numbers
        return self._constants[key][0]

    def record(self, op: Op, out: Value, *operands: Value, table: Tensor | None = None) -> Value:
        self._steps.append(Step(op, out, operands, table))
        return out

    def finish(self, wanted: Value) -> Trace:
        """Those steps since the last call that `wanted` rests on, with cells for their values."""
        steps = _leading_to(wanted.block, self._steps)
        self._steps = []
        last_use = {
            value.block: index
            for index, step in enumerate(steps)
            for value in (step.out, *step.operands)
        }
        live: list[Block] = []
        cells = 0
        for index, step in enumerate(steps):
            live = [block for block in live if last_use[block] >= index]
            if (block := step.out.block).start >= 0 and block not in live:
                block.start = _first_gap(live, block.size)
                live.append(block)
                cells = max(cells, block.start + block.size)
        return Trace(steps, cells, self.lasting_cells, list(self._constants.values()))


def _leading_to(block: Block, steps: list[Step]) -> list[Step]:
    """A lasting block may be read before it is written, so one sweep backwards is not enough."""
    needed, known = {block}, 0
    while len(needed) > known:
        known = len(needed)
        for step in reversed(steps):
            if step.out.block in needed:
                needed.update(value.block for value in step.operands)
    return [step for step in steps if step.out.block in needed]


def _first_gap(taken: list[Block], size: int) -> int:
    """Using the same few cells again and again keeps them in the processor's cache."""
    start = 0
    for block in sorted(taken, key=lambda block: block.start):
        if block.start - start >= size:
            break
        start = block.start + block.size
    return start
