"""Whatever a user holds, as a run that `verify`, `evaluate` and `predict` can work on."""

import copy
import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import torch
from torch import nn

from pellucid.api.runs import RunLike, assemble, load, locate
from pellucid.core.errors import InputError
from pellucid.core.files import read_tensors
from pellucid.core.plain import is_plain
from pellucid.core.recipe import ModuleSettings
from pellucid.core.run import EDITS, RECORD, WEIGHTS, Record, Run, set_weights
from pellucid.core.task import Model, Task, Tokenized
from pellucid.interp import Circuit, EdgeCircuit, EditedModel, storing
from pellucid.models.guest import Guest, is_plain_stack
from pellucid.models.stack import Stack
from pellucid.studies.choosing import StudyLike, choose, joined
from pellucid.tasks.guests import as_guest, count_outputs
from pellucid.tasks.token_task import TokenTask

AnyModel = RunLike | Model | Circuit
"""A run; any callable from tokens to logits; an edited model, or its folder; or a circuit."""


@dataclass(repr=False)
class _Visit(Run):
    """A model with a task, for one command. Its folder is for scratch, and goes when it does."""

    label: str = ""

    @property
    def name(self) -> str:
        return self.label

    @property
    def keeps_results(self) -> bool:
        return False


def as_run(model: AnyModel, study: StudyLike | Run | None = None) -> Run:
    """The run itself if its weights say all that it computes, and else one that stores nothing.

    Args:
        model: The model.
        study: Its task, or a run that has that task. A run or an edit of one knows its own.
    """
    named = study.study if isinstance(study, Run) else study
    if isinstance(model, Circuit):
        model = model.model
    if isinstance(model, str | PathLike) and (locate(model) / EDITS).is_file():
        model = load_edited(model)
    if isinstance(model, Run | str | PathLike):
        run = load(model, named)
        plain = is_plain_stack(run.model) or not isinstance(run.model, Stack)
        return run if plain and run.keeps_results else _visit(run.model, run, run.name)
    if not callable(model):
        raise InputError(
            f"a {type(model).__name__} is not a model; give a run, or a module or function from "
            "tokens to logits"
        )
    if isinstance(model, EdgeCircuit):
        return _visit(model.model, _host(study, model.subject.origin), "the circuit")
    if isinstance(model, EditedModel):
        return _visit(model, _host(study, model.origin), "the edited model")
    return _visit(model, _host(study, None), "this model")


def load_edited(
    folder: str | PathLike[str], study: StudyLike | None = None, *, model: nn.Module | None = None
) -> EditedModel:
    """Open what an edited model's `save` wrote. This runs no code from it.

    Args:
        folder: The folder.
        study: The task of the run that was edited, if it is the user's own.
        model: For edits to a module of the user's own, one like it, which is given the weights.
    """
    path = Path(folder).expanduser()
    changes, stack = storing.read(path)
    base = path / storing.MODEL
    if (base / RECORD).exists():
        return replace(EditedModel.of(load(base, study, model=model)), changes=changes)
    weights = read_tensors(base / WEIGHTS)[0]
    if model is None and stack is not None:
        model = stack.to(weights["unembed.weight"].dtype)
    if model is None:
        raise InputError(
            f"{path} holds edits to a module of yours, and no code; build the module, and call "
            "pellucid.load_edited(folder, model=module)"
        )
    set_weights(model, weights, base / WEIGHTS)
    return EditedModel(model.eval(), changes)


def is_native(model: Model, task: Task) -> bool:
    """Whether a model is one of Pellucid's as a run would hold it, so that every method applies."""
    if not (isinstance(model, nn.Module) and is_plain(model)):
        return False
    if not all(p.is_cpu and p.dtype == torch.float32 for p in model.parameters()):
        return False
    if not isinstance(task, Tokenized):
        return not isinstance(model, Stack)
    return is_plain_stack(model) and count_outputs(model, task) == len(task.output_vocabulary)


def _host(study: StudyLike | Run | None, origin: Run | None) -> Run:
    """A run that has the task: the model's `origin`, unless another task is named."""
    if isinstance(study, Run):
        return study
    if study is None:
        if origin is None:
            raise InputError("this model has no task; give study= a task, or a study's name")
        return origin
    chosen = choose(study)
    if origin is not None:
        try:
            return joined(origin, chosen.definition or chosen.name)
        except InputError:
            pass  # It is another task, on which any model may be tried.
    recipe = chosen.study.recipe("default")
    if chosen.definition:  # Nobody knows what the model was trained on, so nothing is held out.
        recipe = recipe.override({"task.train_share": 1})
    settings = replace(recipe, model=ModuleSettings()).dump()
    record = Record(study=chosen.name, recipe="default", settings=settings)
    with tempfile.TemporaryDirectory() as empty:
        modelless = assemble(Path(empty), record, chosen.definition, nn.Identity())
    return replace(modelless, recipe=recipe)


def _visit(model: Model, host: Run, label: str) -> Run:
    task, recipe = host.task, host.recipe
    if isinstance(model, EditedModel) and isinstance(task, TokenTask):
        model = replace(model, reach=task.context)
    if isinstance(model, nn.Module) and is_native(model, task):
        training = any(part.training for part in model.modules())
        module = copy.deepcopy(model).eval() if training else model
    elif isinstance(task, Tokenized) or isinstance(model, EditedModel):
        module = as_guest(model, task)
    else:
        module = Guest(model, recipe.new_model(task, 0))
    if isinstance(module, Stack):
        recipe = replace(recipe, model=module.settings)
    folder = Path(tempfile.mkdtemp(prefix="pellucid-"))
    visit = _Visit(folder, host.record, recipe, task, module, study=host.study, label=label)
    weakref.finalize(visit, shutil.rmtree, folder, ignore_errors=True)
    return visit
