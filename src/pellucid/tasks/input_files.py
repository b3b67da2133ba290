"""Files with an input on each line, under any title and header."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.tasks.headers import Header, require_harmless
from pellucid.tasks.reading import EMPTY_LIST, Reader, is_numeric, number_in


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
    _refuse_numbering(reader, lines)
    header, start = _top(reader, lines)
    for origin, line in lines[start:]:
        with _at(origin):
            value = header.read(line) if header else reader.value(line)
        yield origin, value


@contextmanager
def _at(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _is_blank(reader: Reader, line: str) -> bool:
    if line.lstrip().startswith("# ") and not reader.is_value("#"):
        return True
    if line.strip() in ('""', "()") and not reader.words(line):  # As CSV and Python write nothing.
        return not _is_input(reader, line)
    return not (reader.words(line) or EMPTY_LIST.search(line))


def _refuse_numbering(reader: Reader, lines: list[tuple[str, str]]) -> None:
    """A table whose columns have no names is often saved under their numbers."""
    if not lines or not lines[0][0].endswith("line 1"):
        return
    origin, line = lines[0]
    commas = line.count(",")
    # Among lists of varying length, only rows of one width suggest a table.
    is_even = not reader.layout.varying or all(other.count(",") == commas for _, other in lines)
    is_table = commas > 0 and is_even
    if is_table and line == ",".join(map(str, range(commas + 1))) and _is_input(reader, line):
        raise InputError(
            f"{origin}: {line} could be an input or the columns' numbers; remove it, or put a "
            "title above it"
        )


def _top(reader: Reader, lines: list[tuple[str, str]]) -> tuple[Header | None, int]:
    """Any header that names the inputs, and how many lines are not inputs."""
    first_row = None
    for index, (origin, line) in enumerate(lines):
        is_input = _is_input(reader, line)
        with _at(origin):
            if header := Header.of(reader, line):
                if is_input:
                    raise InputError(
                        f"{line} could be an input or a header; put # before a header, or another "
                        "input above this one"
                    )
                return header, index + 1
            if not is_input:
                below = lines[index + 1][1] if index + 1 < len(lines) else ""
                require_harmless(reader, line, below)
        if first_row is None and (is_input or not _is_title(reader, reader.words(line))):
            first_row = index
        if is_input:
            break
    return None, len(lines) if first_row is None else first_row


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
