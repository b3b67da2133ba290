"""What is found about a rule's variables, and the sentences that say it."""

from collections.abc import Sequence

import torch
from pydantic import BaseModel, computed_field

from pellucid.core.results import Probing, Result, counted, percent
from pellucid.interp import Labelled

ENOUGH = 0.9
"""The accuracy at which a variable is said to be read, or used."""
_IN_PART = 0.75
_CLEARLY_BETTER = 0.1


class Place(BaseModel):
    site: str
    position: int
    probe_accuracy: float
    interchange_accuracy: float | None = None
    """None where no subspace was searched for."""
    unchanged_accuracy: float | None = None
    """On the pairs for which the swap should leave the answer as it is, if there are any."""
    rank: int | None = None


class Controls(BaseModel):
    commonest_value: float
    untrained_probe: float
    """At the same place. So are the next two."""
    random_subspace: float | None = None
    untrained_interchange: float | None = None
    source_answer: float | None = None
    """The interchange accuracy of taking the other input's whole answer."""


class Variable(Place):
    """A variable, at its best place. Every figure is of inputs that nothing was fitted on."""

    name: str
    token: str | None
    """The token at that position, if it is always the same."""
    values: int
    scored_inputs: int
    scored_pairs: int
    """Those for which the swap changes the rule's answer."""
    controls: Controls
    places: list[Place]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def read(self) -> bool:
        return self.probe_accuracy >= ENOUGH

    @computed_field  # type: ignore[prop-decorator]
    @property
    def used(self) -> bool:
        return min(self._swap_scores, default=0) >= ENOUGH

    @property
    def _swap_scores(self) -> list[float]:
        return [x for x in (self.interchange_accuracy, self.unchanged_accuracy) if x is not None]

    @property
    def _is_swapped_in_part(self) -> bool:
        scores = self._swap_scores
        return bool(scores) and not self.used and sum(scores) / len(scores) >= _IN_PART

    @property
    def verdict(self) -> str:
        reading = "read" if self.read else "not read"
        if self.interchange_accuracy is None:
            return f"{reading}, and never changes the rule's answer"
        if self._is_swapped_in_part:
            return f"{reading}, and swapped only in part"
        return f"{reading} and {'used' if self.used else 'not used'}"

    @property
    def where(self) -> str:
        return f"{self.site}, position {self.position}" + (f" ({self.token})" if self.token else "")

    def sentences(self) -> list[str]:
        against = self.controls
        said = [
            f"A linear probe reads it on {percent(self.probe_accuracy)} of "
            f"{counted(self.scored_inputs, 'input')}, against {percent(against.untrained_probe)} "
            f"in an untrained model and {percent(against.commonest_value)} for its commonest value."
        ]
        if self.read and self.probe_accuracy - against.untrained_probe < _CLEARLY_BETTER:
            said.append("So reading it there takes no training.")
        if self.interchange_accuracy is None:
            return [*said, "No swap that was tried changes the rule's answer, so use is untested."]
        said.append(
            f"Swapping {counted(self.rank or 0, 'direction')} gives the rule's new answer on "
            f"{percent(self.interchange_accuracy)} of {counted(self.scored_pairs, 'pair')}, "
            f"against {percent(against.random_subspace or 0)} for a random subspace, "
            f"{percent(against.untrained_interchange or 0)} in an untrained model and "
            f"{percent(against.source_answer or 0)} for taking the other input's answer."
        )
        if self.unchanged_accuracy is not None:
            said.append(
                f"Where the rule's answer stays, the model's does on "
                f"{percent(self.unchanged_accuracy)}."
            )
        if self._is_swapped_in_part:
            said.append("The model may hold it in several places, or use something like it.")
        if (against.source_answer or 0) >= ENOUGH:
            said.append("It decides the answer alone, so a swap cannot tell the two apart.")
        searched = sum(place.interchange_accuracy is not None for place in self.places)
        if not self.used and searched < len(self.places):
            said.append(
                f"Only the likeliest {searched} of {len(self.places)} places were searched; "
                "`pellucid probe --places` searches more."
            )
        return said

    def grid(self, figure: str) -> Labelled:
        """One figure of `places`, such as `"probe_accuracy"`, by site and position."""
        sites = list(dict.fromkeys(place.site for place in self.places))
        positions = sorted({place.position for place in self.places})
        values = torch.full((len(sites), len(positions)), torch.nan, dtype=torch.float64)
        for place in self.places:
            if (value := getattr(place, figure)) is not None:
                values[sites.index(place.site), positions.index(place.position)] = value
        names = {"site": sites, "position": [str(position) for position in positions]}
        return Labelled(values, ("site", "position"), names, figure.replace("_", " "))


class Skipped(Result):
    name: str
    reason: str
    """The rest of a sentence that starts with the name."""

    def __str__(self) -> str:
        return f"{self.name} {self.reason}"


class Variables(Probing):
    variables: list[Variable]
    skipped: list[Skipped]

    def __getitem__(self, name: str) -> Variable:
        return {variable.name: variable for variable in self.variables}[name]

    @property
    def metrics(self) -> dict[str, float]:
        return {
            f"{figure}_{variable.name}": value
            for variable in self.variables
            for figure in ("interchange_accuracy", "probe_accuracy")
            if (value := getattr(variable, figure)) is not None
        }

    def figures(self) -> dict[str, float]:
        return self.metrics

    def remarks(self) -> list[str]:
        said = [str(skipped) for skipped in self.skipped]
        if not any(variable.read or variable.used for variable in self.variables):
            said.append("No variable was found in this model.")
        return said

    def __str__(self) -> str:
        paragraphs = [
            "\n  ".join([f"{x.name} is {x.verdict}, at {x.where}.", *x.sentences(), "", *_map(x)])
            for x in self.variables
        ]
        return "\n\n".join([*paragraphs, *self.remarks()])


def _map(variable: Variable) -> list[str]:
    """Each place's two accuracies, in percent, with a row for each position."""
    read, used = variable.grid("probe_accuracy"), variable.grid("interchange_accuracy")
    sites = [site.removeprefix("blocks.") for site in read.labels("site")]

    def line(label: str, cells: Sequence[str]) -> str:
        return f"{label:>11}" + "".join(f"{cell:>{len(sites[-1]) + 2}}" for cell in cells)

    def cell(*shares: float) -> str:
        return " / ".join("  -" if x != x else f"{int(100 * x + 1e-6):>3}" for x in shares)

    rows = zip(read.labels("position"), read.values.T.tolist(), used.values.T.tolist(), strict=True)
    lines = [line(f"position {at}", [*map(cell, *both)]) for at, *both in rows]
    return [line("read / used", sites), *lines]
