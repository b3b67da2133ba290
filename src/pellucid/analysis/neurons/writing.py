"""The report's section on neurons."""

from pellucid.analysis.neurons.measuring import EXPLAINED, Example, Group, Neurons, Place
from pellucid.core.results import counted, percent
from pellucid.report import Block, Prose, Section, Table

_NEGLIGIBLE = 0.02
_MOST_NAMED = 6


def section(found: Neurons) -> Section:
    meaning = (
        "A neuron **responds to** something, such as a token, a variable of the rule or the next "
        f"output, if that alone predicts {percent(EXPLAINED)} of its variance. Below are the "
        "places where MLPs are most needed. To **hold** a neuron is to replace it with "
        f"its mean. With none held, the model writes every output of {percent(found.accuracy)} of "
        f"{found.inputs:,} inputs ({found.source})."
    )
    said = [_place(place, found.accuracy) for place in found.places]
    blocks: list[Block] = [Prose("\n\n".join([meaning, *(said or ["No MLP moves an output."])]))]
    groups = [(place, group) for place in found.places for group in place.groups]
    if groups:
        columns = ["mlp", "position", "neurons", "respond to", "set as predicted"]
        columns += ["all others held", "those held", "as many held at random"]
        rows = [
            [at.layer, at.position, len(x.neurons), _plain(x), *map(percent, _tests(x))]
            for at, x in groups
        ]
        blocks.append(Table(columns, rows, "The accuracy when each group is changed"))
        columns = ["mlp", "position", "neuron", "responds to", "variance predicted", "highest for"]
        rows = [
            [at.layer, at.position, x.neuron, _plain(group), percent(x.explained), _highest(x)]
            for at, group in groups
            for x in group.examples
        ]
        blocks.append(Table(columns, rows, "The neurons of each group that most move the outputs"))
    return Section("Neurons: what they respond to", blocks)


def _place(place: Place, accuracy: float) -> str:
    opening = (
        f"Holding all {place.neurons:,} neurons of **mlp {place.layer}** at position "
        f"{place.position} leaves {percent(place.without)}."
    )
    if not place.groups:
        return f"{opening} None of them responds to any one thing that was tried."
    return " ".join([opening, *(_group(group, accuracy) for group in place.groups)])


def _group(group: Group, accuracy: float) -> str:
    count = len(group.neurons)
    claim = f"{counted(count, 'neuron')} respond{'s' if count == 1 else ''} to {group.responds_to}"
    lost = accuracy - group.without
    if lost < _NEGLIGIBLE:
        return f"{claim}, but the model does as well without."
    tests = (
        f"holding them leaves {percent(group.without)}, and setting them from it alone gives "
        f"{percent(group.predicted)}."
    )
    if accuracy - group.predicted <= lost / 4:
        return f"{claim}, which is **confirmed**: {tests}"
    return f"{claim}, but carry more than that: {tests}"


def _tests(group: Group) -> tuple[float, ...]:
    return group.predicted, group.only, group.without, group.without_random


def _plain(group: Group) -> str:
    return group.responds_to.replace("`", "")


def _highest(example: Example) -> str:
    """The values for which it is in the upper half of its range, with runs of them shortened."""
    middle = (max(example.means.values()) + min(example.means.values())) / 2
    runs: list[list[str]] = []
    for label in (label for label, mean in example.means.items() if mean > middle):
        before = runs[-1][-1] if runs else ""
        if before.isdecimal() and label.isdecimal() and int(label) == int(before) + 1:
            runs[-1].append(label)
        else:
            runs.append([label])
    named = [f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs]
    more = sum(map(len, runs[_MOST_NAMED:]))
    return ", ".join(named[:_MOST_NAMED]) + (f" and {more} more" if more else "")
