"""Tables for other tools: CSV files in which text stays text, and data frames."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pellucid.core.errors import missing_extra
from pellucid.core.seals import write_sealed

_FORMULA_SIGNS = ("=", "+", "-", "@")


class Sheet(NamedTuple):
    columns: Sequence[str]
    rows: Iterable[Sequence[object]]

    def write(self, path: Path) -> None:
        """All text is quoted, so no separator can split it."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_inert, row) for row in (self.columns, *self.rows))
        write_sealed(path, text.getvalue())

    def to_frame(self) -> Any:
        try:
            import pandas
        except ImportError:
            raise missing_extra("a data frame", "pandas") from None
        return pandas.DataFrame(list(self.rows), columns=list(self.columns))


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """A column for each name in any row."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    Sheet(columns, ([row.get(name) for name in columns] for row in rows)).write(path)


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{value}"
    return value
