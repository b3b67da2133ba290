"""Many runs at once: over seeds, recipes and settings."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pellucid.api import trials
from pellucid.api.compare import FAILURES, Comparison, write_comparison
from pellucid.api.trials import Finding, Plan, Stage
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar, say
from pellucid.core.results import counted
from pellucid.core.run import RECORD, Run
from pellucid.core.seals import own_path
from pellucid.core.spreadsheet import write_csv
from pellucid.core.task import Enumerable, Provable, Searchable
from pellucid.parallel.executors import Outcomes, Pool, run_here
from pellucid.report import Banner, Block, Table
from pellucid.studies.choosing import StudyLike, choose
from pellucid.studies.study import Study
from pellucid.sweeps.grid import Point, Seeds, expand, typed
from pellucid.sweeps.groups import Entry
from pellucid.tasks.splits import Splits
from pellucid.tasks.tracing import marks_variables

_PRINTED_ERRORS = 10


class SweptRun(BaseModel):
    run: str
    recipe: str
    seed: int
    settings: dict[str, Any]
    figures: dict[str, int | float]
    error: str | None


class Sweep(Comparison):
    csv: Path
    runs: list[SweptRun]
    skipped: int
    """How many runs were already finished."""

    @property
    def failed(self) -> bool:
        return any(run.error or any(map(run.figures.get, FAILURES)) for run in self.runs)

    def __str__(self) -> str:
        errors = [f"{name}: {error}" for name, error in _errors(self.runs)]
        counts = f"{counted(len(self.runs), 'run')}: {self.skipped} skipped, {len(errors)} failed."
        return "\n".join([counts, *errors[:_PRINTED_ERRORS], f"{super().__str__()} and {self.csv}"])


@dataclass
class _Trial:
    point: Point
    folder: Path
    run: Run | None = None
    found: dict[Stage, Finding] = field(default_factory=dict)
    error: Exception | None = None

    def read(self, plan: Plan) -> None:
        """Take in what the folder holds."""
        try:
            if run := trials.trained(plan, self.folder):
                planned = self.point.recipe.dump(), self.point.seed
                if (run.recipe.dump(), run.record.seed) != planned:
                    raise InputError("its settings changed after the sweep; move it elsewhere")
                self.run, self.found = run, trials.findings(plan, run)
        except InputError as error:
            self.error = error

    def entry(self) -> Entry | None:
        figures = {k: v for finding in self.found.values() for k, v in finding.figures.items()}
        if not (self.run and "train" in self.found):
            return None
        return Entry(self.run, figures, self.found["train"].scored)

    def result(self, entry: Entry | None) -> SweptRun:
        message = str(self.error).replace(str(self.folder.resolve()), "the run")
        return SweptRun(
            run=str(self.folder),
            recipe=self.point.recipe_name,
            seed=self.point.seed,
            settings={name: typed(value) for name, value in self.point.settings.items()},
            figures=entry.figures if entry else {},
            error=" ".join(message.split()) or repr(self.error) if self.error else None,
        )


def sweep(
    study: StudyLike,
    recipe: str | Sequence[str] = "default",
    *,
    seeds: Seeds = 1,
    settings: Mapping[str, Any] | None = None,
    steps: int | Sequence[int] | None = None,
    out: str | Path | None = None,
    data: str | Path | None = None,
    device: str = "cpu",
    wandb: bool = False,
    verify: bool = False,
    search: bool = False,
    probe: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Sweep:
    """Train and score every combination, and write a CSV file and a report of means and spread.

    Called again, it skips the runs that are finished and resumes the rest.

    Args:
        study: A name from `catalogue()`, a task file, or what `pellucid.task` made.
        recipe: One or more of the study's recipes.
        seeds: A count of seeds from 0, or the seeds themselves.
        settings: The values to try, such as `{"model.layers": [1, 2]}`.
        steps: One or more lengths of training.
        out: The folder for the runs and the report.
        data: A file or folder to train on, for a study that reads any.
        device: `cpu`, `cuda` or `cuda:N`.
        wandb: Whether to log to Weights & Biases too.
        verify: Also verify each run.
        search: Verify by search alone.
        probe: Also probe each run.
        workers: How many local processes to use.
        scheduler: The address of a Dask scheduler, to use its workers instead.
    """
    pool, chosen = Pool(workers, scheduler), choose(study)
    if not chosen.portable and pool.asked_for:
        raise InputError("workers cannot open a task that is only in memory; put it in a file")
    names = (recipe if isinstance(recipe, str) else ",".join(recipe)).lower().replace(",", " ")
    recipes = {name: chosen.study.recipe(name) for name in names.split() or [names]}
    axes = {**(settings or {}), **({} if steps is None else {"train.steps": steps})}
    points = expand(recipes, axes, seeds)
    stages = _stages(chosen.study, points[0], verify, search, probe)
    if probe and chosen.definition and not marks_variables(Splits(chosen.definition, 1)):
        raise InputError("this rule marks no pellucid.variable to probe; leave out --probe")

    home = Path(out or Path("runs", f"{chosen.label}-sweep")).expanduser()
    if home.is_file() or (home / RECORD).exists():
        raise InputError(f"{home} is a file or a run; give --out a folder for the sweep")
    source = None if data is None else Path(data).expanduser().resolve()
    if source and not source.exists():
        raise InputError(f"{data} does not exist; check --data")
    digest = trials.digest(source, leaving_out=home.resolve()) if source else ""
    occasion = uuid.uuid4().hex if chosen.definition else ""
    plan = Plan(chosen.portable or study, source, digest, device, wandb, stages, occasion)

    every = _place(plan, points, home)
    # A GPU is one device, so its runs take turns unless told otherwise.
    pool = pool.at_most(len(every) if workers or device.lower() == "cpu" else 1)
    skipped = _carry_out(plan, every, pool.run if chosen.portable else run_here)
    return _write(every, home, skipped)


def _stages(
    study: Study, point: Point, verify: bool, search: bool, probe: bool
) -> tuple[Stage, ...]:
    """A stage that cannot work is refused now, not after hours of training."""
    stages: list[Stage] = ["train"]
    if verify or search:
        if not isinstance(point.recipe.task.build(), Provable | Enumerable | Searchable):
            raise InputError("this study has nothing to verify; leave out --verify and --search")
        stages.append("search" if search else "verify")
    if probe:
        if not study.probe:
            raise InputError("this study has no hidden state to probe; leave out --probe")
        stages.append("probe")
    return tuple(stages)


def _place(plan: Plan, points: Sequence[Point], home: Path) -> list[_Trial]:
    """A run is known by the hash that ends its folder's name, whichever grid first asked for it."""
    existing = {
        path.parent.name.rpartition("_")[2]: path.parent for path in home.glob(f"*/{RECORD}")
    }
    first, every = points[0].settings, []
    varied = [name for name in first if any(p.settings[name] != first[name] for p in points)]
    for point in points:
        key = plan.key(point)
        folder = existing.pop(key, home / trials.folder_name(point, varied, key))
        every.append(_Trial(point, folder))
    if existing:
        say(f"Left out: {counted(len(existing), 'run')} in {home} that this grid does not ask for.")
    return every


def _carry_out(plan: Plan, every: Sequence[_Trial], run: Callable[..., Outcomes]) -> int:
    """Run what is not finished, and say how many runs were."""
    jobs, finished = {}, 0
    for index, trial in enumerate(every):
        trial.read(plan)
        finished += trials.was_finished(plan, trial.run) and not trial.error
        if not trial.error and len(trial.found) < len(plan.stages):
            jobs[index] = plan, trial.point, trial.folder.resolve()
    if jobs:
        say(f"{len(jobs):,} of {counted(len(every), 'run')} to do. Each logs to its {trials.LOG}.")
    with (
        closing(run(trials.carry_out, jobs)) as outcomes,
        progress_bar("Sweeping", len(jobs)) as show,
    ):
        for done, (index, error) in enumerate(outcomes, 1):
            trial = every[index]
            trial.read(plan)
            trial.error = error or trial.error
            if not (trial.error or len(trial.found) == len(plan.stages)):
                trial.error = InputError("its results are not here; put --out on a shared disk")
            show(done)
    return finished


def _write(every: Sequence[_Trial], home: Path, skipped: int) -> Sweep:
    entries = [trial.entry() for trial in every]
    runs = [trial.result(entry) for trial, entry in zip(every, entries, strict=True)]
    first = every[0].error
    if isinstance(first, InputError) and not any(entries) and len({r.error for r in runs}) == 1:
        raise first  # The fault is in the command, not in any one run.
    table, page = (own_path(home / name) for name in ("sweep.csv", "sweep.html"))
    write_csv(table, _rows(runs))
    notices: list[Block] = []
    if errors := _errors(runs):
        headline = f"{len(errors):,} of {counted(len(runs), 'run')} failed"
        notices = [
            Banner(headline, ["Each mean is of the runs that gave that figure."], "bad"),
            Table(["run", "error"], errors),
        ]
    compared = write_comparison(list(filter(None, entries)), page, notices, by_settings=True)
    return Sweep(**dict(compared), csv=table, runs=runs, skipped=skipped)


def _rows(runs: Sequence[SweptRun]) -> list[dict[str, object]]:
    return [
        {"run": Path(run.run).name, "recipe": run.recipe, "seed": run.seed, **run.settings}
        | {"error": run.error, **run.figures}
        for run in runs
    ]


def _errors(runs: Sequence[SweptRun]) -> list[tuple[str, str]]:
    return [(Path(run.run).name, run.error) for run in runs if run.error]
