"""Fitting someone else's model to a task."""

import copy

import torch
from torch import Tensor, nn

from pellucid.core.task import Model, Task, Tokenized
from pellucid.models.guest import Guest
from pellucid.tasks.token_task import TokenTask


def as_guest(model: Model, task: Task, causal: bool | None = None) -> Guest:
    """The model as this task calls it. `causal` is as for `Guest`."""
    outputs = len(task.output_vocabulary) if isinstance(task, Tokenized) else None
    return Guest(model, outputs, exact=not isinstance(task, TokenTask), causal=causal)


@torch.no_grad()
def count_outputs(model: Model, task: Task) -> int:
    """How many outputs the model has. One that cannot serve the task is refused here."""
    return as_guest(model, task).whole(_any_tokens(task)).shape[-1]


@torch.no_grad()
def seems_causal(module: nn.Module, task: Task) -> bool:
    """Whether cutting some sequences short leaves the logits before the cut as they were.

    That is good enough to choose how to train, and never to give a verdict.
    """
    shaken, generator = copy.deepcopy(module).cpu(), torch.Generator().manual_seed(0)
    for weight in shaken.parameters():  # One that starts at zero may close a path for now.
        weight.add_(torch.randn(weight.shape, generator=generator), alpha=0.05)
    guest, tokens = as_guest(shaken, task), _any_tokens(task)
    whole, length = guest.whole(tokens), tokens.shape[1]
    try:
        cuts = {end: guest.whole(tokens[:, :end]) for end in {length // 2, length - 1} - {0}}
    except Exception:  # A model can refuse a length in any way that it likes.
        return False
    return all(torch.allclose(cut, whole[:, :end], 1e-4, 1e-5) for end, cut in cuts.items())


def _any_tokens(task: Task) -> Tensor:
    """A few sequences of the task's greatest length, with its highest token among them."""
    assert isinstance(task, Tokenized)
    count, generator = len(task.vocabulary), torch.Generator().manual_seed(0)
    tokens = torch.randint(count, (4, task.context), generator=generator)
    tokens[0, 0] = count - 1
    return tokens
