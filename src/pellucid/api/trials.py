"""One run of a sweep: where it is kept, how a worker carries it out, and what it has found."""

import hashlib
import json
import re
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock
from pydantic import BaseModel, ConfigDict

from pellucid.api.evaluate import evaluate
from pellucid.api.probe import probe
from pellucid.api.resume import resume
from pellucid.api.runs import load
from pellucid.api.train import train
from pellucid.api.verify import verify
from pellucid.core.errors import InputError
from pellucid.core.folders import list_files
from pellucid.core.recipe import SECTIONS
from pellucid.core.run import RECORD, RESULTS, Run
from pellucid.core.verdict import Verdict
from pellucid.studies.choosing import StudyLike, choose
from pellucid.sweeps.grid import Point, spell
from pellucid.verification.currency import still_holds

LOG = "sweep.log"
Stage = Literal["train", "verify", "search", "probe"]


class Finding(BaseModel):
    """What one stage found. It is filed under the run's weights, and marks the stage as done."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    figures: dict[str, int | float]
    scored: str = ""
    occasion: str = ""


@dataclass(frozen=True)
class Plan:
    """What all the runs of a sweep share. Paths are absolute, for workers elsewhere."""

    study: StudyLike
    data: Path | None
    data_digest: str
    device: str
    wandb: bool
    stages: tuple[Stage, ...]
    occasion: str
    """Tells this sweep from earlier ones. It is empty unless the rule is a user's, which may have
    changed since in any file that it reads."""

    def key(self, point: Point) -> str:
        """A hash of all that decides a run, so that no other run can be taken for it.

        Settings at their defaults are left out, so that adding one does not change the hash.
        """
        sections = (getattr(point.recipe, section) for section in SECTIONS)
        settings = [section.model_dump(mode="json", exclude_defaults=True) for section in sections]
        study = self.study if isinstance(self.study, str) else None  # A task is in the settings.
        facts = [study, self.data_digest, point.recipe_name, settings, point.seed]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


def digest(path: Path, leaving_out: Path) -> str:
    """A hash of what a file holds, or of the files in a folder that training could read."""
    total = hashlib.sha256()
    for file in list_files(path, lambda file: leaving_out not in file.parents).parts:
        name = file.relative_to(path)
        with file.open("rb") as contents:
            total.update(bytes(name) + hashlib.file_digest(contents, "sha256").digest())
    return total.hexdigest()


def folder_name(point: Point, varied: Sequence[str], key: str) -> str:
    words = f"{point.recipe_name} {spell({name: point.settings[name] for name in varied})}"
    words = re.sub(r"[^\w.+-]", "-", "_".join(words.split()), flags=re.ASCII)
    return f"{words[:80]}_seed-{point.seed}_{key}"


def carry_out(plan: Plan, point: Point, folder: Path) -> None:
    """Do the stages that are not done. Dask may ask twice, so a second call waits for the first."""
    folder.mkdir(parents=True, exist_ok=True)
    with (
        filelock.FileLock(folder / ".sweep.lock"),
        (folder / LOG).open("a", encoding="utf-8", buffering=1) as log,
        redirect_stderr(log),
        redirect_stdout(log),
    ):
        try:
            run = trained(plan, folder) or _train(plan, point, folder)
            done = findings(plan, run)
            for stage in (stage for stage in plan.stages if stage not in done):
                finding = _examine(run, stage)
                finding.occasion = plan.occasion
                run.save_result(f"sweep-{stage}", finding)
        except Exception:
            traceback.print_exc()
            raise


def trained(plan: Plan, folder: Path) -> Run | None:
    """The folder's run, if it has been trained and scored with the weights that it has now."""
    if not any(folder.glob(f"{RESULTS}/*/sweep-train.json")):
        return None
    run = load(folder, plan.study)
    return run if run.result("sweep-train", Finding) else None


def was_finished(plan: Plan, run: Run | None) -> bool:
    """Whether a sweep has been through every stage with this run, now or earlier."""
    return run is not None and all(run.result(f"sweep-{stage}", Finding) for stage in plan.stages)


def findings(plan: Plan, run: Run) -> dict[Stage, Finding]:
    stored = {stage: run.result(f"sweep-{stage}", Finding) for stage in plan.stages}
    return {stage: f for stage, f in stored.items() if f and f.occasion == plan.occasion}


def _train(plan: Plan, point: Point, folder: Path) -> Run:
    recipe, settings = point.recipe_name, point.settings
    if choose(plan.study).study.recipe(recipe).override(settings).dump() != point.recipe.dump():
        raise InputError(
            "the study changed during the sweep, or a worker has another version of it; sweep again"
        )
    options: dict[str, Any] = {"data": plan.data, "device": plan.device, "wandb": plan.wandb}
    if (folder / RECORD).exists():
        result = resume(folder, study=plan.study, **options)
    else:
        result = train(
            plan.study, recipe, out=folder, seed=point.seed, settings=settings, **options
        )
    print(result)
    run = load(folder, plan.study)
    finding = Finding(figures=result.metrics, scored=result.scored, occasion=plan.occasion)
    run.save_result("sweep-train", finding)
    return run


def _examine(run: Run, stage: Stage) -> Finding:
    if stage == "train":
        evaluation = evaluate(run)
        return Finding(figures=evaluation.metrics, scored=evaluation.scope)
    if stage == "probe":
        print(probed := probe(run))
        return Finding(figures={f"probe.{name}": x for name, x in probed.figures().items()})
    stored = run.result("verdict-complete", Verdict) if stage == "verify" else None
    if stored and still_holds(run.task, stored):
        verdict = stored
    else:
        verdict = verify(run, search=stage == "search")
    print(verdict)
    found = verdict.model_dump(include={"checked", "failures", "min_margin"}, exclude_none=True)
    # A search that finds nothing must not be read as a verification.
    kind = "verify" if verdict.complete else "search"
    return Finding(figures={f"{kind}.{name}": value for name, value in found.items()})
