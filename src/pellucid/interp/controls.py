"""What probes and subspaces are held against: unseen examples, and an untrained model."""

import copy
from typing import Any

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.interp.edited import EditedModel
from pellucid.models.guest import device_of

HeldOut = Any
"""The share of the examples to hold out, or true or false for each."""


def held_out_rows(held_out: HeldOut, examples: Tensor, seed: int) -> Tensor:
    """True for the examples to score and not to fit on. Copies of one stay on the same side."""
    given = torch.as_tensor(held_out)
    if given.ndim == 0:
        distinct, copies_of = examples.cpu().reshape(len(examples), -1).unique(True, True, dim=0)
        order = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(seed))
        given = order[copies_of] < round(float(given) * len(distinct))
    if given.shape != (len(examples),) or given.dtype != torch.bool:
        raise InputError("held_out is a share from 0 to 1, or true or false for each prompt")
    if given.all() or not given.any():
        raise InputError(
            f"{int(given.sum())} of {len(given)} prompts would be held out; give more different "
            "prompts, or another held_out"
        )
    return given


def untrained(subject: EditedModel) -> EditedModel:
    """A run's model as its recipe and seed make it, or any other with its weights shuffled."""
    run = subject.origin
    if run and not run.record.has_own_module:
        recipe = run.recipe
        if getattr(recipe.model, "quiet_start", False):  # No layer would add to the embedding.
            recipe = recipe.override({"model.quiet_start": False})
        fresh = recipe.new_model(run.task, run.record.seed)
        return EditedModel(fresh.to(device_of(subject.module)), origin=run)
    module, seeded = copy.deepcopy(subject.module), torch.Generator().manual_seed(0)
    for weight in module.parameters():
        order = torch.randperm(weight.numel(), generator=seeded)
        weight.data = weight.data.flatten()[order].view_as(weight)
    return EditedModel(module, origin=run)
