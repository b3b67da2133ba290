"""One pass of a model over many puzzles, keeping what the report's findings need."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.core.progress import progress_bar
from pellucid.core.taps import Cache
from pellucid.core.task import Batch, Model
from pellucid.studies.jigsaw.geometry import neighbour_patches
from pellucid.studies.jigsaw.scoring import Attempts, match
from pellucid.studies.jigsaw.task import FIRST_GUESS, NEIGHBOURS, POINTER, Jigsaw

_PATTERNS = "blocks.*.attn.pattern"
_FIRST_ROUND = "propagation.0.beliefs"
_STAGES = (FIRST_GUESS, _FIRST_ROUND)


@dataclass(frozen=True)
class Look:
    """A model's view of a few puzzles."""

    logits: Tensor
    probabilities: Tensor
    """`(batch, patch, place)`. A decoder's are those with which the place points at the patch."""
    attention: Tensor
    """The encoder's patterns: `(batch, layer, head, query, key)`.

    A model with no encoder has its seam scorer's probabilities here, as a head for each side.
    """
    has_encoder: bool
    stages: dict[str, Tensor]
    """A solver's log-probabilities of places before its last round, by site."""


def look(model: Model, patches: Tensor) -> Look:
    cache = Cache(_PATTERNS, NEIGHBOURS, POINTER, *_STAGES)
    logits = model(patches, tap=cache)
    pointer = cache.values.get(POINTER)
    probabilities = logits.softmax(-1) if pointer is None else pointer.exp().mT
    patterns = [value for site, value in cache.values.items() if fnmatchcase(site, _PATTERNS)]
    attention = torch.stack(patterns or [cache[NEIGHBOURS][..., :-1].exp()], 1)
    stages = {site: cache[site] for site in _STAGES if site in cache.values}
    return Look(logits, probabilities, attention, bool(patterns), stages)


@dataclass(frozen=True)
class Survey:
    """Tensors are `(puzzle, patch)` unless noted. Distances are RMS, in levels out of 255."""

    attempts: Attempts
    first_guesses: Attempts | None
    first_rounds: Attempts | None
    """After one round of belief propagation."""
    by_side: Tensor
    """`(puzzle, layer, head, side)`: the attention on the true neighbour, where there is one."""
    on_neighbours: Tensor
    """The attention on all true neighbours together, averaged over layers and heads."""
    spread: Tensor
    """How many patches a head attends to, in effect: the exponential of its entropy."""
    nearest: Tensor
    """The distance to the most similar other patch."""
    displaced: Tensor
    """The distance to the patch whose place it was matched to."""
    contrast: Tensor
    """The standard deviation of its pixels."""
    confidence: Tensor
    """The probability of the place that it was put in."""


def survey(task: Jigsaw, model: Model, images: Tensor) -> Survey:
    parts: list[dict[str, Tensor]] = []
    with progress_bar("Measuring", len(images)) as update:
        for batch in task.puzzles(images):
            parts.append(_measure(task, model, batch))
            update(len(parts) * len(parts[0]["places"]))
    whole = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    places = whole.pop("places")
    guesses, rounds = (Attempts(whole.pop(s), places) if s in whole else None for s in _STAGES)
    return Survey(Attempts(whole.pop("logits"), places), guesses, rounds, **whole)


def _measure(task: Jigsaw, model: Model, batch: Batch) -> dict[str, Tensor]:
    patches, places = batch["patches"], batch["places"]
    seen = look(model, patches)
    beside = F.one_hot(neighbour_patches(places, task.across))[..., :-1].float()
    on_side = torch.einsum("blhqk,bsqk->blhsq", seen.attention, beside)
    distances = torch.cdist(patches, patches, compute_mode="donot_use_mm_for_euclid_dist")
    distances *= 255 / patches.shape[-1] ** 0.5
    owners = places.argsort(-1).gather(1, match(seen.logits))
    measures = {
        "logits": seen.logits,
        "places": places,
        "confidence": seen.probabilities.gather(-1, seen.logits.argmax(-1, keepdim=True))[..., 0],
        "by_side": on_side.sum(-1) / (task.count - task.across),
        "on_neighbours": on_side.sum(-2).mean((1, 2)),
        "spread": torch.special.entr(seen.attention).sum(-1).exp().mean((1, 2)),
        "nearest": distances.topk(2, largest=False).values[..., 1],
        "displaced": distances.gather(-1, owners[..., None])[..., 0],
        "contrast": 255 * patches.unflatten(-1, (task.channels, -1)).std(-1, False).mean(-1),
    }
    return measures | seen.stages
