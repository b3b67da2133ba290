"""Calling a user's functions, and saying where they went wrong."""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Function = Callable[..., Any]


def argument_order(function: Function, names: Iterable[str]) -> Sequence[str]:
    """A function that names the inputs gets them by name; any other, in the order declared."""
    declared = list(names)
    try:
        own = list(inspect.signature(function).parameters)[: len(declared)]
    except (TypeError, ValueError):  # Some built-in functions, such as `max`, have no signature.
        return declared
    return own if set(own) == set(declared) else declared


def aside() -> contextlib.AbstractContextManager[Any]:
    """What a user's code prints is progress: standard output is for results."""
    return contextlib.redirect_stdout(sys.stderr)


def file_of(function: Any) -> str | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_filename if code else None


def line_of(error: BaseException, file: str | None) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    return f", line {lines[-1]}" if lines else ""


def raised(error: BaseException, file: str | None) -> str:
    message = " ".join(str(error).split())[:200]
    return f"raised {type(error).__name__} ({(message + line_of(error, file)).lstrip(', ')})"
