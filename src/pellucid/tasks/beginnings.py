"""Inputs that begin longer ones.

Where a task has an answer at each position of a list that varies, `1 0` is how `1 0 1` begins. A
causal model that is trained on the longer input is then trained on the shorter one too.
"""

import numpy as np
from numpy.typing import NDArray

from pellucid.core.task import Inputs
from pellucid.tasks.definition import Definition
from pellucid.tasks.layout import Layout
from pellucid.tasks.slots import lengths_of


def growing_list(layout: Layout) -> int | None:
    """Which of the lists that vary makes such a longer input by growing, if any does."""
    name = layout.prompt_words[-1]
    is_last = name in layout.varying and layout.prompt_words.count(name) == 1
    has_many_outputs = layout.per_position and layout.answer.span > 1
    return layout.varying.index(name) if is_last and has_many_outputs else None


def begins_another(layout: Layout, lengths: Inputs) -> NDArray[np.bool_]:
    """Which inputs do, given their `lengths`: `(input, varying list)`."""
    if (column := growing_list(layout)) is None:
        return np.zeros(len(lengths), bool)
    return np.asarray(lengths[:, column] < layout.inputs[layout.varying[column]].width)


def held_out_ends(definition: Definition, inputs: Inputs) -> tuple[Inputs, Inputs]:
    """The rows and positions at which the beginning of an input is one that `hold_out` picks."""
    layout, column = definition.layout, growing_list(definition.layout)
    if column is None or definition.hold_out is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    lengths = layout.lengths_in(inputs)
    options = np.array(layout.inputs[layout.varying[column]].lengths)
    rows, shorter = np.nonzero(options < lengths[:, column, None])
    cut = lengths[rows]
    cut[:, column] = options[shorter]
    beginnings = layout.shortened(inputs[rows], cut)
    held = definition.allows(beginnings)
    held[held] = definition.holds_out(beginnings[held])
    return rows[held], lengths_of(layout.prompts(beginnings[held])) - 1
