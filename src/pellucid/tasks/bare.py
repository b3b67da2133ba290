"""The stand-in for a task: it knows the model's tokens, and no right answers."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.results import Prediction, percent
from pellucid.core.task import Batch, Model, Task
from pellucid.models.stack import MAX_CONTEXT, Stack, final_logits, room_of
from pellucid.tasks.slots import padded
from pellucid.tasks.tokenizer import TOKENIZER, Tokenizer

_LIKELIEST = 5


class BareSettings(TaskSettings):
    tokens: int = Field(2, ge=1, le=10**6)
    outputs: int = Field(2, ge=1, le=10**6)
    context: int = Field(1, ge=1, le=MAX_CONTEXT)
    text: bool = False
    """Whether the run keeps a tokenizer, and so reads text."""

    def build(self) -> "BareTask":
        return TextTask(self) if self.text else BareTask(self)


class BareTask(Task):
    """Its tokens are known only by their numbers."""

    def __init__(self, settings: BareSettings) -> None:
        self.settings = settings
        self.context = settings.context

    @cached_property
    def vocabulary(self) -> Sequence[str]:
        return [str(token) for token in range(self.settings.tokens)]

    @cached_property
    def output_vocabulary(self) -> Sequence[str]:
        return [str(token) for token in range(self.settings.outputs)]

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


class Continuation(Prediction):
    tokens: list[str]
    """The prompt, as the model read it."""
    likeliest: dict[str, float]
    """The most likely next tokens, and their probabilities."""

    def __str__(self) -> str:
        chances = ", ".join(f"{token!r} {percent(p)}" for token, p in self.likeliest.items())
        return f"{self.output!r}\nThe likeliest next tokens: {chances}"


class TextTask(BareTask):
    """Its tokens are a tokenizer's."""

    attached = (TOKENIZER,)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.attachments[TOKENIZER], self.settings.tokens)

    @cached_property
    def vocabulary(self) -> Sequence[str]:
        return self.tokenizer.labels

    @cached_property
    def output_vocabulary(self) -> Sequence[str]:
        return self.vocabulary

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        rows = self.tokenizer.encode(texts)
        for text, row in zip(texts, rows, strict=True):
            if not 1 <= len(row) <= self.context:
                raise InputError(
                    f"{text[:20]!r} makes {len(row)} tokens; give a text of 1 to {self.context}"
                )
        return rows

    def encode(self, texts: str | Iterable[str]) -> Tensor:
        """The prompts, `(batch, position)`. Any that are shorter than others end in -1.

        Args:
            texts: One text, or several. A first token is added only if the tokenizer adds one.
        """
        return torch.from_numpy(
            padded(self.tokenize([texts] if isinstance(texts, str) else [*texts]))
        )

    def parse(self, text: str) -> Tensor:
        return self.encode(text)

    def predict(self, model: Model, words: Sequence[str], *, tokens: int = 1) -> Prediction:
        """The text that follows, made of the most likely token, `tokens` times over."""
        prompt = self.encode(" ".join(words))
        room = min(room_of(model), self.context) - prompt.shape[1] + 1
        if not 1 <= tokens <= room:
            raise InputError(f"after this text, --tokens must be from 1 to {room}")
        chances = final_logits(model, prompt, 1)[0, 0].softmax(-1)
        top = chances.topk(min(_LIKELIEST, len(chances))).indices.tolist()
        read, written = prompt[0].tolist(), _continued(model, prompt, tokens)[0].tolist()
        return Continuation(
            output=self.tokenizer.continuation(read, written[len(read) :]),
            tokens=[self.vocabulary[token] for token in read],
            likeliest={self.vocabulary[token]: float(chances[token]) for token in top},
        )


def _continued(model: Model, tokens: Tensor, count: int) -> Tensor:
    if isinstance(model, Stack):
        return model.generate(tokens, count)
    for _ in range(count):
        tokens = torch.cat([tokens, final_logits(model, tokens, 1).argmax(-1)], 1)
    return tokens


def _no_task() -> NoReturn:
    raise InputError(
        "a model imported without a task has no right answers to learn or be scored on; "
        "import it with --study"
    )
