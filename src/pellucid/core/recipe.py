"""A recipe: everything but the seed that decides what training produces."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import nn

from pellucid.core.errors import InputError, unknown, within_memory
from pellucid.core.settings import Settings
from pellucid.core.task import Task

SECTIONS = ("task", "model", "train")


class TaskSettings(Settings):
    @abstractmethod
    def build(self) -> Task:
        """The task. This must be cheap: data is read in `Task.prepare`."""


class ModelSettings(Settings):
    @abstractmethod
    def build(self, task: Any) -> nn.Module:
        """A model for the task, with random weights."""


class ModuleSettings(ModelSettings):
    """For a module of the user's own, whose weights a run stores, and never its code."""

    module: str = ""
    """The name of its class."""
    causal: bool = False
    """Whether training may take all outputs from one pass. Scoring never relies on this."""

    def build(self, task: Any) -> nn.Module:
        raise InputError(
            f"this run's model is a {self.module} of yours, and a run never executes code; build "
            "one in Python, and pass it as model= to pellucid.load or pellucid.resume"
        )


class TrainSettings(Settings):
    steps: int = Field(1000, ge=0, le=10**9)
    batch_size: int = Field(256, ge=1, le=2**17)
    """Examples in a step, however many pieces it is computed in."""
    accumulate: int = Field(1, ge=1)
    """Compute each batch in this many pieces, to save memory."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` is Muon on the hidden matrices and AdamW on the rest."""
    lr: float = Field(1e-3, ge=0, le=1e12)
    """AdamW's peak learning rate."""
    muon_lr: float = Field(0.02, ge=0, le=1e12)
    momentum: float = Field(0.95, ge=0, lt=1)
    """Muon's momentum."""
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.999, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0, le=1e6)
    """Decoupled, and applied to matrices only."""
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    warmup: float = Field(0.0, ge=0, le=1)
    """The share of the steps over which the learning rate rises."""
    hold: float = Field(0.0, ge=0, lt=1)
    """The share of the steps that pass before it starts to fall."""
    cycles: tuple[PositiveInt, ...] = ()
    """The steps at which the schedule ends and starts anew; `resume --steps` adds one."""
    planned_ends: tuple[PositiveInt, ...] = ()
    """Where each cycle's schedule was to end, if `resume --steps` has cut any short."""
    clip: float = Field(0.0, ge=0)
    """The largest gradient norm; 0 for no clipping."""
    attempt_steps: int = Field(0, ge=0)
    """For a task that reviews its training: start afresh after this many steps; 0 for never."""
    hard_share: float = Field(0.0, ge=0, lt=1)
    """The share of each batch that comes from the counterexample search."""
    hard_pool: int = Field(512, ge=1, le=2**17)
    """How many low-margin inputs that search keeps."""
    search_every: int = Field(20, ge=1)
    logs: int = Field(40, ge=1)
    """How many times to measure the model and write a line of metrics."""
    snapshots: int = Field(6, ge=0, le=1000)
    """How many sets of weights to keep from along the way."""
    snapshot_spacing: Literal["doubling", "even"] = "doubling"
    """Whether those are at steps that double, or evenly apart from step 0 on."""
    snapshot_steps: tuple[NonNegativeInt, ...] = Field((), max_length=1000)
    """Further steps at which to keep the weights."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of training's products, by autocast. Weights, scores and verdicts stay in float32."""
    compile: bool = False
    """Train through `torch.compile`, which pays on a GPU."""

    @model_validator(mode="after")
    def _cycles_fit(self) -> Self:
        if self.cycles and (self.attempt_steps or max(self.cycles) >= self.steps):
            raise ValueError("cycles must end before the last step, and need attempt_steps 0")
        ends = sorted({*self.cycles, self.steps})
        pairs = zip(ends, self.planned_ends, strict=False)
        if len(self.planned_ends) not in (0, len(ends)) or any(end > plan for end, plan in pairs):
            raise ValueError("planned_ends needs a step for each cycle, no earlier than its end")
        return self

    @property
    def attempt_length(self) -> int:
        return min(self.attempt_steps or self.steps, self.steps)

    def cycle_ends(self) -> dict[int, int]:
        """The step at which each cycle ends, in order, and that at which it was planned to."""
        ends = sorted({*self.cycles, self.attempt_length})
        return dict(zip(ends, self.planned_ends or ends, strict=True))

    def cycle_at(self, step: int) -> tuple[int, int]:
        """The steps at which the schedule that holds this one starts, and is planned to end."""
        ends = self.cycle_ends()
        start = max((end for end in self.cycles if end <= step), default=0)
        return start, next(planned for end, planned in ends.items() if end > start)

    def progress_at(self, step: int) -> float:
        """From 0 to 1. A curriculum runs its course once, however far a run is later extended."""
        if any(end == planned <= step for end, planned in self.cycle_ends().items()):
            return 1.0
        return step / self.cycle_at(step)[1]


@dataclass(frozen=True)
class Recipe:
    task: TaskSettings
    model: ModelSettings
    train: TrainSettings

    def override(self, changes: Mapping[str, Any]) -> "Recipe":
        """Apply changes such as `{"model.layers": 2}`. Values may be text."""
        values = self.dump()
        for key, value in changes.items():
            section, _, name = key.partition(".")
            if section not in values:
                known = (f"{part}.{field}" for part in SECTIONS for field in values[part])
                raise unknown("setting", key, known)
            values[section][name] = value
        return self.restore(values)

    def dump(self) -> dict[str, dict[str, Any]]:
        return {section: getattr(self, section).model_dump(mode="json") for section in SECTIONS}

    def restore(self, values: Mapping[str, Mapping[str, Any]]) -> "Recipe":
        """A recipe with this one's kinds of settings and the given values."""
        if strays := [section for section in values if section not in SECTIONS]:
            raise unknown("group of settings", strays[0], SECTIONS)
        return Recipe(*(getattr(self, s).parse(values.get(s, {}), f"{s}.") for s in SECTIONS))

    def new_model(self, task: Task, seed: int) -> nn.Module:
        """Random weights that depend on the seed alone, leaving PyTorch's generator as it was."""
        with torch.random.fork_rng(devices=[]), within_memory("the model"):
            torch.default_generator.manual_seed(seed)
            return self.model.build(task).eval()
