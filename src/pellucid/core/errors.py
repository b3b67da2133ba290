"""The error that users see, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user can mend. Its message is one line: the cause, then the mend."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    mend = f"choose from {', '.join(choices)}" if choices else "there are none here"
    return InputError(f"unknown {kind} {name!r}; {mend}")


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f'{feature} needs an extra; run `pip install ".[{extra}]"` in a clone of Pellucid'
    )
