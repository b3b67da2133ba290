"""Clean and corrupted prompts, for patching."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pellucid.core.metrics import Metric, logit_difference
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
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
    layout, n = splits.layout, len(clean)
    neighbours = splits.mutate(np.tile(clean, (_NEIGHBOURS, 1)), rng, "training")
    tried = np.vstack([clean, neighbours, splits.draw(_STRANGERS * n, rng, "training")])
    places, targets = layout.places(tried), layout.targets(splits.definition.answers(tried))
    own = np.arange(len(tried)) % n
    differs = targets != targets[own]
    distances = np.where(differs.any(1), (places != places[own]).sum(1), np.inf).reshape(-1, n)
    first = np.flatnonzero(np.isfinite(distances.min(0)))
    second = distances.argmin(0)[first] * n + first

    output = differs[second].argmax(1)
    beyond = np.arange(layout.context) > (layout.context - layout.output_count + output)[:, None]

    def side(rows: Inputs) -> tuple[Tensor, Tensor]:
        tokens = layout.continued(layout.prompts(tried[rows]), targets[rows, :-1])
        prompts = np.where(beyond, PAD, tokens)[:, ~beyond.all(0)]
        return torch.from_numpy(prompts), torch.from_numpy(targets[rows, output])

    (prompts, right), (corrupted, wrong) = side(first), side(second)
    inputs = zip(layout.values(tried[first]), layout.values(tried[second]), strict=True)
    return Pairs(prompts, corrupted, right, wrong, list(inputs))
