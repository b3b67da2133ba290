"""Reading a student's file or notebook, and running it to get the answer."""

import ast
import linecache
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.judge import blame
from pellucid.judge.exercise import Exercise

# Shell escapes, line magics, help requests, and the installers that IPython runs without a `%`.
_MAGIC = re.compile(r"(\s*)(?:([\w.]+\s*=\s*)?[!%].*|\?.+|[\w.]+\?\??\s*|(?:pip|conda) \w.*)", re.S)
_TIMED_STATEMENT = re.compile(r"((?:[^=%!]+=)?\s*)%time\s+(.+)", re.S)
# Alone in a cell, these need no `%`, unless what follows makes them a variable.
_AUTOMAGIC = re.compile(
    r"(?:cd|ls|ll|pwd|cat|cp|mv|rm|mkdir|rmdir|env|run|uv|mamba|time|timeit|whos?|history|clear"
    r"|matplotlib|load_ext|autoreload)(?: +(?![-+*/]?=|[ ,:(\[]).*)?"
)
# These cell magics run their cell as it is. The others hold no Python, or keep nothing from it.
_PYTHON_CELL_MAGICS = ("time", "capture", "prun")


class _Cell(BaseModel):
    cell_type: str
    source: str | list[str]


class _Notebook(BaseModel):
    cells: list[_Cell]


class Piece(NamedTuple):
    """A file, or one cell of a notebook. Its name stands in messages."""

    name: str
    lines: list[str]


def read(path: Path) -> list[Piece]:
    """The code in a file, each piece of which `blame` can then quote."""
    if path.suffix.lower() == ".py":
        texts = {str(path.resolve()): files.read_text(path)}
    elif path.suffix.lower() == ".ipynb":
        cells = files.read_json(path, _Notebook).cells
        texts = {
            f"cell {number} of {path.name}": _tidied("".join(cell.source))
            for number, cell in enumerate(cells, 1)
            if cell.cell_type == "code"
        }
    else:
        raise InputError(f"{path} is neither a .py file nor an .ipynb notebook; give one of those")
    pieces = [Piece(name, re.split(r"\r?\n", text)) for name, text in texts.items()]
    for name, lines in pieces:
        linecache.cache[name] = (0, None, [f"{line}\n" for line in lines], name)
    return pieces


def _tidied(cell: str) -> str:
    """A cell as Jupyter reads it: less its first line's indent, and with the `%` of a magic."""
    if _AUTOMAGIC.fullmatch(cell.strip()):
        return f"%{cell.strip()}"
    first = re.search(r"^([ \t]*)[^\s#]", cell, re.M)
    return re.sub(f"(?m)^{first[1]}", "", cell) if first else cell


def run(exercise: Exercise, path: Path, pieces: list[Piece]) -> Any:
    """Run the code as a module, and return the class or function that it defines."""
    from unittest.mock import MagicMock

    programs = [_compile(piece) for piece in pieces]
    module = sys.modules["__answer__"] = ModuleType("__answer__")
    vars(module).update(__file__=str(path), get_ipython=MagicMock(), display=MagicMock())
    # A notebook that was written for this other judge calls it, and it would write files.
    sys.modules["torch_judge"] = MagicMock()
    try:
        for program in programs:
            exec(program, vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{blame.raised(error).says}; mend that line, and check again") from None

    for name in exercise.names:
        if callable(answer := getattr(module, name, None)):
            return answer
    raise _missing(exercise, path, module)


def _compile(piece: Piece) -> Any:
    """Only a line that Python rejects is taken for a magic, so strings and `%` stay as they are."""
    lines = list(piece.lines)
    cell_magic = re.match(r"\s*%%(\w+)", "\n".join(lines))
    if cell_magic and cell_magic[1] not in _PYTHON_CELL_MAGICS:
        lines = []
    while True:
        try:
            return compile(ast.parse("\n".join(lines), piece.name), piece.name, "exec")
        except (SyntaxError, ValueError) as error:
            number = getattr(error, "lineno", None) or 1
            if not _drop_magic(lines, number - 1):
                where = blame.place(piece.name, number)
                raise InputError(
                    f"syntax error at {where}: {error.args[0]}; mend that line, and check again"
                ) from None


def _drop_magic(lines: list[str], index: int) -> bool:
    line = lines[index] if index < len(lines) else ""
    if timed := _TIMED_STATEMENT.fullmatch(line):
        lines[index] = timed[1] + timed[2]
    elif magic := _MAGIC.fullmatch(line):
        last = index
        while lines[last].endswith("\\") and last + 1 < len(lines):
            last += 1
        stand_in = f"{magic[2]}get_ipython()" if magic[2] else "pass"
        lines[index : last + 1] = [magic[1] + stand_in, *[""] * (last - index)]
    else:
        return False
    return True


def _missing(exercise: Exercise, path: Path, module: ModuleType) -> InputError:
    kind = "class" if exercise.settings else "function"
    message = f"{path.name} defines no {kind} named {exercise.names[0]}"
    defined = {
        name: value
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
        and isinstance(value, type) == (kind == "class")
    }
    if not defined:
        return InputError(f"{message}; write it at the top level of the file")
    name, value = defined.popitem()
    where = blame.at(blame.definition(value, "__init__"))
    return InputError(f"{message}; if {name} is your answer{where}, rename it")
