"""Marking a value inside a rule. A rule passes its values through a tap, as a model does.

This imports nothing slow, since `import pellucid` loads it.
"""

import copy
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")
Mark = tuple[str, int]
"""A variable's name, and how many times the same call of the rule had marked it before."""


def variable(name: str, value: Value) -> Value:
    """Mark a value in a rule, for `pellucid probe` to look for in the model.

        carry = pellucid.variable("carry", a % 10 + b % 10 >= 10)

    Args:
        name: What reports call it. If one call marks it again, as a loop does, the marks are
            `name#0`, `name#1` and so on.
        value: Its value. This is returned, except during a swap, when the value that it had for
            another input is. So the rule must go on with what comes back.
    """
    trace = _TRACE.get()
    return value if trace is None else trace.visit(str(name), value)


class Trace:
    """One call of a rule: the values that it marked, of which some were swapped for others."""

    def __init__(self, swaps: Mapping[Mark, Any] | None = None) -> None:
        self.swaps = swaps or {}
        self.values: dict[Mark, Any] = {}
        self._counts: Counter[str] = Counter()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._counts.clear()
        earlier = _TRACE.set(self)
        try:
            return function(*arguments)
        finally:
            _TRACE.reset(earlier)

    def visit(self, name: str, value: Any) -> Any:
        mark = name, self._counts[name]
        self._counts[name] += 1
        self.values[mark] = _copied(value)
        return _copied(self.swaps[mark]) if mark in self.swaps else value


def _copied(value: Any) -> Any:
    """The rule may go on to change a list in place."""
    try:
        return copy.deepcopy(value)
    except TypeError:  # Such as a generator, which no probe can read either.
        return value


_TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)
