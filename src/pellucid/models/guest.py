"""Any callable as a model: what it returns is checked, and it is never shown an output early.

Scoring a whole answer in one pass feeds the model the right tokens. That is sound only if no
position can see a later one, which is known of a plain stack and cannot be tested from outside.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from pellucid.core.errors import InputError
from pellucid.core.plain import is_own
from pellucid.core.task import Model
from pellucid.models.stack import Stack


class Derived(ABC):
    """A model that Pellucid made from another, and so can vouch for. Its call takes `last`."""

    @property
    @abstractmethod
    def causal(self) -> bool:
        """Whether each position's logits are those that it would have as the last one."""


def is_plain_stack(model: Model) -> bool:
    return type(model) is Stack and all(
        is_own(part) and vars(part).get("causal", True) for part in model.modules()
    )


def is_causal(model: Model) -> bool:
    """Whether the model is known to be causal."""
    return model.causal if isinstance(model, Derived) else is_plain_stack(model)


class Guest(nn.Module):
    """Someone else's model, as a task calls it. Dropout is off unless the guest is training.

    Args:
        model: Any callable.
        outputs: How many outputs the task has. For a task that is not on tokens, None, or a
            model whose outputs have the right shape.
        exact: Whether to refuse a model with more outputs than that.
        causal: Whether to take every position's logits from one pass, if not only when the model
            is known to be causal.
    """

    def __init__(
        self,
        model: Model,
        outputs: int | Model | None,
        exact: bool = False,
        causal: bool | None = None,
    ) -> None:
        super().__init__()
        self.training = False
        # Not a submodule, so that `eval()` and `to()` on the guest leave the model as it is.
        self.model: Any
        vars(self)["model"] = model
        self.outputs: Any
        vars(self)["outputs"] = outputs
        self.exact = exact
        self.causal = is_causal(model) if causal is None else causal

    @property
    def stack(self) -> Any:
        """What `room_of` asks for."""
        return getattr(self.model, "stack", self.model)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """A module's own, so that a verdict names its weights. Any other callable has none."""
        owner = self.model if isinstance(self.model, nn.Module) else nn.Module()
        return owner.state_dict(*arguments, **options)

    def forward(self, tokens: Tensor, *, last: int | None = None, **options: Any) -> Any:
        """The logits at the `last` positions, or all, each from the tokens up to it alone."""
        if not isinstance(self.outputs, int):
            return self._on_other_inputs(tokens, **options)
        length = tokens.shape[1]
        first = length - (last or length)
        if self.causal:
            return self.whole(tokens, last)
        ends = range(first + 1, length + 1)
        # Each is copied, so that the logits of its other positions can be freed.
        return torch.stack([self.whole(tokens[:, :end], 1)[:, 0].clone() for end in ends], 1)

    def whole(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """The logits of one pass, `(batch, position, output)`, in float32 or better.

        With `last`, they cover only that many final positions.
        """
        # A causal model of our own making is a stack inside, which can skip the others.
        can_skip = isinstance(self.model, Derived) and self.model.causal
        options = {"last": last} if last and can_skip else {}
        try:
            output = self._call(tokens.clone(memory_format=torch.contiguous_format), **options)
        except IndexError as error:
            raise InputError(
                f"the model failed on {tokens.shape[1]} tokens numbered up to {tokens.max()} "
                f"({error}); give it an embedding for each of the task's tokens and positions"
            ) from error
        logits = logits_in(output)
        needed = (len(tokens), options.get("last", tokens.shape[1]), self.outputs)
        fits = logits.ndim == 3 and logits.shape[:2] == needed[:2]
        if not fits or logits.shape[2] < needed[2] or (self.exact and logits.shape != needed):
            raise _misshapen(logits, needed, "as (batch, position, output token)")
        return _precise(logits[:, -last:] if last else logits, tokens)

    def _on_other_inputs(self, inputs: Tensor, **options: Any) -> Tensor:
        logits = logits_in(self._call(inputs, **options))
        if self.outputs is not None:
            needed = (len(inputs), *self.outputs(inputs[:1]).shape[1:])
            if logits.shape != needed:
                raise _misshapen(logits, needed, "as the study's own model does")
        return _precise(logits, inputs)

    def _call(self, inputs: Tensor, **options: Any) -> Any:
        # A bound method, such as `model.forward`, has its module at hand too.
        owner = getattr(self.model, "__self__", self.model)
        if isinstance(owner, nn.Module):
            inputs = inputs.to(device_of(owner))
        if self.training:
            return self.model(inputs, **options)
        with evaluating(owner) if isinstance(owner, nn.Module) else _evaluating_all():
            return self.model(inputs, **options)


def _misshapen(logits: Tensor, needed: tuple[int, ...], how: str) -> InputError:
    return InputError(
        f"the model gave logits of shape {tuple(logits.shape)}, and the task needs {needed}; "
        f"return them {how}"
    )


def _precise(logits: Tensor, inputs: Tensor) -> Tensor:
    return logits.to(inputs.device, torch.promote_types(logits.dtype, torch.float32))


def logits_in(output: Any) -> Tensor:
    """The tensor in what a model returned: itself, its `logits`, or else its first item."""
    found = getattr(output, "logits", output)
    if isinstance(found, Mapping) and found:
        found = found.get("logits", next(iter(found.values())))
    if isinstance(found, tuple) and found:
        found = found[0]
    if isinstance(found, Tensor):
        return found
    numbers = np.array(found) if hasattr(found, "__array__") or type(found) is list else None
    if numbers is None or numbers.dtype.kind not in "biuf":
        raise InputError(
            f"the model returned a {type(output).__name__}; return its logits as a tensor or an "
            "array, or an object that has them as .logits"
        )
    return torch.from_numpy(numbers)


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters(), torch.empty(0)).device


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Turn dropout off for a while, since it would make every measurement noise."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def _evaluating_all() -> Iterator[None]:
    """As `evaluating`, for whichever modules this thread calls: a function does not list them."""
    thread = threading.get_ident()
    training: list[nn.Module] = []

    def switch_off(module: nn.Module, inputs: Any) -> None:
        if module.training and threading.get_ident() == thread:
            training.extend(part for part in module.modules() if part.training)
            for part in module.modules():
                part.training = False

    try:
        with every_module.register_module_forward_pre_hook(switch_off):
            yield
    finally:
        for part in training:
            part.training = True
