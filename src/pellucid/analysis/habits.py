"""Whether what a head looks at in one input is what it looks at in others.

One input's maps invite a wrong guess: a head that stares at a 5 may do so because it is the largest
number, or the fourth, or just because it is a 5.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.core.prompts import PAD
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.report import Block, Prose, Table

_STARING, _HABIT, _ABOVE_CHANCE = 0.5, 0.9, 0.3
_FEWEST_CASES, _MOST_HEADS = 20, 12


@dataclass(frozen=True)
class Habit:
    """A head's hardest look in one input, and how often it is repeated in a sample of others."""

    head: str
    token: str
    position: int
    attention: float
    cases: int
    """How many of the sample have that token in sight."""
    same_token: float
    """The share of those in which the head looks hardest at that token."""
    same_position: float
    """The share of those in which it looks hardest at that position."""

    @property
    def favours_token(self) -> bool:
        return self.same_token >= max(_HABIT, self.same_position + _ABOVE_CHANCE)


@torch.no_grad()
def measure(run: Run, tokens: Tensor) -> list[Habit]:
    """The heads that give one position over half of their attention, from a prompt's last token.

    Args:
        run: A run with a rule on tokens.
        tokens: One prompt, up to a position at which an output is due.
    """
    task, heads = samples.task_of(run), [p for p in views.parts_of(run) if p.head is not None]
    others, targets = task.solved(samples.sample(task, "training").inputs)
    column = len(tokens) - 1 - (others.shape[1] - targets.shape[1])
    if not heads or not 0 <= column < targets.shape[1]:
        return []
    others = others[targets[:, column] != PAD, : len(tokens)]
    patterns = interp.cache(run, torch.cat([tokens[None], others]), "*.pattern")
    habits = []
    for part in heads:
        looks = patterns[part.site.removesuffix("z") + "pattern"].values[:, part.head, -1]
        strongest, keys = looks.max(1)  # The prompt's own comes first.
        token = tokens[keys[0]]
        has_token = (others == token).any(1)
        if strongest[0] > _STARING and has_token.sum() >= _FEWEST_CASES:
            chosen = keys[1:][has_token]
            looked_at = others[has_token].gather(1, chosen[:, None])
            habit = Habit(
                head=part.name.removeprefix("head "),
                token=task.vocabulary[int(token)],
                position=int(keys[0]),
                attention=float(strongest[0]),
                cases=len(chosen),
                same_token=float((looked_at == token).double().mean()),
                same_position=float((chosen == keys[0]).double().mean()),
            )
            habits.append(habit)
    kept = sorted(habits, key=lambda habit: -habit.attention)[:_MOST_HEADS]
    return [habit for habit in habits if habit in kept]


def blocks(habits: list[Habit]) -> list[Block]:
    """Words and a table for the `habits` that `measure` found. Nothing if there are none."""
    if not habits:
        return []
    words = (
        "One input cannot show why a head looks where it does, so the heads that look mostly at "
        "one position for this output were watched on other inputs that have the same token."
    )
    for habit in (habit for habit in habits if habit.favours_token):
        words += (
            f" **Head {habit.head}** favours the token `{habit.token}` wherever it stands: it "
            f"looks hardest there in {percent(habit.same_token)} of {habit.cases} such inputs."
        )
    rows = [
        [
            habit.head,
            f"{habit.position}:{habit.token}",
            percent(habit.attention),
            habit.cases,
            percent(habit.same_token),
            percent(habit.same_position),
        ]
        for habit in habits
    ]
    columns = ["head", "looks at", "share", "other inputs", "same token", "same place"]
    return [Prose(words), Table(columns, rows, "Does it look there on other inputs too?")]
