"""The stand-in for a task: it knows how many tokens there are, and nothing of their meaning."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.results import Prediction
from pellucid.core.task import Batch, Model, Task


class BareSettings(TaskSettings):
    tokens: int = Field(2, ge=1, le=10**6)
    outputs: int = Field(2, ge=1, le=10**6)
    context: int = Field(1, ge=1, le=65_536)

    def build(self) -> "BareTask":
        return BareTask(self)


class BareTask(Task):
    def __init__(self, settings: BareSettings) -> None:
        self.vocabulary = [str(token) for token in range(settings.tokens)]
        self.output_vocabulary = [str(token) for token in range(settings.outputs)]
        self.context = settings.context

    def parse(self, text: str) -> Tensor:
        """One prompt, `(1, position)`, from token numbers with spaces or commas between."""
        words, highest = re.findall(r"[^\s,;\[\]()]+", text), len(self.vocabulary) - 1
        for word in words:
            if not re.fullmatch(r"[0-9]{1,9}", word) or int(word) > highest:
                raise InputError(f"{word[:20]!r} is not a token; give numbers from 0 to {highest}")
        if not 1 <= len(words) <= self.context:
            raise InputError(f"give from 1 to {self.context} tokens, not {len(words)}")
        return torch.tensor([[int(word) for word in words]])

    def predict(self, model: Model, words: Sequence[str]) -> Prediction:
        """The most likely output at each position."""
        return Prediction(output=model(self.parse(" ".join(words)))[0].argmax(-1).tolist())

    def prepare(self, data: Path | None) -> None:
        _no_task()

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> NoReturn:
        _no_task()

    def loss(self, model: Model, batch: Batch) -> NoReturn:
        _no_task()

    def monitor(self, model: Model) -> NoReturn:
        _no_task()

    def evaluate(self, model: Model, data: Path | None = None) -> NoReturn:
        _no_task()


def _no_task() -> NoReturn:
    raise InputError(
        "a model imported without a task has no right answers to learn or be scored on; "
        "import it with --study"
    )
