"""What a STUDY argument names: a line of the table, or a task of the user's own."""

from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

from pellucid import studies
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.studies import own
from pellucid.studies.study import Study
from pellucid.tasks.automaton import Automaton
from pellucid.tasks.definition import Definition, task
from pellucid.tasks.slots import Slot
from pellucid.tasks.task_file import read

__all__ = ["Automaton", "Chosen", "Slot", "StudyLike", "choose", "joined", "task"]

StudyLike = str | PathLike[str] | Definition
"""A study's name, the path of a task file, or what `pellucid.task` made."""


@dataclass(frozen=True)
class Chosen:
    name: str
    """Its line in the table, which a run records."""
    study: Study
    definition: Definition | None = None
    """The user's own task, if it is one."""

    @property
    def label(self) -> str:
        """What the user knows it as, for folders and messages."""
        return self.definition.name if self.definition else self.name

    @property
    def portable(self) -> str | Path | None:
        """What names it to another process. None for a task that is only in memory."""
        return self.definition.path if self.definition else self.name


def choose(study: StudyLike) -> Chosen:
    """This runs a task file."""
    found = _resolve(study)
    if isinstance(found, str):
        return Chosen(found, studies.get(found))
    return Chosen(own.NAME, own.study_of(found), found)


def joined(run: Run, named: StudyLike) -> Run:
    """The run with any rule that it needs, if this is the study that it was made for."""
    study = _resolve(named)
    if run.record.study != own.NAME:
        if study == run.record.study:
            return run
        raise InputError(
            f"{run.name} is a run of {run.record.study}, not of a task file; leave out --study, "
            "or give it to `pellucid import`"
        )
    if isinstance(study, str):
        raise InputError(f"--study {study} is not a task file; give a path that ends in .py")
    return own.with_rule(run, study)


def _resolve(study: StudyLike) -> Definition | str:
    """The user's task, for which a file is run; or else a study's name."""
    if isinstance(study, Definition):
        return study
    if not isinstance(study, str | PathLike):
        raise InputError(
            f"a {type(study).__name__} is not a study; give a study's name, a task file, or a "
            "function with @pellucid.task(inputs=..., answer=...) above it"
        )
    path = Path(study).expanduser()
    return read(path) if path.suffix.lower() == ".py" else fspath(study).lower()
