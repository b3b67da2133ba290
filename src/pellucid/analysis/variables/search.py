"""Looking for each of a rule's variables at every layer and position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.analysis.variables.examples import Examples, Untestable, distinct_inputs
from pellucid.analysis.variables.findings import (
    Controls,
    Place,
    Skipped,
    Variable,
    Variables,
)
from pellucid.analysis.variables.places import PlaceSearch
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar
from pellucid.core.prompts import PAD
from pellucid.core.run import Run
from pellucid.interp import controls
from pellucid.interp.naming import find
from pellucid.tasks.tracing import marks_variables, trace, written_names

_MOST_POSITIONS = 48
_TOKENS = 100_000
"""The most that one variable's probes read."""


@dataclass(frozen=True)
class _Effort:
    draws: int
    read: int
    """How many inputs the probes get."""
    pairs: int
    searches: float
    """In all. One is that of one place in a model of the default size, on eight tokens."""
    variables: int
    last_steps: int = 0
    places: int | None = None


_REPORT = _Effort(draws=6000, read=2000, pairs=600, searches=7, variables=3)
_COMMAND = _Effort(draws=20_000, read=4000, pairs=1000, searches=160, variables=64, last_steps=300)


def measure(run: Run) -> Variables | None:
    """A quick `probe`, of the likeliest places. None if the rule marks no variable."""
    return _look(run, (), 0, _REPORT)


def probe(
    run: Run, *, variables: tuple[str, ...] = (), places: int | None = None, seed: int = 0
) -> Variables:
    """Where each variable of the rule can be read, and where the model uses it.

    Args:
        run: A run with its rule.
        variables: The names of those to look for. The default is all.
        places: At how many places to search for each one's subspace. The default is as many as
            take a minute or so in all, the likeliest first.
        seed: Fixes the inputs, the pairs and the searches.
    """
    if seed < 0 or (places is not None and places < 1):
        raise InputError("--places counts from 1, and --seed from 0; mend them")
    if (found := _look(run, variables, seed, replace(_COMMAND, places=places))) is None:
        raise InputError(
            f"the rule of {run.name} marks no hidden state to probe; mark a value in it, as in "
            '`carry = pellucid.variable("carry", a + b >= 10)`'
        )
    return found


@torch.no_grad()
def _look(run: Run, wanted: Sequence[str], seed: int, effort: _Effort) -> Variables | None:
    task, rng = samples.task_of(run), np.random.default_rng(seed)
    named = list(wanted) or written_names(task.definition.rule)
    if not (wanted or marks_variables(task.splits)):
        return None
    inputs = distinct_inputs(task, effort.draws, rng)
    traced, targets = trace(task.definition, inputs), task.definition.targets(inputs)
    traced = [x for x in traced if not wanted or {x.name, x.mark[0]} & set(wanted)]
    unreached = [name for name in named if not any(name in (x.name, x.mark[0]) for x in traced)]
    never = f"is never reached: the rule marked it on none of the {len(inputs):,} inputs tried."
    skipped, ready = [Skipped(name=name, reason=never) for name in unreached], list[Examples]()
    for variable in traced:
        try:
            examples = Examples.of(task, inputs, targets, variable)
            if len(ready) == effort.variables:
                raise Untestable(f"is left for `pellucid probe --variables {variable.name}`.")
            ready.append(examples)
        except Untestable as reason:
            skipped.append(Skipped(name=variable.name, reason=str(reason)))
    found: list[Variable] = []
    each = replace(effort, searches=effort.searches / max(len(ready), 1) / _cost_of_a_search(run))
    with progress_bar("Looking for variables", len(ready)) as show:
        for examples in ready:
            found.append(_find(run, examples, each, seed))
            show(len(found))
    return Variables(variables=found, skipped=skipped)


def _cost_of_a_search(run: Run) -> float:
    """An estimate from sizes, not from a clock, so that one seed gives one result."""
    weights = sum(weight.numel() for weight in views.stack_of(run).blocks.parameters())
    return 0.3 + 0.7 * samples.task_of(run).context / 8 * (weights + 40_000) / 106_000


def _find(run: Run, examples: Examples, effort: _Effort, seed: int) -> Variable:
    subject = interp.EditedModel.of(run)
    tokens, labels, held_out = examples.to_read(min(effort.read, _TOKENS // examples.task.context))
    positions, places = _positions(tokens), list[Place]()
    for site in find(["blocks.0.resid_pre", "resid_*[dt]"], interp.sites(run)):
        read = interp.probe(run, tokens, labels, site, held_out=held_out, position=positions)
        each = zip(positions, read.accuracy.values.tolist(), strict=True)
        places += [Place(site=site, position=at, probe_accuracy=share) for at, share in each]
    best, subspace = max(places, key=lambda place: place.probe_accuracy), None

    if paired := examples.to_swap(effort.pairs, np.random.default_rng(seed)):
        search = PlaceSearch(subject, paired[0], len(examples.fitting), seed)
        best, subspace = search.best(places, effort.searches, effort.places, effort.last_steps)

    blank, at = controls.untrained(subject), best.position
    unread = interp.probe(blank, tokens, labels, best.site, held_out=held_out, position=at)
    against = Controls(commonest_value=unread.commonest, untrained_probe=float(unread.accuracy))
    if paired and subspace:
        against.random_subspace = subspace.random.changed
        against.untrained_interchange = subspace.untrained.changed
        against.source_answer = paired[1]
    there = tokens[:, at].unique()
    return Variable(
        **best.model_dump(),
        name=examples.variable.name,
        token=examples.task.vocabulary[int(there)] if len(there) == 1 else None,
        values=len(examples.fitting),
        scored_inputs=unread.scored,
        scored_pairs=subspace.scored if subspace else 0,
        controls=against,
        places=places,
    )


def _positions(tokens: Tensor) -> list[int]:
    """Those that every sequence has. Of too many: the first, the last, and others evenly apart."""
    count, third = int((tokens != PAD).sum(1).min()), _MOST_POSITIONS // 3
    if count <= _MOST_POSITIONS:
        return list(range(count))
    between = np.linspace(third, count - third - 1, third).round().astype(int).tolist()
    return [*range(third), *between, *range(count - third, count)]
