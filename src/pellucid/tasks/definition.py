"""A user's task as they wrote it, and the only place where their code runs."""

import contextlib
import importlib
import inspect
import random
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.task import Inputs
from pellucid.tasks.hashing import source_digest
from pellucid.tasks.layout import ANSWER, Layout, brief
from pellucid.tasks.slots import Slot

Function = Callable[..., Any]


@dataclass(frozen=True, repr=False, eq=False)
class Definition:
    """What `pellucid.task` makes of a rule. It can still be called as the rule."""

    layout: Layout
    rule: Function
    constraint: Function | None = None
    sample: Function | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    source: str = ""
    """A digest of the files or notebook cells in which the functions were written."""
    path: Path | None = None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.rule(*arguments, **named)

    def __repr__(self) -> str:
        return f"<Task {self.name}: {' '.join(self.layout.words)}>"

    @property
    def name(self) -> str:
        if self.path:
            return self.path.stem
        name = getattr(self.rule, "__name__", "")
        return name if name.isidentifier() else "task"

    @property
    def title(self) -> str:
        written = inspect.getdoc(self.rule) if inspect.isfunction(self.rule) else None
        return (written or self.name).partition("\n")[0].removesuffix(".")

    def answers(self, inputs: Inputs) -> Inputs:
        """The places of the right answers."""
        slot, places = self.layout.answer, list[int]()
        for row, answer in enumerate(self._apply("rule", self.rule, inputs)):
            try:
                places += slot.places_of(answer)
            except ValueError:
                raise InputError(
                    f"the rule of {self.name} returned {brief(answer)} for "
                    f"{self.layout.show(inputs[row])}, which is not {slot}; mend the rule, or "
                    "widen answer="
                ) from None
        return np.array(places, np.int64).reshape(len(inputs), slot.width)

    def allows(self, inputs: Inputs) -> NDArray[np.bool_]:
        if (constraint := self.constraint) is None:
            return np.ones(len(inputs), bool)
        return np.array(self._apply("constraint", constraint, inputs, bool), bool)

    def propose(self, n: int, rng: np.random.Generator) -> Inputs:
        """Draws that the constraint has yet to see: the user's sampler's, or else uniform ones."""
        if self.sample is None:
            return rng.integers(self.layout.choices, size=(n, len(self.layout.choices)))
        seeded = random.Random(int(rng.integers(2**63)))
        try:
            with _aside():
                drawn = [self.sample(seeded) for _ in range(n)]
        except (Exception, SystemExit) as error:
            problem = _raised(error, _file(self.sample))
            raise InputError(f"the sampler of {self.name} {problem}; mend it") from error
        try:
            return self.layout.from_values(drawn)
        except InputError as error:
            raise InputError(f"from the sampler of {self.name}, {error}") from None

    def _apply(
        self, role: str, function: Function, inputs: Inputs, convert: Function | None = None
    ) -> list[Any]:
        columns, results = self.layout.arguments(inputs), list[Any]()
        try:
            with _aside():
                for arguments in zip(*map(columns.get, _order(function, columns)), strict=True):
                    result = function(*arguments)
                    results.append(convert(result) if convert else result)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"for {self.layout.show(inputs[len(results)])}, the {role} of {self.name} "
                f"{_raised(error, _file(function))}; mend the {role}"
                + (", or rule such inputs out with constraint=" if role == "rule" else "")
            ) from error
        return results


def task(
    *,
    inputs: Mapping[str, Slot | Iterable[Any]],
    answer: Slot | Iterable[Any],
    constraint: Function | None = None,
    sample: Callable[[random.Random], Any] | None = None,
    layout: str | None = None,
    tokens: Iterable[Any] | None = None,
    outputs: Iterable[Any] | None = None,
    per_position: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Callable[[Function], Definition]:
    """Make a task of a function that gives one input's answer. `docs/own-task.md` has the rest.

    @pellucid.task(inputs={"a": range(97), "b": range(97)}, answer=range(97))
    def product(a, b):
        return a * b % 97
    """
    if not isinstance(inputs, Mapping):
        raise InputError('inputs names each slot; write inputs={"a": range(10), "b": range(10)}')
    usual = ["BOS", *inputs, *([] if per_position else ["ANS", ANSWER])]
    described = {
        "inputs": {name: _slot(name, given) for name, given in inputs.items()},
        "answer": _slot(ANSWER, answer),
        "words": usual if layout is None else layout,
        "tokens": tokens,
        "outputs": outputs,
        "per_position": per_position,
    }
    if isinstance(layout, str):
        described["words"] = layout.split()
    checked = Layout.parse(described)

    def define(rule: Function) -> Definition:
        written = filter(None, map(_file, (rule, constraint, sample)))
        return Definition(checked, rule, constraint, sample, settings or {}, source_digest(written))

    return define


def read(path: Path) -> Definition:
    """Run a task file, and take the task that it defines."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; check the task file's path")
    whole = path.resolve()
    try:
        with _aside(), _among_neighbours(whole.parent):
            names = runpy.run_path(str(whole), run_name="pellucid_task")
    except InputError as error:
        raise InputError(f"{path}{_line(error, str(whole))}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} {_raised(error, str(whole))}; mend the file") from error
    found = {value for value in names.values() if isinstance(value, Definition)}
    if len(found) != 1:
        raise InputError(
            f"{path} defines {len(found)} tasks; put @pellucid.task(inputs=..., answer=...) above "
            "one function"
        )
    return replace(found.pop(), path=whole)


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


def _slot(name: str, given: Slot | Iterable[Any]) -> Slot:
    try:
        return given if isinstance(given, Slot) else Slot(given)
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix('values: ')}") from None


def _order(function: Function, names: Iterable[str]) -> Sequence[str]:
    """A function that names the inputs gets them by name; any other, in the order declared."""
    declared, code = list(names), getattr(inspect.unwrap(function), "__code__", None)
    own = code.co_varnames[: len(declared)] if code else ()
    return own if set(own) == set(declared) else declared


def _aside() -> contextlib.AbstractContextManager[Any]:
    """What a user's code prints is progress: standard output is for results."""
    return contextlib.redirect_stdout(sys.stderr)


def _file(function: Any) -> str | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_filename if code else None


def _line(error: BaseException, file: str | None) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    return f", line {lines[-1]}" if lines else ""


def _raised(error: BaseException, file: str | None) -> str:
    message = " ".join(str(error).split())[:200]
    return f"raised {type(error).__name__} ({(message + _line(error, file)).lstrip(', ')})"
