"""The task and the inputs that an analysis works on."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.run import Run
from pellucid.core.task import Inputs
from pellucid.tasks.splits import Split, Survey
from pellucid.tasks.token_task import TokenTask

_INPUTS, _TOKENS = 500, 20_000


def task_of(run: Run) -> TokenTask:
    if not isinstance(run.task, TokenTask):
        raise InputError(f"{run.name} has no rule on tokens; import it with --study, or use interp")
    return run.task


def sample_size(task: TokenTask) -> int:
    """Long inputs get a smaller sample."""
    return max(16, min(_INPUTS, _TOKENS // task.context))


def sample(task: TokenTask, split: Split, times: int = 1, seed: int = 0) -> Survey:
    return task.survey(times * sample_size(task), split, seed)


def filling_every_position(task: TokenTask, tokens: Tensor) -> Tensor:
    """These sequences and, where lengths vary, one more, so that each position has a mean."""
    if not task.layout.varies:
        return tokens
    tokens = F.pad(tokens, (0, task.context - tokens.shape[1]), value=PAD)
    return torch.cat([tokens, tokens[:1].clamp(min=0)])


def one(task: TokenTask, value: Any) -> Inputs:
    """One input in the task's own values, or for None a test input."""
    if value is None:
        return task.survey(1, "test").inputs
    inputs = task.layout.from_values([value])
    task.require_allowed(inputs)
    return inputs
