"""Writing a model in another library's format."""

import tempfile
from pathlib import Path

from pellucid import studies
from pellucid.api.runs import RunLike, load_finite
from pellucid.core.errors import InputError, unknown
from pellucid.core.plain import is_hooked
from pellucid.core.progress import say
from pellucid.core.results import Result
from pellucid.studies.choosing import StudyLike
from pellucid.studies.exporting import GENERAL_EXPORTS


class Exported(Result):
    out: Path
    format: str
    files: list[str]
    notes: list[str] = []
    """A sentence for each change that the model needed to fit the format."""

    def __str__(self) -> str:
        return f"Wrote {', '.join(self.files)} to {self.out}"


def export(
    run: RunLike, format: str, out: str | Path, *, study: StudyLike | None = None
) -> Exported:
    """Write a model in an outside format.

    Args:
        run: The model's run.
        format: `transformers`, `transformer-lens` (version 3), `transformer-lens-4`, or a format
            of the run's study.
        out: A new or empty folder.
        study: The run's task, if it is the user's own.
    """
    run, out = load_finite(run, study), Path(out).expanduser()
    if is_hooked(run.model):
        raise InputError(
            f"the model of {run.name} has PyTorch hooks, which no format can hold; remove them, "
            "or make their change in the weights"
        )
    writers = {**GENERAL_EXPORTS, **studies.get(run.record.study).exports}
    if format.lower() not in writers:
        raise unknown(f"format for {run.record.study}", format, writers)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty; choose another --out")
    # Written aside first, so that a model that the format refuses leaves nothing behind.
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out if out.exists() else out.parent) as draft:
        notes = writers[format.lower()](run, Path(draft)) or []
        out.mkdir(exist_ok=True)
        names = [path.replace(out / path.name).name for path in sorted(Path(draft).iterdir())]
    for note in notes:
        say(note)
    return Exported(out=out, format=format.lower(), files=names, notes=notes)
