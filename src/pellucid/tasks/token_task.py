"""A user's task as the trainer, the verifiers and the tools see it."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.results import Evaluation, Prediction, Share
from pellucid.core.task import Batch, Inputs, Model, Outcome, Task, check_sample_options
from pellucid.core.verdict import Counterexample
from pellucid.models.stack import final_logits
from pellucid.tasks.definition import Definition
from pellucid.tasks.hashing import digest
from pellucid.tasks.identity import Identity
from pellucid.tasks.margins import token_margins
from pellucid.tasks.pairs import Pairs, pair_up
from pellucid.tasks.reading import Reader
from pellucid.tasks.splits import Part, Pool

_EXAMPLES, _MONITORED = 10_000, 512
_TOKENS_AT_ONCE = 8192  # Small enough for the activations to stay in the processor's cache.
_BANDS = 50


class TokenSettings(TaskSettings):
    train_share: float = Field(0.9, gt=0, le=1)
    """The share of the inputs to train on. Half of the rest is for the curves, half for tests."""
    smoothing: float = Field(0.0, ge=0, lt=1)
    """Label smoothing."""
    identity: Identity | None = Field(None, repr=False)

    def build(self) -> "TokenTask":
        return TokenTask(self)


class TokenTask(Task):
    """Without its definition, it can still encode inputs and read the model's answers."""

    def __init__(self, settings: TokenSettings, definition: Definition | None = None) -> None:
        if settings.identity is None:
            raise InputError("a task of your own is a file; give its path, such as my_task.py")
        self.settings, self.identity, self._definition = settings, settings.identity, definition
        self.layout = layout = settings.identity.layout
        self.vocabulary, self.output_vocabulary = layout.vocabulary, layout.output_vocabulary
        self.context, self.slots = layout.context, layout.choices
        span = layout.answer.span
        self.covers = ["answer" if span == 1 else f"all {span} tokens of the answer"]
        self.stamp = definition.source if definition else self.identity.source
        self._searched: Part = "any"

    @property
    def definition(self) -> Definition:
        if self._definition is None:
            raise InputError(
                f"this needs the rule of {self.identity.name}, and a run never executes code by "
                f"itself; add --study {self.identity.name}.py, or in Python study=TASK"
            )
        return self._definition

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.definition, self.settings.train_share)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.layout)

    # Tokens

    def encode(self, values: Iterable[Any]) -> Tensor:
        """The prompts, `(batch, position)`, for inputs in the task's own values."""
        return torch.from_numpy(self.layout.prompts(self.layout.from_values(values)))

    def solved(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """All that the model reads if it is right, and the outputs due at the last positions."""
        targets = self.layout.targets(self.definition.answers(inputs))
        tokens = self.layout.continued(self.layout.prompts(inputs), targets)
        return torch.from_numpy(tokens), torch.from_numpy(targets)

    @torch.no_grad()
    def answers(self, model: Model, inputs: Inputs) -> list[Any]:
        """The model's own answers, chosen greedily."""
        layout, prompts = self.layout, self.layout.prompts(inputs)
        outputs = np.empty((len(inputs), 0), np.int64)
        at_once = layout.answer.span if layout.per_position else 1
        while outputs.shape[1] < layout.answer.span:
            tokens = torch.from_numpy(layout.continued(prompts, outputs))
            outputs = np.hstack([outputs, final_logits(model, tokens, at_once).argmax(-1)])
        return [layout.answer.read([self.output_vocabulary[i] for i in row]) for row in outputs]

    def expected(self, inputs: Inputs) -> list[Any]:
        return self.layout.answer.values_at(self.definition.answers(inputs))

    def pairs(self, n: int, seed: int = 0) -> Pairs:
        """Up to `n` clean and corrupted prompts for patching, all from the training inputs."""
        rng = np.random.default_rng(seed)
        return pair_up(self.pool, self.pool.draw(n, rng, "training"), rng)

    # Training

    def prepare(self, data: Path | None) -> None:
        super().prepare(data)
        # From here on the search feeds training, so it must not so much as visit other inputs.
        self._searched = "training"
        self.pool.draw(_MONITORED, np.random.default_rng(0), "training")

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        return self.batch(self.pool.draw(n, rng, "training"))

    def batch(self, inputs: Inputs) -> Batch:
        """Every batch is made here, so this one check keeps held-out inputs from training."""
        if not (inside := self.pool.within("training", inputs)).all():
            held_out = self.layout.show(inputs[inside.argmin()])
            raise InputError(f"{held_out} is held out; draw training batches with task.sample")
        return dict(zip(("tokens", "targets"), self.solved(inputs), strict=True))

    def loss(self, model: Model, batch: Batch) -> Tensor:
        targets, smoothing = batch["targets"], self.settings.smoothing
        logits = final_logits(model, batch["tokens"], targets.shape[1]).flatten(0, 1)
        return F.cross_entropy(logits, targets.flatten(), label_smoothing=smoothing)

    def monitor(self, model: Model) -> dict[str, float]:
        return {
            f"{part}_accuracy": float(self.check(model, inputs).correct.mean())
            for part, inputs in self._monitored.items()
        }

    @cached_property
    def _monitored(self) -> dict[str, Inputs]:
        parts: list[Part] = ["training", "validation"]
        return {p: self.pool.survey(_MONITORED, p)[0] for p in parts if self.pool.count(p) != 0}

    # Scoring

    def evaluate(
        self, model: Model, data: Path | None = None, *, examples: int | None = None, seed: int = 0
    ) -> Evaluation:
        """`examples` is the most test inputs to score."""
        check_sample_options(data, examples, seed)
        if data:
            inputs, source, whole = *self._read(data), False
        else:
            inputs, source, whole = self.test_inputs(examples or _EXAMPLES, seed)
        right = self._score(model, inputs)[0]
        accuracy = Share(int(right.all(1).sum()), len(inputs))
        metrics: dict[str, float | Share] = {"accuracy": accuracy.value if whole else accuracy}
        if right.shape[1] > 1:
            metrics["token_accuracy"] = float(right.mean())
        return Evaluation.of(len(inputs), source, metrics)

    def test_inputs(self, n: int, seed: int = 0) -> tuple[Inputs, str, bool]:
        """At most `n` inputs to score on, what they are in words, and whether they are all."""
        held_out = self.pool.count("test") != 0
        inputs, whole = self.pool.survey(n, "test" if held_out else "any", seed)
        what = "test inputs, never trained on" if held_out else "inputs, as none are held out"
        by_sampler = self.definition.sample and not self.pool.is_listed
        sample = "the sampler's draws" if by_sampler else "a uniform sample"
        return inputs, f"{'all' if whole else sample} of the {what}", whole

    def _read(self, data: Path) -> tuple[Inputs, str]:
        found = self.reader.read(data)
        inputs = np.stack(list(found.values()))
        self.require_allowed(inputs, list(found))
        if self.settings.train_share == 1:
            return inputs, data.name
        seen = self.pool.within("training", inputs).sum()
        return inputs, f"{data.name}, of which {seen:,} are training inputs"

    def require_allowed(self, inputs: Inputs, origins: Sequence[str] = ()) -> None:
        if not (allowed := self.allows(inputs)).all():
            row = int(allowed.argmin())
            raise InputError(
                f"{origins[row] + ': ' if origins else ''}the constraint rules out "
                f"{self.layout.show(inputs[row])}; give an input that meets it"
            )

    def predict(self, model: Model, words: Sequence[str]) -> Prediction:
        inputs, expected = self.reader.parse(" ".join(words))[None], None
        if self._definition:
            self.require_allowed(inputs)
            expected = self.expected(inputs)[0]
        return Prediction(output=self.answers(model, inputs)[0], expected=expected)

    @torch.no_grad()
    def _score(self, model: Model, inputs: Inputs) -> tuple[NDArray[np.bool_], NDArray[Any], int]:
        """Whether each token of each answer is right, each answer's margin, and their digest.

        Each token sees the right ones before it. The whole answer is right under that forcing
        exactly when it is right without.
        """
        span = self.layout.answer.span
        right, margins = np.empty((len(inputs), span), bool), np.empty(len(inputs), np.float32)
        size = max(1, _TOKENS_AT_ONCE // max(self.context, span * len(self.output_vocabulary) >> 8))
        total = 0
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            tokens, targets = self.solved(inputs[rows])
            right[rows], each = token_margins(final_logits(model, tokens, span), targets)
            margins[rows] = each.min(1)
            total += digest(inputs[rows], targets.numpy())
        return right, margins, total

    # Verification

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        right, margins, total = self._score(model, inputs)
        return Outcome(np.asarray(right.all(1)), margins, answers_digest=total)

    def answers_digest(self, inputs: Inputs) -> int:
        return digest(inputs, self.layout.targets(self.definition.answers(inputs)))

    def inputs_of(self, cases: Sequence[Counterexample]) -> Inputs:
        inputs = self.layout.from_values(case.input for case in cases)
        return inputs[self.allows(inputs)]

    def describe(self, model: Model, inputs: Inputs) -> list[Counterexample]:
        columns = (
            self.layout.values(inputs),
            self.expected(inputs),
            self.answers(model, inputs),
            self.check(model, inputs).margin.tolist(),
        )
        return [
            Counterexample(input=values, expected=expected, got=got, margin=margin)
            for values, expected, got, margin in zip(*columns, strict=True)
        ]

    def allows(self, inputs: Inputs) -> NDArray[np.bool_]:
        return self.definition.allows(inputs)

    def sample_inputs(self, n: int, rng: np.random.Generator) -> Inputs:
        return self.pool.draw(n, rng, self._searched)

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        return self.pool.mutate(inputs, rng, self._searched)

    @property
    def map_axes(self) -> dict[str, int]:
        """An input's first value and its last, in bands."""
        axes = {}
        for name, slot in (self.layout.columns[0], self.layout.columns[-1]):
            count = len(slot.values)
            axis = name if slot.values == range(count) else f"the place of {name}"
            axis += f" // {_band(count)}" * (_band(count) > 1)
            axes[axis] = math.ceil(count / _band(count))
        return axes if len(axes) == 2 else {"": 1, **axes}

    def locate(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        places, columns = self.layout.places(inputs), self.layout.columns
        first, last = (places[:, i] // _band(len(columns[i][1].values)) for i in (0, -1))
        return first * (len(columns) > 1), last


def _band(count: int) -> int:
    return -(-count // _BANDS)
