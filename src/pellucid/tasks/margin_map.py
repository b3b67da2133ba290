"""Where an input lies on the map of margins: by its first value, or its length, and its last."""

import numpy as np

from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.layout import Layout
from pellucid.tasks.slots import Slot

_BANDS = 50


def axes(layout: Layout) -> dict[str, int]:
    """The name and size of the rows, then of the columns."""
    found = {}
    for name, count in _counts(layout):
        band = _band(count)
        found[f"{name} // {band}" if band > 1 else name] = -(-count // band)
    return found


def locate(layout: Layout, inputs: Inputs) -> tuple[Inputs, Inputs]:
    places = layout.places(inputs)
    if layout.varying:
        rows = layout.lengths_in(inputs)[:, 0]
        columns = np.where(places[:, 0] == PAD, 0, places[:, 0])
    else:
        rows = places[:, 0] if places.shape[1] > 1 else np.zeros(len(places), np.int64)
        columns = places[:, -1]
    (_, down), (_, across) = _counts(layout)
    return rows // _band(down), columns // _band(across)


def _counts(layout: Layout) -> list[tuple[str, int]]:
    first, last = _axis(*layout.columns[0]), _axis(*layout.columns[-1])
    if layout.varying:
        name = layout.varying[0]
        return [(f"the length of {name}", layout.inputs[name].width + 1), first]
    return [first if len(layout.columns) > 1 else ("", 1), last]


def _axis(name: str, slot: Slot) -> tuple[str, int]:
    count = len(slot.values)
    return name if slot.values == range(count) else f"the place of {name}", count


def _band(count: int) -> int:
    return -(-count // _BANDS)
