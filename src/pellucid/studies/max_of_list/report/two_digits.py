"""What is particular to two-digit numbers: the ones digit depends on which tens it belongs to."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pellucid import interp
from pellucid.core.results import percent
from pellucid.core.run import ZOO, Run, read_record
from pellucid.core.taps import Cache, Edit
from pellucid.core.task import Inputs
from pellucid.report import Bars, Block, Curve, Prose, Row, Section, Table
from pellucid.studies.max_of_list import recipes
from pellucid.studies.max_of_list.mechanism.rule_to_text import ROLE_NAMES
from pellucid.studies.max_of_list.task import MaxTask

_SAMPLE = 1000
_CONTROL = ZOO / "max-2digit-one-layer"
_LEARNED = 0.9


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

    def both_right(self, model: nn.Module) -> float:
        right = [_ones(model(x[:, :-1])) == x[:, -1] for x in (self.before, self.after)]
        return float((right[0] & right[1]).float().mean())

    def carried_at(self, model: nn.Module, positions: tuple[int, ...]) -> float:
        """How often the ones answer follows the swap when only these positions learn of it."""
        site, index = "blocks.0.resid_post", torch.tensor(positions)
        model(self.after[:, :-1], tap=(swapped := Cache(site)))
        patch = Edit(site, lambda x: x.index_copy(1, index, swapped[site][:, index]))
        return float(
            (_ones(model(self.before[:, :-1], tap=patch)) == self.after[:, -1]).float().mean()
        )


def sections(run: Run, task: MaxTask, metrics: dict[str, float]) -> list[Section]:
    rng = np.random.default_rng(4)
    lists, swaps = task.lists.uniform(_SAMPLE, rng), Swaps.draw(task, rng)
    metrics["swaps_right"] = swaps.both_right(run.model)
    found = [
        _division(run, task, lists),
        _joining(run, task, swaps),
        _timing(run, task, lists, swaps),
    ]
    if task.length == 5:
        found.append(_control(run, task, lists, swaps))
    return found


def _division(run: Run, task: MaxTask, lists: Inputs) -> Section:
    tokens = task.sequences(lists)[:, :-1]
    whole, rows, losses = task.accuracies(run.model, lists), [], {}
    run.model(tokens[:1], tap=(mixers := Cache("*.attn_out", "*.ssm_out")))
    sites = list(mixers.values)
    for layer, site in enumerate(sites):
        for role, positions in task.roles.items():
            if role in ("ANS", "answer") or (role != "BOS" and site != sites[-1]):
                ablated = interp.ablate(
                    run, site, "mean", reference=tokens, position=list(positions)
                )
                left = task.accuracies(ablated, lists)
                place = f"layer {layer} at {ROLE_NAMES[role]}"
                losses[place] = {name: whole[name] - left[name] for name in whole}
                rows.append([place, percent(left["tens_accuracy"]), percent(left["ones_accuracy"])])
    sentences = [
        "Each layer's output is replaced with its mean at one kind of position, "
        f"on {len(lists):,} uniform lists."
    ]
    for digit in task.covers:
        needed = [place for place, lost in losses.items() if lost[f"{digit}_accuracy"] > 0.05]
        sentences.append(
            f"The **{digit}** digit needs {', and '.join(needed) or 'none of them alone'}."
        )

    shares = interp.attribute_logits(run, tokens[:, :-1]).sel(position=[-2, -1], token=slice(10))
    centred = shares.values - shares.values.mean(-1, keepdim=True)
    answers = tokens[:, None, -2:, None].expand(*centred.shape[:-1], 1)
    lifts = dict(
        zip(task.covers, centred.gather(-1, answers)[..., 0].mean(0).T.numpy(), strict=True)
    )
    direct = Bars(
        shares.labels("part"),
        lifts,
        title="What each part adds directly to the right digit's logit",
    )
    table = Table(["without", "tens right", "ones right"], rows)
    return Section(
        "How the layers divide the work", [Prose(" ".join(sentences)), Row([table, direct])]
    )


def _joining(run: Run, task: MaxTask, swaps: Swaps) -> Section:
    roles = {role: places for role, places in task.roles.items() if role != "BOS"}
    carried = {role: swaps.carried_at(run.model, places) for role, places in roles.items()}
    best, joined = max(carried, key=lambda role: carried[role]), swaps.both_right(run.model)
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
        f"{len(swaps.before):,} such pairs, the model gets both right {percent(joined)} of the "
        f"time. {finding}"
    )
    chart = Bars(
        list(carried),
        {"": list(carried.values())},
        title="The answer follows the swap when these positions are patched",
        size=(6, 2.2),
    )
    return Section("How tens and ones are joined", [Prose(text), chart])


def _timing(run: Run, task: MaxTask, lists: Inputs, swaps: Swaps) -> Section:
    unjoined = float(((lists % 10).max(1) == lists.max(1) % 10).mean())
    text = (
        "The tens digit can be had from the tens alone. The ones digit takes two parts that must "
        "arrive together: a join, and a later head that reads it. Without the join, naming the "
        f"largest ones digit is right on {percent(unjoined)} of these lists."
    )
    blocks: list[Block] = []
    if history := run.history():
        for digit in task.covers:
            passed = [row["step"] for row in history if row[f"{digit}_accuracy"] >= _LEARNED]
            when = (
                f"passed {_LEARNED:.0%} by step {passed[0]:,}"
                if passed
                else f"stayed under {_LEARNED:.0%}"
            )
            text += f" In this run's log, the {digit} digit {when}."
    if steps := run.snapshot_steps():
        models = [*map(run.snapshot, steps), run.model]
        scores = [task.accuracies(model, lists) for model in models]
        lines = {digit: [score[f"{digit}_accuracy"] for score in scores] for digit in task.covers}
        lines["both of a swapped pair"] = [swaps.both_right(model) for model in models]
        x = np.maximum([*steps, run.step], 1)
        blocks.append(
            Curve(
                x, lines, log_x=True, title="Right, at each snapshot", x_label="step", size=(6, 2.8)
            )
        )
    return Section("Why the ones digit is the harder one to learn", [Prose(text), *blocks])


def _control(run: Run, task: MaxTask, lists: Inputs, swaps: Swaps) -> Section:
    control = Run.assemble(_CONTROL, read_record(_CONTROL), recipes.one_layer_control())
    control.load_weights()
    rows = []
    for name, model in (("this model", run.model), (control.name, control.model)):
        scores = task.accuracies(model, lists)
        shares = scores["tens_accuracy"], scores["ones_accuracy"], swaps.both_right(model)
        rows.append([name, *map(percent, shares)])
    text = (
        "In one layer, a key and a value each see one token and its position. A ones digit cannot "
        "know its own tens digit, so no head can pick it out by that. The control was trained "
        f"with one layer for {control.step:,} steps, and is scored here on the same lists."
    )
    table = Table(["model", "tens right", "ones right", "both of a swapped pair"], rows)
    return Section("What one layer cannot do", [Prose(text), table])


def _ones(logits: Tensor) -> Tensor:
    return logits[:, -1].argmax(-1)
