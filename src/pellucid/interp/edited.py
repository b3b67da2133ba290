"""The model under study, with any edits that have been made to it and the names of its tokens."""

import copy
import inspect
import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD, Chunk, Prompts, PromptsLike, texts_in
from pellucid.core.run import Run
from pellucid.core.taps import NO_TAP, Axes, Tap
from pellucid.core.task import ReadsText, Tokenized
from pellucid.interp import hooks, storing
from pellucid.interp.changes import Change
from pellucid.interp.naming import LOGITS, TIME_AXES, Site, Survey, at_full_length, split
from pellucid.interp.usual_sites import vocabulary_size
from pellucid.models.guest import Derived, device_of, evaluating, is_plain_stack, logits_in
from pellucid.models.stack import Stack
from pellucid.tasks.token_task import TokenTask

Fact = TypeVar("Fact")

# These are large, and a model computes them only for a tap that asks.
_ON_DEMAND = ("attn.result", "ssm.state")
_LAYER = re.compile(r"\d+")
_ANY_TOKEN = 2**62
_FACTS: WeakKeyDictionary[nn.Module, dict[tuple[Any, ...], Any]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False, eq=False)
class EditedModel(Derived):
    """What `ablate`, `steer` and `replace` return. It is called as the model is.

    The module is shared and never changed, so an edited model follows its training.
    """

    module: nn.Module
    changes: tuple[Change, ...] = ()
    origin: Run | None = None
    """The run that it was made from, which knows its task."""
    reach: int = 0
    """The length of its task's longest sequence. While an answer is being written, an edit at a
    position that is yet to come does nothing."""

    @classmethod
    def of(cls, model: "ModelLike") -> "EditedModel":
        if isinstance(model, EditedModel):
            return model
        if isinstance(model, nn.Module):
            # A compiled module would not run the hooks that are added after its first call.
            return cls(getattr(model, "_orig_mod", model))
        if not isinstance(model, Run):
            raise InputError(
                f"a {type(model).__name__} is not a model; pass a module, or open a run first, "
                "with `pellucid.load`"
            )
        reach = model.task.context if isinstance(model.task, TokenTask) else 0
        return cls(model.model, (), model, reach)

    def __call__(
        self, inputs: Tensor, *, tap: Tap = NO_TAP, last: int | None = None, **options: Any
    ) -> Any:
        if "memory" in options:
            raise InputError("edits count positions from a prompt's start; pass it whole instead")
        if self.stack and (inputs == PAD).any():
            raise InputError('a model reads no padding; use interp.cache(model, prompts, "logits")')
        chunk = Chunk.whole(inputs.to(device_of(self.module)))
        if tap is NO_TAP and self.causal:
            chunk = replace(chunk, last=last)
        output = self.run(chunk, tap, self.reach, **options)
        return output[:, -last:] if last else output

    def __repr__(self) -> str:
        return f"<{type(self.module).__name__} with {len(self.changes)} edits>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "EditedModel":
        """The same edits on a copy of the module."""
        module = copy.deepcopy(self.module, memo)
        origin = self.origin and replace(self.origin, model=module)
        return replace(self, module=module, origin=origin)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle has the module and the edits, but not the task, whose rule may be any code."""
        try:
            pickle.dumps([change.function for change in self.changes])
        except (pickle.PicklingError, AttributeError, TypeError):
            raise InputError(
                "the function of an edit cannot be pickled; define it at the top of a module, or "
                "give `replace` the values instead"
            ) from None
        return EditedModel, (self.module, self.changes, None, self.reach)

    def save(self, folder: str | Path) -> None:
        """Write the model and its edits as data, for `pellucid.load_edited`.

        Args:
            folder: A new or empty folder.
        """
        storing.write(Path(folder).expanduser(), self.module, self.origin, self.changes)

    @property
    def causal(self) -> bool:
        return is_plain_stack(self.module) and all(change.causal for change in self.changes)

    @property
    def vocabulary(self) -> Sequence[str]:
        task = self.origin and self.origin.task
        return task.vocabulary if task and isinstance(task, Tokenized) else ()

    @property
    def output_vocabulary(self) -> Sequence[str]:
        task = self.origin and self.origin.task
        return task.output_vocabulary if task and isinstance(task, Tokenized) else ()

    @property
    def tokenize(self) -> Callable[[Sequence[str]], list[list[int]]] | None:
        """What turns texts into prompts, if the model has a tokenizer."""
        task = self.origin and self.origin.task
        return task.tokenize if task and isinstance(task, ReadsText) else None

    def then(self, change: Change) -> "EditedModel":
        """Names are checked now if that can be done without a prompt, and else at each call."""
        if self.stack:
            change = replace(change, places=change.resolved(self.survey()))
        elif change.others is not None:
            change.resolved(self.survey(change.others.longest))
        return replace(self, changes=(*self.changes, change))

    def run(self, chunk: Chunk, tap: Tap = NO_TAP, reach: int = 0, **options: Any) -> Any:
        """The edits come first, so `tap` sees what they made. `reach` is as for `Change.tap`."""
        known = self.survey(None if self.stack else chunk) if self.changes else {}
        for count in reversed(range(len(self.changes))):
            before = replace(self, changes=self.changes[:count])
            tap = self.changes[count].tap(chunk, known, before.read, reach) + tap
        if chunk.last:
            options["last"] = chunk.last
        with evaluating(self.module):
            if _takes_tap(self.module):
                output = self.module(chunk.inputs, tap=tap, **options)
            else:
                output = self._run_hooked(chunk, tap, options)
        if not isinstance(output, Tensor):
            return output
        on_tokens = self.stack or (self._reads_tokens(chunk.inputs) and output.ndim == 3)
        inner = ["position", "token"] if on_tokens else [f"axis{i}" for i in range(1, output.ndim)]
        return tap(LOGITS, output, " ".join(["batch", *inner]))

    def _run_hooked(self, chunk: Chunk, tap: Tap, options: Mapping[str, Any]) -> Tensor:
        one = chunk.inputs[:1]
        arrangements = self._once("axes", one, lambda: hooks.arrange(self.module, one))
        output = hooks.run_hooked(self.module, chunk.inputs, tap, arrangements, **options)
        return logits_in(output)

    @torch.no_grad()
    def read(self, chunk: Chunk, names: Iterable[str], tap: Tap = NO_TAP) -> dict[str, Tensor]:
        """These sites' activations, after `tap`. At skipped positions they are zero, or if they
        are the logits, absent."""
        # Each of a stack's sites fires once, so its pass can end when all have.
        reader = _Reader(names, chunk.length if self.stack else None)
        with suppress(_AllRead):
            self.run(chunk, reader if tap is NO_TAP else tap + reader)
        return reader.values

    @torch.no_grad()
    def survey(self, chunk: Chunk | None = None) -> dict[str, Site]:
        """Every site of one prompt, in the order in which it fires. A stack needs no example."""
        if chunk is None or self.stack:
            stack = self.require_stack("listing sites without a prompt")
            shape = 1, chunk.length if chunk else 1
            one = torch.zeros(shape, dtype=torch.long, device=device_of(stack))
        else:
            one = chunk.inputs[:1]

        def surveyed() -> dict[str, Site]:
            survey = Survey()
            EditedModel(self.module).run(Chunk.whole(one), survey)
            return survey.sites

        return self._once("sites", one, surveyed)

    def _once(self, what: str, prompt: Tensor, find_out: Callable[[], Fact]) -> Fact:
        """A fact about the module that takes whole passes to learn, for prompts of this shape."""
        known = _FACTS.setdefault(self.module, {})
        precision = next(self.module.parameters(), prompt).dtype
        key = (what, prompt.shape, precision, *map(id, self.module.modules()))
        if key not in known:
            known[key] = find_out()
        return known[key]

    @property
    def stack(self) -> Stack | None:
        return self.module if isinstance(self.module, Stack) else None

    def require_stack(self, purpose: str) -> Stack:
        if self.stack is None:
            name = type(self.module).__name__
            raise InputError(f"{purpose} needs a transformer, Mamba or Jamba stack, not a {name}")
        return self.stack

    def prompts(self, given: PromptsLike) -> Prompts:
        if self.tokenize and (texts := texts_in(given)):
            given = self.tokenize(texts)
        if stack := self.stack:
            return Prompts.of(given, stack.embed.num_embeddings, stack.embed.weight.device)
        prompts = Prompts.of(given, None, device_of(self.module))
        if not self._reads_tokens(prompts.inputs) or isinstance(given, Prompts):
            return prompts
        tokens = vocabulary_size(self.module) or _ANY_TOKEN
        return Prompts.of(prompts.inputs, tokens, prompts.inputs.device)

    def _reads_tokens(self, inputs: Tensor) -> bool:
        """Whether a module that is no stack should be taken to read sequences of tokens."""
        numbers = inputs.dtype in (torch.int64, torch.int32) and inputs.ndim <= 2
        return numbers and not _takes_tap(self.module)

    def names(self, prompts: Prompts) -> dict[str, Sequence[str]]:
        """Labels for the axes of results. A position shows its token if all prompts agree."""
        if not self.vocabulary:
            return {}
        first, agree = prompts.inputs[0], (prompts.inputs == prompts.inputs[0]).all(0)
        places = [
            f"{place}:{self.vocabulary[token]}" if shared else str(place)
            for place, (token, shared) in enumerate(torch.stack([first, agree], 1).tolist())
        ]
        return {"token": self.output_vocabulary, **dict.fromkeys(TIME_AXES, places)}


ModelLike = Run | nn.Module | EditedModel
"""Given a run, results are labelled with its task's tokens."""


class _AllRead(Exception):
    pass


class _Reader(Tap):
    def __init__(self, names: Iterable[str], stack_length: int | None) -> None:
        self.names, self.length = frozenset(names), stack_length
        self.values: dict[str, Tensor] = {}

    def wants(self, name: str) -> bool:
        return name in self.names

    def visit(self, name: str, value: Tensor, axes: Axes) -> Tensor:
        self.values[name] = value
        if self.length is None:
            return value
        if name != LOGITS:
            self.values[name] = at_full_length(name, value, axes, self.length)
        if len(self.values) == len(self.names):
            raise _AllRead
        return value


def pass_bytes(sites: Mapping[str, Site], wanted: Sequence[str] = ()) -> int:
    """A generous bound on the memory that one prompt takes in a pass without gradients."""
    layers: dict[str | None, int] = {}
    for name, site in sites.items():
        if split(name)[1] not in _ON_DEMAND or name in wanted:
            layer = _layer_of(name)
            layers[layer] = layers.get(layer, 0) + site.bytes
    return 3 * max(layers.values()) + sum(sites[name].bytes for name in wanted)


@cache
def _layer_of(name: str) -> str | None:
    """The first number in a site's name, whatever the model calls its layers."""
    return number[0] if (number := _LAYER.search(name)) else None


def _takes_tap(module: nn.Module) -> bool:
    if isinstance(module, Stack | torch.jit.ScriptModule):
        return isinstance(module, Stack)
    return "tap" in inspect.signature(module.forward).parameters
