"""Commands for the user to type."""

import re
import shlex
import sys
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    """The words, quoted for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    # Both cmd and PowerShell take double quotes, which no Windows file name holds.
    return " ".join(word if re.fullmatch(r"[\w.:/\\~-]+", word) else f'"{word}"' for word in words)
