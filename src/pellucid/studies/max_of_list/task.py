"""The task: `BOS 3 SEP 7 SEP 2 SEP 5 SEP 1 ANS` is followed by `7 EOS`.

Two-digit numbers are zero-padded, tens first.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from pellucid.core.recipe import TaskSettings
from pellucid.core.task import Batch, Inputs, Model, Outcome
from pellucid.studies.max_of_list.lists import Lists
from pellucid.tasks.automaton import Automaton
from pellucid.tasks.definition import Definition
from pellucid.tasks.layout import Layout
from pellucid.tasks.scoring import Margins
from pellucid.tasks.slots import Slot
from pellucid.tasks.splits import Split, Survey
from pellucid.tasks.token_task import TokenTask

ANS = 12
VOCABULARY = (*"0123456789", "BOS", "SEP", "ANS", "EOS")

_WHOLE_DOMAIN = 100_000
_PUBLISHED_SETS = {1: (55_000, 200), 2: (100_000, 100)}


class MaxSettings(TaskSettings):
    digits: int = Field(1, ge=1, le=2)
    length: int = Field(5, ge=2, le=64)
    """How many numbers a list has."""
    data: Literal["tricky", "uniform", "fixed"] = "tricky"
    """Fresh lists rich in ties and near misses, fresh uniform ones, or the puzzle's fixed set."""

    smoothing: float = Field(0.0, ge=0, lt=1)
    """Label smoothing. It asks for the same logits on every input, so for clean attention."""

    def build(self) -> "MaxTask":
        return MaxTask(self)


class _Largest(Definition):
    def answers(self, inputs: Inputs) -> Inputs:
        """For all inputs at once, as ten billion calls of `max` would take hours."""
        return inputs.max(1, keepdims=True)


class MaxTask(TokenTask):
    def __init__(self, settings: MaxSettings) -> None:
        self.settings = settings
        self.digits, self.length = settings.digits, settings.length
        self.lists = Lists(self.length, 10**self.digits)
        number = Slot(range(self.lists.limit), digits=self.digits)
        layout = Layout(
            inputs={"numbers": number.replace(length=self.length, separator="SEP")},
            answer=number,
            words=("BOS", "numbers", "ANS", "answer", "EOS"),
            tokens=VOCABULARY,
        )
        definition = _Largest(layout, max, automaton=Automaton(start=0, step=max))
        super().__init__("max", layout, definition, smoothing=settings.smoothing)
        self.prompt_length = layout.prompt_length
        self.ending = ()  # The puzzle asks for the number, so a missing EOS is counted apart.
        self.covers = ("tens", "ones") if self.digits == 2 else ("answer",)

    # Tokens

    @cached_property
    def roles(self) -> dict[str, tuple[int, ...]]:
        """The positions of each kind of token, up to the one that gives the answer's last digit."""
        ans, stride = self.prompt_length - 1, self.digits + 1
        names = ("tens", "ones", "SEP") if self.digits == 2 else ("digit", "SEP")
        inner = {name: tuple(range(1 + place, ans, stride)) for place, name in enumerate(names)}
        answer = {"answer": (ans + 1,)} if self.digits == 2 else {}
        return {"BOS": (0,), **inner, "ANS": (ans,), **answer}

    def sequences(self, lists: Inputs) -> Tensor:
        """Each prompt with its right answer and EOS."""
        tokens, targets = self.solved(lists)
        return torch.cat([tokens, targets[:, -1:]], 1)

    # Training

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        if self.settings.data == "fixed":
            return self.batch(rng.choice(self._split[0], n))
        draw = self.lists.tricky if self.settings.data == "tricky" else self.lists.uniform
        return self.batch(draw(n, rng))

    def monitor(self, model: Model) -> dict[str, float]:
        shares = self.accuracies(model, self._watched)
        return {name: share for name, share in shares.items() if name.endswith("accuracy")}

    @cached_property
    def _split(self) -> tuple[Inputs, Inputs]:
        return self.lists.fixed_split(*_PUBLISHED_SETS[self.digits])

    @cached_property
    def _watched(self) -> Inputs:
        return self.lists.mixed(512, np.random.default_rng(1))

    # Scoring

    def test_inputs(self, n: int | None = None, seed: int = 0) -> Survey:
        """`n` asks for a uniform sample of that size, whatever the recipe."""
        if not n and self.settings.data == "fixed" and len(self._split[1]) and not self.repaired:
            return Survey(self._split[1], "the lists held out from training", False)
        if not n and self.splits.size <= _WHOLE_DOMAIN:
            return Survey(self.domain.everything(), "every possible list", True)
        lists = self.lists.uniform(n or 10_000, np.random.default_rng(seed))
        return Survey(lists, "a uniform sample", False)

    def survey(self, n: int, split: Split, seed: int = 0) -> Survey:
        """Uniform lists alone would hide all that the model does for small maxima."""
        lists = self.lists.mixed(n, np.random.default_rng([seed, split == "test"]))
        return Survey(lists, "a sample, half uniform and half ties and near misses", False)

    def hits(self, model: Model, inputs: Inputs) -> dict[str, NDArray[np.bool_]]:
        right = self._margins(model, inputs) > 0
        whole = np.asarray(right[:, : self.digits].all(1))
        if self.digits == 2:
            return {"accuracy": whole, "tens_accuracy": right[:, 0], "ones_accuracy": right[:, 1]}
        maxima = inputs.max(1)
        each = {f"accuracy_max_{m}": whole[maxima == m] for m in np.unique(maxima)}
        return {"accuracy": whole, **each}

    def _margins(self, model: Model, inputs: Inputs) -> Margins:
        return np.concatenate([scores.outputs for scores, _ in self._scores(model, inputs)])

    def resized(self, lengths: Mapping[str, range]) -> "MaxTask":
        """Lists of another length, with the same metrics."""
        return MaxTask(self.settings.replace(length=lengths["numbers"][0]))

    # Verification

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        return self.judge(self._margins(model, inputs))

    def judge(self, margins: Margins) -> Outcome:
        lowest = margins[:, :-1].min(1)
        return Outcome(lowest > 0, lowest, {"missing EOS": (lowest > 0) & (margins[:, -1] <= 0)})

    def sample_inputs(self, n: int, rng: np.random.Generator) -> Inputs:
        return self.lists.tricky(n, rng)

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        return self.lists.mutate(inputs, rng)

    @property
    def map_axes(self) -> dict[str, int]:
        return {"largest": self.lists.limit, "second largest": self.lists.limit}

    def locate(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        largest = second = np.zeros(len(inputs), inputs.dtype)
        for numbers in inputs.T:
            second = np.maximum(second, np.minimum(largest, numbers))
            largest = np.maximum(largest, numbers)
        return largest, second

    def answered(self, inputs: Inputs) -> Tensor:
        return self.solved(inputs)[0]

    def prefix_tokens(self, slots: int) -> int:
        return 1 + slots * (self.digits + 1)

    def prefix_kinds(self, prefixes: Inputs) -> tuple[Inputs, Inputs]:
        return self.locate(prefixes)
