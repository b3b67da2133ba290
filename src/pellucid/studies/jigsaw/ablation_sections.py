"""The report's account of a plain transformer, from what `ablations.measure` found."""

from torch import Tensor

from pellucid.core.results import counted, percent
from pellucid.report import Block, Curve, Heatmap, Prose, Row, Section, Table
from pellucid.studies.jigsaw.ablations import TIMES_EVEN, Ablations, Heads, Pixels, Places, Score
from pellucid.studies.jigsaw.geometry import SIDES

_SCORE_COLUMNS = ("puzzles solved", "patches in place", "in the right row", "in the right column")


def sections(found: Ablations) -> list[Section]:
    """One section for each of the three questions.

    Args:
        found: What `ablations.measure` returned.
    """
    if not found.pixels.first_heads:
        text = (
            f"No head gives a neighbour over {TIMES_EVEN} times an even share of its attention, so "
            "there are no neighbour heads to test. The model may need more training."
        )
        return [Section("Which heads the model needs", [Prose(text)])]
    return [_heads(found.heads, found.puzzles), _pixels(found.pixels), _places(found.places)]


def metrics(found: Ablations) -> dict[str, float]:
    """The headline figures, each beside its control.

    Args:
        found: What `ablations.measure` returned.
    """
    blinded, blanked, moved = found.heads.blinded, found.pixels.blanked, found.places.redirected
    return {
        "neighbour_heads": blinded["the neighbour heads"][0],
        "patch_accuracy_without_neighbour_heads": blinded["the neighbour heads"][1].patches,
        "patch_accuracy_without_other_heads": blinded["all other heads"][1].patches,
        "patch_accuracy_without_outer_pixels": blanked["its outermost pixels"][1].patches,
        "patch_accuracy_without_inner_pixels": blanked["all its other pixels"][1].patches,
        "moved_by_neighbour_heads": moved["the neighbour heads"][0],
        "moved_by_other_heads": moved["all other heads"][0],
    }


def _heads(heads: Heads, puzzles: int) -> Section:
    counts = {name: count for name, (count, _) in heads.blinded.items()}
    scores = {name: score for name, (_, score) in heads.blinded.items()}
    sideways, upright = scores["the left and right heads"], scores["the upper and lower heads"]
    text = (
        f"A **neighbour head** gives the neighbour on one side over {TIMES_EVEN} times an even "
        f"share of its attention. This model has {counts['the neighbour heads']} among its "
        f"{counted(heads.side.numel(), 'head')}, and training told it only each patch's place. To "
        "**blind** a head is to make it attend to all patches evenly. This section and the next "
        f"two use a sample of {counted(puzzles, 'puzzle')}.\n\n"
        f"The model puts {percent(scores['none'].patches)} of the patches in place. With the "
        f"neighbour heads blinded, that is **{percent(scores['the neighbour heads'].patches)}**. "
        f"With all the others blinded instead, it is {percent(scores['all other heads'].patches)}. "
        f"Without the left and right heads, {percent(sideways.rows)} of patches find their row and "
        f"{percent(sideways.columns)} their column. Without the upper and lower heads, "
        f"{percent(upright.rows)} find their row and {percent(upright.columns)} their column."
    )
    names = [
        [side, ", ".join(f"{layer}.{head}" for layer, head in _where(heads.side == index))]
        for index, side in enumerate(SIDES)
    ]
    layers, width = heads.side.shape
    chart = Heatmap(
        100 * (scores["none"].puzzles - heads.each_blinded.numpy()),
        [str(layer) for layer in range(layers)],
        [str(head) for head in range(width)],
        title="One head blinded",
        x_label="head",
        y_label="layer",
        caption="How many fewer puzzles in 100 are solved.",
    )
    blocks: list[Block] = [
        Prose(text),
        _scores(["blinded", "heads"], heads.blinded, "Groups of heads blinded"),
        Row([Table(["neighbour", "heads"], names, "The neighbour heads"), chart]),
    ]
    return Section("Which heads the model needs", blocks)


def _pixels(pixels: Pixels) -> Section:
    heads = [f"{layer}.{head}, {side}" for side, (layer, head) in pixels.first_heads.items()]
    sentences = [
        f"Head {layer}.{head} attends least to the {side} neighbour when "
        f"{pixels.strips[own.argmax()]} of the patch is blanked, or "
        f"{pixels.strips[neighbours.argmax()]} of the neighbour."
        for (side, (layer, head)), own, neighbours in zip(
            pixels.first_heads.items(), pixels.own, pixels.neighbours, strict=True
        )
    ]
    (outer, without_outer), (inner, without_inner) = pixels.blanked.values()
    text = (
        "To **blank** pixels is to give them their patch's mean colour. With every patch's "
        f"{outer} outermost pixels blanked, **{percent(without_outer.patches)}** of patches are "
        f"put in place. With the other {inner} blanked instead, {percent(without_inner.patches)} "
        "are.\n\nThe charts blank one strip of pixels at a time, and follow the earliest head for "
        "each side, since later ones can go by what it found. Columns count from the left, and "
        f"rows from the top. {' '.join(sentences)}"
    )
    losses = {"the patch": pixels.own, "its neighbour": pixels.neighbours}
    limit = 100 * max(float(lost.abs().max()) for lost in losses.values())
    charts = [
        Heatmap(
            100 * lost.numpy(),
            heads,
            pixels.strips,
            limit=limit,
            title=f"One strip of {name} blanked",
            y_label="head",
            caption="Attention on the neighbour that is lost, in points of 100.",
        )
        for name, lost in losses.items()
    ]
    table = _scores(["blanked in every patch", "pixels"], pixels.blanked, "Pixels blanked")
    return Section("Which pixels they read", [Prose(text), Row(charts), table])


def _places(places: Places) -> Section:
    moved, stayed = places.redirected["the neighbour heads"]
    moved_by_others, stayed_by_others = places.redirected["all other heads"]
    text = (
        "If a patch takes its place from the neighbours that it attends to, then giving it another "
        "patch's neighbours should send it to that patch's place. So one patch in each puzzle "
        "keeps its pixels, but is made to attend as another does. Done in the neighbour heads, "
        f"this sends it to the other's place **{percent(moved)}** of the time, and it stays in its "
        f"own {percent(stayed)} of the time. Done in all the other heads, it goes "
        f"{percent(moved_by_others)} of the time, and stays {percent(stayed_by_others)}.\n\n"
        "The chart shows when places are settled. It applies the model's last step, which names a "
        "place, to the output of each earlier layer."
    )
    layers = len(places.by_layer["corner"])
    chart = Curve(
        list(range(layers)),
        places.by_layer,
        title="Patches in place after each layer",
        x_label="layer",
        y_label="share",
        caption="A corner patch lacks two neighbours, an edge patch one, and an inner patch none.",
    )
    return Section("How places follow", [Prose(text), chart])


def _scores(columns: list[str], scores: dict[str, tuple[int, Score]], caption: str) -> Table:
    rows = [[name, count, *map(percent, score)] for name, (count, score) in scores.items()]
    return Table([*columns, *_SCORE_COLUMNS], rows, caption)


def _where(mask: Tensor) -> list[list[int]]:
    return mask.nonzero().tolist()
