"""The report's section on frequencies."""

from dataclasses import replace

import numpy as np

from pellucid.analysis.formation import Formation
from pellucid.analysis.frequencies.measuring import MOST_FOLLOWED, Frequencies, TunedNeurons
from pellucid.core.results import percent
from pellucid.report import Bars, Block, Curve, Heatmap, Prose, Row, Section, Table

_MOST_BARS = 64
_ENOUGH = 0.95
_TITLE = "Frequencies: waves in the numbers' embeddings"


def section(found: Frequencies) -> Section:
    numbers = found.numbers
    meaning = (
        f"The tokens {numbers[0]} to {numbers[-1]} are numbers, so their embeddings can be written "
        "as a sum of waves. The wave of **frequency** k goes round k times over those "
        f"{len(numbers)} numbers."
    )
    blocks: list[Block] = [Prose(f"{meaning}\n\n{_finding(found)}"), Row([_spectrum(found)])]
    if found.without_each and found.with_strongest:
        blocks += [Prose(_neurons(own)) for own in found.neurons or ()]
        blocks.append(_table(found, found.without_each, found.with_strongest))
    if found.forming:
        blocks += _forming(found.forming, found.keys[:MOST_FOLLOWED])
    return Section(_TITLE, blocks)


def _finding(found: Frequencies) -> str:
    if not (found.test and found.control):
        return "**No few frequencies stand out**, so waves are not a short account of this model."
    keys, share = sorted(found.keys), sum(found.shares[key - 1] for key in found.keys)
    listed = ", ".join(map(str, sorted(found.keys[:MOST_FOLLOWED])))
    more = " and weaker ones" if len(keys) > MOST_FOLLOWED else ""
    named = f"{len(keys):,} of the {len(found.shares):,} frequencies ({listed}{more})"
    tests = (
        f"The model is right on {percent(found.accuracy)} of {found.inputs:,} inputs "
        f"({found.source}). With only those frequencies in the embedding it is right on "
        f"**{percent(found.test.only)}**, and without them on **{percent(found.test.without)}**; "
        f"the commonest answer gives {percent(found.chance)}. As many others, chosen at random, "
        f"give {percent(found.control.only)} alone, and leave {percent(found.control.without)}."
    )
    opening = f"{named} hold {percent(share)} of the variance"
    if not found.confirmed:
        return f"{opening}, but **the tests do not confirm them** as the model's method. {tests}"
    growing = enumerate((found.with_strongest or {}).values(), 1)
    count, alone = next((x for x in growing if x[1] >= _ENOUGH * found.accuracy), (len(keys), 0))
    if count < len(keys):
        tests += f" Some are spares: the strongest {count} alone give {percent(alone)}."
    if keys == list(range(1, len(keys) + 1)):
        tests += (
            " These are the lowest, as for anything that changes smoothly with a number's size."
        )
    return f"{opening}, and are the model's **key frequencies**. {tests}"


def _spectrum(found: Frequencies) -> Block:
    frequencies, shares = range(1, len(found.shares) + 1), {"share": found.shares}
    chart: Curve | Bars = Curve(frequencies, shares, size=(7, 2.6))
    if len(frequencies) <= _MOST_BARS:
        labels = [str(k) for k in frequencies]
        chart = Bars(labels, shares, size=(max(4.8, len(labels) / 5), 2.6))
    title = "The embedding's variance, by frequency"
    return replace(chart, title=title, x_label="frequency", y_label="share")


def _neurons(found: TunedNeurons) -> str:
    if not (count := sum(found.by_frequency.values())):
        return f"No neuron of **mlp {found.layer}** follows one key frequency."
    return (
        f"Where the first output is due, {count:,} of the {found.neurons:,} neurons of "
        f"**mlp {found.layer}** follow one key frequency, whose waves give at least half of their "
        f"variance. With the others held at their means, the model is right on "
        f"**{percent(found.test.only)}**; with those held instead, on "
        f"**{percent(found.test.without)}**."
    )


def _table(found: Frequencies, without: dict[int, float], strongest: dict[int, float]) -> Table:
    layers = found.neurons or []
    columns = ["frequency", "share of the variance", "accuracy without it"]
    columns += ["with only it and those above"]
    columns += [f"neurons of mlp {own.layer}" for own in layers]
    rows: list[list[object]] = [
        [key, *map(percent, (found.shares[key - 1], left, strongest[key]))]
        + [own.by_frequency[key] for own in layers]
        for key, left in without.items()
    ]
    which = "The" if len(rows) == len(found.keys) else "The strongest"
    return Table(columns, rows, f"{which} key frequencies")


def _forming(found: Formation, keys: list[int]) -> list[Block]:
    share = found.lines["all keys"]
    words = (
        f"**How they formed.** Those same frequencies held {percent(share[0])} of the variance at "
        f"step {found.steps[0]:,}, and {percent(share[-1])} at step {found.steps[-1]:,}. Each "
        "snapshot is scored whole, with only those frequencies, and without them."
    )
    accuracies = [name for name in found.lines if name.startswith(("training", "test"))]
    each = np.array([found.lines[f"frequency {key}"] for key in sorted(keys)])
    heatmap = Heatmap(
        each,
        [str(key) for key in sorted(keys)],
        [str(step) for step in found.steps],
        title="Each key frequency over training",
        x_label="step",
        y_label="frequency",
        value_label="share of the variance",
    )
    curves = [
        replace(
            found.curve(accuracies, "Accuracy as the key frequencies form"), y_label="accuracy"
        ),
        replace(found.curve(["all keys"], "Their share of the variance"), y_label="share"),
    ]
    return [Prose(words), Row([*curves, heatmap])]
