"""The error that users see, and the wording that its messages share."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pellucid.core.shell import command_line

_OUT_OF_MEMORY = ("allocate memory", "out of memory", "bad_alloc", "not enough memory")


class InputError(ValueError):
    """Something that the user can mend. Its message is one line: the cause, then the mend."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    choices = list(known)
    spellings = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.lower(), spellings, n=1):
        return InputError(f"unknown {kind} {name!r}; did you mean {spellings[nearest[0]]!r}?")
    mend = f"choose from {', '.join(choices)}" if choices else "there are none here"
    return InputError(f"unknown {kind} {name!r}; {mend}")


@contextmanager
def within_memory(what: str, mend: str = "make the model smaller") -> Iterator[None]:
    """Running out of memory is something that the user can mend."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, PyTorch has no class of error for this.
        if not (isinstance(error, MemoryError) or any(w in str(error) for w in _OUT_OF_MEMORY)):
            raise
        raise InputError(f"{what} does not fit in memory; {mend}") from None


def missing_extra(feature: str, extra: str) -> InputError:
    """Its command names the extra's packages and this Python, so it suits any installation."""
    from importlib.metadata import requires  # Slow to import, and `--help` comes through here.

    listed = (line.replace('"', "'").partition(";") for line in requires("pellucid") or ())
    packages = [package for package, _, when in listed if f"extra == '{extra}'" in when]
    command = command_line([sys.executable, "-m", "pip", "install", *packages])
    return InputError(f"{feature} needs the extra [{extra}]; run `{command}`")
