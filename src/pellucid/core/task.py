"""A task owns meaning: it samples batches, gives the loss, and scores a plain callable.

What only some tasks have is a protocol of its own, which a task meets by having the methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.domain import Domain
from pellucid.core.domain import Inputs as Inputs
from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation, Prediction
from pellucid.core.seen import Seen
from pellucid.core.verdict import Counterexample, Verdict

Batch = dict[str, Tensor]
"""Every tensor has the examples on its first axis, so that a batch can be split."""

Model = Callable[..., Any]
"""A module, or anything that is called as it is: a module with a tap bound, for example."""

MAX_EXAMPLES = 10**7


class Task(ABC):
    """Keyword-only parameters of `evaluate` and `predict` become options of those commands."""

    trained_on: Path | None = None
    """The `--data` of the run's training, where a task can look for its held-out part."""
    stamp: str = ""
    """Tells apart the versions of a task that its settings do not, so that no result goes stale."""

    repaired = False
    """Whether the model was trained on its failures, so that no input is held out from it."""

    attached: Sequence[str] = ()
    """The text files that it needs besides its settings. A run keeps them in its folder."""
    attachments: Mapping[str, str] = {}
    """Their contents, by name."""

    needs_data = False
    """Whether training reads data even without `--data`, and makes none of its own."""

    @cached_property
    def seen(self) -> Seen:
        """The examples in files that the run was given to train on. `prepare` adds to them."""
        return Seen()

    def prepare(self, data: Path | None) -> None:
        """Read the training data, if the task has any. Called once, before training."""
        if data is not None:
            raise InputError("this study makes its own training data; leave out --data")

    def hold_nothing_out(self) -> None:
        """For a repaired model, which may have trained on any input."""
        self.repaired = True

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        """A training batch that depends on the arguments alone. `progress` runs from 0 to 1."""

    @abstractmethod
    def loss(self, model: Model, batch: Batch) -> Tensor:
        """The mean over the batch's examples."""

    @abstractmethod
    def monitor(self, model: Model) -> dict[str, float]:
        """A few cheap metrics for the training curves. Never from a test split."""

    @abstractmethod
    def evaluate(self, model: Model, data: Path | None = None) -> Evaluation:
        """Score the model on `data`, or on the task's own test inputs."""

    @abstractmethod
    def predict(self, model: Model, words: Sequence[str]) -> Prediction:
        """Answer one input, given as the words that a user typed."""


def check_sample_options(data: Path | None, examples: int | None, seed: int) -> None:
    """For an `evaluate` that scores either `data` or a sample of its own inputs."""
    if seed < 0 or not (examples is None or 1 <= examples <= MAX_EXAMPLES):
        raise InputError(f"--examples must be from 1 to {MAX_EXAMPLES:,}, --seed at least 0")
    if data and examples:
        raise InputError("--data is scored whole; leave out --examples")


@runtime_checkable
class Tokenized(Protocol):
    """A task whose inputs are token sequences, so that the residual stack can learn it."""

    @property
    def vocabulary(self) -> Sequence[str]:
        """Each input token's label."""

    @property
    def output_vocabulary(self) -> Sequence[str]: ...

    @property
    def context(self) -> int:
        """The length of the longest sequence."""


@runtime_checkable
class ReadsText(Protocol):
    """A task with a tokenizer, so that the tools take text for prompts."""

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]: ...


@runtime_checkable
class Composite(Tokenized, Protocol):
    """A task whose tokens have parts in common, as two chess moves may start on one square."""

    def parts_of(self, token: str) -> Sequence[str]:
        """The names of a token's parts. No two tokens may have all the same."""


@runtime_checkable
class Reviewing(Protocol):
    """A task that can tell when training has reached its goal, or never will."""

    def review(self, model: Model, progress: float) -> Literal["go on", "done", "restart"]: ...


@runtime_checkable
class Provable(Protocol):
    def prove(self, model: Model) -> Verdict | None:
        """A proof or a counterexample; None for a model that the method does not apply to."""


@dataclass(frozen=True)
class Outcome:
    """How a model did on each of some inputs."""

    correct: NDArray[np.bool_]
    margin: NDArray[Any]
    """How far the right answer leads its best rival: negative when it trails."""
    flaws: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Faults that are counted apart from wrong answers."""
    answers_digest: int = 0
    """For a user's rule, the digest of the right answers that the model was held to."""


class Checkable(Protocol):
    @property
    def covers(self) -> Sequence[str]:
        """The outputs that `Outcome.correct` is about."""

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        """Run the model on any number of inputs, in bounded memory."""

    def describe(self, model: Model, inputs: Inputs) -> list[Counterexample]:
        """The inputs, and their answers, in the task's own values."""


@runtime_checkable
class Searchable(Checkable, Protocol):
    """A task whose inputs can be drawn and varied, so that failures can be hunted."""

    def sample_inputs(self, n: int, rng: np.random.Generator) -> Inputs: ...

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        """A valid neighbour of each input."""


@runtime_checkable
class TrainsOnSearch(Searchable, Protocol):
    """A task that can train on what the search finds."""

    def batch(self, inputs: Inputs) -> Batch:
        """The inputs as a training batch."""


@runtime_checkable
class UserRuled(Protocol):
    """A task whose rule is a user's code, which can change with no sign of it in a run."""

    def answers_digest(self, inputs: Inputs) -> int:
        """A sum of hashes of each input with its answer, so the digests of parts add up."""

    def inputs_of(self, cases: Sequence[Counterexample]) -> Inputs:
        """Those inputs of these cases that the task still allows."""


@runtime_checkable
class Enumerable(Checkable, Protocol):
    """A task with a finite domain."""

    @property
    def slots(self) -> tuple[int, ...]:
        """How many codes each column of an input can have."""

    @property
    def domain(self) -> Domain: ...

    @property
    def map_axes(self) -> dict[str, int]:
        """The name and size of the rows, then the columns, of the map of margins."""

    def locate(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        """Each input's row and column on that map."""


@runtime_checkable
class Constrained(Enumerable, Protocol):
    """A finite task in which only some ways to fill the slots are inputs."""

    def allows(self, inputs: Inputs) -> NDArray[np.bool_]: ...


@runtime_checkable
class SharesPrefixes(Enumerable, Protocol):
    """A finite token task whose first slots fix its first tokens, whatever follows them."""

    def answered(self, inputs: Inputs) -> Tensor:
        """Each input's tokens, ending in its right answer: one token for each of `covers`."""

    def prefix_tokens(self, slots: int) -> int:
        """How many tokens the first `slots` slots fix."""

    def prefix_kinds(self, prefixes: Inputs) -> tuple[Inputs, Inputs]:
        """Two labels for each prefix, which say all that matters of it to the task.

        Whatever the suffix, prefixes with the same first label go on with the same tokens, answer
        included. Those with both labels the same also land in the same cell of the map.
        """
