"""CSV files in which text stays text."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from pellucid.core import files

_FORMULA_SIGNS = ("=", "+", "-", "@")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """A column for each name in any row. All text is quoted, so no separator can split it."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with files.replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{value}"
    return value
