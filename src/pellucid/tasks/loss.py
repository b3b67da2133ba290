"""A token task's training batch, and its loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.prompts import PAD
from pellucid.core.task import Batch, Model
from pellucid.models.guest import Guest
from pellucid.models.stack import final_logits
from pellucid.tasks.layout import Layout


def filled(layout: Layout, tokens: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Sequences of varying length, padded to the one shape that every batch has.

    No output is due at or after the filler, so none sees it.
    """
    after = layout.context - tokens.shape[1]
    first = 0 if layout.per_position else layout.shortest_prompt - 1  # Where one can be due.
    before = tokens.shape[1] - targets.shape[1] - first
    return F.pad(tokens.clamp(min=0), (0, after)), F.pad(targets, (before, after), value=PAD)


def cross_entropy(model: Model, layout: Layout, batch: Batch, smoothing: float) -> Tensor:
    """Every input weighs alike, however many outputs it has."""
    targets = batch["targets"]
    logits = _logits(model, layout, batch["tokens"], targets).flatten(0, 1)
    options: dict[str, Any] = {"label_smoothing": smoothing, "ignore_index": PAD}
    if not layout.varies:
        return F.cross_entropy(logits, targets.flatten(), **options)
    each = F.cross_entropy(logits, targets.flatten(), reduction="none", **options)
    return (each.view_as(targets).sum(1) / (targets != PAD).sum(1).clamp(min=1)).mean()


def _logits(model: Model, layout: Layout, tokens: Tensor, targets: Tensor) -> Tensor:
    """The logits for a training batch's targets, from what the model will see when it is scored."""
    count = targets.shape[1]
    if not isinstance(model, Guest):
        return final_logits(model, tokens, count)
    if model.causal or not layout.per_position:
        return model(tokens, last=count)
    # A model that looks ahead would see the filler after a short prompt, so each length runs apart.
    width = tokens.shape[1]
    lengths = width - (targets != PAD).flip(1).int().argmax(1)
    groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
    pieces = [model.whole(tokens[rows, : lengths[rows[0]]]) for rows in groups]
    logits = torch.cat([F.pad(piece, (0, 0, 0, width - piece.shape[1])) for piece in pieces])
    return logits[torch.cat(groups).argsort(), -count:]
