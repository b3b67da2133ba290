"""The files that `--data` stands for, and the part of a data set that each one's name gives it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pellucid.core.errors import InputError

Part = Literal["train", "validation", "test"]
"""`train` is all that is not named as one of the others."""

_TEST_NAMES = {"test", "testing"}
_VALIDATION_NAMES = {"val", "valid", "validation", "dev"}


@dataclass
class Listing:
    parts: dict[Path, Part] = field(default_factory=dict)
    """Each file, in order of name, with its part."""
    passed_over: int = 0
    """How many others there are: hidden files and folders, broken links, and unwanted files."""

    def files(self, part: Part) -> list[Path]:
        return [file for file, its_part in self.parts.items() if its_part == part]


def list_files(
    data: Path, is_wanted: Callable[[Path], bool], by_file_name: bool = False
) -> Listing:
    """The files in and below a folder. Links are followed, and give no file twice in one part.

    Args:
        data: A folder, or one file, which is then listed whatever its name.
        is_wanted: Says which files in a folder are data.
        by_file_name: Whether a file such as `test.csv` names a part, as a folder always does.
    """
    if not data.exists():
        raise InputError(f"{data} does not exist; check --data")
    if not data.is_dir():
        return Listing({data: "train"})
    listing = Listing()
    visited = set[tuple[Path, Part]]()

    def visit(folder: Path, part: Part, above: tuple[Path, ...]) -> None:
        """`above` is where the folders that lead here really are, this one last."""
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir()
            if path.name.startswith(".") or not (is_folder or (path.is_file() and is_wanted(path))):
                listing.passed_over += 1
                continue
            real = path.resolve() if path.is_symlink() else above[-1] / path.name
            leads_back = is_folder and any(outer.is_relative_to(real) for outer in above)
            name = path.name if is_folder else path.stem
            own_part = _part_named(name, part) if is_folder or by_file_name else part
            if leads_back or (real, own_part) in visited:
                continue
            visited.add((real, own_part))
            if is_folder:
                visit(path, own_part, (*above, real))
            else:
                listing.parts[path] = own_part

    visit(data, "train", (data.resolve(),))
    return listing


def _part_named(name: str, inside: Part) -> Part:
    if name.lower() in _TEST_NAMES or inside == "test":
        return "test"
    return "validation" if name.lower() in _VALIDATION_NAMES else inside
