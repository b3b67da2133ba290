"""A program as plain data, which can be run as it is or written as Python."""

import ast
import inspect
import keyword
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, model_validator

from pellucid.programs import language

Expression = Any
"""A number, a name, a table, or a list of an operation and its arguments."""
Holds = Literal["attention", "token", "position", "number", "amount", "scores", "answer"]
Swap = Mapping[str, ArrayLike]

GIVEN = ("token", "position", "output")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for name, function in inspect.getmembers(language, inspect.isfunction)
    if function.__module__ == language.__name__ and not name.startswith("_") and name != "read"
}
_RESERVED = {*GIVEN, *FUNCTIONS, *keyword.kwlist, "read", "select", "run", "tokens", "swap"}
_Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
_WIDTH, _INDENT = 100, "    "


class Line(BaseModel):
    name: _Name
    value: Expression
    holds: Holds
    comment: str
    head: str | None = None
    """The head that it stands for, such as "0.1"."""


class Program(BaseModel):
    """The package's docstring describes the form."""

    outputs: int = Field(ge=1)
    """How many outputs there are to choose from."""
    constants: dict[_Name, int] = {}
    """Names for tokens' numbers."""
    lines: list[Line] = Field(min_length=1)

    @model_validator(mode="after")
    def _keeps_to_the_language(self) -> Self:
        """So that a stored program, which anyone may have edited, can do nothing else."""
        known = {*GIVEN, *self.constants}
        if taken := _RESERVED & {*self.constants, *(line.name for line in self.lines)}:
            raise ValueError(f"{min(taken)} cannot be a name in a program")
        for line in self.lines:
            if not _is_expression(line.value, known):
                raise ValueError(f"the line {line.name} is not in the language of programs")
            known.add(line.name)
        return self

    def values(self, tokens: ArrayLike, swap: Swap | None = None) -> dict[str, Any]:
        """Each line's value, in the shapes that `language` describes.

        Args:
            tokens: The numbers of one input's tokens, or of several inputs' of one length.
            swap: For any heads, other tokens to take their results from.
        """
        *given, select = language.read(tokens, swap, self.outputs)
        operations = {"select": select, "+": lambda *x: sum(x), "*": lambda *x: math.prod(x)}
        known = FUNCTIONS | operations | self.constants | dict(zip(GIVEN, given, strict=True))
        for line in self.lines:
            known[line.name] = _evaluate(line.value, known)
        return {line.name: known[line.name] for line in self.lines}

    def run(self, tokens: ArrayLike, swap: Swap | None = None) -> Any:
        """The output chosen at each position, as the written program's `run` gives it.

        Args:
            tokens: The numbers of one input's tokens, or of several inputs' of one length.
            swap: For any heads, other tokens to take their results from.
        """
        return self.values(tokens, swap)[self.lines[-1].name]

    def source(self, notes: Sequence[str] = ()) -> str:
        """The Python file.

        Args:
            notes: Paragraphs for the comment at its top.
        """
        called = {name for line in self.lines for name in _operations(line.value)}
        imported = ", ".join(sorted({"read", *called & FUNCTIONS.keys()}))
        opening = f"from {language.__name__} import "
        text = ['"""A program that Pellucid decompiled from a model."""', ""]
        for note in notes:
            text += [_comment(note), ""]
        fits = len(opening + imported) <= _WIDTH
        text.append(opening + (imported if fits else f"(\n{_filled(imported, _INDENT)}\n)"))
        if self.constants:
            text += ["", self._definitions()]
        text += [
            "",
            "",
            "def run(tokens: list[int], swap: dict[str, list[int]] | None = None) -> list[int]:",
            '    """The output chosen at each position. With `swap={"0.1": other}`, what stands',
            '    for head 0.1 takes the value that it has on `other`, which is as long."""',
            f"    token, position, output, select = read(tokens, swap, outputs={self.outputs})",
        ]
        text += ["", textwrap.indent(self._body(), _INDENT)]
        return "\n".join(text) + "\n"

    def listing(self) -> str:
        """The lines and their comments, without what every program's file has."""
        return f"{self._definitions()}\n\n{self._body()}" if self.constants else self._body()

    def _definitions(self) -> str:
        return f"{', '.join(self.constants)} = {', '.join(map(str, self.constants.values()))}"

    def _body(self) -> str:
        return "\n\n".join(f"{_comment(x.comment)}\n{self._statement(x)}" for x in self.lines)

    def _statement(self, line: Line) -> str:
        """One of the lines in Python. A long one runs on, and breaks between its terms."""
        opening = "return " if line is self.lines[-1] else f"{line.name} = "
        if len(whole := opening + _text(line.value)) <= _WIDTH - len(_INDENT):
            return whole
        if line.value[0] in ("+", "*"):
            opening, total = opening + "(", line.value
        else:
            *fixed, total = line.value[1:]
            opening += f"{line.value[0]}(" + " ".join(f"{_text(x)}," for x in fixed)
        rows = [""]
        for term in _terms(total):
            if rows[-1] and len(rows[-1] + term) >= _WIDTH - 2 * len(_INDENT) - 1:
                rows.append("")
            rows[-1] = f"{rows[-1]} {term}".lstrip()
        return "\n".join([opening, *(_filled(row, _INDENT) for row in rows)]) + ")"

    def size(self) -> tuple[int, int]:
        """How many statements the file has, but for its imports, and how many numbers."""
        nodes = list(ast.walk(ast.parse(self.source())))
        constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        statements = sum(isinstance(node, ast.Assign | ast.Return) for node in nodes)
        return statements, sum(map(_is_number, constants))


def _is_number(value: Expression) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_expression(value: Expression, known: set[str]) -> bool:
    if isinstance(value, dict):
        return all(x.isdecimal() and _is_expression(y, set()) for x, y in value.items())
    if isinstance(value, list) and value[1:]:
        is_operation = value[0] in (*FUNCTIONS, "select", "+", "*")
        return is_operation and all(_is_expression(x, known) for x in value[1:])
    return value in known if isinstance(value, str) else _is_number(value)


def _evaluate(value: Expression, known: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {int(key): _evaluate(entry, known) for key, entry in value.items()}
    if isinstance(value, list):
        return known[value[0]](*(_evaluate(argument, known) for argument in value[1:]))
    return known[value] if isinstance(value, str) else value


def _operations(value: Expression) -> Iterator[str]:
    if isinstance(value, list):
        yield value[0]
        for argument in value[1:]:
            yield from _operations(argument)


def _text(value: Expression) -> str:
    if isinstance(value, dict):
        entries = {int(key): _text(entry) for key, entry in value.items()}
        is_row = all(map(_is_number, value.values()))
        if is_row and max(entries, default=0) + 1 < 2 * len(entries):  # A list is shorter.
            return f"[{', '.join(entries.get(x, '0') for x in range(max(entries) + 1))}]"
        return "{" + ", ".join(f"{x}: {entries[x]}" for x in sorted(entries)) + "}"
    if not isinstance(value, list):
        return str(value)
    if value[0] == "+":
        return " ".join(_terms(value))
    if value[0] == "*":
        is_sum = (isinstance(x, list) and x[0] == "+" for x in value[1:])
        factors = zip(map(_text, value[1:]), is_sum, strict=True)
        return " * ".join(f"({text})" if bracketed else text for text, bracketed in factors)
    return f"{value[0]}({', '.join(map(_text, value[1:]))})"


def _terms(total: Expression) -> list[str]:
    """The terms of a sum, each but the first with its sign in front."""
    is_sum = isinstance(total, list) and total[0] == "+"
    first, *rest = map(_text, total[1:] if is_sum else [total])
    return [first, *(f"- {x[1:]}" if x.startswith("-") else f"+ {x}" for x in rest)]


def _filled(code: str, indent: str) -> str:
    """A table that is too long for a row breaks after its commas."""
    rows = textwrap.wrap(
        code.replace(": ", ":\0"),
        _WIDTH - len(_INDENT) - len(indent) - 1,
        subsequent_indent=_INDENT,
        break_on_hyphens=False,
    )
    return textwrap.indent("\n".join(rows).replace("\0", " "), indent)


def _comment(words: str) -> str:
    """Whatever the words hold, they stay inside the comment."""
    printable = "".join(x if x.isprintable() else " " for x in words)
    return textwrap.fill(
        printable, _WIDTH - len(_INDENT), initial_indent="# ", subsequent_indent="# "
    )
