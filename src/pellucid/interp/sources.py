"""Where new activations come from: zero, a mean, a random other prompt, or a paired prompt."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Literal

import torch
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.interp.activations import mean_activations
from pellucid.interp.naming import corner
from pellucid.interp.prompts import Chunk, Prompts, PromptsLike
from pellucid.interp.subject import Subject

SourceLike = Literal["zero", "mean", "resample"] | PromptsLike
Source = Callable[[Chunk], dict[str, Tensor]]
"""Each site's new values for a chunk. `fitted` gives them the activation's shape."""

_KINDS = ("zero", "mean", "resample")


def source_of(
    subject: Subject,
    source: SourceLike,
    names: Sequence[str],
    reference: Prompts | None,
    seed: int,
    budget: float,
) -> Source:
    """`mean` and `resample` draw on the `reference` prompts."""
    if not isinstance(source, str):
        partners = subject.prompts(source)
        return lambda chunk: subject.read(_paired(chunk, partners), names)
    if source not in _KINDS:
        raise unknown("source", source, _KINDS)
    if source == "zero":
        return lambda chunk: dict.fromkeys(names, torch.zeros((), device=chunk.inputs.device))
    if reference is None:
        raise InputError(f"{source} ablation draws on other prompts; pass them as `reference`")
    if source == "resample":
        return lambda chunk: subject.read(_donors(chunk, reference, seed), names)
    means = mean_activations(subject, reference, *names, budget=budget)

    def mean(chunk: Chunk) -> dict[str, Tensor]:
        _long_enough(chunk, reference)
        return {name: means[name].values[None] for name in names}

    return mean


def fitted(name: str, new: Tensor, old: Tensor) -> Tensor:
    """New values in the shape of the activation that they replace."""
    new = new[corner(old.shape[: new.ndim])].to(old).expand_as(old)
    # A hidden key stays hidden: no edit lets a position see the future by accident.
    return new.where(old > -torch.inf, old) if name.endswith("attn_scores") else new


def _paired(chunk: Chunk, partners: Prompts) -> Chunk:
    lengths, length = chunk.share_of(partners.lengths, "the source"), chunk.length
    if (lengths != length).any():
        at = int((lengths != length).nonzero()[0])
        raise InputError(
            f"prompt {int(chunk.rows[at])} has length {length} and its source {int(lengths[at])}; "
            "pair prompts of equal length"
        )
    return replace(chunk, inputs=chunk.share_of(partners.first(length), "the source"))


def _donors(chunk: Chunk, reference: Prompts, seed: int) -> Chunk:
    """A prompt's donor depends on that prompt and the seed, not on the batch that it is in."""
    able = _long_enough(chunk, reference)
    raw = chunk.inputs.cpu().contiguous().view(len(chunk), -1).view(torch.uint8).numpy()
    salt = str(seed).encode()
    draws = [int.from_bytes(blake2b(salt + row.tobytes(), digest_size=7).digest()) for row in raw]
    return replace(
        chunk, inputs=reference.first(chunk.length)[able[torch.tensor(draws) % len(able)]]
    )


def _long_enough(chunk: Chunk, reference: Prompts) -> Tensor:
    able = (reference.lengths >= chunk.length).nonzero()[:, 0]
    if not len(able):
        raise InputError(
            f"no reference prompt reaches this length of {chunk.length}; give some that do"
        )
    return able
