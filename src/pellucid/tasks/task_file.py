"""Running the file in which a user wrote a task."""

import contextlib
import importlib
import runpy
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pellucid.core.errors import InputError
from pellucid.tasks.definition import Definition
from pellucid.tasks.user_code import aside, line_of, raised


def run_file(path: Path) -> dict[str, Any]:
    """Run a file that the user named, and give the names that it defines."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; check the file's path")
    whole = path.resolve()
    try:
        with aside(), _among_neighbours(whole.parent):
            return runpy.run_path(str(whole), run_name="pellucid_task")
    except InputError as error:
        raise InputError(f"{path}{line_of(error, str(whole))}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} {raised(error, str(whole))}; mend the file") from error


def read(path: Path) -> Definition:
    """Run a task file, and take the task that it defines."""
    names = run_file(path)
    found = {value for value in names.values() if isinstance(value, Definition)}
    if len(found) != 1:
        raise InputError(
            f"{path} defines {len(found)} tasks; put @pellucid.task(inputs=..., answer=...) above "
            "one function"
        )
    return replace(found.pop(), path=path.resolve())


@contextlib.contextmanager
def _among_neighbours(folder: Path) -> Iterator[None]:
    """Let a task file import from its folder, as a script can, and read those modules afresh.

    They are forgotten afterwards, so that neither an edit nor another folder's module of the same
    name is missed. No bytecode is written for them, as it misses an edit within the same second.
    """
    known, writes_none = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = writes_none
        for name in set(sys.modules) - known:
            package = name.partition(".")[0]
            if package not in known and _is_in(folder, package):
                del sys.modules[name]


def _is_in(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or any((folder / module).glob("*.py"))
