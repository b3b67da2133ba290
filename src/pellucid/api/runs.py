"""Finding and opening runs."""

import copy
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from torch import nn

from pellucid import studies
from pellucid.core.errors import InputError, unknown
from pellucid.core.progress import say
from pellucid.core.results import Result
from pellucid.core.run import RECORD, ZOO, Record, Run, read_record, require_finite
from pellucid.studies.choosing import StudyLike, joined

RunLike = Run | str | PathLike[str]


class Made(Result):
    """The result of making a run. It stands for that run wherever one is asked for."""

    run: str
    _study: StudyLike | None = None
    _module: nn.Module | None = None

    def __fspath__(self) -> str:
        return self.run

    def knowing(self, run: Run) -> Self:
        """Whoever holds the result has given the run's task and module once, and need not again."""
        self._study = run.study
        self._module = run.model if run.record.has_own_module else None
        return self


def zoo_names() -> list[str]:
    return sorted(f"zoo:{path.parent.name}" for path in ZOO.glob(f"*/{RECORD}"))


def locate(name: RunLike) -> Path:
    if isinstance(name, Run):
        return name.folder
    if not isinstance(name, str | PathLike):
        raise InputError(
            f"this takes a run, not a model in memory ({type(name).__name__}); such a model can be "
            "given to verify, evaluate, predict and pellucid.interp, and an edited one has .save"
        )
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


def known_module(run: RunLike) -> nn.Module | None:
    """The user's own module, if the run was made or opened with one."""
    if isinstance(run, Run):
        return run.model if run.record.has_own_module else None
    return run._module if isinstance(run, Made) else None


def require_takes_module(folder: Path, record: Record, model: object) -> None:
    if model is not None and not record.has_own_module:
        raise InputError(f"{folder} builds its own model; leave out model=")
    if not isinstance(model, nn.Module | None):
        raise InputError(f"a {type(model).__name__} cannot hold weights; give a torch.nn.Module")


def assemble(
    folder: Path, record: Record, study: StudyLike | None = None, module: nn.Module | None = None
) -> Run:
    run = Run.assemble(folder, record, studies.get(record.study).recipe(record.recipe), module)
    return run if study is None else joined(run, study)


def load(run: RunLike, study: StudyLike | None = None, *, model: nn.Module | None = None) -> Run:
    """Open a run. One that is already open is returned as it is.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        study: The run's task, if it is the user's own. Without it, the run has no rule.
        model: If the run trained a module of the user's own, one like it. It is given the weights.
    """
    if isinstance(run, Run) and model is None:
        return run if study is None else joined(run, study)
    folder = locate(run)
    record = read_record(folder)
    require_takes_module(folder, record, model)
    if model is None:  # A copy, since the user may have gone on changing their own.
        model = copy.deepcopy(known_module(run))
    opened = assemble(folder, record, named_study(run, study), model)
    opened.load_weights()
    opened.model.eval()
    if not opened.finished:
        say(f"{opened.name} is unfinished: these are its weights at step {opened.step:,}.")
    return opened


def load_finite(run: RunLike, study: StudyLike | None = None) -> Run:
    """Open a run whose model is to be looked into or written out, which must be Pellucid's own."""
    opened = load(run, study)
    if opened.record.has_own_module:
        raise InputError(
            f"the model of {opened.name} is a module of yours, which this cannot take; use verify, "
            "evaluate, predict and pellucid.interp on it"
        )
    return finite(opened)


def finite(opened: Run) -> Run:
    """The run, if its model can be used. Plain `load` also opens a broken one, for mending."""
    require_finite(opened.model, opened.name, "restore its weights from a copy, or train again")
    return opened
