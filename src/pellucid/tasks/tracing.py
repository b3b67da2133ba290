"""The values that a rule marks as variables, and what it answers when one is swapped."""

import ast
import functools
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pellucid.core.task import Inputs
from pellucid.tasks.definition import Definition
from pellucid.tasks.slots import Slot, padded
from pellucid.tasks.splits import Splits
from pellucid.tasks.user_code import Function, argument_order, aside, file_of
from pellucid.tasks.variables import Mark, Trace, variable

_GLANCE = 1000


@dataclass(frozen=True)
class Traced:
    """One variable, on some inputs."""

    name: str
    mark: Mark
    values: Mapping[int, Any]
    """By row, for the inputs on which the rule reached it."""

    def groups(self) -> list[Inputs]:
        """The rows that have each value, the commonest first."""
        rows = defaultdict(list)
        for row, value in self.values.items():
            rows[_frozen(value)].append(row)
        return sorted(map(np.array, rows.values()), key=len, reverse=True)


def trace(definition: Definition, inputs: Inputs) -> list[Traced]:
    """Each variable that the rule marks on any of these inputs, in the order of marking."""
    traces = list[Trace]()

    @functools.wraps(definition.rule)
    def traced(*arguments: Any) -> Any:
        traces.append(Trace())
        return traces[-1].call(_whole_result, definition.rule, *arguments)

    replace(definition, rule=traced, automaton=None).answers(inputs)
    values = defaultdict[Mark, dict[int, Any]](dict)
    for row, own in enumerate(traces):
        for mark, value in own.values.items():
            values[mark][row] = value
    return [
        Traced(f"{name}#{count}" if (name, 1) in values else name, (name, count), own)
        for (name, count), own in values.items()
    ]


def marks_variables(splits: Splits) -> bool:
    """Whether the rule's source names any, or it marks any on a few inputs."""
    definition, rng = splits.definition, np.random.default_rng(0)
    return bool(written_names(definition.rule) or trace(definition, splits.draw(_GLANCE, rng)))


def swapped(
    definition: Definition, inputs: Inputs, mark: Mark, values: Sequence[Any]
) -> tuple[Inputs, Inputs, Inputs]:
    """What the rule gives when, for each input, a variable takes another value.

    Returns the rows on which it gives anything that the model could write, and for those the
    outputs of any working, and of the answer.
    """
    layout = definition.layout

    def places(function: Function, slot: Slot) -> dict[int, list[int]]:
        columns, found = layout.arguments(inputs), {}
        calls = zip(*(columns[name] for name in argument_order(function, columns)), strict=True)
        with aside():
            for row, (arguments, value) in enumerate(zip(calls, values, strict=True)):
                with suppress(Exception):  # The rule was not written for a value that cannot arise.
                    result = Trace({mark: value}).call(_whole_result, function, *arguments)
                    found[row] = slot.places_of(result)
        return found

    answers = places(definition.rule, layout.answer)
    rows = list(answers)
    preambles = np.empty((len(rows), 0), np.int64)
    if definition.work and layout.working:
        workings = places(definition.work, layout.working)
        rows = [row for row in rows if row in workings]
        preambles = layout.preambles(padded([workings[row] for row in rows], layout.working.width))
    targets = layout.targets(padded([answers[row] for row in rows], layout.answer.width))
    return np.array(rows, np.int64), preambles, targets


def written_names(rule: Function) -> list[str]:
    """The variables that the source of a rule, and of what it calls in its file, names outright.

    This is how one that is never reached can be known of.
    """
    names, functions = dict[str, None](), [inspect.unwrap(rule)]
    for function in functions:  # The list grows as calls are found.
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            known = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        except (AttributeError, OSError, TypeError, SyntaxError, ValueError):
            continue
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            name, _, attribute = ast.unparse(call.func).partition(".")
            helper = known.get(name)
            if attribute:
                helper = vars(helper).get(attribute) if inspect.ismodule(helper) else None
            if helper is variable:
                literal = (x.value for x in call.args[:1] if isinstance(x, ast.Constant))
                names |= dict.fromkeys(map(str, literal))
            elif callable(helper) and file_of(helper) == file_of(rule):
                functions += {inspect.unwrap(helper)} - set(functions)
    return list(names)


def _whole_result(function: Function, *arguments: Any) -> Any:
    """A generator marks its variables only as it is read."""
    result = function(*arguments)
    return list(result) if isinstance(result, Iterator) else result


def _frozen(value: Any) -> Hashable:
    """Equal for equal values, also where those are lists, sets, dicts or arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, set | dict):
        return frozenset(map(_frozen, value.items() if isinstance(value, dict) else value))
    return value if isinstance(value, Hashable) else repr(value)
