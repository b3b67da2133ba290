"""Clean and corrupted prompts, for patching."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pellucid.core.metrics import Metric, logit_difference
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.mutation import mutate
from pellucid.tasks.slots import lengths_of
from pellucid.tasks.splits import Splits

_NEIGHBOURS, _STRANGERS = 24, 8


@dataclass(frozen=True)
class Pairs:
    """Each pair's prompts end where the two answers first differ, and are padded with -1."""

    clean: Tensor
    corrupted: Tensor
    right: Tensor
    """The output that is due after the clean prompt."""
    wrong: Tensor
    """The one that is due after the corrupted prompt."""
    inputs: list[tuple[Any, Any]]
    """The clean and the corrupted input, in the task's own values."""

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def metric(self) -> Metric:
        return logit_difference(self.right, self.wrong)


def pair_up(splits: Splits, clean: Inputs, rng: np.random.Generator) -> Pairs:
    """Give each input the nearest training input found that has another answer, if there is one."""
    layout, definition, n = splits.layout, splits.definition, len(clean)
    neighbours = mutate(splits, np.tile(clean, (_NEIGHBOURS, 1)), rng, "training")
    tried = np.vstack([clean, neighbours, splits.draw(_STRANGERS * n, rng, "training")])
    own = np.arange(len(tried)) % n  # The clean input that each is tried for.
    places, prompts = layout.places(tried), layout.prompts(tried)
    outputs = layout.joined(definition.preambles(tried), definition.targets(tried))
    # The position at which the first output is read, and the first output that differs.
    start = lengths_of(prompts) - (lengths_of(outputs) if layout.per_position else 1)
    differs = (outputs != outputs[own]) & (outputs != PAD) & (outputs[own] != PAD)
    aligned = ((places == PAD) == (places[own] == PAD)).all(1) & (start == start[own])
    changed = (places != places[own]).sum(1)
    distances = np.where(differs.any(1) & aligned, changed, np.inf).reshape(-1, n)
    first = np.flatnonzero(np.isfinite(distances.min(0)))
    second = distances.argmin(0)[first] * n + first
    output = differs[second].argmax(1)
    ends = start[first] + output + 1

    def side(rows: Inputs) -> tuple[Tensor, Tensor]:
        tokens = layout.continued(prompts[rows], outputs[rows])[:, : ends.max(initial=0)]
        tokens = np.where(np.arange(tokens.shape[1]) < ends[:, None], tokens, PAD)
        return torch.from_numpy(tokens), torch.from_numpy(outputs[rows, output])

    (tokens, right), (corrupted, wrong) = side(first), side(second)
    inputs = zip(layout.values(tried[first]), layout.values(tried[second]), strict=True)
    return Pairs(tokens, corrupted, right, wrong, list(inputs))
