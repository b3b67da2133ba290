"""What a puzzle checkpoint's configuration says of max of a list."""

from pathlib import Path

from pydantic import BaseModel, Field

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.formats import puzzle
from pellucid.formats.foreign import ForeignModel
from pellucid.studies.max_of_list.task import VOCABULARY, MaxTask

_STUDIES = {"number": "max-1digit", "digit": "max-2digit"}


class _Vocab(BaseModel):
    type: str


class _Training(BaseModel):
    list_len: int = 5


class _Config(puzzle.Config):
    vocab: _Vocab
    training: _Training = Field(default_factory=_Training)


def read(folder: Path, study: str | None) -> ForeignModel:
    config = files.read_json(folder / puzzle.CONFIG, _Config)
    found = _STUDIES.get(config.vocab.type.lower())
    if found is None or config.model.vocab_size != len(VOCABULARY):
        raise InputError(
            f"{folder / puzzle.CONFIG} is not for max of a list, whose vocabulary has "
            f"{len(VOCABULARY)} tokens and the type 'number' or 'digit'; give its task file as "
            "--study"
        )
    if study not in (None, found):
        raise InputError(f"{folder} is a {found} model, not {study}; leave out --study")
    task = {"digits": 1 if found == "max-1digit" else 2, "length": config.training.list_len}
    bare = puzzle.read(folder)
    return ForeignModel(found, {**bare.settings, "task": task}, bare.weights)


def write(run: Run, folder: Path) -> None:
    task = run.task
    assert isinstance(task, MaxTask)
    vocab = {"type": "number" if task.digits == 1 else "digit", "num_range": 10**task.digits}
    training = {"list_len": task.length, "num_range": 10**task.digits, "steps": run.step}
    puzzle.write(run, folder, vocab=vocab, training=training)
