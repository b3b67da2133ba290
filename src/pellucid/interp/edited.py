"""The model under study, with any edits that have been made to it and the names of its tokens."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD, Chunk, Prompts, PromptsLike
from pellucid.core.run import Run
from pellucid.core.taps import NO_TAP, Axes, Tap
from pellucid.core.task import Tokenized
from pellucid.interp.naming import LOGITS, TIME_AXES, Site, Survey, axis_of, split
from pellucid.models.stack import Stack

Change = Callable[[Chunk], Tap]
"""An edit: the tap that makes it on some prompts."""

# These are large, and a model computes them only for a tap that asks.
_ON_DEMAND = ("attn.result", "ssm.state")
_SURVEYS: WeakKeyDictionary[Stack, dict[tuple[Any, ...], dict[str, Site]]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class EditedModel:
    """What `ablate`, `steer` and `replace` return. It is called as the model is.

    The module is shared and never changed, so a subject follows its training.
    """

    module: nn.Module
    changes: tuple[Change, ...] = ()
    vocabulary: Sequence[str] = ()
    output_vocabulary: Sequence[str] = ()

    @classmethod
    def of(cls, model: "ModelLike") -> "EditedModel":
        if isinstance(model, EditedModel):
            return model
        if isinstance(model, nn.Module):
            return cls(model)
        if not isinstance(model, Run):
            raise InputError(f"a {type(model).__name__} is not a model; pass a run or a module")
        if isinstance(model.task, Tokenized):
            return cls(model.model, (), model.task.vocabulary, model.task.output_vocabulary)
        return cls(model.model)

    def __call__(
        self, inputs: Tensor, *, tap: Tap = NO_TAP, last: int | None = None, **options: Any
    ) -> Any:
        if "memory" in options:
            raise InputError("edits count positions from a prompt's start; pass it whole instead")
        if self.stack and (inputs == PAD).any():
            raise InputError('a model reads no padding; use interp.cache(model, prompts, "logits")')
        output = self.run(Chunk.whole(inputs), tap, **options)
        return output[:, -last:] if last else output

    def __repr__(self) -> str:
        return f"<{type(self.module).__name__} with {len(self.changes)} edits>"

    def then(self, change: Change) -> "EditedModel":
        return replace(self, changes=(*self.changes, change))

    def run(self, chunk: Chunk, tap: Tap = NO_TAP, **options: Any) -> Any:
        """The edits come first, so `tap` sees what they made."""
        for change in reversed(self.changes):
            tap = change(chunk) + tap
        with evaluating(self.module):
            options |= {"last": chunk.last} if chunk.last else {}
            output = self.module(chunk.inputs, tap=tap, **options)
        if not isinstance(output, Tensor):
            return output
        inner = ["position", "token"] if self.stack else [f"axis{i}" for i in range(1, output.ndim)]
        return tap(LOGITS, output, " ".join(["batch", *inner]))

    @torch.no_grad()
    def read(self, chunk: Chunk, names: Iterable[str], tap: Tap = NO_TAP) -> dict[str, Tensor]:
        """These sites' activations, after `tap`. They are zero at any skipped positions."""
        # Each of a stack's sites fires once, so its pass can end when all have.
        reader = _Reader(names, chunk.length if self.stack else None)
        with suppress(_AllRead):
            self.run(chunk, reader if tap is NO_TAP else tap + reader)
        return reader.values

    @torch.no_grad()
    def survey(self, chunk: Chunk | None = None) -> dict[str, Site]:
        """Every site, in the order in which it fires. A stack needs no example."""
        if chunk is None or self.stack:
            stack = self.require_stack("listing sites without a prompt")
            weight, length = stack.embed.weight, chunk.length if chunk else 1
            # On a small model, the survey would otherwise be a good part of every call.
            known = _SURVEYS.setdefault(stack, {})
            key = (length, weight.dtype, *map(id, stack.modules()))
            if key not in known:
                known[key] = self._surveyed(Chunk.whole(weight.new_zeros(1, length).long()))
            return known[key]
        return self._surveyed(chunk)

    def _surveyed(self, chunk: Chunk) -> dict[str, Site]:
        survey = Survey()
        EditedModel(self.module).run(chunk, survey)
        return survey.sites

    @property
    def stack(self) -> Stack | None:
        return self.module if isinstance(self.module, Stack) else None

    def require_stack(self, purpose: str) -> Stack:
        if self.stack is None:
            name = type(self.module).__name__
            raise InputError(f"{purpose} needs a transformer, Mamba or Jamba stack, not a {name}")
        return self.stack

    def prompts(self, given: PromptsLike) -> Prompts:
        if stack := self.stack:
            return Prompts.of(given, stack.embed.num_embeddings, stack.embed.weight.device)
        return Prompts.of(given, None, next(self.module.parameters(), torch.empty(0)).device)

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
        time = axis_of(axes, "position", name)
        if skipped := self.length - value.shape[time]:
            self.values[name] = F.pad(value, (0, 0) * (value.ndim - time - 1) + (skipped, 0))
        if len(self.values) == len(self.names):
            raise _AllRead
        return value


def pass_bytes(sites: Mapping[str, Site], wanted: Sequence[str] = ()) -> int:
    """A generous bound on the memory that one prompt takes in a pass without gradients."""
    layers: dict[int | None, int] = {}
    for name, site in sites.items():
        layer, kind = split(name)
        if kind not in _ON_DEMAND or name in wanted:
            layers[layer] = layers.get(layer, 0) + site.bytes
    return 3 * max(layers.values()) + sum(sites[name].bytes for name in wanted)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Turn dropout off for a while, since it would make every measurement noise."""
    training = [part for part in module.modules() if part.training] if module.training else []
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
