"""The task: `BOS 3 SEP 7 SEP 2 SEP 5 SEP 1 ANS` is followed by `7 EOS`.

Two-digit numbers are zero-padded, tens first.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.results import Evaluation, Prediction, Share
from pellucid.core.task import Batch, Inputs, Model, Outcome, Task, check_sample_options
from pellucid.core.verdict import Counterexample
from pellucid.models.stack import final_logits
from pellucid.studies.max_of_list.lists import Lists
from pellucid.tasks.margins import token_margins
from pellucid.verification.domain import Domain

BOS, SEP, ANS, EOS = 10, 11, 12, 13
VOCABULARY = (*"0123456789", "BOS", "SEP", "ANS", "EOS")

_WHOLE_DOMAIN = 100_000
_TOKENS_AT_ONCE = 8192  # Small enough for the activations to stay in the processor's cache.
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


class MaxTask(Task):
    vocabulary = output_vocabulary = VOCABULARY

    def __init__(self, settings: MaxSettings) -> None:
        self.settings = settings
        self.digits, self.length = settings.digits, settings.length
        self.lists = Lists(self.length, 10**self.digits)
        self.prompt_length = self.length * (self.digits + 1) + 1
        self.context = self.prompt_length + self.digits
        self.slots = (self.lists.limit,) * self.length
        self.covers = ("tens", "ones") if self.digits == 2 else ("answer",)
        self.map_axes = {"largest": self.lists.limit, "second largest": self.lists.limit}

    # Tokens

    @cached_property
    def roles(self) -> dict[str, tuple[int, ...]]:
        """The positions of each kind of token, up to the one that gives the answer's last digit."""
        ans, stride = self.prompt_length - 1, self.digits + 1
        names = ("tens", "ones", "SEP") if self.digits == 2 else ("digit", "SEP")
        inner = {name: tuple(range(1 + place, ans, stride)) for place, name in enumerate(names)}
        answer = {"answer": (ans + 1,)} if self.digits == 2 else {}
        return {"BOS": (0,), **inner, "ANS": (ans,), **answer}

    def encode(self, lists: ArrayLike) -> Tensor:
        """The prompts, `(batch, position)`, each ending in ANS."""
        try:
            numbers = np.asarray(lists).astype(np.int64, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(f"encode takes lists of {self.length} whole numbers") from None
        if numbers.ndim != 2 or numbers.shape[1] != self.length:
            raise InputError(f"encode takes a list of lists of {self.length} numbers")
        if not ((numbers >= 0) & (numbers < self.lists.limit)).all():
            raise InputError(f"every number must be from 0 to {self.lists.limit - 1}")
        return self.sequences(numbers)[:, : self.prompt_length]

    def sequences(self, lists: Inputs) -> Tensor:
        """Each prompt with its right answer and EOS."""
        numbers = np.column_stack([lists, lists.max(1)])
        groups = np.full((*numbers.shape, self.digits + 1), SEP)
        for place in range(self.digits):
            groups[..., place] = numbers // 10 ** (self.digits - 1 - place) % 10
        groups[:, -2:, -1] = ANS, EOS
        tokens = groups.reshape(len(lists), self.context)
        return torch.from_numpy(np.column_stack([np.full(len(lists), BOS), tokens]))

    def generate(self, model: Model, lists: Inputs, count: int | None = None) -> Tensor:
        """Each prompt with the model's own answer, or its first `count` tokens, chosen greedily."""
        tokens = self.encode(lists)
        for _ in range(self.digits if count is None else count):
            tokens = torch.cat([tokens, final_logits(model, tokens, 1).argmax(-1)], 1)
        return tokens

    def answers(self, model: Model, lists: Inputs) -> list[int | str]:
        """The model's answers: numbers, or the tokens' names where they do not make one."""
        written = self.generate(model, lists)[:, self.prompt_length :].tolist()
        spelled = [[VOCABULARY[token] for token in tokens] for tokens in written]
        return [int("".join(s)) if "".join(s).isdecimal() else " ".join(s) for s in spelled]

    # Training

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        if self.settings.data == "fixed":
            return self.batch(rng.choice(self._split[0], n))
        draw = self.lists.tricky if self.settings.data == "tricky" else self.lists.uniform
        return self.batch(draw(n, rng))

    def batch(self, inputs: Inputs) -> Batch:
        return {"tokens": self.sequences(inputs)}

    def loss(self, model: Model, batch: Batch) -> Tensor:
        tokens, outputs = batch["tokens"], self.digits + 1
        logits = final_logits(model, tokens[:, :-1], outputs)
        targets, smoothing = tokens[:, -outputs:].flatten(), self.settings.smoothing
        return F.cross_entropy(logits.flatten(0, 1), targets, label_smoothing=smoothing)

    def monitor(self, model: Model) -> dict[str, float]:
        return self.accuracies(model, self._monitored)

    @cached_property
    def _split(self) -> tuple[Inputs, Inputs]:
        return self.lists.fixed_split(*_PUBLISHED_SETS[self.digits])

    @cached_property
    def _monitored(self) -> Inputs:
        return self.lists.mixed(512, np.random.default_rng(1))

    # Scoring

    def evaluate(
        self, model: Model, data: Path | None = None, *, examples: int | None = None, seed: int = 0
    ) -> Evaluation:
        """`examples` asks for a uniform sample of that size, whatever the recipe."""
        check_sample_options(data, examples, seed)
        domain, exact = Domain(self.slots), False
        if data:
            lists, source = self.lists.read(data), data.name
        elif not examples and self.settings.data == "fixed" and len(self._split[1]):
            lists, source = self._split[1], "the lists held out from training"
        elif not examples and domain.size <= _WHOLE_DOMAIN:
            lists, source, exact = domain.everything(), "every possible list", True
        else:
            lists = self.lists.uniform(examples or 10_000, np.random.default_rng(seed))
            source = "a uniform sample"
        hits = self._hits(model, lists)
        if self.digits == 1:
            maxima = lists.max(1)
            hits |= {f"accuracy_max_{m}": hits["accuracy"][maxima == m] for m in np.unique(maxima)}
        shares = {name: Share(int(right.sum()), len(right)) for name, right in hits.items()}
        metrics = {name: share.value if exact else share for name, share in shares.items()}
        return Evaluation.of(len(lists), source, metrics)

    def accuracies(self, model: Model, lists: Inputs) -> dict[str, float]:
        return {name: float(hits.mean()) for name, hits in self._hits(model, lists).items()}

    def survey(self, n: int) -> tuple[Inputs, str]:
        """Every list if they are few, or else a fixed sample of `n`; and which, in words."""
        domain = Domain(self.slots)
        if domain.size <= _WHOLE_DOMAIN:
            return domain.everything(), f"all {domain.size:,} inputs"
        scope = f"a sample of {n:,} lists, half uniform and half ties and near misses"
        return self.lists.mixed(n, np.random.default_rng(2)), scope

    def predict(self, model: Model, words: Sequence[str]) -> Prediction:
        numbers = self.lists.parse(" ".join(words))
        return Prediction(output=self.answers(model, np.array([numbers]))[0], expected=max(numbers))

    @torch.no_grad()
    def _score(self, model: Model, lists: Inputs) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        """Whether each output (digits, then EOS) is right, and its margin.

        Each output sees the right ones before it. The whole answer is right under that forcing
        exactly when it is right without.
        """
        outputs, size = self.digits + 1, _TOKENS_AT_ONCE // self.context
        right = np.empty((len(lists), outputs), bool)
        margins = np.empty((len(lists), outputs), np.float32)
        for start in range(0, len(lists), size):
            rows = slice(start, start + size)
            tokens = self.sequences(lists[rows])
            logits = final_logits(model, tokens[:, :-1], outputs)
            right[rows], margins[rows] = token_margins(logits, tokens[:, -outputs:])
        return right, margins

    def _hits(self, model: Model, lists: Inputs) -> dict[str, NDArray[np.bool_]]:
        right, _ = self._score(model, lists)
        whole = {"accuracy": np.asarray(right[:, : self.digits].all(1))}
        if self.digits == 1:
            return whole
        return whole | {"tens_accuracy": right[:, 0], "ones_accuracy": right[:, 1]}

    # Verification

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        right, margins = self._score(model, inputs)
        correct = np.asarray(right[:, :-1].all(1))
        return Outcome(correct, margins[:, :-1].min(1), {"missing EOS": correct & ~right[:, -1]})

    @torch.no_grad()
    def describe(self, model: Model, inputs: Inputs) -> list[Counterexample]:
        margins = self.check(model, inputs).margin.tolist()
        cases = zip(inputs.tolist(), self.answers(model, inputs), margins, strict=True)
        return [Counterexample(input=x, expected=max(x), got=y, margin=m) for x, y, m in cases]

    def sample_inputs(self, n: int, rng: np.random.Generator) -> Inputs:
        return self.lists.tricky(n, rng)

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        return self.lists.mutate(inputs, rng)

    def locate(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        largest = second = np.zeros(len(inputs), inputs.dtype)
        for numbers in inputs.T:
            second = np.maximum(second, np.minimum(largest, numbers))
            largest = np.maximum(largest, numbers)
        return largest, second

    def answered(self, inputs: Inputs) -> Tensor:
        return self.sequences(inputs)[:, :-1]

    def prefix_tokens(self, slots: int) -> int:
        return 1 + slots * (self.digits + 1)

    def prefix_kinds(self, prefixes: Inputs) -> tuple[Inputs, Inputs]:
        return self.locate(prefixes)
