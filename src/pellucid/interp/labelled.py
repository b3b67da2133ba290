"""Numbers whose axes have names, and which draw themselves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.core.spreadsheet import Sheet
from pellucid.core.taps import Axes
from pellucid.interp.arithmetic import Arithmetic, Operation, matched
from pellucid.report import Bars, Block, Curve, Figures, Heatmap, Prose, Row, Stepper
from pellucid.report.drawing import checked_styling

Index = int | str | slice | Sequence[int] | Sequence[str] | Tensor
"""Along one axis: a number, a label, or several of either."""

_MOST_CELLS = 100_000
_MOST_BARS = 64
_MOST_SIDE_BY_SIDE = 8


@dataclass(frozen=True, repr=False, eq=False)
class Labelled(Arithmetic):
    """A tensor with a name for each axis. NaN marks a cell that does not exist.

    Arithmetic takes numbers, and other such results, whose axes are matched by name.
    """

    values: Tensor
    axes: Axes
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The labels along each axis that is not simply numbered."""
    title: str = ""
    baseline: float | None = None
    """For a sweep, the metric with nothing changed. Charts show the change from it."""

    @property
    def shape(self) -> dict[str, int]:
        return dict(zip(self.axes, self.values.shape, strict=True))

    def labels(self, axis: str) -> list[str]:
        size = self.values.shape[self._dim(axis)]
        return list(self.names.get(axis) or map(str, range(size)))[:size]

    def sel(self, **where: Index) -> "Labelled":
        """By number or label: `sel(head=2, position=[0, -1])`. A single choice drops its axis."""
        result = self
        for axis, index in where.items():
            dim, labels = result._dim(axis), result.labels(axis)
            chosen = resolve(index, axis, len(labels), labels)
            if isinstance(chosen, int):
                result = result._without([axis], result.values.select(dim, chosen))
            else:
                values = result.values[(slice(None),) * dim + (chosen,)]
                names = {**result.names, axis: [labels[i] for i in chosen]}
                result = replace(result, values=values, names=names)
        return result

    def mean(self, *axes: str) -> "Labelled":
        """Over the cells that exist, along these axes or along all."""
        axes = axes or self.axes
        return self._without(axes, self.values.nanmean([self._dim(axis) for axis in axes]))

    def sum(self, *axes: str) -> "Labelled":
        axes = axes or self.axes
        total = self._without(axes, self.values.nansum([self._dim(axis) for axis in axes]))
        return replace(total, baseline=None)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Labelled":
        """The same labels on a function of the values: `lens.map(lambda x: x.softmax(-1))`."""
        return replace(self, values=function(self.values), baseline=None)

    def effect(self) -> "Labelled":
        """How far each cell moves the metric from its baseline."""
        return self.map(lambda values: values - (self.baseline or 0))

    def top(self, count: int = 5) -> list[dict[str, Any]]:
        """The cells farthest from the baseline, or from zero: each one's labels and `value`."""
        distances = self.effect().values.detach().abs().flatten().nan_to_num(-1)
        flat = distances.topk(min(count, int((distances >= 0).sum()))).indices
        labels = {axis: self.labels(axis) for axis in self.axes}
        cells = (np.unravel_index(index, self.values.shape) for index in flat.tolist())
        return [
            {axis: labels[axis][i] for axis, i in zip(self.axes, cell, strict=True)}
            | {"value": self.values[cell].item()}
            for cell in cells
        ]

    def to_frame(self) -> Any:
        """A pandas `DataFrame` with a row for each cell: its place on each axis, and `value`."""
        places = [self._places(axis) for axis in self.axes]
        cells = zip(product(*places), np.asarray(self).flatten().tolist(), strict=True)
        return Sheet([*self.axes, "value"], ((*at, value) for at, value in cells)).to_frame()

    def chart(self, **styling: Any) -> Block:
        """The block that a notebook shows, for a report. Its `save` writes a figure.

        Args:
            styling: Any of `title`, `x_label`, `y_label`, `value_label` (for a colour bar),
                `caption` and `size`, which is each chart's width and height in inches.
        """
        if self.values.numel() > _MOST_CELLS:
            return Prose(f"`{self!r}` is too large to draw; narrow it with `sel` or `mean`.")
        meaning = self.title if self.baseline is None else f"change in {self.title or 'the metric'}"
        styling = {"value_label": meaning, **checked_styling(styling)}
        squeezed = self.sel(**{axis: 0 for axis, size in self.shape.items() if size == 1})
        squeezed = replace(squeezed, title=styling.pop("title", self.title))
        distances = np.abs(np.asarray(squeezed.effect()))
        return squeezed._draw(float(distances[np.isfinite(distances)].max(initial=0)), styling)

    def _draw(self, limit: float, styling: Mapping[str, Any]) -> Block:
        values, title = np.asarray(self.effect()), self.title
        if not self.axes:
            return Figures({title or "value": f"{float(self):.4g}"})
        axis, labels = self.axes[0], self.labels(self.axes[0])
        note = "" if self.baseline is None else f"Shown as the change from {self.baseline:.4g}."
        if values.ndim == 1:
            words: dict[str, Any] = {"title": title, "x_label": axis, "caption": note, **styling}
            if len(labels) > _MOST_BARS:
                return Curve(range(len(labels)), {title: values}, **words)
            words.setdefault("size", (max(4.8, len(labels) / 6), 3))
            return Bars(labels, {title: values}, **words)
        if values.ndim == 2:
            across = self.axes[1]
            words = {"title": title, "y_label": axis, "x_label": across, "caption": note, **styling}
            return Heatmap(values, labels, self.labels(across), limit, **words)
        frames = {}
        for index, label in enumerate(labels):
            frame = replace(self.sel(**{axis: index}), title=f"{title}, {axis} {label}".strip(", "))
            if not frame.values.isnan().all():
                frames[f"{axis} {label}"] = frame._draw(limit, styling)
        side_by_side = values.ndim == 3 and len(frames) <= _MOST_SIDE_BY_SIDE
        return Row(list(frames.values())) if side_by_side else Stepper(frames)

    def _combined(self, other: Any, operation: Operation) -> Self:
        """A baseline goes through the same arithmetic, so `patched / 2` shows half the change."""
        if not isinstance(other, Labelled):
            values = torch.as_tensor(other, device=self.values.device)
            if values.ndim and values.shape != self.values.shape:
                raise InputError(
                    f"numbers of shape {tuple(values.shape)} have no axes to match with {self!r}; "
                    "give one number, that very shape, or interp.Labelled(values, axes)"
                )
            if values.ndim:
                return replace(self, values=operation(self.values, values), baseline=None)
            other = Labelled(values, (), baseline=float(values.detach()))
        axes = tuple(dict.fromkeys((*self.axes, *other.axes)))
        names = {axis: other.labels(axis) for axis in other.axes}
        names |= {axis: self.labels(axis) for axis in self.axes}
        for axis in set(self.axes) & set(other.axes):
            names[axis], order = matched(axis, self.labels(axis), other.labels(axis))
            other = other.sel(**{axis: order})
        baseline = None
        if self.baseline is not None and other.baseline is not None:
            both = torch.tensor([self.baseline, other.baseline], dtype=torch.float64)
            baseline = float(operation(*both))
        values = operation(self._along(axes), other._along(axes))
        return replace(self, values=values, axes=axes, names=names, baseline=baseline)

    def _along(self, axes: Axes) -> Tensor:
        """The values in the order of these axes, with a size of one along any that they lack."""
        ordered = self.values.permute([self._dim(axis) for axis in axes if axis in self.axes])
        shape = [self.shape.get(axis, 1) for axis in axes]
        return ordered.reshape(shape) if self.axes else self.values

    def _places(self, axis: str) -> Sequence[int | str]:
        """The labels along an axis, as numbers if they all are."""
        labels = self.labels(axis)
        are_numbers = all(label.isdecimal() and str(int(label)) == label for label in labels)
        return list(map(int, labels)) if are_numbers else labels

    def _dim(self, axis: str) -> int:
        if axis not in self.axes:
            raise unknown("axis", axis, self.axes)
        return self.axes.index(axis)

    def _without(self, gone: Sequence[str], values: Tensor) -> "Labelled":
        return replace(self, values=values, axes=tuple(a for a in self.axes if a not in gone))

    def __float__(self) -> float:
        return float(self.values.detach())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        values = self.values.detach().cpu()
        exact = values.to(torch.promote_types(values.dtype, torch.float32))
        return np.array(exact.numpy(), dtype, copy=copy)

    def __repr__(self) -> str:
        shape = ", ".join(f"{axis}: {size}" for axis, size in self.shape.items())
        return f"<{self.title or 'Labelled'} ({shape or f'{float(self):.4g}'})>"

    def _repr_html_(self) -> str:
        return self.chart()._repr_html_()


def resolve(index: Index, axis: str, size: int, labels: Sequence[str] = ()) -> int | list[int]:
    """The place, or the places, that an index means along an axis."""

    def place(one: Any) -> int:
        if isinstance(one, str):
            if one not in labels:
                raise unknown(axis, one, labels)
            return labels.index(one)
        if not isinstance(one, int | np.integer) or isinstance(one, bool):
            raise InputError(f"{axis}={one!r} is not a place; give whole numbers or labels")
        if not -size <= one < size:
            raise InputError(f"there is no {axis} {one}; choose from 0 to {size - 1}")
        return int(one) % size

    if isinstance(index, slice):
        return list(range(size)[index])
    plain = index.tolist() if hasattr(index, "tolist") else index
    if isinstance(plain, Sequence) and not isinstance(plain, str):
        return [place(one) for one in plain]
    return place(plain)
