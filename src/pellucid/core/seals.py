"""Telling Pellucid's reports and tables from users' files of the same name.

Each is written with a seal: a digest of what it holds. A file whose seal is missing or broken was
made or edited by someone else, and is never replaced. A page or a program ends with its seal, which
so travels with it. A CSV or PDF file has no room for one, and its seal is a hidden file beside it.
"""

import hashlib
import os
from pathlib import Path

from pellucid.core import files
from pellucid.core.progress import say

_PAGE_MARKS = b"\n<!-- Written by Pellucid: ", b" -->\n"
_PROGRAM_MARKS = b"\n# Written by Pellucid: ", b"\n"

_OPENINGS = (
    b'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta name="viewport" '
    b'content="width=device-width, initial-scale=1">\n<meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src "
    b'\'unsafe-inline\'">\n<link rel="icon" href="data:,">',
    b'"run","recipe","seed",',
)
"""Release 0.1.0 wrote no seals. Its pages and tables are known by how they begin."""


def write_sealed(path: Path, text: str | bytes) -> None:
    """Write a page, program, CSV or PDF. A file of the user's at `path` gets another name.

    That happens only to a path that the user named: `own_path` gives any other.
    """
    if path.is_file() and path.stat().st_size and not is_ours(path):
        kept = files.unused(path.with_stem(f"{path.stem}-previous"))
        path.rename(kept)
        say(f"{path} held something that Pellucid did not write, which is kept as {kept}.")
    # A file's name, which a report may show, need not be valid Unicode.
    content = text.encode(errors="replace") if isinstance(text, str) else text
    if beside := _seal_file(path):
        beside.unlink(missing_ok=True)  # So that a kill cannot leave a table with the wrong seal.
        files.write_bytes(path, content)
        files.write_bytes(beside, _seal(path, content))
    else:
        files.write_bytes(path, content + _seal(path, content))


def is_ours(path: Path) -> bool:
    """Whether Pellucid wrote this page or table, and nobody has changed it since."""
    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    sealed = path.read_bytes()
    if (beside := _seal_file(path)) and beside.is_file():
        sealed += beside.read_bytes()
    content, mark, rest = sealed.rpartition(_marks(path)[0])
    if not mark:
        return sealed.replace(b"\r\n", b"\n").startswith(_OPENINGS)
    return mark + rest == _seal(path, content)


def own_path(usual: Path) -> Path:
    """Where to write what the user gave no name: `usual`, or NAME-2 if that is theirs."""
    return next(
        path for path in files.numbered(usual) if not os.path.lexists(path) or is_ours(path)
    )


def _marks(path: Path) -> tuple[bytes, bytes]:
    """What stands before and after a seal's digest, to make it a comment."""
    return _PROGRAM_MARKS if path.suffix == ".py" else _PAGE_MARKS


def _seal(path: Path, content: bytes) -> bytes:
    before, after = _marks(path)
    return before + hashlib.sha256(content).hexdigest().encode() + after


def _seal_file(path: Path) -> Path | None:
    is_apart = path.suffix.lower() in (".csv", ".pdf")
    return path.with_name(f".{path.name}.pellucid") if is_apart else None
