"""Finding and opening runs."""

from os import PathLike, fspath
from pathlib import Path
from typing import Self

from pellucid import studies
from pellucid.core.errors import unknown
from pellucid.core.progress import say
from pellucid.core.results import Result
from pellucid.core.run import RECORD, ZOO, Record, Run, read_record, require_finite
from pellucid.studies.choosing import StudyLike, joined

RunLike = Run | str | PathLike[str]


class Made(Result):
    """The result of making a run. It stands for that run wherever one is asked for."""

    run: str
    _study: StudyLike | None = None

    def __fspath__(self) -> str:
        return self.run

    def knowing(self, run: Run) -> Self:
        """Whoever holds the result has named the run's task once, and need not do so again."""
        self._study = run.study
        return self


def zoo_names() -> list[str]:
    return sorted(f"zoo:{path.parent.name}" for path in ZOO.glob(f"*/{RECORD}"))


def locate(name: RunLike) -> Path:
    if isinstance(name, Run):
        return name.folder
    if not fspath(name).lower().startswith("zoo:"):
        return Path(name).expanduser()
    shipped = fspath(name).lower()
    if shipped not in zoo_names():
        raise unknown("shipped model", shipped, zoo_names())
    return ZOO / shipped.removeprefix("zoo:")


def named_study(run: RunLike, study: StudyLike | None) -> StudyLike | None:
    """The task that the caller named, now or when they made or opened the run."""
    if study is not None:
        return study
    return run._study if isinstance(run, Made) else run.study if isinstance(run, Run) else None


def assemble(folder: Path, record: Record, study: StudyLike | None = None) -> Run:
    run = Run.assemble(folder, record, studies.get(record.study).recipe(record.recipe))
    return run if study is None else joined(run, study)


def load(run: RunLike, study: StudyLike | None = None) -> Run:
    """Open a run. One that is already open is returned as it is.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        study: The run's task, if it is the user's own. Without it, the run has no rule.
    """
    if isinstance(run, Run):
        return run if study is None else joined(run, study)
    folder = locate(run)
    opened = assemble(folder, read_record(folder), named_study(run, study))
    opened.load_weights()
    if not opened.finished:
        say(f"{opened.name} is unfinished: these are its weights at step {opened.step:,}.")
    return opened


def load_finite(run: RunLike, study: StudyLike | None = None) -> Run:
    """Open a run whose model is to be used. Plain `load` also opens a broken one, for mending."""
    opened = load(run, study)
    require_finite(opened.model, opened.name, "restore its weights from a copy, or train again")
    return opened
