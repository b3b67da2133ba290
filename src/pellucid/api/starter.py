"""Writing the notebook in which to begin an exercise."""

from pathlib import Path

from pellucid.api.check import known_exercise
from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.results import Result
from pellucid.judge.exercises import EXERCISES
from pellucid.judge.starter import notebook


class Starter(Result):
    exercise: str
    notebook: Path

    def __str__(self) -> str:
        return f"Wrote {self.notebook}. Open it in Jupyter; its last cell checks your answer."


def starter(exercise: str, out: str | Path | None = None) -> Starter:
    """Write an exercise's starter notebook.

    Args:
        exercise: A name from `catalogue()`.
        out: The notebook or its folder. The default is `EXERCISE.ipynb`.
    """
    name = known_exercise(exercise)
    path = Path(out or ".").expanduser()
    path = path / f"{name}.ipynb" if path.is_dir() else path
    if path.suffix.lower() != ".ipynb":
        raise InputError(f"a starter is a notebook, so --out must end in .ipynb, unlike {path}")
    with files.claiming(path, f"{path} exists, and may hold your work; choose another --out"):
        files.write_text(path, notebook(name, EXERCISES[name]))
    return Starter(exercise=name, notebook=path)
