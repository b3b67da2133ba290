"""CSV files in which text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from pellucid.core.seals import write_sealed

_FORMULA_SIGNS = ("=", "+", "-", "@")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """A column for each name in any row. All text is quoted, so no separator can split it."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)
    write_sealed(path, text.getvalue())


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{value}"
    return value
