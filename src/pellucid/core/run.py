"""A run is a folder: its record, weights, metrics and results. Opening it runs no code from it."""

import copy
import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.large_weights import Uninitialised, open_tensors, stream_tensors
from pellucid.core.machines import Machine
from pellucid.core.plain import is_hooked, is_plain
from pellucid.core.recipe import ModuleSettings, Recipe
from pellucid.core.seals import own_path
from pellucid.core.seen import Seen
from pellucid.core.shell import command_line
from pellucid.core.task import Task

FORMAT = 1
ZOO = Path(__file__).parents[1] / "zoo"

RECORD = "run.json"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.jsonl"
SEEN = "seen.safetensors"
SNAPSHOTS = "snapshots"
RESULTS = "results"
EDITS = "edits.safetensors"
"""What marks the folder of an edited model, which is not a run."""
LOCK = ".lock"
REPORT, OUTDATED_REPORT = "report.html", "report-outdated.html"


class Stamp(BaseModel):
    """The part of `run.json` that every format version has."""

    format: int = FORMAT
    pellucid: str = Field(default_factory=lambda: version("pellucid"))


class Repair(BaseModel):
    """What a repaired run came from. Its other settings are the original's."""

    of: str
    weights: str
    """The hash of the original's."""
    seed: int = 0
    steps: int = 0
    moved: float = 0.0
    """The distance between the two sets of weights, as a share of the original's length."""


class Record(Stamp):
    """The contents of `run.json`."""

    study: str
    recipe: str
    seed: int = Field(0, ge=0, lt=2**63)
    settings: dict[str, dict[str, Any]]
    data: Path | None = None
    imported_from: str | None = None
    started_from: str | None = None
    """The hash of the first weights, if the user gave them. Otherwise the seed decided them."""
    machines: list[Machine] = []
    """What trained it, in order. An imported run, or one from Pellucid 0.1.0, has none."""
    wandb_run: str | None = None
    """The ID of its run on Weights & Biases, which `resume` goes on with."""
    repair: Repair | None = None
    """If there is one, the model may have trained on any input, held out or not."""

    @property
    def has_own_module(self) -> bool:
        """Whether the model is a module of the user's own, which only they can build."""
        return "module" in self.settings.get("model", {})


def read_record(folder: Path) -> Record:
    if (folder / EDITS).is_file() and not (folder / RECORD).is_file():
        raise InputError(
            f"{folder} is an edited model, not a run; give it to verify, eval or predict, or open "
            "it with pellucid.load_edited"
        )
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a run: it has no {RECORD}; train or import one first")
    stamp = files.read_json(folder / RECORD, Stamp)
    if stamp.format > FORMAT:
        raise InputError(
            f"{folder} is in run format {stamp.format}; open it with Pellucid {stamp.pellucid} "
            "or newer"
        )
    return files.read_json(folder / RECORD, Record)


def weights_hash(model: nn.Module) -> str:
    """Empty for a model that has no weights to show, such as a function."""
    digest, weights = hashlib.sha256(), model.state_dict()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest() if weights else ""


def require_finite(model: nn.Module | Mapping[str, Tensor], source: object, mend: str) -> None:
    """Refuse NaN and infinite weights, whose outputs could pass for answers."""
    is_module = isinstance(model, nn.Module)
    weights = model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else model
    for name, weight in weights.items():
        # A buffer may well be a mask that holds minus infinity.
        is_buffer = is_module and not isinstance(weight, nn.Parameter)
        # In pieces, since the test takes more memory than the weight.
        pieces = torch.atleast_1d(weight.detach()).split(1024)
        if not all((x < torch.inf if is_buffer else x.isfinite()).all() for x in pieces):
            raise InputError(f"{source} has NaN or infinity in {name}; {mend}")


def read_weights(path: Path) -> tuple[dict[str, Tensor], int, bool]:
    """A run's weights, how many steps they have had, and whether their training had ended."""
    weights, notes = files.read_tensors(path)
    return weights, *_progress(notes)


def _progress(notes: Mapping[str, str]) -> tuple[int, bool]:
    training = json.loads(notes.get("training", "{}"))
    return training.get("step", 0), bool(training.get("finished", True))


def same_weights(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> bool:
    return one.keys() == other.keys() and all(
        torch.equal(weight.cpu(), other[name].cpu()) for name, weight in one.items()
    )


def set_weights(model: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Load weights, or name the first one that does not fit."""
    require_fit(model, weights, source)
    model.load_state_dict(weights)


def require_fit(model: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    needed = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    for name in sorted(needed.keys() | found.keys()):
        if needed.get(name) != found.get(name):
            raise InputError(
                f"{source} does not fit its configuration: {name} is {found.get(name, 'missing')}"
                f" but should be {needed.get(name, 'absent')}"
            )


@dataclass(repr=False)
class Run:
    folder: Path
    record: Record
    recipe: Recipe
    task: Task
    model: nn.Module
    step: int = 0
    """How many steps of training the weights have had."""
    finished: bool = True
    """Whether their training had ended when they were saved."""
    study: Any = None
    """The task file or object that the run was opened with, which opens it again."""

    def __post_init__(self) -> None:
        if self.record.repair:
            self.task.hold_nothing_out()

    @classmethod
    def assemble(
        cls,
        folder: Path,
        record: Record,
        kind: Recipe,
        module: nn.Module | None = None,
        attachments: Mapping[str, str] | None = None,
    ) -> "Run":
        """The run that a record describes, with the weights that training starts from.

        `kind` is the recipe that the record names, which says what kinds of settings it holds.
        A `module` takes the place of the model that the settings would build.
        An imported run never trained from any, so its weights are left for the caller to fill.
        A new run is given its task's `attachments`, and a stored one reads them from its folder.
        """
        if record.has_own_module:
            kind = replace(kind, model=ModuleSettings())
        recipe = kind.restore(record.settings)
        task = recipe.task.build()
        task.trained_on = record.data
        if (folder / SEEN).exists():
            task.seen = Seen.read(folder / SEEN)
        elif record.data and (folder / WEIGHTS).exists():
            task.seen = Seen(known=False)
        task.attachments = attachments or {x: files.read_text(folder / x) for x in task.attached}
        with Uninitialised() if record.imported_from is not None else nullcontext():
            model = recipe.new_model(task, record.seed) if module is None else module
        return cls(folder, record, recipe, task, model)

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.record.study}, {self.parameters:,} parameters>"

    @property
    def shipped(self) -> bool:
        return self.folder.resolve().parent == ZOO.resolve()

    @property
    def read_only(self) -> bool:
        """Whether what is written about the run must go somewhere other than its folder."""
        return self.shipped or not files.is_writable(self.folder)

    @property
    def keeps_results(self) -> bool:
        """Results are filed by weights, which do not say what a user's hooks or module compute."""
        return not self.record.has_own_module and is_plain(self.model)

    @property
    def name(self) -> str:
        return f"zoo:{self.folder.name}" if self.shipped else str(self.folder)

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def command(self, verb: str) -> str:
        """What to type for `resume` or another command, naming the run's task if it needs to."""
        if self.record.has_own_module:
            return f"pellucid.{verb}({self.name!r}, study=TASK, model=MODULE)"
        if isinstance(self.study, Path | None):
            study = ["--study", str(self.study)] if self.study else []
            return command_line(["pellucid", verb, self.name, *study])
        return f"pellucid.{verb}({self.name!r}, study=TASK)"

    def require_vacant(self) -> None:
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file; give --out a folder")
        if (self.folder / RECORD).exists():
            raise InputError(self._taken)
        needed = [self.folder / name for name in (WEIGHTS, CHECKPOINT, METRICS, SEEN, SNAPSHOTS)]
        if (lock := self.folder / LOCK).exists() and lock.stat().st_size:  # Ours are empty.
            needed.append(lock)
        for name, text in self.task.attachments.items():
            if not (self.folder / name).is_file() or files.read_text(self.folder / name) != text:
                needed.append(self.folder / name)
        for path in filter(os.path.lexists, needed):
            raise InputError(f"{path} exists, and a run needs that name; choose another --out")

    def create(self) -> None:
        """Claim the folder by writing the record."""
        self.require_vacant()
        with files.claiming(self.folder / RECORD, self._taken):
            for name, text in self.task.attachments.items():
                if not (self.folder / name).exists():
                    files.write_text(self.folder / name, text)
            self.save_record()

    @property
    def _taken(self) -> str:
        return f"{self.folder} already holds a run; choose another --out"

    def save_record(self) -> None:
        files.write_text(self.folder / RECORD, self.record.model_dump_json(indent=2) + "\n")

    def is_saved(self) -> bool:
        """Whether the model in memory is the one in the folder."""
        try:
            stored = open_tensors(self.folder / WEIGHTS)[0]
        except InputError:
            return False
        return same_weights(self.model.state_dict(), stored) and not is_hooked(self.model)

    def save_weights(self, finished: bool = True) -> None:
        if (report := own_path(self.folder / REPORT)).exists() and not self.is_saved():
            report.replace(own_path(self.folder / OUTDATED_REPORT))
        self.finished, state = finished, self.model.state_dict()
        notes = json.dumps({"step": self.step, "finished": finished})
        files.write_tensors(self.folder / WEIGHTS, state, training=notes)

    def save_copy(self, folder: Path) -> None:
        """Write the model as it is in memory into a new run, without its training or results."""
        copied = replace(self, folder=folder)
        copied.create()
        self.task.seen.write(folder / SEEN)
        copied.save_weights(self.finished)

    def import_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Store someone else's weights, one at a time, without putting them in the model."""
        stream_tensors(self.folder / WEIGHTS, weights, training=json.dumps({"finished": True}))

    def load_weights(self) -> None:
        path = self.folder / WEIGHTS
        if self.record.imported_from is None:
            weights, self.step, self.finished = read_weights(path)
            set_weights(self.model, weights, path)
            return
        # An import may be large, and no training replaces its file while it is read in pieces.
        stored, notes = open_tensors(path)
        require_fit(self.model, stored, path)
        for name, weight in self.model.state_dict().items():
            weight.copy_(stored[name])
        self.step, self.finished = _progress(notes)

    def history(self) -> list[dict[str, float]]:
        """The lines of `metrics.jsonl` up to the weights' step."""
        path = self.folder / METRICS
        # A line counts once its newline is there: a kill can leave half of one.
        lines = files.read_text(path).split("\n")[:-1] if path.exists() else []
        try:
            rows = [json.loads(line) for line in lines if line.strip()]
            return [row for row in rows if row["step"] <= self.step]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged; restore it, or remove it") from None

    def snapshot_path(self, step: int) -> Path:
        return self.folder / SNAPSHOTS / f"{step}.safetensors"

    def snapshot_steps(self) -> list[int]:
        stems = (path.stem for path in (self.folder / SNAPSHOTS).glob("*.safetensors"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def snapshot(self, step: int) -> nn.Module:
        """The model as it was at one of `snapshot_steps()`."""
        if step not in (kept := self.snapshot_steps()):
            nearest = sorted(sorted(kept, key=lambda other: abs(other - step))[:8])
            mend = f"choose one such as {', '.join(map(str, nearest))}, or " if kept else ""
            raise InputError(
                f"{self.name} has no snapshot of step {step}; {mend}train with "
                f"--train.snapshot_steps {step}"
            )
        if self.record.has_own_module:
            model = copy.deepcopy(self.model)
        else:
            model = self.recipe.new_model(self.task, self.record.seed)
        path = self.snapshot_path(step)
        set_weights(model, files.read_tensors(path)[0], path)
        return model

    def at_step(self, step: int) -> "Run":
        """The run as it was at one of `snapshot_steps()`, or as it is at its own step."""
        return self if step == self.step else replace(self, model=self.snapshot(step), step=step)

    def results_folder(self) -> Path:
        """Results are filed under the hash of the weights in memory, so none can go stale."""
        name = f"{weights_hash(self.model)[:16]}-{self.task.stamp}".rstrip("-")
        if not self.read_only and files.is_writable(self.folder / RESULTS / name):
            return self.folder / RESULTS / name
        if self.shipped:
            return files.cache_folder() / "zoo" / self.folder.name / RESULTS / name
        # The record is in the key, as the same weights may come to this path with another task.
        key = os.fsencode(self.folder.resolve()) + self.record.model_dump_json().encode()
        return files.cache_folder() / "runs" / hashlib.sha256(key).hexdigest()[:16] / RESULTS / name

    def save_result(self, name: str, result: BaseModel) -> None:
        if self.keeps_results:
            path = self.results_folder() / f"{name}.json"
            files.write_text(path, result.model_dump_json() + "\n")

    def result(self, name: str, kind: type[files.Document]) -> files.Document | None:
        """A stored result for the present weights, if there is one."""
        path = self.result_file(f"{name}.json")
        return files.read_json(path, kind) if path else None

    def result_file(self, name: str) -> Path | None:
        """The one that was written here, or else the one that a read-only run came with."""
        written = self.results_folder()
        paths = written / name, self.folder / RESULTS / written.name / name
        return next((path for path in paths if path.exists() and self.keeps_results), None)
