"""Clean and corrupted prompts, for patching.

A part of a model shows in patching only if the pairs differ in something that it reads. So the
differences are spread over every slot, and over both changes and exchanges.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError, unknown
from pellucid.core.metrics import Metric, logit_difference
from pellucid.core.prompts import PAD
from pellucid.core.task import Inputs
from pellucid.tasks.layout import Layout
from pellucid.tasks.mutation import fits, mutate
from pellucid.tasks.slots import lengths_of
from pellucid.tasks.splits import Splits

How = Literal["change", "exchange", "both"]
Flags = NDArray[np.bool_]

_CANDIDATES, _NEIGHBOURS, _STRANGERS = 48, 16, 8
_BALANCING_ROUNDS = 8
_PART_OF_A_SLOT = re.compile(r"(\w+)(?:\[(-?\d+|(?:-?\d*:){1,2}-?\d*)\])?")


@dataclass(frozen=True)
class Pairs:
    """Each pair's prompts end where the two answers first differ, and are padded with -1."""

    clean: Tensor
    corrupted: Tensor
    right: Tensor
    """The output that is due after the clean prompt."""
    wrong: Tensor
    """The one that is due after the corrupted prompt."""
    inputs: list[tuple[Any, Any]]
    """The clean and the corrupted input, in the task's own values."""
    varied: dict[str, int]
    """For each slot, how many of the pairs differ in it."""

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def metric(self) -> Metric:
        return logit_difference(self.right, self.wrong)


def pair_up(
    splits: Splits,
    clean: Inputs,
    rng: Generator,
    vary: str | Sequence[str] | None = None,
    how: How = "both",
) -> Pairs:
    """Give each input a near training input that has another answer, if one is found.

    `vary` and `how` are as for `TokenTask.pairs`.
    """
    if how not in get_args(How):
        raise unknown("way to vary", how, get_args(How))
    layout = splits.layout
    free, places = _free_columns(layout, vary), layout.places(clean)
    originals = np.tile(places, (_CANDIDATES, 1))
    candidates, kinds = _one_step_away(layout, originals, free, how, rng)
    usable = _usable(splits, clean, candidates)  # (candidate, input)
    chosen = _balanced(usable, kinds.reshape(usable.shape), _wanted_shares(layout), rng)
    partners = candidates.reshape(_CANDIDATES, *places.shape)[chosen, np.arange(len(clean))]
    found = np.asarray(usable.any(0))
    if how != "exchange" and not found.all():
        lonely = np.flatnonzero(~found)
        partners[lonely], found[lonely] = _further_away(splits, clean[lonely], free, rng)
    return _prompts(splits, clean[found], layout.codes(partners[found]))


def _free_columns(layout: Layout, vary: str | Sequence[str] | None) -> Flags:
    """Which columns may differ, given names such as `query`, `table[0]` and `table[::2]`."""
    every = np.arange(len(layout.columns))
    if vary is None:
        return np.ones(len(every), bool)
    free = np.zeros(len(every), bool)
    columns = {name: own[0] for name, _, own in layout.cut(every[None])}
    for given in [vary] if isinstance(vary, str) else vary:
        parsed = _PART_OF_A_SLOT.fullmatch(str(given).replace(" ", ""))
        if not parsed or parsed[1] not in columns:
            raise unknown("slot", str(given), columns)
        own, index = columns[parsed[1]], parsed[2] or ":"
        numbers = [int(number) if number.strip("-") else None for number in index.split(":")]
        try:
            free[own[slice(*numbers) if ":" in index else int(index)]] = True
        except (IndexError, ValueError):
            raise InputError(f"there is no {given}; choose from 0 to {len(own) - 1}") from None
    if not free.any():
        raise InputError(
            f"vary={vary!r} picks no value; name a slot, such as {next(iter(columns))}"
        )
    return free


def _one_step_away(
    layout: Layout, places: Inputs, free: Flags, how: How, rng: Generator
) -> tuple[Inputs, Inputs]:
    """Each row with one value changed or two exchanged, and the kind of that step.

    A kind is twice the first column, plus one for an exchange.
    """
    rows, slots = np.arange(len(places)), [slot for _, slot in layout.columns]
    # Values can change places only where a place means the same value.
    values = [slot.values for slot in layout.inputs.values()]
    families = np.array([values.index(slot.values) for slot in slots])
    available = free & (places != PAD)  # (row, column)
    # The top of weighted exponential draws is a draw by those weights.
    lots = rng.exponential(size=places.shape)
    one = np.argmax(available * _column_shares(layout) / lots, 1)
    others = available & (families == families[one, None]) & (places != places[rows, one, None])
    other = np.argmax(others * rng.random(places.shape), 1)
    exchanges = rng.random(len(rows)) < {"change": 0, "both": 0.5, "exchange": 1}[how]
    exchanges &= others.any(1)

    # A number that is spelled in digits has one digit changed, so that each gets its turn.
    bases = np.array([slot.base if slot.digits else len(slot.values) for slot in slots])[one]
    worth = bases ** rng.integers(np.array([slot.digits or 1 for slot in slots])[one])
    old = places[rows, one]
    digit = old // worth % bases
    new_digit = (digit + rng.integers(1, np.maximum(bases, 2))) % bases
    changed = old if how == "exchange" else old + (new_digit - digit) * worth

    varied = places.copy()
    varied[rows, one] = np.where(exchanges, places[rows, other], changed)
    varied[rows[exchanges], other[exchanges]] = old[exchanges]
    varied = np.where(available, varied, places)
    return varied, 2 * _alike_columns(layout)[one] + exchanges


def _column_shares(layout: Layout) -> NDArray[np.float64]:
    """A slot's share grows as the root of its width, so a long list does not crowd out the rest."""
    return np.array([slot.width**-0.5 for _, slot in layout.columns])


def _alike_columns(layout: Layout) -> Inputs:
    """The column that each is counted under: its own or, if its list varies, the list's first."""
    every = np.arange(len(layout.columns))[None]
    cut = layout.cut(every)
    return np.hstack([np.full_like(own, own[0, 0]) if x.varies else own for _, x, own in cut])[0]


def _wanted_shares(layout: Layout) -> NDArray[np.float64]:
    """For each kind of step, in any unit."""
    shares = np.bincount(_alike_columns(layout), _column_shares(layout), len(layout.columns))
    return np.repeat(shares, 2)


def _balanced(usable: Flags, kinds: Inputs, wanted: NDArray[np.float64], rng: Generator) -> Inputs:
    """Choose a candidate for each input, favouring the kinds that seldom change an answer."""
    present = np.bincount(kinds[usable], minlength=len(wanted)) > 0
    # A column that has only changes, or only exchanges, gives them its whole share.
    wanted = present * wanted / np.repeat(present.reshape(-1, 2).sum(1).clip(min=1), 2)
    weights = wanted.copy()
    for _ in range(_BALANCING_ROUNDS):
        chances = usable * weights[kinds]
        chances /= np.where(usable.any(0), chances.sum(0), 1)
        expected = np.bincount(kinds.ravel(), chances.ravel(), len(wanted))
        weights[present] *= wanted[present] / expected[present]
    return np.argmax(usable * weights[kinds] / rng.exponential(size=usable.shape), 0)


def _further_away(
    splits: Splits, clean: Inputs, free: Flags, rng: Generator
) -> tuple[Inputs, Flags]:
    """For inputs whose answer no one step changes, the nearest of some bolder tries."""
    layout, places = splits.layout, splits.layout.places(clean)
    neighbours = mutate(splits, np.tile(clean, (_NEIGHBOURS, 1)), rng, "training")
    strangers = splits.draw(_STRANGERS * len(clean), rng, "training")
    tried = layout.places(np.vstack([neighbours, strangers])).reshape(-1, *places.shape)
    tried = np.where(free & (places != PAD) & (tried != PAD), tried, places)
    usable = _usable(splits, clean, tried.reshape(-1, places.shape[1]))
    nearest = np.where(usable, (tried != places).sum(2), np.inf).argmin(0)
    return tried[nearest, np.arange(len(clean))], np.asarray(usable.any(0))


def _usable(splits: Splits, clean: Inputs, candidates: Inputs) -> Flags:
    """`(candidate, input)`: which rows of places are training inputs with another answer."""
    layout, own = splits.layout, np.arange(len(candidates)) % len(clean)
    before = layout.places(clean)[own]
    rows = np.flatnonzero((candidates != before).any(1) & fits(layout, candidates, before == PAD))
    rows = rows[splits.keeps("training", layout.codes(candidates[rows]))]
    _, outputs, starts = _solved(splits, np.vstack([clean, layout.codes(candidates[rows])]))
    theirs = slice(len(clean), None)
    usable = np.zeros(len(candidates), bool)
    differs = _differing(outputs[theirs], outputs[own[rows]]).any(1)
    usable[rows] = differs & (starts[theirs] == starts[own[rows]])
    return usable.reshape(-1, len(clean))


def _solved(splits: Splits, inputs: Inputs) -> tuple[Inputs, Inputs, Inputs]:
    """The prompts, the outputs, and the position at which the first output is read."""
    layout, definition = splits.layout, splits.definition
    prompts = layout.prompts(inputs)
    outputs = layout.joined(definition.preambles(inputs), definition.targets(inputs))
    starts = lengths_of(prompts) - (lengths_of(outputs) if layout.per_position else 1)
    return prompts, outputs, starts


def _differing(one: Inputs, other: Inputs) -> Flags:
    return (one != other) & (one != PAD) & (other != PAD)


def _prompts(splits: Splits, clean: Inputs, corrupted: Inputs) -> Pairs:
    layout, count = splits.layout, len(clean)
    differs = layout.places(clean) != layout.places(corrupted)
    varied = {name: int(own.any(1).sum()) for name, _, own in layout.cut(differs)}
    if not count:
        tokens, due = torch.zeros(0, 0, dtype=torch.long), torch.zeros(0, dtype=torch.long)
        return Pairs(tokens, tokens, due, due, [], varied)
    prompts, outputs, starts = _solved(splits, np.vstack([clean, corrupted]))
    first = np.tile(_differing(outputs[:count], outputs[count:]).argmax(1), 2)
    ends = starts + first + 1
    whole = layout.continued(prompts, outputs)[:, : ends.max()]
    tokens = torch.from_numpy(np.where(np.arange(whole.shape[1]) < ends[:, None], whole, PAD))
    due = torch.from_numpy(outputs[np.arange(2 * count), first])
    inputs = list(zip(layout.values(clean), layout.values(corrupted), strict=True))
    return Pairs(tokens[:count], tokens[count:], due[:count], due[count:], inputs, varied)
