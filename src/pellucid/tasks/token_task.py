"""A task on tokens, as the trainer, the verifiers and the tools see it."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation, Prediction, Share
from pellucid.core.task import Batch, Inputs, Model, Outcome, Task, check_sample_options
from pellucid.core.verdict import Counterexample
from pellucid.models.stack import final_logits
from pellucid.tasks.definition import Definition
from pellucid.tasks.layout import TIE, Layout
from pellucid.tasks.margins import token_margins
from pellucid.tasks.pairs import Pairs, pair_up
from pellucid.tasks.reading import Reader
from pellucid.tasks.splits import Split, Splits

_EXAMPLES, _MONITORED = 10_000, 512
_TOKENS_AT_ONCE = 8192  # Small enough for the activations to stay in the processor's cache.
_BANDS = 50


class Survey(NamedTuple):
    inputs: Inputs
    source: str
    """What they are, in words."""
    whole: bool
    """Whether they are all that there are, and not a sample."""


class TokenTask(Task):
    """Without its definition, it can still encode inputs and read the model's answers."""

    def __init__(
        self,
        name: str,
        layout: Layout,
        definition: Definition | None,
        train_share: float = 1,
        smoothing: float = 0,
    ) -> None:
        self.name, self.layout, self._definition = name, layout, definition
        self.train_share, self.smoothing = train_share, smoothing
        self.vocabulary, self.output_vocabulary = layout.vocabulary, layout.output_vocabulary
        self.context, self.slots = layout.context, layout.choices
        self.covers: Sequence[str] = layout.covers
        self._searched: Split = "any"

    @property
    def definition(self) -> Definition:
        if self._definition is None:
            raise InputError(
                f"this needs the rule of {self.name}, and a run never executes code by "
                f"itself; add --study {self.name}.py, or in Python study=TASK"
            )
        return self._definition

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.definition, self.train_share)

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
        tokens = self.layout.continued(self.layout.prompts(inputs), targets[:, :-1])
        return torch.from_numpy(tokens), torch.from_numpy(targets)

    @torch.no_grad()
    def generate(self, model: Model, inputs: Inputs, count: int | None = None) -> Tensor:
        """Each prompt with the model's own outputs, or its first `count`, chosen greedily."""
        prompts, outputs = self.layout.prompts(inputs), self._written(model, inputs, count)[0]
        return torch.from_numpy(self.layout.continued(prompts, outputs))

    def answers(self, model: Model, inputs: Inputs) -> list[Any]:
        """The model's own answers: values, or words where its tokens spell none."""
        outputs, ties = self._written(model, inputs, None)
        labels = np.where(ties, TIE, np.array(self.output_vocabulary, object)[outputs])
        return [self.layout.read(row.tolist()) for row in labels]

    @torch.no_grad()
    def _written(self, model: Model, inputs: Inputs, count: int | None) -> tuple[Inputs, Inputs]:
        """The outputs that the model chooses, and whether each was tied with another."""
        layout, prompts = self.layout, self.layout.prompts(inputs)
        outputs = ties = np.empty((len(inputs), 0), np.int64)
        at_once = layout.answer.span if layout.per_position else 1
        while outputs.shape[1] < (layout.output_count if count is None else count):
            tokens = torch.from_numpy(layout.continued(prompts, outputs))
            logits = final_logits(model, tokens, at_once)
            chosen = logits.argmax(-1)
            outputs = np.hstack([outputs, chosen])
            ties = np.hstack([ties, token_margins(logits, chosen)[1] == 0])
        return outputs, ties

    def expected(self, inputs: Inputs) -> list[Any]:
        return self.layout.answer.values_at(self.definition.answers(inputs))

    def pairs(self, n: int, seed: int = 0) -> Pairs:
        """Up to `n` clean and corrupted prompts for patching, all from the training inputs."""
        rng = np.random.default_rng(seed)
        return pair_up(self.splits, self.splits.draw(n, rng, "training"), rng)

    # Training

    def prepare(self, data: Path | None) -> None:
        super().prepare(data)
        # From here on the search feeds training, so it must not so much as visit other inputs.
        self._searched = "training"
        self.splits.draw(_MONITORED, np.random.default_rng(0), "training")

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        return self.batch(self.splits.draw(n, rng, "training"))

    def batch(self, inputs: Inputs) -> Batch:
        """Every batch is made here, so this one check keeps held-out inputs from training."""
        if not (inside := self.splits.within("training", inputs)).all():
            held_out = self.layout.show(inputs[inside.argmin()])
            raise InputError(f"{held_out} is held out; draw training batches with task.sample")
        return dict(zip(("tokens", "targets"), self.solved(inputs), strict=True))

    def loss(self, model: Model, batch: Batch) -> Tensor:
        targets = batch["targets"]
        logits = final_logits(model, batch["tokens"], targets.shape[1]).flatten(0, 1)
        return F.cross_entropy(logits, targets.flatten(), label_smoothing=self.smoothing)

    def monitor(self, model: Model) -> dict[str, float]:
        return {
            f"{part}_accuracy": float(self.check(model, inputs).correct.mean())
            for part, inputs in self._monitored.items()
        }

    @cached_property
    def _monitored(self) -> dict[str, Inputs]:
        parts: list[Split] = ["training", "validation"]
        return {p: self.splits.survey(_MONITORED, p)[0] for p in parts if self.splits.count(p) != 0}

    # Scoring

    def evaluate(
        self, model: Model, data: Path | None = None, *, examples: int | None = None, seed: int = 0
    ) -> Evaluation:
        """`examples` is the most test inputs to score."""
        check_sample_options(data, examples, seed)
        if data:
            survey = Survey(*self._read(data), whole=False)
        else:
            survey = self.test_inputs(examples, seed)
        metrics: dict[str, float | Share] = {}
        for name, hits in self.hits(model, survey.inputs).items():
            share = Share(int(hits.sum()), hits.size)
            # The tokens of one answer are not independent draws, so they get no interval.
            metrics[name] = share.value if survey.whole or hits.ndim > 1 else share
        return Evaluation.of(len(survey.inputs), survey.source, metrics)

    def hits(self, model: Model, inputs: Inputs) -> dict[str, NDArray[np.bool_]]:
        """For each metric of `evaluate`, which of the things that it counts are right."""
        right = self._score(model, inputs)[0] > 0
        whole = {"accuracy": np.asarray(right.all(1))}
        return whole | {"token_accuracy": right} if right.shape[1] > 1 else whole

    def accuracies(self, model: Model, inputs: Inputs) -> dict[str, float]:
        return {name: float(hits.mean()) for name, hits in self.hits(model, inputs).items()}

    def test_inputs(self, n: int | None = None, seed: int = 0) -> Survey:
        """What `evaluate` scores: at most `n` inputs."""
        return self.survey(n or _EXAMPLES, "test", seed)

    def survey(self, n: int, split: Split, seed: int = 0) -> Survey:
        """At most `n` inputs of a split, or of the whole domain if none are held out."""
        what = {"test": "test inputs, never trained on"}.get(split, f"{split} inputs")
        if self.train_share == 1 or self.splits.count(split) == 0:
            split, what = "any", "inputs, as none are held out"
        inputs, whole = self.splits.survey(n, split, seed)
        by_sampler = self.definition.sample and not self.splits.is_listed
        sample = "the sampler's draws" if by_sampler else "a uniform sample"
        return Survey(inputs, f"{'all' if whole else sample} of the {what}", whole)

    def _read(self, data: Path) -> tuple[Inputs, str]:
        found = self.reader.read(data)
        inputs = np.stack(list(found.values()))
        self.require_allowed(inputs, list(found))
        if self.train_share == 1:
            return inputs, data.name
        seen = self.splits.within("training", inputs).sum()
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
    def _score(self, model: Model, inputs: Inputs) -> tuple[NDArray[np.float32], int]:
        """The margin of each output for each input, and the digest of the right outputs.

        Each output sees the right ones before it. The whole answer is right under that forcing
        exactly when it is right without.
        """
        count, total = self.layout.output_count, 0
        margins = np.empty((len(inputs), count), np.float32)
        cost = max(self.context, count * len(self.output_vocabulary) // 256)
        size = max(1, _TOKENS_AT_ONCE // cost)
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            tokens, targets = self.solved(inputs[rows])
            margins[rows] = token_margins(final_logits(model, tokens, count), targets)[1]
            total += self._digest(inputs[rows], targets.numpy())
        return margins, total

    def _digest(self, inputs: Inputs, targets: Inputs) -> int:
        """A rule that is part of Pellucid needs none."""
        return 0

    # Verification

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        margins, total = self._score(model, inputs)
        lowest = margins.min(1)
        return Outcome(lowest > 0, lowest, answers_digest=total)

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
        return self.splits.draw(n, rng, self._searched)

    def mutate(self, inputs: Inputs, rng: np.random.Generator) -> Inputs:
        return self.splits.mutate(inputs, rng, self._searched)

    @property
    def map_axes(self) -> dict[str, int]:
        """An input's first value and its last, in bands."""
        axes = {}
        for name, slot in (self.layout.columns[0], self.layout.columns[-1]):
            count = len(slot.values)
            axis = name if slot.values == range(count) else f"the place of {name}"
            if _band(count) > 1:
                axis += f" // {_band(count)}"
            axes[axis] = math.ceil(count / _band(count))
        return axes if len(axes) == 2 else {"": 1, **axes}

    def locate(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        places, columns = self.layout.places(inputs), self.layout.columns
        first, last = (places[:, i] // _band(len(columns[i][1].values)) for i in (0, -1))
        return (first if len(columns) > 1 else np.zeros_like(first)), last


def _band(count: int) -> int:
    return -(-count // _BANDS)
