"""Margins for a model that answers in tokens."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def token_margins(logits: Tensor, targets: Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
    """Whether each target leads the whole vocabulary, and by how much.

    A tie is wrong. So are logits that are not numbers, by an infinite margin.
    """
    index = targets[..., None]
    rival = logits.scatter(-1, index, -torch.inf).amax(-1)
    margin = (logits.gather(-1, index)[..., 0] - rival).nan_to_num(-torch.inf, None, -torch.inf)
    return (margin > 0).numpy(), margin.numpy()
