"""The explorer: each puzzle's original, shuffled and reassembled views, with attention on top.

For a model with no attention, what lies on top is the seam scorer's chance of each neighbour.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pellucid.core.task import Batch, Model
from pellucid.report.grid import Cell, Grid, Grids, Mark, Overlay, Scene
from pellucid.studies.jigsaw.geometry import SIDES, place_name
from pellucid.studies.jigsaw.scoring import match
from pellucid.studies.jigsaw.survey import look
from pellucid.studies.jigsaw.task import Jigsaw

_MARKS = {
    "wrong": Mark("in the wrong place"),
    "doubled": Mark("shares its place with another patch", "corner", "warning"),
}


def explorer(task: Jigsaw, model: Model, puzzles: Batch, names: Sequence[str]) -> Grids:
    seen = look(model, puzzles["patches"])
    _, layers, heads, *_ = seen.attention.shape
    if seen.has_encoder:
        choices = {
            "Layer": [*map(str, range(layers)), "accumulated"],
            "Head": ["mean", *map(str, range(heads))],
        }
    else:
        choices = {"Side": ["any", *SIDES]}
    choices |= {"Placement": ["argmax", "matching"], "Show": ["all", "failures"]}
    answers = {"argmax": seen.logits.argmax(-1), "matching": match(seen.logits)}
    scenes = []
    for index, name in enumerate(names):
        truth = puzzles["places"][index].tolist()
        beliefs = seen.probabilities[index]
        placements = {method: answer[index].tolist() for method, answer in answers.items()}
        grids = [
            _view("Original", task.across, truth, [_belongs(p, task.across) for p in truth]),
            _view("Shuffled", task.across, range(task.count), [""] * task.count),
            *(_reassembled(task.across, truth, got, beliefs, m) for m, got in placements.items()),
        ]
        scenes.append(
            Scene(
                name,
                grids,
                _pictures(task, puzzles["patches"][index]),
                _overlays(seen.attention[index], choices),
                when=[{"Show": ["all"]}]
                + [{"Placement": [method]} for method, got in placements.items() if got != truth],
            )
        )
    return Grids(scenes, choices, _MARKS, nothing="All of these puzzles are solved.")


def rollout(attention: Tensor) -> Tensor:
    """Attention accumulated over the first axis, the layers (Abnar and Zuidema, 2020).

    At each layer, half of a patch's stream is taken to stay, by the residual connection.
    """
    total = stay = torch.eye(attention.shape[-1])
    for layer in attention:
        total = (layer + stay) / 2 @ total
    return total


def _overlays(attention: Tensor, choices: dict[str, list[str]]) -> list[Overlay]:
    if "Side" in choices:
        by_side = torch.cat([attention[0].amax(0, keepdim=True), attention[0]])
        return [
            Overlay(chances.numpy(), [{"Side": [side]}])
            for side, chances in zip(choices["Side"], by_side, strict=True)
        ]
    patterns = torch.cat([attention.mean(1, keepdim=True), attention], 1)
    patterns = torch.cat([patterns, rollout(patterns)[None]])
    return [
        Overlay(pattern.numpy(), [{"Layer": [layer], "Head": [head]}])
        for layer, by_head in zip(choices["Layer"], patterns, strict=True)
        for head, pattern in zip(choices["Head"], by_head, strict=True)
    ]


def _pictures(task: Jigsaw, patches: Tensor) -> list[Tensor]:
    size = task.settings.patch_size
    tiles = (255 * patches).round().byte().unflatten(-1, (task.channels, size, size))
    return list(tiles.permute(0, 2, 3, 1).squeeze(-1).numpy())


def _view(title: str, across: int, places: Sequence[int], notes: Sequence[str]) -> Grid:
    cells = [Cell(place, slot, slot, note=notes[slot]) for slot, place in enumerate(places)]
    return Grid(title, across, across, cells)


def _belongs(place: int, across: int) -> str:
    return f"Belongs in {place_name(place, across)}."


def _reassembled(
    across: int, truth: list[int], got: list[int], beliefs: Tensor, method: str
) -> Grid:
    cells = []
    for slot, place in enumerate(got):
        faults = {"wrong": place != truth[slot], "doubled": got.count(place) > 1}
        marks = [name for name, applies in faults.items() if applies]
        note = f"Put in {place_name(place, across)}, with probability {beliefs[slot, place]:.3f}."
        cells.append(Cell(place, slot, slot, marks=marks, note=note))
    wrong = sum("wrong" in cell.marks for cell in cells)
    title = f"Reassembled: {wrong} wrong" if wrong else "Reassembled"
    return Grid(title, across, across, cells, [{"Placement": [method]}])
