"""The other prompt that a prompt takes activations from, and how they are made to fit."""

from dataclasses import replace
from hashlib import blake2b

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import Chunk, Prompts
from pellucid.interp.naming import corner


def partners(kind: str, chunk: Chunk, others: Prompts, seed: int) -> Chunk:
    """Each prompt's own among `others` if the kind is `paired`, or else a random one."""
    return _paired(chunk, others) if kind == "paired" else _donors(chunk, others, seed)


def fitted(name: str, new: Tensor, old: Tensor) -> Tensor:
    """New values in the shape of the activation that they replace."""
    new = new[corner(old.shape[: new.ndim])].to(old).expand_as(old)
    # A hidden key stays hidden: no edit lets a position see the future by accident.
    return new.where(old > -torch.inf, old) if name.endswith("attn_scores") else new


def _paired(chunk: Chunk, others: Prompts) -> Chunk:
    length = chunk.length
    inputs = chunk.share_of(others.first(length), "the source")
    lengths = others.lengths[chunk.rows % len(others)]
    if (lengths != length).any():
        at = (lengths != length).argmax()
        raise InputError(
            f"prompt {chunk.rows[at]} has length {length} and its source {lengths[at]}; "
            "pair prompts of equal length"
        )
    return replace(chunk, inputs=inputs)


def _donors(chunk: Chunk, reference: Prompts, seed: int) -> Chunk:
    """A prompt's donor depends on that prompt and the seed, not on the batch that it is in."""
    able = long_enough(chunk, reference)
    raw = chunk.inputs.cpu().contiguous().view(len(chunk), -1).view(torch.uint8).numpy()
    salt = str(seed).encode()
    draws = [int.from_bytes(blake2b(salt + row.tobytes(), digest_size=7).digest()) for row in raw]
    return replace(chunk, inputs=reference.first(chunk.length)[able[np.array(draws) % len(able)]])


def long_enough(chunk: Chunk, reference: Prompts) -> NDArray[np.int64]:
    able = np.flatnonzero(reference.lengths >= chunk.length)
    if not len(able):
        raise InputError(
            f"no reference prompt reaches this length of {chunk.length}; give some that do, such "
            "as task.solved(inputs)[0], which has the answers that a task feeds back"
        )
    return able
