"""The inputs and pairs on which a variable is tested, drawn so that no shortcut scores well."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.prompts import PAD, Prompts
from pellucid.core.results import counted
from pellucid.core.task import Inputs
from pellucid.interp.probing import MAX_LABELS
from pellucid.interp.swaps import Swaps
from pellucid.tasks.layout import brief
from pellucid.tasks.slots import lengths_of
from pellucid.tasks.token_task import TokenTask
from pellucid.tasks.tracing import Traced, swapped

_HELD_OUT = 0.25
_FEWEST_OF_A_VALUE = 4
_CANDIDATES = 4
"""How many pairs the rule is asked about, for each that is wanted."""


class Untestable(Exception):
    """Its message says why, and follows the variable's name."""


def distinct_inputs(task: TokenTask, draws: int, rng: Generator) -> Inputs:
    """Drawn as for training, with prompts of one length, so that a position means one thing."""
    inputs = np.unique(task.splits.draw(draws, rng, "any", task.splits.longest), axis=0)
    lengths = lengths_of(task.layout.prompts(inputs))
    return rng.permutation(inputs[lengths == np.bincount(lengths).argmax()])


@dataclass(frozen=True)
class Examples:
    """A variable's inputs, in two parts that share none. Each part has a group for each value."""

    task: TokenTask
    inputs: Inputs
    targets: Inputs
    """The outputs that spell their answers."""
    variable: Traced
    fitting: list[Inputs]
    held_out: list[Inputs]

    @classmethod
    def of(cls, task: TokenTask, inputs: Inputs, targets: Inputs, variable: Traced) -> Self:
        groups, reached = variable.groups(), len(variable.values)
        common = [rows for rows in groups if len(rows) >= _FEWEST_OF_A_VALUE]
        tried = f"{counted(reached, 'input')} tried"
        if len(groups) > 1 and reached < 2 * _FEWEST_OF_A_VALUE:
            raise Untestable(f"is reached on only {tried}, too few to fit a probe and to score it.")
        if len(groups) > MAX_LABELS or (2 * sum(map(len, common)) < reached and len(groups) > 2):
            raise Untestable(
                f"takes too many values to read: {len(groups):,} on the {tried}. Mark a part of "
                "it, such as a digit or a comparison."
            )
        if len(common) < 2:
            value, others = brief(variable.values[groups[0][0]]), reached - len(groups[0])
            how = f"is nearly constant: it is {value} on all but {others} of" if others else None
            raise Untestable(
                f"{how or f'is constant: it is {value} on all'} the {tried}, so there is nothing "
                "to read."
            )
        held = [round(_HELD_OUT * len(rows)) for rows in common]
        fitting = [rows[count:] for rows, count in zip(common, held, strict=True)]
        held_out = [rows[:count] for rows, count in zip(common, held, strict=True)]
        return cls(task, inputs, targets, variable, fitting, held_out)

    def to_read(self, size: int) -> tuple[Tensor, Inputs, NDArray[np.bool_]]:
        """About `size` sequences, each one's value by number, and which are held out.

        Values are made equally common, as far as there are inputs, so that guessing does badly.
        """
        each = max(size // len(self.fitting), 16)
        most = min(round((1 - _HELD_OUT) * each), len(self.fitting[0]))
        fitting = [np.resize(rows, most) for rows in self.fitting]  # A rare value is repeated.
        most = min(round(_HELD_OUT * each), len(self.held_out[1]))
        groups = [*fitting, *(rows[:most] for rows in self.held_out)]
        group_of = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
        tokens, _ = self.task.solved(self.inputs[np.concatenate(groups)])
        return tokens, group_of % len(fitting), group_of >= len(fitting)

    def to_swap(self, size: int, rng: Generator) -> tuple[Swaps, float] | None:
        """At most `size` pairs of each part. None if no swap changes the rule's answer.

        Also the share of the scored pairs whose new answer is simply the source's own.
        """
        parts = [self._pairs(groups, size, rng) for groups in (self.fitting, self.held_out)]
        if not all(part.changes.any() for part in parts):
            return None
        pairs = _Pairs.joined(parts)
        held_out = np.arange(len(pairs.bases)) >= len(parts[0].bases)
        tokens, answers = self.task.lined_up(self.inputs[pairs.bases], pairs.outputs)
        sources = self.task.solved(self.inputs[pairs.sources])[0].numpy()
        # The filler comes after every output that is due, so a causal model shows none of them it.
        width = tokens.shape[1]
        own, others = (torch.from_numpy(_widened(x, width).clip(0)) for x in (tokens, sources))
        lengths = np.full(len(own), width)
        masks = map(torch.from_numpy, (answers, pairs.changes, held_out))
        swaps = Swaps(Prompts(own, lengths), Prompts(others, lengths), *masks)
        return swaps, float(pairs.copies[pairs.changes & held_out].mean())

    def _pairs(self, groups: list[Inputs], size: int, rng: Generator) -> "_Pairs":
        """Half should change the answer and half should not, so that always changing it fails."""
        count, task = _CANDIDATES * size, self.task
        values = rng.integers(len(groups), size=(count, 2))
        values[: count // 4, 1] = values[: count // 4, 0]  # Few would share a value by chance.
        drawn = np.empty_like(values)
        for value, rows in enumerate(groups):
            has_it = values == value
            drawn[has_it] = rng.choice(rows, has_it.sum(), p=_even_over(self.targets[rows]))
        drawn = rng.permutation(np.unique(drawn, axis=0))
        bases, sources = drawn[drawn[:, 0] != drawn[:, 1]].T
        taken = [self.variable.values[row] for row in sources]
        rows, preambles, targets = swapped(
            task.definition, self.inputs[bases], self.variable.mark, taken
        )
        bases, sources = bases[rows], sources[rows]
        own = self.targets[bases]
        changes, copies = ~_same(targets, own), _same(targets, self.targets[sources])
        # An answer that is read at the prompt's positions cannot move to others.
        fits = (lengths_of(targets) == lengths_of(own)) | (not task.layout.per_position)
        kept = np.concatenate(
            [_few_copies(fits & x, copies)[: size // 2] for x in (changes, ~changes)]
        )
        outputs = _widened(
            task.layout.joined(preambles, targets), task.layout.span(task.layout.output_words)
        )
        return _Pairs(*(column[kept] for column in (bases, sources, outputs, changes, copies)))


@dataclass(frozen=True)
class _Pairs:
    bases: Inputs
    sources: Inputs
    outputs: Inputs
    """All that the model should write for the base, once it has the source's value."""
    changes: NDArray[np.bool_]
    copies: NDArray[np.bool_]
    """Whether the answer in that is the source's own."""

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def _even_over(targets: Inputs) -> NDArray[np.float64]:
    """Chances that make answers about equally common, so that a value does not give one away."""
    _, answer_of, counts = np.unique(targets, axis=0, return_inverse=True, return_counts=True)
    weights = 1 / (counts[answer_of.ravel()] + _FEWEST_OF_A_VALUE)
    return np.asarray(weights / weights.sum())


def _few_copies(kind: NDArray[np.bool_], copies: NDArray[np.bool_]) -> Inputs:
    """Pairs of a kind, with the source's own answer right for at most half, if that can be.

    Otherwise a subspace that holds the answer would pass for one that holds the variable.
    """
    others, same = np.flatnonzero(kind & ~copies), np.flatnonzero(kind & copies)
    if len(others) < len(same) / 50:
        return np.flatnonzero(kind)
    same = same[: len(others)]
    turns = np.concatenate(
        [np.linspace(0, 1, len(rows), endpoint=False) for rows in (others, same)]
    )
    return np.concatenate([others, same])[turns.argsort(kind="stable")]


def _same(one: Inputs, other: Inputs) -> NDArray[np.bool_]:
    width = max(one.shape[1], other.shape[1])
    return np.asarray((_widened(one, width) == _widened(other, width)).all(1))


def _widened(rows: Inputs, width: int) -> Inputs:
    """Cut or padded to a width."""
    return np.pad(
        rows[:, :width], ((0, 0), (0, max(0, width - rows.shape[1]))), constant_values=PAD
    )
