"""What a program is made of while it is being fitted: steps of the language, and terms.

Each head's score, and the outputs' score, is a weighted sum of *terms*. A term is a score of the
language, multiplied by at most two amounts at the position itself, which are its *gates*.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pellucid.programs import language

Site = tuple[int, int]
"""A head's layer and number. The outputs' score comes after all layers: it is `(layers, 0)`."""

INPUTS = ("token", "position", "output")
TESTS = ("is_", "over", "every", "mean", "square")
_AMOUNTS = ("here", "threshold")
_NEED_MLP = (*_AMOUNTS, "plus", "count")
_ODDNESS = {"mirror": 12, "nearest": 4, "smallest_above": 3, "largest_below": 3, "over": 3}
_ODDNESS |= {"above": 2, "below": 2, "mean": 1}
_LINE, _TABLE, _HEAD = 5, 3, 8
"""What a variable's line, a new table and a head's line are charged, as if they were numbers."""


class Step(NamedTuple):
    """A call of the language. An input's only argument is how many values it has."""

    name: str
    args: tuple[Any, ...]

    @property
    def operands(self) -> list["Step"]:
        return [arg for arg in self.args if isinstance(arg, Step)]

    @property
    def constants(self) -> list[Any]:
        return [arg for arg in self.args if not isinstance(arg, Step)]

    @property
    def is_relation(self) -> bool:
        """Whether it compares a variable at the position with one at the key."""
        return len(self.operands) == 2 and self.name != "plus"


def step(name: str, *args: Any) -> Step:
    return Step(name, args)


class Term(NamedTuple):
    gates: tuple[Step, ...]
    key: Step
    """An amount that is read at the key, or a relation."""


Draft = dict[Site, dict[Term, float]]
"""A program in the making: each site's terms, with their weights."""

_remember = lru_cache(maxsize=2**14)


@_remember
def size(variable: Step) -> int:
    """How many values a variable has. An amount has one."""
    if variable.name in INPUTS:
        return int(variable.args[0])
    if variable.name == "count":
        return int(variable.args[1]) + 1
    if variable.name == "plus":
        return sum(map(size, variable.operands)) - 1
    return 1 if variable.name in _AMOUNTS else size(variable.operands[0])


def origin(variable: Step) -> Step:
    """What a variable holds, before any head gathered it."""
    return origin(variable.args[1]) if variable.name == "gather" else variable


@_remember
def depth(node: Step) -> int:
    """The first layer whose heads can read it."""
    if node.name == "gather":
        return int(node.args[0][0]) + 1
    return max([int(node.name in _NEED_MLP), *map(depth, node.operands)])


@_remember
def variables_in(node: Step) -> tuple[Step, ...]:
    """The variables that take a line of their own to compute it, each after those that it needs."""
    inner = (found for operand in node.operands for found in variables_in(operand))
    own = [node] if node.name == "gather" or node.name in _NEED_MLP else []
    return tuple(dict.fromkeys([*inner, *own]))


def variables_of(term: Term) -> Iterator[Step]:
    return (variable for node in (*term.gates, term.key) for variable in variables_in(node))


def heads_of(term: Term) -> list[Site]:
    return [variable.args[0] for variable in variables_of(term) if variable.name == "gather"]


def live_sites(draft: Draft, last: Site) -> list[Site]:
    """The sites that `last` depends on, and then itself."""
    live = {last}
    for site in sorted(draft, reverse=True):
        if site in live:
            live.update(head for term in draft[site] for head in heads_of(term))
    return sorted(live)


def tested(amount: Step) -> Step:
    """The variable that an amount is a test of. One that has a line of its own is its own."""
    return amount.operands[0] if amount.name in TESTS else amount


@_remember
def numbers_of(node: Step) -> Tensor:
    """The language's number for each value, `(value, 1)`, or for a relation each pair of values."""
    if node.name not in TESTS and not node.is_relation:
        return torch.ones(1, 1, dtype=torch.float64)
    each_value = [np.eye(size(operand)) for operand in node.operands]
    return torch.from_numpy(getattr(language, node.name)(*each_value, *node.constants).copy())


@_remember
def reach(term: Term) -> float:
    """The most that a weight of 1 can add to a score."""
    return float(np.prod([numbers_of(node).abs().max() for node in (*term.gates, term.key)]))


def table_of(term: Term) -> tuple[tuple[Step, ...], Step | None, Step]:
    """Terms that differ only in the values that they test for are written as one table.

    Returns:
        The gates that they share, the variable that picks a row if there is one, and the variable
        that picks a column or else the key that they share.
    """
    column = tested(term.key) if term.key.name == "is_" else term.key
    if term.gates and term.gates[-1].name == "is_":
        return term.gates[:-1], tested(term.gates[-1]), column
    return term.gates, None, column


def _oddness(node: Step) -> int:
    """A surcharge on steps that are hard to read, so that none stands in for a plainer one."""
    if node.name == "offset":
        return 0 if abs(node.args[2]) == 1 else 6
    return _ODDNESS.get(node.name, 0)


@_remember
def fees(site: Site, term: Term) -> dict[Any, float]:
    """All that a term makes a program longer by. Terms that share a thing pay for it once."""
    shared, row, column = table = table_of(term)
    due: dict[Any, float] = {(site, term): 1 + len(term.key.constants), (site, table): _TABLE}
    if row is not None:
        due[site, table, term.gates[-1]] = 1
        if term.key.name == "is_" and term.key.args[1] == term.gates[-1].args[1]:
            due[site, term] = 1  # A diagonal is written as one row.
            del due[site, table, term.gates[-1]]
    due[site, table] += sum(len(gate.constants) for gate in shared)
    due[site, table] += sum(map(_oddness, (*shared, column))) + 2 * (len(term.gates) > 1)
    due |= dict.fromkeys(variables_of(term), _LINE)
    return due | dict.fromkeys(heads_of(term), _HEAD)
