"""Running a model on pairs of prompts, with a subspace of one site swapped between them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import Metric, logit
from pellucid.core.prompts import BUDGET, PAD, Chunk, Prompts, PromptsLike, rows_at_once, texts_in
from pellucid.core.taps import Axes
from pellucid.interp import controls
from pellucid.interp.activations import cache
from pellucid.interp.changes import Rewriting
from pellucid.interp.edited import EditedModel
from pellucid.interp.labelled import Index
from pellucid.interp.naming import corner, find, region
from pellucid.interp.replay import Replay, half_reading
from pellucid.models.guest import evaluating
from pellucid.tasks.scoring import token_margins

Move = Callable[[Tensor, Tensor], Tensor]
"""From the sources' activations less the prompts', and which pairs those are, to what is added."""

Pass = Callable[[Chunk, Tensor], Tensor]
"""From some prompts, and which pairs those are, to the model's output."""


@dataclass(frozen=True)
class Swaps:
    """Pairs of prompts, and what the model should answer once something is swapped between them."""

    prompts: Prompts
    sources: Prompts
    answers: Tensor
    """`(pair, output)`: what is due at the last positions, or -1."""
    changes: Tensor
    """Whether that is a new answer."""
    held_out: Tensor

    def __len__(self) -> int:
        return len(self.answers)

    @classmethod
    def of(
        cls,
        subject: EditedModel,
        prompts: PromptsLike,
        sources: PromptsLike,
        answers: Any,
        changes: Any,
        held_out: controls.HeldOut,
        seed: int = 0,
    ) -> Self:
        """From what a user gave to `find_subspace`."""
        own, others = subject.prompts(prompts), subject.prompts(sources)
        if own.lengths.tolist() != others.lengths.tolist():
            raise InputError("each prompt needs one source, which is as long; pair them so")
        if texts_in(answers):
            answers = Metric.of(logit(answers), subject.output_vocabulary).data[0]
        due = torch.atleast_1d(torch.as_tensor(answers)).long().cpu()
        if len(due) != len(own) or due.ndim > 2 or due[0].numel() > own.lengths.min():
            raise InputError(f"there are {len(own):,} prompts; give an answer, or a row, for each")
        both = torch.cat([x.inputs.reshape(len(own), -1) for x in (own, others)], 1)
        held = controls.held_out_rows(held_out, both, seed)
        swaps = cls(own, others, due.view(len(own), -1), torch.ones_like(held), held)
        if changes is None:
            changes = ~swaps.right(subject, torch.arange(len(own)), lambda x, _: subject.run(x))
        changes = torch.as_tensor(changes).bool()
        if changes.shape != held.shape or not (changes[held].any() and changes[~held].any()):
            raise InputError(
                "the answer must change for some pairs to fit on, and some to score; add such pairs"
            )
        return replace(swaps, changes=changes)

    def logits(
        self, subject: EditedModel, rows: Tensor, run: Pass
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For some of `rows` at a time: their places in it, their final logits, and the answers."""
        some = Prompts(self.prompts.inputs[rows], self.prompts.lengths[rows.numpy()])
        some = subject.prompts(some)  # On the model's device.
        count = self.answers.shape[1]
        last = count if subject.causal else None
        for chunk in some.chunks(rows_at_once(BUDGET, 0, 1, int(some.lengths.max()))):
            places = torch.from_numpy(chunk.rows)
            logits = run(replace(chunk, last=last), rows[places])
            is_classifier = logits.ndim == 2
            logits = logits[:, None] if is_classifier else logits[:, -count:]
            answers = self.answers[rows[places]]
            if answers.min() < PAD or answers.max() >= logits.shape[-1]:
                raise InputError(f"an answer is an output from 0 to {logits.shape[-1] - 1}, or -1")
            yield places, logits.float().cpu(), answers

    @torch.no_grad()
    def right(self, subject: EditedModel, rows: Tensor, run: Pass) -> Tensor:
        """For each of these pairs, whether every output that is due leads. A tie does not."""
        right = torch.zeros(len(rows), dtype=torch.bool)
        for places, logits, answers in self.logits(subject, rows, run):
            leads = torch.from_numpy(token_margins(logits, answers.clamp(min=0))) > 0
            right[places] = (leads | (answers == PAD)).all(1)
        return right


class Swapper:
    """Makes the swaps at one site of one model."""

    def __init__(self, subject: EditedModel, swaps: Swaps, site: str) -> None:
        name, *others = find(site, subject.survey(swaps.prompts.longest))
        if others:
            raise InputError(f"{site} is more than one site; name one, such as {name}")
        self.subject, self.swaps, self.site = subject, swaps, name
        self.new = cache(subject, swaps.sources, name)[name].values
        """The site's activations on the sources."""
        self.half = half_reading(name) if Replay.serves(subject, [name]) else None
        """If the site is a plain stack's stream, passes start there, at this half of a block."""

    @cached_property
    def old(self) -> Tensor:
        """The site's activations on the prompts."""
        return cache(self.subject, self.swaps.prompts, self.site)[self.site].values

    def right(self, rows: Tensor, where: Mapping[str, Index], basis: Tensor) -> Tensor:
        """For each of these pairs, whether the swap of a subspace gives the answer that is due."""
        run = partial(self._run, where, lambda gap, _: gap @ basis @ basis.T)
        return self.swaps.right(self.subject, rows, run)

    def loss(
        self, rows: Tensor, where: Mapping[str, Index], basis: Tensor, ranks: Tensor
    ) -> Tensor:
        """The cross-entropy, when each pair swaps as many of the first directions as its rank."""

        def move(gap: Tensor, pairs: Tensor) -> Tensor:
            is_swapped = torch.arange(basis.shape[1]) < ranks[pairs, None]  # (pair, direction)
            return (gap @ basis * _like(is_swapped, gap)) @ basis.T

        return self._loss(rows, where, move)

    @torch.enable_grad()
    def gains(self, rows: Tensor, where: Mapping[str, Index], seeded: torch.Generator) -> Tensor:
        """A matrix G `(feature, feature)` such that swapping a unit vector v gains about v·Gv.

        It is the gradient at a random point between each prompt's activation and its source's.
        """
        shares = torch.rand(len(self.swaps), 1, generator=seeded)
        swap = torch.zeros(2 * self.new.shape[-1:], device=self.new.device, requires_grad=True)
        loss = self._loss(rows, where, lambda gap, at: gap * _like(shares[at], gap) + gap @ swap)
        return -torch.autograd.grad(loss, swap, materialize_grads=True)[0].nan_to_num()

    def _loss(self, rows: Tensor, where: Mapping[str, Index], move: Move) -> Tensor:
        pieces = self.swaps.logits(self.subject, rows, partial(self._run, where, move))
        losses = [
            F.cross_entropy(logits.flatten(0, 1), due.flatten(), ignore_index=PAD, reduction="sum")
            for _, logits, due in pieces
        ]
        return torch.stack(losses).sum() / len(rows)

    def _run(self, where: Mapping[str, Index], move: Move, chunk: Chunk, pairs: Tensor) -> Tensor:
        site = self.subject.survey(chunk)[self.site]
        own = corner(site.shape[1:], pairs)

        def rewrite(name: str, value: Tensor, axes: Axes) -> Tensor:
            if axes[-1] in (*where, "batch", "position", "key"):
                raise InputError(
                    f"a subspace lies along all of a site's features, unlike in {name}"
                )
            new = self.new[own]
            chosen = region(name, new, axes, where).expand_as(new)
            # A stack's last block computes only the positions at which outputs are due.
            final = tuple(slice(-size, None) for size in value.shape)
            gap = torch.where(chosen[final], new[final] - value.detach(), 0)
            return value.detach() + move(gap.float(), pairs).to(value.dtype)

        if self.half is None:
            return self.subject.run(chunk, Rewriting([self.site], rewrite))
        stack = self.subject.require_stack("starting from a stream")
        swapped = rewrite(self.site, self.old[own], site.axes)
        with evaluating(stack):
            return stack.finish(swapped, self.half, self.swaps.answers.shape[1])


def _like(by_pair: Tensor, gap: Tensor) -> Tensor:
    """From `(pair, n)` to a shape that broadcasts over the gap's positions and heads."""
    return by_pair.view(len(gap), *[1] * (gap.ndim - 2), -1).to(gap)
