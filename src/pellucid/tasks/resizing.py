"""A task's layout for lists of lengths that it does not have. Its tokens stay as they are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pellucid.core.errors import InputError
from pellucid.tasks.layout import Layout
from pellucid.tasks.outline import ANSWER, WORKING
from pellucid.tasks.slots import MAX_POSITIONS


def resized_layout(layout: Layout, lengths: Mapping[str, range]) -> Layout:
    """With other `lengths` for some lists. Lists that the model writes get room to match."""
    inputs, growth = dict(layout.inputs), 1
    for name, allowed in lengths.items():
        slot = layout.inputs[name]
        most = min(len(slot.values), MAX_POSITIONS) if slot.distinct else MAX_POSITIONS
        if allowed[-1] > most:
            raise InputError(f"{name} can have at most {most:,} values; ask for a shorter list")
        inputs[name] = slot.replace(length=allowed)
        growth = max(growth, math.ceil(allowed[-1] / slot.width))
    if not layout.per_position and layout.context == layout.prompt_length:
        return layout.replace(inputs=inputs)  # It has no tokens with which to read more outputs.

    written = {}
    for name, output in ((WORKING, layout.working), (ANSWER, layout.answer)):
        # Where all lists are fixed, an answer that is a list may be as long as one of them.
        may_follow_input = name == ANSWER and layout.answer.length and not layout.varying
        if output and (output.varies or may_follow_input):
            longest = output.width * growth + 1
            if layout.per_position:
                prompt = sum(inputs[x].span if x in inputs else 1 for x in layout.words)
                longest = max(n for n in range(longest + 1) if output.tokens_for(n) <= prompt)
            written[name] = output.replace(length=range(longest + 1), distinct=False)
    return layout.replace(inputs=inputs, **written)


def lacking_lengths(layout: Layout, values: Sequence[Any]) -> dict[str, range]:
    """For each list that varies and cannot hold all of these inputs, lengths that can."""
    names = list(layout.inputs)
    try:
        rows = [dict(zip(names, x if len(names) > 1 else [x], strict=True)) for x in values]
        found = {name: {len(row[name]) for row in rows} for name in layout.varying}
    except (TypeError, ValueError):  # `Layout.from_values` says what is wrong.
        return {}
    return {
        name: range(min(own), max(*own, 1) + 1)
        for name, own in found.items()
        if not own <= set(layout.inputs[name].lengths)
    }
