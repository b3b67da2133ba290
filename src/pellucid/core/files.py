"""Reading and writing files so that a crash loses nothing and a bad file gets a clear line."""

import itertools
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs
import safetensors
import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.settings import first_problem

Document = TypeVar("Document", bound=BaseModel)

MAX_TEXT_BYTES = 2**30
"""Of a text file that is read whole."""
_DRAFT = ".pellucid-draft-"


def cache_folder() -> Path:
    """Where downloads, and results for shipped models, are kept."""
    return Path(os.environ.get("PELLUCID_CACHE") or platformdirs.user_cache_path("pellucid"))


def is_writable(folder: Path) -> bool:
    """Whether files can be made in a folder, which may itself have to be made first."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    # Root may write anywhere, but whoever took away every permission to write meant it.
    return os.access(nearest, os.W_OK) and bool(nearest.stat().st_mode & 0o222)


def numbered(path: Path) -> Iterator[Path]:
    """The path, and then the same with -2, -3 and so on before its suffix."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def unused(path: Path) -> Path:
    return next(name for name in numbered(path) if not os.path.lexists(name))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_DRAFT}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def discard_drafts(folder: Path, suffix: str) -> None:
    """Delete what a kill left half written here. Nobody else may be writing such files."""
    for draft in folder.glob(f"{_DRAFT}{'[0-9a-f]' * 32}{suffix}"):
        draft.unlink()


@contextmanager
def claiming(path: Path, refusal: str) -> Iterator[None]:
    """Reserve a new file's name. Of any who try at once, one succeeds and the rest are refused."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise InputError(refusal) from None
    try:
        yield
    except BaseException:
        path.unlink()
        raise


@contextmanager
def locked(path: Path, refusal: str, seconds: float = 0) -> Iterator[None]:
    """Hold the lock file `path`, or refuse after `seconds`. A process that dies lets go of it."""
    try:
        held = filelock.FileLock(path).acquire(timeout=seconds)
    except filelock.Timeout:
        raise InputError(refusal) from None
    with held:
        yield


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        # A file's name, which a report may show, need not be valid Unicode.
        draft.write_text(text, encoding="utf-8", errors="replace")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 30} GB; give a smaller file")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path, kind: type[Document]) -> Document:
    """A document, whose fields may be named in any letter case."""
    text = read_text(path)
    try:
        return kind.model_validate_json(json.dumps(_respelled(json.loads(text), kind)))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}; correct the file") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}); correct the file") from None


def _respelled(value: Any, kind: Any) -> Any:
    """Otherwise a field in capitals would be passed over, and its default taken in silence."""
    if not (isinstance(value, dict) and (fields := getattr(kind, "model_fields", None))):
        return value
    respelled = {}
    for key, item in value.items():
        name = key.lower() if key.lower() in fields else key
        if name in respelled:
            raise ValueError(f"{name} is there twice")
        respelled[name] = _respelled(item, fields[name].annotation) if name in fields else item
    return respelled


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: str) -> None:
    # Cloning lets tied weights be stored under both of their names.
    copies = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    write_bytes(path, safetensors.torch.save(copies, notes))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and notes."""
    if not path.is_file():
        raise InputError(f"{path} is missing; restore it from a copy")
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except safetensors.SafetensorError:
        raise InputError(f"{path} is truncated or damaged; restore it from a copy") from None
