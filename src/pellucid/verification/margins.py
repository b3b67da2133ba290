"""Margins for a model that answers in tokens."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def token_margins(logits: Tensor, targets: Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
    """Whether each argmax, over the whole vocabulary, is its target, and the target's lead.

    Logits that are not numbers are wrong, by an infinite margin.
    """
    index = targets[..., None]
    rival = logits.scatter(-1, index, -torch.inf).amax(-1)
    margin = (logits.gather(-1, index)[..., 0] - rival).nan_to_num(-torch.inf, None, -torch.inf)
    return ((logits.argmax(-1) == targets) & (margin >= 0)).numpy(), margin.numpy()
