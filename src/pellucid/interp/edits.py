"""Ablating, steering and replacing. Each returns a new model and leaves the old one as it was."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import BUDGET, Chunk, PromptsLike
from pellucid.core.taps import Axes, Tap, returned
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.naming import TIME_AXES, Sites, axis_of, find, region, spread
from pellucid.interp.sources import Source, SourceLike, fitted

_Rewrite = Callable[[str, Tensor, Axes], Tensor]


@dataclass(frozen=True)
class Rewriting(Tap):
    """Gives each of these sites to a function of its name, its value and its axes."""

    names: Sequence[str]
    rewrite: _Rewrite

    def wants(self, name: str) -> bool:
        return name in self.names

    def visit(self, name: str, value: Tensor, axes: Axes) -> Tensor:
        return self.rewrite(name, value, axes)


def ablate(
    model: ModelLike,
    site: Sites,
    source: SourceLike = "zero",
    *,
    reference: PromptsLike = None,
    seed: int = 0,
    budget: float = BUDGET,
    **where: Index,
) -> EditedModel:
    """The model with some activations overwritten: `ablate(model, "0.attn.z", head=2)`.

    They become `"zero"`; their `"mean"` at that position over the `reference` prompts; what they
    are on a random one of those (`"resample"`); or, given prompts, what they are on those.
    """
    subject = EditedModel.of(model)
    others = None if reference is None else subject.prompts(reference)

    def bind(names: list[str]) -> Callable[[Chunk], _Rewrite]:
        draw = Source(subject, source, names, None, others, seed, budget)
        return lambda chunk: overwriting(draw(chunk))

    return _edited(subject, site, where, bind, others.longest if others else None)


def steer(model: ModelLike, site: Sites, vector: Tensor | Labelled, **where: Index) -> EditedModel:
    """The model with a vector added: `steer(model, "2.resid_post", direction, position=-1)`.

    A tensor broadcasts against the site's axes, less those that `where` fixes at one place.
    A `Labelled` is matched by its axes' names. Either may have a batch axis, with a row for each
    prompt: `(batch, 1, d_model)` for all positions.
    """
    return _with_values(model, site, vector, where, torch.add)


def replace(
    model: ModelLike,
    site: Sites,
    values: Tensor | Labelled | Callable[[Tensor], Tensor],
    **where: Index,
) -> EditedModel:
    """The model with new activations: values as for `steer`, or a function of the whole site."""
    if not callable(values):
        return _with_values(model, site, values, where, lambda old, new: new)

    def on(chunk: Chunk) -> _Rewrite:
        # A copy, so that a function that works in place cannot reach the weights or other places.
        return lambda name, value, axes: returned(name, values(value.clone()))

    return _edited(EditedModel.of(model), site, where, lambda names: on)


def overwriting(new: Mapping[str, Tensor]) -> _Rewrite:
    return lambda name, value, axes: fitted(name, new[name], value)


def within(where: Mapping[str, Index], rewrite: _Rewrite) -> _Rewrite:
    """A rewrite that touches only the chosen places."""
    return lambda name, value, axes: torch.where(
        region(name, value, axes, where), rewrite(name, value, axes), value
    )


def _edited(
    subject: EditedModel,
    site: Sites,
    where: Mapping[str, Index],
    bind: Callable[[list[str]], Callable[[Chunk], _Rewrite]],
    example: Chunk | None = None,
) -> EditedModel:
    """Names are checked now if that can be done without a prompt, and otherwise at each call."""

    def change_for(example: Chunk | None) -> Callable[[Chunk], Tap]:
        known = subject.survey(example)
        names = find(site, known)
        for name in names:
            for axis in where:
                axis_of(known[name].axes, axis, name)
        rewrite_on = bind(names)
        return lambda chunk: Rewriting(names, within(where, rewrite_on(chunk)))

    if subject.stack or example:
        return subject.then(change_for(example))
    return subject.then(lambda chunk: change_for(Chunk.whole(chunk.inputs[:1]))(chunk))


def _with_values(
    model: ModelLike,
    site: Sites,
    given: Tensor | Labelled,
    where: Mapping[str, Index],
    combine: Callable[[Tensor, Tensor], Tensor],
) -> EditedModel:
    def on(chunk: Chunk) -> _Rewrite:
        def rewrite(name: str, value: Tensor, axes: Axes) -> Tensor:
            aligned, unambiguous = _aligned(given, name, axes, where)
            new = chunk.share_of(aligned, f"the edit of {name}")
            if unambiguous:  # Values made for longer prompts serve with their first positions.
                timed = zip(axes, value.shape, strict=True)
                new = new[tuple(slice(size if axis in TIME_AXES else None) for axis, size in timed)]
            if any(n not in (1, size) for n, size in zip(new.shape, value.shape, strict=True)):
                sizes = ", ".join(f"{a} {n}" for a, n in zip(axes, value.shape, strict=True))
                raise InputError(
                    f"values read as {tuple(aligned.shape)} do not fit {name} ({sizes}); give "
                    "them all of those axes, with a size of 1 along any that they are the same on"
                )
            return combine(value, new.to(value))

        return rewrite

    return _edited(EditedModel.of(model), site, where, lambda names: on)


def _aligned(
    given: Tensor | Labelled, site: str, axes: Axes, where: Mapping[str, Index]
) -> tuple[Tensor, bool]:
    """The values with the site's axes, in its order, and a size of one along those they lack.

    Also whether that reading is sure: in a tensor with too few axes, rows that were meant for the
    prompts fall on the positions.
    """
    if isinstance(given, Labelled):
        values, dims = given.values, [axis_of(axes, axis, site) for axis in given.axes]
    else:
        values = torch.as_tensor(given)
        single = [axis for axis, index in where.items() if not isinstance(index, slice | Sequence)]
        fixed = [axis_of(axes, axis, site) for axis in single] if values.ndim < len(axes) else []
        dims = [dim for dim in range(len(axes)) if dim not in fixed]
        if values.ndim > len(dims):
            raise InputError(f"the values have more axes than {site}: {' '.join(axes)}")
        dims = dims[len(dims) - values.ndim :]
    return spread(values, dims, len(axes)), isinstance(given, Labelled) or 0 in dims
