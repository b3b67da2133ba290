"""Files with an input on each line, under any title and header."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.tasks.reading import Reader, is_numeric, number_in


def read_inputs(reader: Reader, path: Path) -> dict[str, Any]:
    """The inputs in a file or a folder of files, each under where it was found."""
    paths = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    found = dict(pair for file in paths if file.is_file() for pair in _read_file(reader, file))
    if not found:
        raise InputError(f"{path} holds no inputs; on each line write {reader.layout}")
    return found


def _read_file(reader: Reader, path: Path) -> Iterator[tuple[str, Any]]:
    lines = [
        (f"{path}, line {number}", line)
        for number, line in enumerate(files.read_text(path).splitlines(), 1)
        if not _is_blank(reader, line)
    ]
    order, start = _top(reader, lines)
    for origin, line in lines[start:]:
        try:
            yield origin, reader.value(line, order=order)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None


def _is_blank(reader: Reader, line: str) -> bool:
    if line.lstrip().startswith("# ") and not reader.is_value("#"):
        return True
    return not (reader.words(line) or "[]" in line)


def _top(reader: Reader, lines: list[tuple[str, str]]) -> tuple[list[int] | None, int]:
    """Where each column is in a row, if a header says, and how many lines are not inputs."""
    first_row = None
    numbering = [str(column) for column in range(len(reader.layout.columns))]
    for index, (origin, line) in enumerate(lines):
        words, is_input = reader.words(line), _is_input(reader, line)
        if is_input and origin.endswith("line 1") and numbering[1:] and line == ",".join(numbering):
            raise InputError(
                f"{origin}: {line} could be an input or the columns' numbers; remove it, or put a "
                "title above it"
            )
        order = _order(reader, words, origin, is_input)
        if order and is_input:
            raise InputError(
                f"{origin}: {line} could be an input or a header; put # before a header, or "
                "another input above this one"
            )
        if order:
            return order, index + 1
        if first_row is None and (is_input or not _is_title(reader, words)):
            first_row = index
        if is_input:
            break
    return None, len(lines) if first_row is None else first_row


def _order(reader: Reader, words: list[str], origin: str, is_input: bool) -> list[int] | None:
    """If the words are the columns' names, the place of each column among them."""
    layout = reader.layout
    columns = list(layout.inputs) if layout.varying else [name for name, _ in layout.columns]
    given, names = _plain(words), _plain(columns)
    if len(given) != len(names) or len(set(names)) < len(names):
        return None
    if sorted(given) == sorted(names):
        return [given.index(name) for name in names]
    pairs = zip(given, names, strict=True)
    moved = [word for word, name in pairs if word != name and word in names]
    if moved and not is_input:
        raise InputError(
            f"{origin}: this header has {moved[0]} in another column, and does not name all the "
            f"others; call them {', '.join(columns)}"
        )
    return None


def _plain(names: list[str]) -> list[str]:
    """`xs_0` and `XS0` are one name."""
    return [re.sub(r"[\W_]", "", name.lower()) for name in names]


def _is_input(reader: Reader, line: str) -> bool:
    try:
        reader.value(line)
    except InputError:
        return False
    return True


def _is_title(reader: Reader, words: list[str]) -> bool:
    """Whether a line above the first input is too unlike one to be one with a slip in it."""
    layout, words = reader.layout, reader.spread(words)
    if not words or number_in(words[0]) is not None:
        return not words
    values = sum(map(reader.is_value, words))
    letters = "".join(words) if reader.letters else ""
    if 2 * sum(map(reader.is_value, letters)) > len(letters):
        return False
    if layout.varying or len(words) == len(layout.columns):
        # Words can be told from numbers and letters, but not from other words that are mistyped.
        unlike = len(letters) > len(words) or any(map(is_numeric, layout.inputs.values()))
        return unlike and not values
    return not reader.is_value(words[0]) and 2 * values < len(layout.columns)
