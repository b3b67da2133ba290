"""Ablating, steering and replacing. Each returns a new model and leaves the old one as it was."""

from collections.abc import Callable

import torch
from torch import Tensor

from pellucid.core.prompts import BUDGET, PromptsLike
from pellucid.interp.changes import VALUES, Change, Kind, Where, plain
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.interp.labelled import Index, Labelled
from pellucid.interp.naming import Sites, find, listed
from pellucid.interp.sources import Source, SourceLike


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

    Args:
        model: A run, a module or an edited model.
        site: A site's name, a pattern, or a list of them.
        source: What they become: `"zero"`; their `"mean"` at that position over the reference;
            what they are on a random reference prompt (`"resample"`); or, given prompts, what
            they are on those.
        reference: The prompts for `"mean"` and `"resample"`.
        seed: Decides, with each prompt, which reference prompt it is resampled from.
        budget: The bytes that taking a mean may use.
        where: The places to change, by axis. The default is all.
    """
    subject = EditedModel.of(model)
    names = listed(site, "site")
    if isinstance(source, str) and source == "mean" and reference is not None:
        names = find(site, subject.survey(subject.prompts(reference).longest))
    drawn = Source(subject, source, names, None, reference, seed, budget)
    return subject.then(drawn.change(dict.fromkeys(names, plain(where))))


def steer(model: ModelLike, site: Sites, vector: Tensor | Labelled, **where: Index) -> EditedModel:
    """The model with a vector added: `steer(model, "2.resid_post", direction, position=-1)`.

    Args:
        model: A run, a module or an edited model.
        site: A site's name, a pattern, or a list of them.
        vector: A tensor, which broadcasts against the site's axes, less those that `where` fixes
            at one place; or a `Labelled`, which is matched by its axes' names. Either may have a
            batch axis, with a row for each prompt: `(batch, 1, d_model)` for all positions.
        where: The places to change, by axis. The default is all.
    """
    return EditedModel.of(model).then(_with_values("add", site, vector, where))


def replace(
    model: ModelLike,
    site: Sites,
    values: Tensor | Labelled | Callable[[Tensor], Tensor],
    **where: Index,
) -> EditedModel:
    """The model with new activations.

    Args:
        model: A run, a module or an edited model.
        site: A site's name, a pattern, or a list of them.
        values: As the vector of `steer`, or a function of the whole site's activation.
        where: The places to change, by axis. The default is all.
    """
    if callable(values):
        return EditedModel.of(model).then(Change("function", _places(site, where), function=values))
    return EditedModel.of(model).then(_with_values("set", site, values, where))


def _with_values(kind: Kind, site: Sites, given: Tensor | Labelled, where: Where) -> Change:
    if isinstance(given, Labelled):
        return Change(kind, _places(site, where), {VALUES: given.values}, given.axes)
    return Change(kind, _places(site, where), {VALUES: torch.as_tensor(given)})


def _places(site: Sites, where: Where) -> dict[str, Where]:
    return dict.fromkeys(listed(site, "site"), plain(where))
