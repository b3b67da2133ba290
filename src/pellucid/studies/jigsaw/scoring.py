"""From a model's logits to places, and from places to the study's metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pellucid.core.results import Share


def match(logits: Tensor) -> Tensor:
    """`(batch, patch)`: the permutation of places with the greatest total logit."""
    from scipy.optimize import linear_sum_assignment

    scores = logits.detach().float().nan_to_num(-1e30, 1e30, -1e30).cpu().numpy()
    return torch.from_numpy(np.stack([linear_sum_assignment(s, maximize=True)[1] for s in scores]))


@dataclass(frozen=True)
class Attempts:
    """A model's logits for some puzzles, beside each patch's true place."""

    logits: Tensor
    places: Tensor

    @cached_property
    def argmax(self) -> Tensor:
        return self.logits.argmax(-1)

    @cached_property
    def matched(self) -> Tensor:
        return match(self.logits)

    @property
    def solved(self) -> Tensor:
        return (self.argmax == self.places).all(-1)

    @property
    def solved_by_matching(self) -> Tensor:
        return (self.matched == self.places).all(-1)

    def metrics(self, names: Sequence[str] = ()) -> dict[str, Share]:
        """`names` gives each puzzle's picture, if several may be cut from one.

        A puzzle's patches go wrong together, and so do a picture's crops. The sample that the
        intervals count is therefore the pictures.
        """
        pictures = len(set(names)) or len(self.places)

        def share(right: Tensor) -> Share:
            return Share(int(right.sum()) * pictures / right.numel(), pictures)

        return {
            "patch_accuracy": share(self.argmax == self.places),
            "puzzle_accuracy": share(self.solved),
            "matched_puzzle_accuracy": share(self.solved_by_matching),
        }
