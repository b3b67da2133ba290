"""What the model does, which is all that a program is ever fitted to or compared with."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pellucid.core.prompts import PAD
from pellucid.core.taps import NO_TAP, Cache, Edit, Tap
from pellucid.core.task import Inputs
from pellucid.models.stack import Stack
from pellucid.programs.terms import Site
from pellucid.tasks.scoring import write
from pellucid.tasks.slots import lengths_of
from pellucid.tasks.token_task import TokenTask

SURE = 0.9
"""A swap counts only if the model gives its new answer more probability than this."""
RARE = 1 / 400
"""A head whose swaps count in fewer than this share of pairs is not held to them."""
_TOKENS_AT_ONCE = 4096


@dataclass(frozen=True)
class Transcripts:
    """Prompts of one length, each followed by all but the last of the model's own outputs."""

    inputs: Inputs
    tokens: Tensor
    outputs: int
    """How many of the last positions give an output."""

    def only(self, rows: Inputs) -> "Transcripts":
        return Transcripts(self.inputs[rows], self.tokens[rows], self.outputs)


@dataclass(frozen=True)
class Swaps:
    """What the model does on some transcripts when heads' results come from others."""

    own: Transcripts
    other: Transcripts
    logits: Tensor
    """Without a swap, `(input, position, output)`."""
    other_logits: Tensor
    swapped: dict[Site, Tensor]

    def sure(self, head: Site) -> Tensor:
        """`(input, position)`: where the model is sure of its output after the swap."""
        return self.swapped[head].softmax(-1).amax(-1) > SURE

    def changed(self, head: Site) -> Tensor:
        return self.swapped[head].argmax(-1) != self.logits.argmax(-1)


class Observer:
    """Runs a model on its task's inputs, with and without swaps."""

    def __init__(self, task: TokenTask, model: Stack) -> None:
        self.task = task
        self.model = model
        self.layers = model.settings.layers
        self.heads = [(x, y) for x in range(self.layers) for y in range(model.settings.heads)]

    def exact(self) -> "Observer":
        """With a copy of the model in double precision, so that machines agree on what it does."""
        return Observer(self.task, copy.deepcopy(self.model).double().eval().requires_grad_(False))

    @property
    def work(self) -> float:
        """About how many multiplications one input takes."""
        layout = self.task.layout
        length = (layout.shortest_prompt + layout.context) / 2
        outputs = layout.span(layout.output_words) / (2 if layout.answer.varies else 1)
        per_layer = sum(weight.numel() for weight in self.model.blocks[0].parameters())
        # The last layer runs only where there is an output. Norms and the like cost time too.
        cost = per_layer * ((self.layers - 1) * length + outputs)
        return float(cost + self.layers * length * self.model.settings.d_model * 400)

    def affordable(self, work: float, most: float) -> int:
        """How many inputs, up to `most`, can be run in about this many multiplications."""
        return int(np.clip(work / self.work, 100, most))

    def draw(self, n: int, rng: Generator) -> Inputs:
        """Half are the task's plain draws, and half those that its searches start from."""
        plain = self.task.splits.draw(n // 2, rng)
        return np.vstack([plain, self.task.sample_inputs(n - n // 2, rng)])

    def transcripts(self, inputs: Inputs) -> Iterator[Transcripts]:
        tokens, counts = self._written(inputs)
        for rows in _alike(tokens, counts, np.ones(len(inputs), bool)):
            yield _transcripts(inputs, tokens, counts, rows)

    def logits(self, some: Transcripts, tap: Tap = NO_TAP) -> Tensor:
        logits: Tensor = self.model(some.tokens, last=some.outputs, tap=tap)
        return logits[..., : len(self.task.output_vocabulary)]

    def pairs(self, inputs: Inputs, others: Inputs) -> Iterator[tuple[Transcripts, Transcripts]]:
        """The transcripts of those pairs of inputs whose transcripts line up."""
        (tokens, counts), (other_tokens, other_counts) = map(self._written, (inputs, others))
        aligned = (lengths_of(tokens) == lengths_of(other_tokens)) & (counts == other_counts)
        for rows in _alike(tokens, counts, aligned):
            own = _transcripts(inputs, tokens, counts, rows)
            yield own, _transcripts(others, other_tokens, other_counts, rows)

    def swaps(self, inputs: Inputs, others: Inputs, heads: list[Site]) -> Iterator[Swaps]:
        """Swap each of the heads in turn, from each of the others into its input."""
        for own, other in self.pairs(inputs, others):
            other_logits = self.logits(other, results := Cache("*.attn.z"))
            swapped = {head: self.logits(own, swapping(head, results)) for head in heads}
            yield Swaps(own, other, self.logits(own), other_logits, swapped)

    def _written(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        """The transcripts' tokens, padded on the right, and how many outputs each has."""
        layout = self.task.layout
        prompts = layout.prompts(inputs)
        counts = np.full(len(inputs), layout.span(layout.output_words))
        varies = layout.answer.varies or (layout.working and layout.working.varies)
        stop = layout.ending[-1] if varies and layout.ending else None
        if varies and not stop:  # Only the rule can say where such an answer ends.
            counts = lengths_of(self.task.outputs(inputs))
        if layout.context == layout.prompt_length:
            return prompts, counts
        outputs = write(self.model, layout, prompts, counts if stop else counts - 1, stop)[0]
        if stop:
            counts = lengths_of(outputs)
            outputs[np.arange(len(outputs)), counts - 1] = PAD
        return layout.continued(prompts, outputs), counts


def swapping(head: Site, results: Cache, share: Tensor | None = None) -> Edit:
    """A tap that puts the head's cached result in the place of its own, or a share of it."""
    site = f"blocks.{head[0]}.attn.z"
    return Edit(site, partial(_mixed, other=results[site], head=head[1], share=share))


def _mixed(own: Tensor, other: Tensor, head: int, share: Tensor | None) -> Tensor:
    mixed = own.clone()  # (input, position, head, d_head)
    mixed[:, :, head] = own[:, :, head].lerp(other[:, :, head], 1 if share is None else share)
    return mixed


def _alike(tokens: Inputs, counts: Inputs, wanted: Inputs) -> Iterator[Inputs]:
    """Batches of the wanted rows, each with one length and one count of outputs."""
    lengths, wanted = lengths_of(tokens), wanted & (counts > 0)
    for length, count in np.unique(np.stack([lengths, counts], 1)[wanted], axis=0):
        rows = np.flatnonzero(wanted & (lengths == length) & (counts == count))
        yield from np.array_split(rows, 1 + len(rows) * length // _TOKENS_AT_ONCE)


def _transcripts(inputs: Inputs, tokens: Inputs, counts: Inputs, rows: Inputs) -> Transcripts:
    length = lengths_of(tokens[rows[:1]])[0]
    return Transcripts(inputs[rows], torch.from_numpy(tokens[rows, :length]), int(counts[rows[0]]))
