"""What is particular to two-digit numbers: the ones digit depends on which tens it belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pellucid import interp
from pellucid.analysis import views
from pellucid.core.results import percent
from pellucid.core.run import ZOO, Run, read_record
from pellucid.core.taps import Cache
from pellucid.core.task import Model
from pellucid.report import Block, Curve, Prose, Row, Section, Table
from pellucid.studies.max_of_list import recipes
from pellucid.studies.max_of_list.task import MaxTask

_SAMPLE = 1000
_CONTROL = ZOO / "max-2digit-one-layer"
ROLE_NAMES = {
    "tens": "the tens digits",
    "ones": "the ones digits",
    "SEP": "the separators",
    "answer": "the answer's first digit",
    "ANS": "ANS",
}


@dataclass(frozen=True)
class Swaps:
    """Lists, and the same lists with the tens digits of their two largest numbers exchanged.

    Both hold the same tens digits and the same ones digits, yet their ones answers differ. Only a
    model that joins each ones digit to its own tens digit can get both right.
    """

    before: Tensor
    after: Tensor

    @classmethod
    def draw(cls, task: MaxTask, rng: np.random.Generator) -> "Swaps":
        lists = task.lists.uniform(4 * _SAMPLE, rng)
        rows, pair = np.arange(len(lists))[:, None], lists.argsort(1)[:, -2:]
        top, swapped = lists[rows, pair], lists.copy()
        swapped[rows, pair] = top[:, ::-1] // 10 * 10 + top % 10
        differ = np.flatnonzero(lists.max(1) != swapped.max(1))[:_SAMPLE]
        return cls(task.answered(lists[differ]), task.answered(swapped[differ]))

    def both_right(self, model: Model) -> float:
        right = [_gives_ones(model, x, x) for x in (self.before, self.after)]
        return float((right[0] & right[1]).float().mean())

    def carried_at(self, model: nn.Module, roles: dict[str, tuple[int, ...]]) -> dict[str, float]:
        """How often the ones answer follows the swap when only one role's positions learn of it."""
        site, carried = "blocks.0.resid_post", {}
        swapped = interp.cache(model, self.after[:, :-1], site)[site].values
        for role, positions in roles.items():
            patched = interp.replace(model, site, swapped, position=list(positions))
            carried[role] = float(_gives_ones(patched, self.before, self.after).float().mean())
        return carried


Scores = dict[str, float]
"""The share right of the tens digits, of the ones digits, and of both of a swapped pair."""


@dataclass(frozen=True)
class TwoDigits:
    scores: Scores
    without: dict[str, Scores]
    """With a layer's output replaced by its mean at one kind of position."""
    carried: dict[str, float]
    """How often the answer follows a swap that only one kind of position learns of."""
    unjoined: float
    """How often the largest ones digit is the answer's."""
    snapshots: dict[int, Scores]
    one_layer: Scores | None


@torch.no_grad()
def measure(run: Run) -> TwoDigits:
    task, rng = run.task, np.random.default_rng(4)
    assert isinstance(task, MaxTask)
    lists, swaps = task.lists.uniform(_SAMPLE, rng), Swaps.draw(task, rng)

    def scores(model: Model) -> Scores:
        shares = task.accuracies(model, lists)
        digits = {digit: shares[f"{digit}_accuracy"] for digit in task.covers}
        return digits | {"both of a swapped pair": swaps.both_right(model)}

    tokens, without = task.solved(lists)[0], {}
    run.model(tokens[:1], tap=(mixers := Cache("*.attn_out", "*.ssm_out")))
    roles = {role: places for role, places in task.roles.items() if role != "BOS"}
    for layer, site in enumerate(mixers.values):
        for role, places in roles.items():
            if role in ("ANS", "answer") or layer < len(mixers.values) - 1:
                ablated = interp.ablate(run, site, "mean", reference=tokens, position=list(places))
                without[f"layer {layer} at {ROLE_NAMES[role]}"] = scores(ablated)
    control = Run.assemble(_CONTROL, read_record(_CONTROL), recipes.one_layer_control())
    control.load_weights()
    whole = scores(run.model)
    earlier = {step: scores(run.snapshot(step)) for step in run.snapshot_steps()}
    return TwoDigits(
        whole,
        without,
        swaps.carried_at(run.model, roles),
        float(((lists % 10).max(1) == lists.max(1) % 10).mean()),
        earlier | {run.step: whole},
        scores(control.model) if task.length == 5 else None,
    )


def sections(found: TwoDigits) -> list[Section]:
    return [_division(found), _joining(found), _timing(found), *_control(found)]


def _division(found: TwoDigits) -> Section:
    text = (
        "Each layer's output is replaced with its mean at one kind of position, "
        f"on {_SAMPLE:,} uniform lists."
    )
    for digit in ("tens", "ones"):
        whole = found.scores[digit]
        needed = [place for place, left in found.without.items() if whole - left[digit] > 0.05]
        text += f" The **{digit}** digit needs {', and '.join(needed) or 'none of them alone'}."
    return Section(
        "How the layers divide the work", [Prose(text), _table("without", found.without)]
    )


def _joining(found: TwoDigits) -> Section:
    carried, joined = found.carried, found.scores["both of a swapped pair"]
    best = max(carried, key=carried.__getitem__)
    if joined < 0.5:
        finding = "So this model has mostly **not** joined tens to ones."
    elif carried[best] < 0.5:
        finding = "After the first layer, no one kind of position carries the join alone."
    else:
        finding = (
            f"When only **{ROLE_NAMES[best]}** get the first layer's output from the swapped list, "
            f"the answer follows the swap {percent(carried[best])} of the time. That is where the "
            "first layer leaves word of which tens digit goes with which ones digit."
        )
    text = (
        "Exchange the tens digits of the two largest numbers, so that 85 and 42 become 45 and 82. "
        "The list holds the same digits, but the answer's ones digit changes. On "
        f"{_SAMPLE:,} such pairs, the model gets both right {percent(joined)} of the "
        f"time. {finding}"
    )
    chart = views.bars(carried, "The output follows the swap when these positions are patched")
    return Section("How tens and ones are joined", [Prose(text), Row([chart])])


def _timing(found: TwoDigits) -> Section:
    text = (
        "The tens digit can be had from the tens alone. The ones digit takes two parts that must "
        "arrive together: a join, and a later head that reads it. Without the join, naming the "
        f"largest ones digit is right on {percent(found.unjoined)} of these lists."
    )
    blocks: list[Block] = [Prose(text)]
    if len(found.snapshots) > 1:
        lines = {name: [s[name] for s in found.snapshots.values()] for name in found.scores}
        steps, title = np.maximum(list(found.snapshots), 1), "Right, at each snapshot"
        blocks.append(Curve(steps, lines, log_x=True, title=title, x_label="step", size=(6, 2.8)))
    return Section("Why the ones digit is the harder one to learn", blocks)


def _control(found: TwoDigits) -> list[Section]:
    if found.one_layer is None:
        return []
    text = (
        "In one layer, a key and a value each see one token and its position. A ones digit cannot "
        "know its own tens digit, so no head can pick it out by that. The control was trained "
        "with one layer on the published recipe, and is scored here on the same lists."
    )
    table = _table("model", {"this model": found.scores, f"zoo:{_CONTROL.name}": found.one_layer})
    return [Section("What one layer cannot do", [Prose(text), table])]


def _table(heading: str, rows: dict[str, Scores]) -> Table:
    cells = [[name, *map(percent, scores.values())] for name, scores in rows.items()]
    return Table([heading, "tens right", "ones right", "both of a swapped pair"], cells)


def _gives_ones(model: Any, read: Tensor, due: Tensor) -> Tensor:
    """Whether the model, on all but the last token of `read`, gives the last token of `due`."""
    logits = interp.EditedModel.of(model)(read[:, :-1], last=1)
    return logits[:, 0].argmax(-1) == due[:, -1]
