"""Whether a model uses a value: the search for a subspace whose swap gives the expected answer.

This is distributed alignment search (Geiger et al. 2024). The model runs on one prompt, and a few
directions of one activation take the values that they have on another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.fitting import fit
from pellucid.core.prompts import PromptsLike
from pellucid.core.results import counted, percent
from pellucid.interp import controls
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.interp.labelled import Index
from pellucid.interp.readers import read_directions
from pellucid.interp.swaps import Swapper, Swaps

STEPS = 80
_BATCH, _STARTING_PAIRS, _CHOOSING_PAIRS = 64, 192, 128
_RATE = 0.08
RANKS = (1, 2, 4, 8)
_WORTH_A_DIMENSION = 0.015


@dataclass(frozen=True)
class SwapScore:
    """How often the model gives the answer that is due after a swap."""

    changed: float
    """On the pairs for which that is a new answer: the interchange accuracy."""
    unchanged: float | None
    """On any for which the answer should stay as it was."""

    @property
    def mean(self) -> float:
        return self.changed if self.unchanged is None else (self.changed + self.unchanged) / 2


@dataclass(frozen=True, repr=False)
class Subspace:
    """Directions at one place. Its scores are of held-out pairs, and are computed when read."""

    basis: Tensor
    """`(feature, rank)`, with orthonormal columns."""
    validation: float
    """The mean score on the pairs that chose the rank. Use it to choose among places."""
    _swapper: Swapper
    _where: Mapping[str, Index]
    _steps: int
    _seed: int

    @property
    def site(self) -> str:
        return self._swapper.site

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    @property
    def scored(self) -> int:
        """How many held-out pairs should get a new answer."""
        swaps = self._swapper.swaps
        return int((swaps.changes & swaps.held_out).sum())

    @cached_property
    def score(self) -> SwapScore:
        return self._scored(self.basis)

    @property
    def accuracy(self) -> float:
        return self.score.changed

    @cached_property
    def random(self) -> SwapScore:
        """Of a random subspace of the same rank, at the same place."""
        drawn = torch.randn(self.basis.shape, generator=torch.Generator().manual_seed(self._seed))
        return self._scored(torch.linalg.qr(drawn).Q.to(self.basis))

    @cached_property
    def untrained(self) -> SwapScore:
        """Of the same search, at the same place of an untrained model."""
        own = self._swapper
        swapper = Swapper(controls.untrained(own.subject), own.swaps, own.site)
        return search(swapper, self._where, [self.rank], self._steps, self._seed).score

    def _scored(self, basis: Tensor) -> SwapScore:
        rows = self._swapper.swaps.held_out.nonzero()[:, 0]
        return _score(self._swapper, rows, self._where, basis)

    def __repr__(self) -> str:
        stays = self.score.unchanged
        also = "" if stays is None else f", and keeps {percent(stays)} of the others' answers"
        return (
            f"Swapping {counted(self.rank, 'direction')} of {self.site} gives the new answer on "
            f"{percent(self.accuracy)} of {self.scored:,} held-out pairs{also}. A random subspace "
            f"gives {percent(self.random.changed)}, and a search in an untrained model "
            f"{percent(self.untrained.changed)}."
        )


def find_subspace(
    model: ModelLike,
    prompts: PromptsLike,
    sources: PromptsLike,
    answers: Any,
    site: str,
    *,
    rank: int | Sequence[int] = RANKS,
    changes: Any = None,
    held_out: controls.HeldOut = 0.25,
    steps: int = STEPS,
    seed: int = 0,
    **where: Index,
) -> Subspace:
    """Learn the directions of a site that, taken from each source, give each prompt its answer.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        sources: For each prompt, one as long whose activations are swapped in.
        answers: The output that is due after each swap, by number or label. Or a row for each
            prompt, of the outputs at its last positions, with -1 where none is due.
        site: One site. The subspace lies along its last axis.
        rank: How many directions, or several such numbers, of which the least that serves is kept.
        changes: For each pair, whether that is a new answer. The default is to ask the model.
        held_out: The share of the pairs to score on and not fit on, or true or false for each.
        steps: How long to fit.
        seed: Decides the held-out pairs, the batches and the random subspace.
        where: The places to swap, by axis, such as `position=-1`. The default is all.
    """
    subject = EditedModel.of(model)
    swaps = Swaps.of(subject, prompts, sources, answers, changes, held_out, seed)
    ranks = list(rank) if isinstance(rank, Sequence) else [rank]
    if not ranks or not all(isinstance(one, int) and one > 0 for one in ranks) or steps < 0:
        raise InputError("rank counts directions, from 1, and steps counts from 0; mend them")
    return search(Swapper(subject, swaps, site), where, ranks, steps, seed)


def search(
    swapper: Swapper, where: Mapping[str, Index], ranks: Sequence[int], steps: int, seed: int
) -> Subspace:
    """One fit serves all the ranks, as each pair of a batch swaps only some first directions."""
    seeded = torch.Generator().manual_seed(seed)
    rows = (~swapper.swaps.held_out).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=seeded)]
    spared = min(_CHOOSING_PAIRS, len(rows) // 4)
    choosing, fitting = rows[: spared or None], rows[spared:]
    # The search is kept from directions that the model cannot read. With those, it could copy an
    # unused value into a direction that is used, and so make it seem used (Makelov et al. 2024).
    readable = read_directions(swapper.subject, swapper.site, swapper.new)
    sizes = torch.tensor(sorted({min(rank, readable.shape[1]) for rank in ranks}))
    gains = readable.T @ swapper.gains(fitting[:_STARTING_PAIRS], where, seeded) @ readable
    weights = torch.linalg.eigh(gains + gains.T).eigenvectors.flip(1)[:, : int(sizes[-1])].clone()

    def basis() -> Tensor:
        return readable @ torch.linalg.qr(weights).Q

    def loss_of(batch: Tensor) -> Tensor:
        own_ranks = sizes[torch.randint(len(sizes), (len(swapper.swaps),), generator=seeded)]
        return swapper.loss(batch, where, basis(), own_ranks)

    if gains.any():  # Otherwise this place never varies, or leads to no output.
        drawn = fitting[torch.randint(len(fitting), (steps, _BATCH), generator=seeded)]
        fit([weights], loss_of, ((batch, step / steps) for step, batch in enumerate(drawn)), _RATE)
    else:
        sizes = sizes[:1]
    found = basis()
    scores = {k: _score(swapper, choosing, where, found[:, :k]).mean for k in sizes.tolist()}
    rank = min(k for k in scores if scores[k] >= max(scores.values()) - _WORTH_A_DIMENSION)
    return Subspace(found[:, :rank], scores[rank], swapper, where, steps, seed)


def _score(swapper: Swapper, rows: Tensor, where: Mapping[str, Index], basis: Tensor) -> SwapScore:
    right, changes = swapper.right(rows, where, basis).double(), swapper.swaps.changes[rows]
    unchanged = None if changes.all() else float(right[~changes].mean())
    return SwapScore(float(right[changes].mean().nan_to_num()), unchanged)
