"""Where new activations come from: zero, a mean, a random other prompt, or a paired prompt."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.core.prompts import Chunk, Prompts, PromptsLike
from pellucid.interp.activations import mean_activations
from pellucid.interp.edited import EditedModel
from pellucid.interp.naming import corner

SourceLike = Literal["zero", "mean", "resample"] | PromptsLike
_KINDS = ("zero", "mean", "resample")


class Source:
    """New values for some sites. `fitted` gives them the shape of what they replace."""

    def __init__(
        self,
        subject: EditedModel,
        source: SourceLike,
        names: Sequence[str],
        prompts: Prompts | None,
        reference: PromptsLike,
        seed: int,
        budget: float,
    ) -> None:
        """`mean` and `resample` draw on `reference`, or else on the `prompts` under study."""
        self.subject, self.names, self.seed = subject, names, seed
        self.kind = source if isinstance(source, str) else "paired"
        if isinstance(source, str) and source not in _KINDS:
            raise unknown("source", source, _KINDS)
        if self.kind == "zero":
            self.constants = dict.fromkeys(names, torch.zeros(()))
            return
        if self.kind == "paired":
            reference = source
        elif reference is None:
            # Prompts that are all alike would each get their own activations back.
            if prompts is None or (prompts.inputs == prompts.inputs[0]).all():
                raise InputError(
                    f"{source} ablation draws on other, different prompts; pass some as reference="
                )
            reference = prompts
        self.others = subject.prompts(reference)
        if self.kind == "mean":
            means = mean_activations(subject, self.others, *names, budget=budget)
            self.constants = {name: means[name].values[None] for name in names}

    @property
    def verb(self) -> str:
        """What it does to an activation, for a title."""
        return "patched" if self.kind == "paired" else f"{self.kind}-ablated"

    def __call__(self, chunk: Chunk) -> dict[str, Tensor]:
        if self.kind == "mean":
            _long_enough(chunk, self.others)
        if self.kind in ("zero", "mean"):
            return self.constants
        return self.subject.read(self._partners(chunk), self.names)

    def beside(
        self, chunk: Chunk, more: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The chunk's own activations, at `more` sites too, and the new values, in one pass."""
        names, size = [*self.names, *more], len(chunk)
        if self.kind in ("zero", "mean"):
            return self.subject.read(chunk, names), self(chunk)
        inputs = torch.cat([chunk.inputs, self._partners(chunk).inputs])
        both = self.subject.read(replace(chunk, inputs=inputs, rows=np.tile(chunk.rows, 2)), names)
        return {n: x[:size] for n, x in both.items()}, {n: both[n][size:] for n in self.names}

    def _partners(self, chunk: Chunk) -> Chunk:
        if self.kind == "paired":
            return _paired(chunk, self.others)
        return _donors(chunk, self.others, self.seed)


def fitted(name: str, new: Tensor, old: Tensor) -> Tensor:
    """New values in the shape of the activation that they replace."""
    new = new[corner(old.shape[: new.ndim])].to(old).expand_as(old)
    # A hidden key stays hidden: no edit lets a position see the future by accident.
    return new.where(old > -torch.inf, old) if name.endswith("attn_scores") else new


def _paired(chunk: Chunk, partners: Prompts) -> Chunk:
    length = chunk.length
    inputs = chunk.share_of(partners.first(length), "the source")
    lengths = partners.lengths[chunk.rows % len(partners)]
    if (lengths != length).any():
        at = (lengths != length).argmax()
        raise InputError(
            f"prompt {chunk.rows[at]} has length {length} and its source {lengths[at]}; "
            "pair prompts of equal length"
        )
    return replace(chunk, inputs=inputs)


def _donors(chunk: Chunk, reference: Prompts, seed: int) -> Chunk:
    """A prompt's donor depends on that prompt and the seed, not on the batch that it is in."""
    able = _long_enough(chunk, reference)
    raw = chunk.inputs.cpu().contiguous().view(len(chunk), -1).view(torch.uint8).numpy()
    salt = str(seed).encode()
    draws = [int.from_bytes(blake2b(salt + row.tobytes(), digest_size=7).digest()) for row in raw]
    return replace(chunk, inputs=reference.first(chunk.length)[able[np.array(draws) % len(able)]])


def _long_enough(chunk: Chunk, reference: Prompts) -> NDArray[np.int64]:
    able = np.flatnonzero(reference.lengths >= chunk.length)
    if not len(able):
        raise InputError(
            f"no reference prompt reaches this length of {chunk.length}; give some that do"
        )
    return able
