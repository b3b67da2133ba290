"""What the commands that write a report share."""

from pathlib import Path

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.results import Result
from pellucid.core.seals import own_path
from pellucid.report.page import framed


class Page(Result):
    """A report that has been written. A notebook shows it inline."""

    report: Path

    def __str__(self) -> str:
        return f"Wrote {self.report}"

    def _repr_html_(self) -> str:
        return framed(files.read_text(self.report))


def page_path(out: str | Path | None, usual: Path) -> Path:
    """The file that the user named, or else the usual one, unless that name is taken by theirs."""
    path = Path(out).expanduser() if out else own_path(usual)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so --out must end in .html, unlike {path}")
    if not files.is_writable(path.parent):
        raise InputError(f"{path.parent.absolute()} is read-only; give --out a file elsewhere")
    return path
