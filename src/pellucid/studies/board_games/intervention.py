"""Whether the model uses the board that the probe reads: edit a square, and score its moves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar
from pellucid.core.run import Run
from pellucid.interp.probes import LinearProbes
from pellucid.models.stack import Stack
from pellucid.studies.board_games.data import EDIT_SEED
from pellucid.studies.board_games.directions import fit_directions
from pellucid.studies.board_games.edits import (
    KINDS,
    MOST_POSITIONS,
    Case,
    Editor,
    Paused,
    Push,
    case_of,
    top_moves,
)
from pellucid.studies.board_games.positions import task_of
from pellucid.studies.board_games.probed import Probed, store_pieces, stored_pieces
from pellucid.studies.board_games.task import GameTask

INTERVENTION, DIRECTIONS = "intervention", "directions.safetensors"
CASES = 1000
_MOST_DIRECTION_GAMES = 1000
_GAMES_AT_ONCE = 20
_MOST_GROUPS = 400
_GOLDEN = (5**0.5 - 1) / 2
_STRENGTHS = (0.25, 0.375, 0.5, 0.625, 0.75, 1.0, 1.5, 2.0)
_BOUNDARIES = 7
"""How many layers are tried as the first or last of the edit."""


class Errors(BaseModel):
    """Means over cases. The model's first N moves are set against the N that are now legal."""

    moves: float
    """False positives plus false negatives."""
    changed: float
    """Those among the moves whose legality the edit changed."""


class Outcome(BaseModel):
    cases: int
    changed_moves: float
    """How many moves changed their legality, on average."""
    unedited: Errors
    edited: Errors
    random: Errors
    """After steps of the same lengths at the same layers, in a random direction."""
    one_position: Errors | None = None
    """After the best edit of the last position alone, which is how the published edits are made."""
    late: Errors | None = None
    """After an edit of the last layer alone. No layer is left to work out what follows from it."""
    untouched: float
    """The errors of the unedited model against the real board, which an edit can hardly beat."""


class Intervention(BaseModel):
    push: Push
    tuning_cases: int
    outcomes: dict[str, Outcome]
    """For `all` cases, and for each kind of edit that has any."""
    fit: tuple[int, int]
    """The games and passes of the probes that were used."""
    along: Literal["directions", "probes"] = "probes"
    """Pellucid 0.1.0 edited along the probes' weights, and scored less. `explain` edits anew."""


class Tuned(NamedTuple):
    """The edit with the fewest errors, and those of two narrower kinds that `Outcome` describes."""

    best: Push
    one_position: Push
    late: Push


@dataclass(frozen=True)
class Group:
    """Cases from games of one length, which go through the model together."""

    paused: Paused
    cases: list[Case]
    before: Tensor
    after: Tensor

    def errors(self, logits: Tensor) -> Tensor:
        """`(case, 2)`: the fields of `Errors`."""
        wrong = top_moves(logits, self.after) != self.after
        return torch.stack([wrong.sum(-1), (wrong & (self.before != self.after)).sum(-1)], -1)


@torch.no_grad()
def intervene(
    run: Run, probed: Probed, probes: LinearProbes, cases: int = CASES
) -> tuple[Intervention, Editor]:
    """The stored result or a new one, and an editor that makes its edit.

    Args:
        run: A run of a board game.
        probed: What probing it found.
        probes: The linear probes of all its layers.
        cases: How many edits to score. The edit is tuned on half as many other cases.
    """
    task, model = task_of(run), run.model
    assert isinstance(model, Stack)
    fit, stored = (probed.best.games, probed.passes), run.result(INTERVENTION, Intervention)
    if stored and (stored.fit != fit or stored.along != "directions"):
        stored = None
    stored_cases = stored.outcomes["all"].cases if stored else 0
    if stored and stored_cases == cases and (kept := stored_pieces(run, DIRECTIONS)):
        return stored, Editor(probes, {int(layer): table for layer, table in kept.items()})
    with progress_bar("Editing the board", 2) as show:
        directions = fit_directions(task, model, min(_MOST_DIRECTION_GAMES, probed.size[0]))
        editor = Editor(probes, dict(enumerate(directions)))
        show(1)
        if stored and stored_cases == cases:  # A shipped model may come with the figures alone.
            result = stored
        else:
            result = _tune_and_measure(task, model, editor, probed, cases)
    if cases >= stored_cases:  # A quick look must not replace a larger sample.
        used = {str(layer): directions[layer, :, 1:] for layer in result.push.layers}
        store_pieces(run, DIRECTIONS, used)
        run.save_result(INTERVENTION, result)
    return result, editor


def _tune_and_measure(
    task: GameTask, model: Stack, editor: Editor, probed: Probed, cases: int
) -> Intervention:
    tuning = list(groups(task, model, probed.seen(), -(-cases // 2), stream=0))
    if not tuning:
        raise InputError("no edit changes a move in games this short; raise task.context")
    tuned = tune(editor, tuning)
    return Intervention(
        push=tuned.best,
        tuning_cases=sum(len(group.cases) for group in tuning),
        outcomes=measure(editor, tuned, groups(task, model, probed.seen(), cases, stream=1)),
        fit=(probed.best.games, probed.passes),
        along="directions",
    )


def groups(
    task: GameTask, model: nn.Module, seen: Tensor, count: int, stream: int
) -> Iterator[Group]:
    """Cases in which some move's legality changes: a flip and an erasure from each random game.

    Game lengths are spread evenly, however soon the count is reached.
    """
    rng = np.random.default_rng([EDIT_SEED, stream])
    for index in range(_MOST_GROUPS):
        length = 1 + int(((index + 1) * _GOLDEN + stream / 7) % 1 * task.context)
        seed = EDIT_SEED + (stream << 8) + (index << 16)
        games = task.game.random_games(_GAMES_AT_ONCE, seed, length)
        rows, cases = list[int](), list[Case]()
        for row in np.flatnonzero(games.live[:, -1]).tolist():
            played = games[row : row + 1]
            held = np.flatnonzero(played[:, -1:].cells())
            for kind in KINDS:
                tried = (
                    case_of(task.game, played, kind, int(s), seen) for s in rng.permutation(held)
                )
                case = next((c for c in tried if c and (c.before != c.after).any()), None)
                if case and len(cases) < count:
                    rows.append(row)
                    cases.append(case)
        if cases:
            before = torch.from_numpy(np.stack([case.before for case in cases]))
            after = torch.from_numpy(np.stack([case.after for case in cases]))
            yield Group(Paused.before_last(model, games)[rows], cases, before, after)
        if not (count := count - len(cases)):
            return


def tune(editor: Editor, tuning: Sequence[Group]) -> Tuned:
    """Search one setting at a time."""

    @cache
    def cost(push: Push) -> int:
        edited = (g.errors(editor.edited(g.paused, g.cases, push)[0]) for g in tuning)
        return sum(int(errors[:, 0].sum()) for errors in edited)

    top = len(editor.probes.weight) - 1
    layers = sorted({round(layer) for layer in np.linspace(0, top, _BOUNDARIES).tolist()})
    spans = [{"first": a, "last": b} for a, b in combinations_with_replacement(layers, 2)]
    strengths = [{"strength": strength} for strength in _STRENGTHS]

    def improved(push: Push, *rounds: Sequence[Mapping[str, float]]) -> Push:
        for options in rounds:
            push = min((push.model_copy(update=option) for option in options), key=cost)
        return push

    single = improved(Push(first=top // 2, last=top, strength=0.5), strengths, spans, strengths)
    longer = improved(single.model_copy(update={"positions": MOST_POSITIONS}), strengths)
    late = improved(Push(first=top, last=top, strength=0.5), strengths)
    return Tuned(min(single, longer, key=cost), single, late)


def measure(editor: Editor, tuned: Tuned, scored: Iterator[Group]) -> dict[str, Outcome]:
    generator, rows, kinds = torch.Generator().manual_seed(0), [], []
    for group in scored:
        paused, cases = group.paused, group.cases
        plain = paused.logits()
        edited, lengths = editor.edited(paused, cases, tuned.best)
        random = editor.at_random(paused, lengths, tuned.best, generator)
        narrower = (editor.edited(paused, cases, p)[0] for p in (tuned.one_position, tuned.late))
        counts = [group.before != group.after, top_moves(plain, group.before) != group.before]
        columns = [group.errors(logits) for logits in (plain, edited, random, *narrower)]
        rows.append(torch.cat([torch.stack(counts, -1).sum(1), *columns], -1))
        kinds += [case.kind for case in cases]
    table = torch.cat(rows).double()
    chosen = {"all": table} | {kind: table[[k == kind for k in kinds]] for kind in KINDS}
    return {name: _outcome(part) for name, part in chosen.items() if len(part)}


def _outcome(table: Tensor) -> Outcome:
    changed_moves, untouched, *errors = table.mean(0).tolist()
    unedited, edited, random, one_position, late = (
        Errors(moves=moves, changed=changed)
        for moves, changed in zip(errors[::2], errors[1::2], strict=True)
    )
    return Outcome(
        cases=len(table),
        changed_moves=changed_moves,
        unedited=unedited,
        edited=edited,
        random=random,
        one_position=one_position,
        late=late,
        untouched=untouched,
    )
