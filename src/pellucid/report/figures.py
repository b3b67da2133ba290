"""A report's charts as PDF files and its tables as CSV files, for a paper."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar
from pellucid.core.seals import is_ours, write_sealed
from pellucid.report.blocks import Section, Stepper, Table
from pellucid.report.drawing import Chart, render
from pellucid.report.page import Block

_LONGEST_WORDS = 40


def figures_folder(given: str | Path) -> Path:
    """Checked before the report is measured, so that no time is lost."""
    folder = Path(given).expanduser()
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not files.is_writable(folder):
        raise InputError(f"no figures can be written in {folder}; give --figures another folder")
    return folder


def save_figures(blocks: Sequence[Block], folder: str | Path) -> list[Path]:
    """Write each chart as a PDF with its numbers as a CSV, and each table as a CSV.

    Args:
        blocks: A report's blocks, or any others.
        folder: Where to write. Files are named after sections and titles, and replace only
            those that Pellucid wrote.
    """
    folder, written = figures_folder(folder), list[Path]()
    found = [named for block in blocks for named in _named(block, ())]
    taken: set[Path] = set()
    with progress_bar("Writing figures", len(found)) as show:
        for done, (name, block) in enumerate(found, 1):
            stem = next(x for x in files.numbered(folder / name) if x not in taken and _is_free(x))
            taken.add(stem)
            if isinstance(block, Chart):
                written.append(stem.with_suffix(".pdf"))
                write_sealed(written[-1], render([block], "pdf"))
            if sheet := block.sheet():
                written.append(stem.with_suffix(".csv"))
                sheet.write(written[-1])
            show(done)
    return written


def _is_free(stem: Path) -> bool:
    """Whether the user has no file of this name, so that a PDF and its CSV can share it."""
    paths = (stem.with_suffix(suffix) for suffix in (".pdf", ".csv"))
    return all(is_ours(path) or not os.path.lexists(path) for path in paths)


def _named(block: Block, within: tuple[str, ...]) -> Iterator[tuple[str, Block]]:
    """Each chart and table, named after its section, any frame that it is in, and its title."""
    if isinstance(block, Chart | Table):
        title = block.title if isinstance(block, Chart) else block.caption
        words = dict.fromkeys(filter(None, map(_slug, (*within, title))))
        yield "--".join(words) or "figure", block
    elif isinstance(block, Stepper):
        for label, frame in block.frames.items():
            yield from _named(frame, (*within[:2], label))
    else:
        within = (block.title.partition(":")[0],) if isinstance(block, Section) else within
        for child in block.children():
            yield from _named(child, within)


def _slug(words: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")
    return slug if len(slug) <= _LONGEST_WORDS else slug[:_LONGEST_WORDS].rsplit("-", 1)[0]
