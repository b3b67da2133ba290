"""Planning a run that trains a module of the user's own."""

from dataclasses import replace

import torch
from torch import nn

from pellucid.api.any_model import is_native
from pellucid.core.errors import InputError
from pellucid.core.recipe import ModuleSettings, Recipe
from pellucid.core.task import Tokenized
from pellucid.models.stack import Stack
from pellucid.studies.choosing import Chosen
from pellucid.tasks.guests import count_outputs, seems_causal


def recipe_for(module: nn.Module, recipe: Recipe, chosen: Chosen) -> Recipe:
    """The recipe with this module for its model. One that cannot be trained is refused."""
    if not isinstance(module, nn.Module):
        raise InputError(f"a {type(module).__name__} cannot be trained; give a torch.nn.Module")
    if not isinstance(task := recipe.task.build(), Tokenized):
        raise InputError(f"{chosen.label} is not a task on tokens; leave out model=")
    if recipe.train.attempt_steps:
        raise InputError("a module of yours cannot be started afresh; set train.attempt_steps to 0")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise InputError("the module has no parameter to train; give one that has some")
    count_outputs(module, task)
    if isinstance(module, Stack) and is_native(module, task) and _is_rebuilt(module, task):
        return replace(recipe, model=module.settings)
    settings = ModuleSettings(module=type(module).__name__, causal=seems_causal(module, task))
    return replace(recipe, model=settings)


def _is_rebuilt(stack: Stack, task: Tokenized) -> bool:
    """Whether a stack's settings alone build its like for this task, as opening a run will."""
    with torch.random.fork_rng(devices=[]):
        built = stack.settings.build(task)
    ours, theirs = ({n: x.shape for n, x in m.state_dict().items()} for m in (built, stack))
    return ours == theirs
