"""Putting rules into words. Each phrase is chosen by measuring the rule on a sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.studies.max_of_list.mechanism.behaviour import Behaviour
from pellucid.studies.max_of_list.mechanism.rules import DIGITS, Piece, Reduced
from pellucid.studies.max_of_list.task import MaxTask

ROLE_NAMES = {
    "digit": "the digits",
    "tens": "the tens digits",
    "ones": "the ones digits",
    "SEP": "the separators",
    "answer": "the answer's first digit",
    "BOS": "BOS",
    "ANS": "ANS",
}
_WORTH_NAMING = 0.15


def spans(values: Iterable[int]) -> str:
    """Distinct values in short, such as `0–3, 7`."""
    distinct = np.unique(list(values))
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1) if len(distinct) else []
    return ", ".join(f"{r[0]}–{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in runs) or "none"


@dataclass(frozen=True)
class Scene:
    """A sample of lists, seen as the numbers that each position belongs to."""

    task: MaxTask
    tokens: Tensor

    @cached_property
    def digits(self) -> dict[str, Tensor]:
        """`(list, slot)` for each place: tens and ones, or the one digit."""
        roles = self.task.roles
        return {
            name: self.tokens[:, roles[name]] for name in ("digit", "tens", "ones") if name in roles
        }

    @cached_property
    def numbers(self) -> Tensor:
        return reduce(lambda higher, digit: 10 * higher + digit, self.digits.values())

    def slots(self, positions: Tensor) -> Tensor:
        """Each position's number. A separator, or ANS, goes with the number before it."""
        return ((positions - 1) // (self.task.digits + 1)).clamp(0, self.task.length - 1)

    def favourites(self, queries: Tensor, role: str) -> dict[str, Tensor]:
        """Ways to single out some of a role's keys, each as a mask `(list, query, key)`."""
        keys = torch.tensor(self.task.roles[role])
        slots, own = self.slots(keys), self.slots(queries)[:, None]
        visible = keys <= queries[:, None]

        def top(values: Tensor) -> Tensor:
            seen = values[:, None, slots].where(visible, -100)
            return seen == seen.amax(-1, keepdim=True)

        ways = {"the largest number": top(self.numbers), "the smallest number": top(-self.numbers)}
        if self.task.digits == 2:
            for name, values in self.digits.items():
                ways[f"the numbers with the largest {name}"] = top(values)
                ways[f"the numbers with the smallest {name}"] = top(-values)
        if len(queries) > 1:
            ways |= {"its own number": slots == own, "the previous number": slots == own - 1}
        ways |= {"the first number": slots == 0, "the last number": slots == slots[-1]}
        shape = len(self.tokens), *visible.shape
        return {name: (mask & visible).expand(shape) for name, mask in ways.items()}


@dataclass(frozen=True)
class Statement:
    """What one rule does at one kind of position."""

    head: str
    at: str
    looks_at: str
    score: str
    """How the score moves with the key's number, where a straight line fits."""
    writes: str
    importance: float
    """The share of the reduced model's answers that change without it."""

    def __str__(self) -> str:
        score = f" The score is {self.score}." if self.score else ""
        return (
            f"**Head {self.head}**, at {self.at}, looks at {self.looks_at}.{score} "
            f"It writes {self.writes}."
        )


def describe(reduced: Reduced, task: MaxTask, sample: Behaviour) -> list[Statement]:
    scene, trace = Scene(task, sample.tokens), reduced.trace(sample.tokens)
    means, answers, statements = trace.features.mean(0), trace.logits.argmax(-1), []
    for rule in reduced.rules:
        scores = rule.scores(trace.features[..., : len(rule.key)])
        written = trace.features[..., reduced.channels(rule.name)]
        for role, positions in task.roles.items():
            rows = torch.isin(rule.queries, torch.tensor(positions))
            if role == "BOS" or not rows.any():
                continue
            queries, pattern = rule.queries[rows], trace.patterns[rule.name][:, rows]
            shares = {r: pattern[..., keys].sum(-1).mean(-1) for r, keys in task.roles.items()}
            ranked = sorted(((float(share.mean()), r) for r, share in shares.items()), reverse=True)
            targets = [ranked[0][1], *(r for share, r in ranked[1:] if share >= _WORTH_NAMING)]
            looks = (_target(scene, queries, r, pattern, shares[r]) for r in targets)
            without = reduced.without(Piece(rule.name, "queries", positions), means)
            changed = (without(sample.tokens).argmax(-1) != answers).any(-1)
            statement = Statement(
                head=rule.name,
                at=ROLE_NAMES[role],
                looks_at=" and ".join(looks),
                score=_slopes(scene, queries, targets[0], scores[:, rows]),
                writes=_writes(scene, queries, written[:, queries]),
                importance=float(changed.float().mean()),
            )
            statements.append(statement)
    return statements


def _target(scene: Scene, queries: Tensor, role: str, pattern: Tensor, shares: Tensor) -> str:
    """A role's keys, narrowed in the way that most beats spreading the attention over them."""
    keys = torch.tensor(scene.task.roles[role])
    actual, visible = pattern[..., keys], keys <= queries[:, None]
    even = actual.sum(-1, keepdim=True) * visible / visible.sum(-1, keepdim=True).clamp(1)
    masks = scene.favourites(queries, role)
    best = max(masks, key=lambda name: float((actual - even)[masks[name]].sum()))
    name, share = ROLE_NAMES[role], shares.mean()
    if (actual - even)[masks[best]].sum() > 0.25 * actual.sum():
        name = f"{'the separator after' if role == 'SEP' else name[:-1] + ' of'} {best}"
        share = (actual * masks[best]).sum(-1).mean()

    note = f"{share:.0%} of its attention"
    if len(queries) == 1:
        place, digits = next(iter(scene.digits.items()))
        by_value = means_by(digits.amax(1), shares[:, None])[:, 0]
        if (by_value > 0.6).any() and (by_value < 0.2).any():
            when = spans(torch.nonzero(by_value > 0.4).flatten().tolist())
            note += f", chiefly when the largest {place} is {when}"
    return f"{name} ({note})"


def _slopes(scene: Scene, queries: Tensor, role: str, scores: Tensor) -> str:
    keys = torch.tensor(scene.task.roles[role])
    keys = keys[keys <= queries[-1]]
    if len(keys) < 2:
        return ""

    def centred(x: Tensor) -> Tensor:
        x = x - x.mean(0)
        return (x - x.mean(1, keepdim=True)).flatten()

    seen = centred(scores[:, -1, keys])
    digits = [centred(x[:, scene.slots(keys)].float()) for x in scene.digits.values()]
    slopes = torch.linalg.lstsq(torch.stack(digits, 1), seen[:, None]).solution[:, 0]
    if (slopes @ torch.stack(digits)).var() < 0.6 * seen.var() or slopes.abs().max() < 0.2:
        return ""
    terms = [
        f"{slope:.1f} × {name}"
        for name, slope in zip(scene.digits, slopes.tolist(), strict=True)
        if abs(slope) >= 0.03 * slopes.abs().max()
    ]
    return "about " + " + ".join(terms).replace("+ -", "− ")


def _writes(scene: Scene, queries: Tensor, written: Tensor) -> str:
    """How many channels, and which digit most of their variance follows, if any."""
    written = (written - written.mean(0)).flatten(0, 1)
    if len(queries) > 1:
        whose, slots = "its own number's", scene.slots(queries).expand(len(scene.tokens), -1)
    else:
        whose, slots = "the largest number's", scene.numbers.argmax(1, keepdim=True)
    explained = {}
    for name, digits in scene.digits.items():
        values = digits.gather(1, slots).flatten()
        fitted = means_by(values, written)[values]
        explained[name] = float(fitted.square().sum() / written.square().sum().clamp(1e-9))
    name, count = max(explained, key=lambda name: explained[name]), written.shape[1]
    directions = f"{count} direction{'s' * (count != 1)}"
    if explained[name] < 0.5:
        return directions
    return f"{directions} set by {whose} {name} ({explained[name]:.0%} of the variance)"


def means_by(digits: Tensor, rows: Tensor) -> Tensor:
    """The mean of the rows that go with each digit; NaN for a digit that has none."""
    members = F.one_hot(digits, DIGITS).to(rows.dtype)
    return members.T @ rows / members.sum(0)[:, None]
