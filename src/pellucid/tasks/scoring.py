"""Running a model on a task's tokens: its margins on given outputs, and its own outputs.

Sequences of one length run together, so a model that is scored never sees padding. Unless it is
known to be causal, it never sees an output either before it has been asked for it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs, Model
from pellucid.layers import Memory
from pellucid.models.guest import Guest, is_plain_stack
from pellucid.models.stack import room_of
from pellucid.tasks.layout import Layout
from pellucid.tasks.slots import lengths_of

Margins = NDArray[Any]
"""`(input, output)`, with NaN where an input has no such output."""

_TIE = 2.0**-44
"""Float64 logits this close are a tie: a library may sum two equal ones in different orders."""
_TOKENS_AT_ONCE = 8192  # Small enough for the activations to stay in the processor's cache.


def token_margins(logits: Tensor, targets: Tensor) -> NDArray[Any]:
    """How far each target leads every other output. It is right only if that is above zero.

    So a tie is wrong. So are logits that are not numbers, by an infinite margin.
    """
    index = targets[..., None]
    rival = logits.scatter(-1, index, -torch.inf).amax(-1)
    lead = logits.gather(-1, index)[..., 0] - rival
    if lead.dtype == torch.float64:
        lead = lead.masked_fill(lead.abs() < _TIE * rival.abs(), 0)
        # Margins are kept in float32, which must keep their sign.
        limits = torch.finfo(torch.float32)
        lead = (lead.abs().clamp(limits.tiny, limits.max) * lead.sign()).float()
    return lead.nan_to_num(-torch.inf, None, -torch.inf).numpy()


def lowest(margins: Margins) -> NDArray[Any]:
    """Each input's margin: that of its weakest output."""
    return np.fmin.reduce(margins, axis=1, initial=np.finfo(np.float32).max)


@torch.no_grad()
def forced_margins(model: Model, layout: Layout, prompts: Inputs, outputs: Inputs) -> Margins:
    """The margin of each of the outputs, when the model is given those before it.

    All of them lead under that forcing exactly when the model would write them by itself.
    """
    margins = np.full(outputs.shape, np.nan, np.float32)
    logits_of = _final_logits(model, layout)
    for rows, length, count in _alike(layout, prompts, lengths_of(outputs)):
        targets = outputs[rows, :count]
        tokens = layout.continued(prompts[rows, :length], targets[:, :-1])
        margins[rows, :count] = token_margins(logits_of(tokens, count), torch.from_numpy(targets))
    return margins


@torch.no_grad()
def write(
    model: Model, layout: Layout, prompts: Inputs, counts: Inputs | int, stop: str | None = None
) -> tuple[Inputs, Margins]:
    """The outputs that the model chooses after each prompt, and how far each led.

    Where its favourite is none of the task's outputs, this gives the best that is, which trails.

    Args:
        model: Any callable from tokens to logits.
        layout: The task's layout.
        prompts: Tokens, padded on the right.
        counts: How many outputs to take after every prompt, or after each.
        stop: An output after which no more are taken. Nor are they past the model's positions.
    """
    counts = np.broadcast_to(counts, len(prompts))
    outputs = np.full((len(prompts), counts.max(initial=0)), PAD)
    leads = np.full(outputs.shape, np.nan, np.float32)
    last = PAD if stop is None else layout.output_vocabulary.index(stop)
    for rows, length, count in _alike(layout, prompts, counts):
        if stop:
            count = min(count, max(1, room_of(model) - length + 1))
        ended = np.zeros(len(rows), bool)
        for done, logits in enumerate(_greedily(model, layout, prompts[rows, :length], count)):
            chosen = _favourite(logits, layout)
            going = rows[~ended]
            outputs[going, done] = chosen[~ended]
            leads[going, done] = token_margins(logits, chosen)[~ended]
            ended |= chosen.numpy() == last
            if ended.all():
                break
    return outputs, leads


def require_room(
    model: Model, layout: Layout, inputs: Inputs, prompts: Inputs, counts: Inputs | int
) -> None:
    """Refuse inputs whose prompts, with `counts` outputs, are longer than the model can read."""
    if layout.context <= room_of(model):
        return
    needed = lengths_of(prompts)
    if not layout.per_position:
        needed += counts - 1
    if (most := needed.max(initial=0)) > room_of(model):
        raise InputError(
            f"length {layout.lengths_in(inputs).max(initial=0)} takes {most} positions, and this "
            f"model has {room_of(model)}; use shorter lists, or train with a larger "
            "--model.context or with --model.positions rotary"
        )


def _greedily(model: Model, layout: Layout, tokens: Inputs, count: int) -> Iterator[Tensor]:
    """The logits `(input, output token)` of each of `count` outputs, given the top ones before."""
    logits_of = _final_logits(model, layout)
    if layout.per_position:
        yield from logits_of(tokens, count).unbind(1)
        return
    memory = Memory() if is_plain_stack(model) else None
    for _ in range(count):
        if memory is None:
            logits = logits_of(tokens, 1)
        else:
            logits = model(torch.from_numpy(tokens[:, memory.length :]), last=1, memory=memory)
        yield logits[:, 0]
        tokens = layout.continued(tokens, _favourite(logits, layout).numpy())


def _favourite(logits: Tensor, layout: Layout) -> Tensor:
    """The top one among the task's outputs. A model may have more."""
    return logits[..., : len(layout.output_vocabulary)].argmax(-1)


def _final_logits(model: Model, layout: Layout) -> Callable[[Inputs, int], Tensor]:
    """A function from tokens, and a count of outputs, to the logits of those outputs."""
    if is_plain_stack(model):
        return lambda tokens, count: model(torch.from_numpy(tokens), last=count)
    guest = model if isinstance(model, Guest) else Guest(model, len(layout.output_vocabulary))
    if layout.per_position:  # The tokens hold no output, so the model may look at them all.
        return lambda tokens, count: guest.whole(torch.from_numpy(tokens), count)
    return lambda tokens, count: guest(torch.from_numpy(tokens), last=count)


def _alike(layout: Layout, prompts: Inputs, counts: Inputs) -> Iterator[tuple[Inputs, int, int]]:
    """Batches of rows with one length of prompt and one count of outputs, and those two."""
    base = counts.max(initial=0) + 1
    shapes = lengths_of(prompts) * base + counts
    for shape in np.unique(shapes[counts > 0]).tolist():
        rows, (length, count) = np.flatnonzero(shapes == shape), divmod(shape, int(base))
        cost = max(length + count - 1, count * len(layout.output_vocabulary) // 256)
        size = max(1, _TOKENS_AT_ONCE // cost)
        for start in range(0, len(rows), size):
            yield rows[start : start + size], length, count
