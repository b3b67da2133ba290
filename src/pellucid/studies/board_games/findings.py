"""The sections of a report that tell what probes and edits measured."""

from collections.abc import Sequence

import numpy as np

from pellucid.core.results import Evaluation, percent
from pellucid.games.game import SQUARES, Game
from pellucid.models.stack import StackSettings
from pellucid.report import Banner, Block, Curve, Heatmap, Opening, Prose, Row, Section, Table
from pellucid.studies.board_games.colours import TOLD_SIDE
from pellucid.studies.board_games.intervention import Intervention, Outcome
from pellucid.studies.board_games.positions import Accuracy
from pellucid.studies.board_games.probed import WHOSE, Probed

_SIZE = (4.2, 2.8)
_CLEAR = 0.95
"""With a smaller share of squares read, a model's picture of the board is called rough."""


def opening(
    model: StackSettings, evaluation: Evaluation, probed: Probed, found: Intervention
) -> Opening:
    legal, every = evaluation.metrics["legal_move_accuracy"], found.outcomes["all"]
    right = (
        f"{'As far as a sample shows' if legal == 1 else 'Not always'}: its first choice is a "
        f"legal move in {percent(legal)} of the positions of {evaluation.examples:,} random games."
    )
    read, control = probed.best.cell_accuracy, probed.untrained.cell_accuracy
    how = f"It is {model.described} that is given only the moves, and "
    picture = "a picture of the board" if read >= _CLEAR else "a rough picture of the board"
    if 1 - read > (1 - control) / 2:
        how += "no clear picture of the board was found inside it."
    elif _is_followed(every):
        how += f"it builds {picture} inside itself, which its choice of move follows."
    else:
        how += f"it builds {picture} inside itself, but was not shown to rely on that."
    evidence = (
        f"A probe reads {percent(read)} of the squares from the numbers inside it, against "
        f"{percent(control)} for an untrained network; and when one square is changed there, it "
        f"gets {every.edited.changed:.2f} of the affected moves wrong on average, against "
        f"{every.random.changed:.2f} after a random change."
    )
    return Opening(right, how, evidence)


def reading(game: Game, probed: Probed) -> Section:
    best, (linear, nonlinear) = probed.best, (probed.contrasts[k] for k in ("linear", "nonlinear"))
    colours = "{}, {} or empty".format(*game.sides)
    rows: list[list[object]] = [
        ["linear: mine, yours or empty", best.layer, best.games, *shares(best)],
        [f"linear: {colours}", linear.layer, linear.games, *shares(linear)],
        [f"non-linear: {colours}", nonlinear.layer, nonlinear.games, *shares(nonlinear)],
        *(
            ["the same, told which side has just moved", told.layer, told.games, *shares(told)]
            for kind, told in probed.contrasts.items()
            if kind == TOLD_SIDE
        ),
        [
            "control: an untrained network",
            *(probed.untrained.layer, probed.untrained.games, *shares(probed.untrained)),
        ],
        ["control: each square's commonest class", None, None, *shares(probed.prior)],
    ]
    text = (
        f"A linear probe of layer {best.layer} reads **{percent(best.cell_accuracy)}** of squares, "
        f"and all 64 in **{percent(best.board_accuracy)}** of positions. It is scored after every "
        f"move that another may follow, in a sample of {probed.scored_games:,} random games "
        f"that it was not fitted on. {WHOSE}\n\n"
        f"Asked for {colours} instead, a linear probe reads {percent(linear.cell_accuracy)} of "
        f"squares, and one with a hidden layer {percent(nonlinear.cell_accuracy)}. From the "
        f"untrained network a linear probe reads {percent(probed.untrained.cell_accuracy)}."
    )
    if probed.side_accuracy is not None:
        text += (
            "\n\nA piece's colour follows from whose it is and which side has just moved. A probe "
            f"with a hidden layer reads that side in {percent(probed.side_accuracy)} of positions, "
            "where guessing gives 50%. When it is told the side, the probe for colours reads "
            f"{percent(probed.contrasts[TOLD_SIDE].cell_accuracy)} of squares."
        )
    columns = ["probe", "layer", "games fitted on", "cells", "whole boards"]
    blocks = [Prose(text), Table(columns, rows), Row(_curves(probed)), Row(_maps(game, probed))]
    return Section("Reading the board", blocks)


def shares(read: Accuracy) -> list[str]:
    return [f"{read.cell_accuracy:.2%}", f"{read.board_accuracy:.2%}"]


def _curves(probed: Probed) -> list[Block]:
    def curve(
        x: list[int], reads: Sequence[Accuracy], title: str, x_label: str, caption: str
    ) -> Curve:
        lines = {
            "cells": [100 * read.cell_accuracy for read in reads],
            "whole boards": [100 * read.board_accuracy for read in reads],
        }
        return Curve(
            x, lines, title=title, x_label=x_label, y_label="% right", caption=caption, size=_SIZE
        )

    best, layers, moves = probed.best, probed.layers, len(probed.by_move)
    fewest = min(layer.games for layer in layers)
    fitted = f"Layer {best.layer} is fitted on {best.games:,} games"
    fitted += f", and the others on {fewest:,}." if len(layers) > 1 else "."
    curves: list[Block] = [
        curve([layer.layer for layer in layers], layers, "By layer", "layer", fitted),
        curve([*range(1, moves + 1)], probed.by_move, "By move", "move", f"At layer {best.layer}."),
    ]
    if stages := probed.training:
        caption = f"The best of up to three layers, each fitted on {stages[0].games:,} games."
        curves.append(curve([s.step for s in stages], stages, "Through training", "step", caption))
    return curves


def _maps(game: Game, probed: Probed) -> list[Block]:
    wrong, order = 100 * (1 - np.array(probed.by_square)), 1 if game.first_rank_on_top else -1
    hardest, names = int(wrong.argmax()), [str(layer.layer) for layer in probed.layers]
    transfer = 100 * np.array(probed.transfer)
    gain = transfer - 100 * probed.prior.cell_accuracy
    return [
        Heatmap(
            wrong.reshape(8, 8)[::order].round(1),
            list("12345678")[::order],
            list("abcdefgh"),
            shades=-wrong.reshape(8, 8)[::order],
            title="Misreadings by square, %",
            caption=f"At layer {probed.best_layer}. The hardest square is {SQUARES[hardest]}, "
            f"misread in {wrong[hardest]:.1f}% of positions.",
        ),
        Heatmap(
            transfer.round(1),
            names,
            names,
            shades=gain,
            title="One layer's probe on another layer: cells right, %",
            y_label="fitted on layer",
            x_label="applied to layer",
            caption=f"On {probed.transfer_games:,} games, before the best layer is fitted again. "
            "The colour is the gain over each square's commonest class; orange is a loss.",
        ),
    ]


def editing(found: Intervention) -> Section:
    push, every = found.push, found.outcomes["all"]
    where = (
        f"layers {push.first} to {push.last}" if push.last > push.first else f"layer {push.last}"
    )
    when = "position" if push.positions == 1 else f"{push.positions} positions"
    method = (
        "Each case takes one square of a random game, and **flips** its piece to the other side or "
        "**erases** it, such that some move's legality changes. The model is not told. Its "
        f"activations at the last {when} are moved, after {where}, in the **direction** in "
        "which the new piece's activations differ from the old one's, by a least-squares fit to "
        "real boards. They move until that layer's probe prefers the new piece by "
        f"{push.strength:g} of the gap between the two. "
        f"The positions, the layers and that strength were chosen on {found.tuning_cases:,} other "
        "cases. Published edits are of the last position alone, so that is scored too.\n\n"
        "Where N moves are legal on the edited board, the model's first N are set against them. An "
        "error is a false positive or a false negative. Most moves keep their legality, so the "
        f"{every.changed_moves:.2f} a case that change are also scored apart. With no edit, the "
        f"model makes {every.untouched:.2f} errors against the real board, so an edit can hardly "
        "do better than that on all moves.\n\n"
        "There are two controls. One moves as far in a random direction. The other edits only "
        "after the last layer, where no layer is left to work out what follows: it shows how much "
        "comes from shifting the output directly."
    )
    fields = {
        "unedited": "unedited",
        "edited": "edited",
        "at the last position alone": "one_position",
        "random direction": "random",
        "last layer alone": "late",
    }
    columns = ["edits", "cases", "errors in", *fields]
    rows = [
        [kind, o.cases, among, *(f"{getattr(getattr(o, f), name):.2f}" for f in fields.values())]
        for name, among in (("changed", "changed moves"), ("moves", "all moves"))
        for kind, o in found.outcomes.items()
    ]
    table = Table(columns, rows, "Mean errors in a case")
    return Section("Editing the board", [_verdict(every), Prose(method), table])


def _is_followed(outcome: Outcome) -> bool:
    """Whether an edit halves the errors on changed moves, and a random one does not."""
    return outcome.edited.changed <= outcome.unedited.changed / 2 < outcome.random.changed


def _verdict(outcome: Outcome) -> Banner:
    before, after, random = (e.changed for e in (outcome.unedited, outcome.edited, outcome.random))
    detail = (
        f"In a sample of {outcome.cases:,} cases, errors on the moves whose legality changed go "
        f"from {before:.2f} to {after:.2f}. After a random direction of the same length they are "
        f"{random:.2f}. Errors on all moves go from {outcome.unedited.moves:.2f} to "
        f"{outcome.edited.moves:.2f}."
    )
    if _is_followed(outcome):
        return Banner("The model's moves follow an edit of its board", [detail], "good")
    if after > before / 2:
        return Banner("Edits do not halve the errors on changed moves", [detail])
    return Banner("A random direction halves the errors on changed moves too", [detail])
