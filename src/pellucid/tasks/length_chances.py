"""How often to propose each length of a list, so that the draws that are kept are even."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pellucid.core.task import Inputs
from pellucid.tasks.definition import Definition

Chances = list[tuple[Inputs, NDArray[np.float64] | None]]
"""For each list that varies, its lengths and the chance of each: None if all are alike."""

_PILOT, _MOST_CELLS, _CELLS_AT_ONCE = 20_000, 2**23, 2**18
_MOST_FAVOURED = 20


def evening_out(
    definition: Definition,
    options: list[Inputs],
    keeps: Callable[[Inputs], NDArray[np.bool_]],
    share: float,
) -> Chances:
    """Try some draws, and favour the lengths of which fewer are kept.

    Args:
        definition: What proposes inputs.
        options: The lengths of each list that varies.
        keeps: Which of some proposed inputs are kept.
        share: How many of the task's inputs it keeps by chance alone, as a split does.
    """
    rng, width = np.random.default_rng(0), len(definition.layout.choices)
    count = min(round(_PILOT / share), _MOST_CELLS // width)
    lengths = np.stack([rng.choice(own, count) for own in options], 1)
    pieces = np.array_split(lengths, 1 + count * width // _CELLS_AT_ONCE)
    is_kept = np.concatenate([keeps(definition.propose(len(x), rng, x)) for x in pieces])
    chances: Chances = []
    for own, column in zip(options, lengths.T, strict=True):
        kept = np.bincount(column[is_kept], minlength=own[-1] + 1)[own]
        usual = max(min(kept.max(), share * count / len(own)), 1)
        # A length of which none was kept may have no such inputs, so favouring it is wasted.
        weights = 1 / np.where(kept > 0, np.maximum(kept, usual / _MOST_FAVOURED), usual)
        chances.append((own, weights / weights.sum()))
    return chances
