"""Training a copy of a model on its failures, until it has none."""

import copy
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from pellucid import verification
from pellucid.api.runs import Made, RunLike, load_finite
from pellucid.api.train import check_seed
from pellucid.core.errors import InputError
from pellucid.core.plain import is_hooked
from pellucid.core.progress import say
from pellucid.core.results import percent
from pellucid.core.run import Repair, Run, weights_hash
from pellucid.core.verdict import Verdict
from pellucid.studies.choosing import StudyLike
from pellucid.tasks.token_task import TokenTask
from pellucid.training import repair as repairing


class Repaired(Made):
    failures_before: int
    failures: int
    steps: int
    moved: float
    """The distance between the old weights and the new, as a share of the old ones' length."""
    seconds: float
    before: str
    """The headline of the verdict on the original."""
    verdict: Verdict

    @property
    def failed(self) -> bool:
        return self.verdict.failed

    def __str__(self) -> str:
        if not self.steps:
            is_done = repairing.is_done(self.verdict)
            change = "Nothing needed repair" if is_done else "No repair did better in time"
            return f"{self.before}.\n{change}, so {self.run} has the original's weights."
        return (
            f"Before: {self.before}.\nAfter: {self.verdict.headline}.\n"
            f"Wrote {self.run} after {self.steps:,} steps and {self.seconds:.0f} s. Its weights "
            f"moved by {percent(self.moved)} of their length. It may have trained on any input, so "
            "none is held out from it."
        )


def repair(
    run: RunLike,
    out: str | Path,
    *,
    study: StudyLike | None = None,
    seconds: float = 600,
    seed: int = 0,
) -> Repaired:
    """Verify a copy of a model and train it on its failures, in turn, until it has none.

    Args:
        run: The model's run, which is left as it is.
        out: The folder of the new run, which always holds the best weights so far.
        study: The run's task, if it is the user's own.
        seconds: How long to go on. The first verdict is always waited for.
        seed: Fixes the batches and the searches.
    """
    check_seed(seed)
    if not seconds > 0:
        raise InputError(f"--seconds must be positive, not {seconds}")
    began, original = time.perf_counter(), load_finite(run, study)
    if not isinstance(original.task, TokenTask) or is_hooked(original.model):
        raise InputError(
            f"{original.name} cannot be repaired: that takes a task on tokens with a rule, and a "
            "model with no hooks"
        )
    repaired = _copy(original, Path(out).expanduser())
    repaired.require_vacant()
    with tempfile.TemporaryDirectory() as scratch:
        working = _copy(original, Path(scratch))
        best = before = repairing.check(working, seed, began + seconds)
        say(f"Before: {before.headline}.")
        repaired.create()

        def keep(verdict: Verdict, steps: int) -> None:
            nonlocal best
            best, record = verdict, repaired.record.repair
            assert record is not None
            repaired.model.load_state_dict(working.model.state_dict())
            record.steps, record.seed = steps, seed
            record.moved = repairing.distance(original.model, repaired.model)
            repaired.save_record()
            repaired.save_weights()
            verification.store(repaired, verdict)

        keep(before, 0)
        repairing.repair(working, before, began + seconds, seed, keep)
    assert repaired.record.repair is not None
    return Repaired(
        run=repaired.name,
        failures_before=before.failures,
        failures=best.failures,
        steps=repaired.record.repair.steps,
        moved=repaired.record.repair.moved,
        seconds=time.perf_counter() - began,
        before=before.headline,
        verdict=best,
    ).knowing(repaired)


def _copy(original: Run, folder: Path) -> Run:
    """The run in another folder, with a record that says what it was repaired from."""
    origin = Repair(of=original.folder.resolve().name, weights=weights_hash(original.model))
    record = original.record.model_copy(update={"repair": origin, "wandb_run": None}, deep=True)
    task, model = copy.copy(original.task), copy.deepcopy(original.model)
    return replace(original, folder=folder, record=record, task=task, model=model)
