"""What each operation means, and a machine that runs traces so on any device.

Every tensor here has the lanes as its last axis, so a value's own last axis is axis -2.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pellucid.kernels.traces.recording import LARGEST_GAP, Op, Trace, Value

_CELLS_AT_ONCE = 2**26


def _mix_rows(weights: Tensor, rows: Tensor, table: Tensor) -> Tensor:
    """Each query's own row of `table`, plus a weighted sum of its keys' rows for each head.

    `weights` is `(query, head, key)`. `rows` is `(key)`, and the queries are the last keys. `table`
    is `(row, head + 1, feature)`, with the own row last. Keys after a query may be left out.
    """
    found = table[rows.long()]  # (key, lane, head + 1, feature)
    mixed = torch.einsum("qhkl,klhf->qfl", weights, found[:, :, :-1])
    return mixed + found[-len(weights) :, :, -1].mT


def _scan(state: Tensor, step: Tensor, drive: Tensor, B: Tensor, C: Tensor, A: Tensor) -> Tensor:
    """One position of Mamba's recurrence: `(channel, state + 1)`, with C's reading last.
    A step whose result has one column keeps only that reading.

    `state` and `A` are `(channel, state)`, `step` and `drive` `(channel)`, `B` and `C` `(state)`.
    """
    state = (step[:, None] * A[..., None]).exp2() * state + drive[:, None] * B
    return torch.cat([state, (state * C).sum(1, keepdim=True)], 1)


_MEANINGS: dict[Op, Callable[..., Tensor]] = {
    Op.COPY: torch.clone,
    Op.ADD: torch.add,
    Op.SUBTRACT: torch.sub,
    Op.MULTIPLY: torch.mul,
    Op.DIVIDE: torch.div,
    Op.MAXIMUM: torch.maximum,
    Op.GREATER: torch.gt,
    Op.EQUAL: torch.eq,
    Op.WEIGHT: lambda score, top: (score - top).clamp(min=-LARGEST_GAP).exp2(),
    Op.ROOT: torch.sqrt,
    Op.EXP2: torch.exp2,
    Op.GELU: F.gelu,
    Op.SIGMOID: torch.sigmoid,
    Op.SOFTPLUS: lambda x: -F.logsigmoid(-x),
    Op.LARGEST: lambda x: x.amax(-2, keepdim=True),
    Op.DOT: lambda x, y: (x * y).sum(-2, keepdim=True),
    Op.LINEAR: lambda x, weights: weights[:, :-1] @ x + weights[:, -1:],
    Op.LOOK_UP: lambda rows, table: table[rows.squeeze(-2).long()].mT,
    Op.MIX_ROWS: _mix_rows,
    Op.SCAN: _scan,
}


class TensorMachine:
    """Runs each step as one call of PyTorch."""

    sums_alike = False
    """A library may add up different outputs of one product in different orders."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype = dtype
        self.device = device
        self._tables: dict[Tensor, Tensor] = {}

    def lanes_for(self, inputs: int, cells: int) -> int:
        """As many as fit, while each lane still has a run of inputs that share prefixes."""
        return max(1, min(_CELLS_AT_ONCE // cells, inputs // 20))

    def run(
        self, traces: Sequence[Trace], order: NDArray, inputs: NDArray, given: Value, wanted: Value
    ) -> NDArray[Any]:
        """See `Machine`."""
        lanes = inputs.shape[1]
        latest = max(traces, key=lambda trace: trace.lasting_cells)
        origin = latest.lasting_cells
        cells = origin + max(trace.cells for trace in traces)
        memory = torch.zeros(cells, lanes, dtype=self.dtype, device=self.device)

        def held(value: Value) -> Tensor:
            strides = [stride * lanes for stride in value.view.stride()]
            offset = (origin + value.start) * lanes
            return memory.as_strided((*value.shape, lanes), (*strides, 1), offset)

        for value, numbers in latest.constants:
            held(value).copy_(numbers[..., None])
        on_device = torch.from_numpy(inputs).to(self.device)
        results = []
        for turn, index in enumerate(order):
            held(given).copy_(on_device[..., turn])
            for step in traces[index].steps:
                tables = [] if step.table is None else [self._table(step.table)]
                result = _MEANINGS[step.op](*map(held, step.operands), *tables)
                held(step.out).copy_(result[..., -step.out.shape[-1] :, :])
            results.append(held(wanted).flatten(0, -2).clone())
        return torch.stack(results, -1).cpu().numpy()

    def _table(self, table: Tensor) -> Tensor:
        if table not in self._tables:
            self._tables[table] = table.to(self.device, self.dtype)
        return self._tables[table]
