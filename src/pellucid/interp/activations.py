"""Reading activations: keeping them, averaging them, and finding what excites them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import BUDGET, Chunk, PromptsLike, rows_at_once
from pellucid.core.taps import Axes
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.naming import Sites, axis_of, corner, find, stacked
from pellucid.report import Table


class Activations(Mapping[str, Labelled]):
    """Results by site. A short name such as `pattern` gives all its layers, stacked."""

    def __init__(self, by_site: Mapping[str, Labelled]) -> None:
        self._by_site = dict(by_site)

    def __getitem__(self, site: str) -> Labelled:
        if site in self._by_site:
            return self._by_site[site]
        return stacked({name: self[name] for name in find(site, self)}, site, site)

    def __contains__(self, site: object) -> bool:
        return site in self._by_site

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_site)

    def __len__(self) -> int:
        return len(self._by_site)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values()))

    def _repr_html_(self) -> str:
        return shape_table({name: value.shape for name, value in self.items()})._repr_html_()


class SiteAxes(dict[str, Axes]):
    """Each site's axes, by its name, in the order in which the sites fire."""

    def chart(self) -> Table:
        return Table(["site", "axes"], [[name, " ".join(axes)] for name, axes in self.items()])

    def _repr_html_(self) -> str:
        return self.chart()._repr_html_()


def sites(model: ModelLike, prompts: PromptsLike = None) -> SiteAxes:
    """Every site and its axes. Only a model that is not a stack needs a prompt for this.

    Args:
        model: A run, a module or an edited model.
        prompts: Some prompts, to run the model on.
    """
    subject = EditedModel.of(model)
    found = subject.survey(None if prompts is None else subject.prompts(prompts).longest)
    return SiteAxes({name: site.axes for name, site in found.items()})


def cache(
    model: ModelLike, prompts: PromptsLike, *sites: Sites, budget: float = BUDGET, **where: Index
) -> Activations:
    """These sites' activations, or all.

    The output is the site `logits`. Past the end of a short prompt, values are NaN.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        sites: Sites' names or patterns. With none, every site.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
        where: Keeps only these places, such as `position=-1`.
    """
    reading = _Reading(model, prompts, sites or ["*"], where)
    count = len(reading.prompts)
    size = reading.chunk_size(budget, count * sum(t.values.nbytes for t in reading.shapes.values()))
    kept = reading.filled(lambda one: one.new_full((count, *one.shape[1:]), torch.nan))
    for chunk, values in reading.chunks(size):
        for name, value in values.items():
            kept[name].values[corner(value.shape[1:], chunk.rows)] = value
    return Activations(kept)


def mean_activations(
    model: ModelLike, prompts: PromptsLike, *sites: Sites, budget: float = BUDGET, **where: Index
) -> Activations:
    """As `cache`, but averaged over the prompts: at each position, over those that reach it.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        sites: Sites' names or patterns. With none, every site.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
        where: Keeps only these places, such as `position=-1`.
    """
    reading = _Reading(model, prompts, sites or ["*"], where)
    size = reading.chunk_size(budget, 4 * sum(t.values.nbytes for t in reading.shapes.values()))
    totals, counts = (reading.filled(lambda one: torch.zeros(one.shape).double()) for _ in range(2))
    for chunk, values in reading.chunks(size):
        for name, value in values.items():
            places = corner(value.shape[1:], 0)
            totals[name].values[places] += value.sum(0).cpu()
            counts[name].values[places] += len(chunk)
    means = {
        name: replace(one, values=(totals[name].values / counts[name].values).to(one.values))
        for name, one in reading.shapes.items()
    }
    return Activations({name: mean.sel(batch=0) for name, mean in means.items()})


@dataclass(frozen=True, repr=False)
class TopInputs:
    """The distinct prompts that most excite a unit, strongest first, each at its peak."""

    rows: list[int]
    """Their places among the prompts that were given."""
    positions: list[int]
    values: list[float]
    table: Table

    def __repr__(self) -> str:
        return "\n".join("  ".join(row) for row in self.table.cells())

    def chart(self) -> Table:
        return self.table

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def top_inputs(
    model: ModelLike,
    prompts: PromptsLike,
    site: str,
    *,
    count: int = 10,
    budget: float = BUDGET,
    **where: Index,
) -> TopInputs:
    """What most excites one unit: `top_inputs(model, prompts, "0.mlp.post", neuron=7)`.

    Args:
        model: A run, a module or an edited model.
        prompts: What the model reads.
        site: The site that holds the unit.
        count: How many prompts to give.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
        where: Picks the unit, such as `neuron=7`.
    """
    reading = _Reading(model, prompts, [site], where)
    (name, one), *others = reading.shapes.items()
    open_axes = [axis for axis in one.axes if axis not in ("batch", "position")]
    if others or open_axes:
        mend = f"choose its {open_axes[0]}=" if open_axes else f"name one site, such as {name}"
        raise InputError(f"{site} is more than one unit; {mend}")
    if count < 1:
        raise InputError(f"count must be at least 1, not {count}")
    subject, given = reading.subject, reading.prompts
    peaks, places = torch.empty(len(given)), torch.zeros(len(given), dtype=torch.long)
    for chunk, values in reading.chunks(reading.chunk_size(budget, 12 * len(given))):
        peak, place = values[name].reshape(len(chunk), -1).float().cpu().max(1)
        if "position" in where:
            numbered = Labelled(torch.arange(chunk.inputs.shape[1]), ("position",))
            place = numbered.sel(position=where["position"]).values.flatten()[place]
        peaks[chunk.rows], places[chunk.rows] = peak, place
    distinct: dict[str, int] = {}
    for row in peaks.argsort(descending=True, stable=True).tolist():
        distinct.setdefault(str(given.inputs[row].tolist()), row)
        if len(distinct) == count:
            break
    rows = list(distinct.values())
    positions, strengths = places[rows].tolist(), peaks[rows].tolist()

    def spelled(row: int, position: int) -> str:
        tokens = given.inputs[row, : given.lengths[row]].tolist() if subject.stack else []
        words = [subject.vocabulary[t] if subject.vocabulary else str(t) for t in tokens]
        return " ".join(f"[{word}]" if i == position else word for i, word in enumerate(words))

    columns = [rows, positions, strengths, list(map(spelled, rows, positions))]
    table = Table(["prompt", "position", name, "tokens"], list(zip(*columns, strict=True)))
    return TopInputs(rows, positions, strengths, table)


def shape_table(shapes: Mapping[str, Mapping[str, int]]) -> Table:
    sizes = {n: ", ".join(f"{axis} {size}" for axis, size in s.items()) for n, s in shapes.items()}
    return Table(["name", "shape"], list(sizes.items()))


class _Reading:
    """Some sites' activations at some places, a chunk of prompts at a time."""

    def __init__(
        self,
        model: ModelLike,
        prompts: PromptsLike,
        patterns: Sequence[Sites],
        where: Mapping[str, Index],
    ) -> None:
        if "batch" in where:
            raise InputError("batch cannot be chosen here; pass only the prompts that you mean")
        self.subject = EditedModel.of(model)
        self.prompts = self.subject.prompts(prompts)
        self.sites = self.subject.survey(self.prompts.longest)
        self.where = where
        self.labels = self.subject.names(self.prompts)
        example = self.subject.read(self.prompts.longest, find(patterns, self.sites))
        self.shapes = {name: self._narrow(name, value) for name, value in example.items()}
        """The results for one of the longest prompts."""

    def filled(self, make: Callable[[Tensor], Tensor]) -> dict[str, Labelled]:
        return {name: one.map(make) for name, one in self.shapes.items()}

    def chunk_size(self, budget: float, reserved: int) -> int:
        per_prompt = pass_bytes(self.sites, list(self.shapes))
        return rows_at_once(budget, reserved, per_prompt, int(self.prompts.lengths.max()))

    def chunks(self, size: int) -> Iterator[tuple[Chunk, dict[str, Tensor]]]:
        for chunk in self.prompts.chunks(size):
            values = self.subject.read(chunk, self.shapes)
            values = {name: self._narrow(name, value).values for name, value in values.items()}
            yield chunk, values
            values.clear()  # Or the caller's name for it would hold it through the next pass.

    def _narrow(self, name: str, value: Tensor) -> Labelled:
        axes = self.sites[name].axes
        where = {axes[axis_of(axes, axis, name)]: index for axis, index in self.where.items()}
        return Labelled(value, axes, self.labels, name).sel(**where)
