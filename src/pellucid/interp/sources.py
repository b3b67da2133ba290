"""Where new activations come from: zero, a mean, a random other prompt, or a paired prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.core.prompts import Chunk, Prompts, PromptsLike
from pellucid.interp.activations import mean_activations
from pellucid.interp.changes import Change, Kind, Where
from pellucid.interp.edited import EditedModel
from pellucid.interp.partners import long_enough, partners
from pellucid.tasks.scoring import write
from pellucid.tasks.token_task import TokenTask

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
        self.subject, self.names, self.seed, self.budget = subject, names, seed, budget
        if subject.tokenize and isinstance(source, str) and " " in source:
            source = [source]  # A text, and not the name of a kind.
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
            self.constants = self._means(self.others)

    @property
    def verb(self) -> str:
        """What it does to an activation, for a title."""
        return "patched" if self.kind == "paired" else f"{self.kind}-ablated"

    def __call__(self, chunk: Chunk) -> dict[str, Tensor]:
        if self.kind == "mean":
            long_enough(chunk, self.others)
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
        new = {name: both[name][size:] for name in self.names if name in both}
        return {name: x[:size] for name, x in both.items()}, new

    def agreement(self, chunk: Chunk) -> NDArray[np.int64]:
        """How many tokens at the start of each prompt are those of the one that it draws on."""
        if self.kind in ("zero", "mean"):
            return np.zeros(len(chunk), np.int64)
        return (chunk.inputs == self._partners(chunk).inputs).cumprod(1).sum(1).cpu().numpy()

    def change(self, places: Mapping[str, Where]) -> Change:
        """The edit that puts the new values in at these places."""
        if self.kind == "zero":
            return Change("zero", places)
        others = self.others if self.kind == "paired" else self._with_answers()
        if self.kind != "mean":
            others = replace(others, inputs=others.inputs.clone())
            return Change(cast(Kind, self.kind), places, others=others, seed=self.seed)
        means = self.constants if others is self.others else self._means(others)
        longest = others.longest  # Only its length still matters.
        others = Prompts(longest.inputs, others.lengths[longest.rows])
        return Change("mean", places, {name: means[name] for name in places}, others=others)

    def _with_answers(self) -> Prompts:
        """The reference, and if it is a task's bare prompts, what the model writes after them.

        So the edit covers every position that scoring will reach.
        """
        task = self.subject.origin and self.subject.origin.task
        if not isinstance(task, TokenTask) or task.layout.varies or not self._can_lengthen():
            return self.others
        length = task.layout.prompt_length
        if length == task.context or (self.others.lengths != length).any():
            return self.others
        prompts = self.others.inputs.cpu().numpy()
        written = write(
            EditedModel(self.subject.module), task.layout, prompts, task.context - length
        )
        return self.subject.prompts(task.layout.continued(prompts, written[0]))

    def _can_lengthen(self) -> bool:
        """Whether the model takes whole answers, and they leave its earlier positions alone."""
        context = self.subject.reach
        return self.subject.causal and all(
            change.kind == "zero" or (change.others and change.others.lengths.max() >= context)
            for change in self.subject.changes
        )

    def _means(self, prompts: Prompts) -> dict[str, Tensor]:
        means = mean_activations(self.subject, prompts, *self.names, budget=self.budget)
        return {name: means[name].values[None] for name in self.names}

    def _partners(self, chunk: Chunk) -> Chunk:
        return partners(self.kind, chunk, self.others, self.seed)
