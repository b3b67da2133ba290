"""A task on tokens, as the trainer, the verifiers and the tools see it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.domain import MAX_PREFIXES, Domain, NumberedDomain
from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.results import Evaluation, Prediction, Share
from pellucid.core.task import Batch, Inputs, Model, Outcome, Task, check_sample_options
from pellucid.core.verdict import Counterexample
from pellucid.tasks import answering, loss, margin_map
from pellucid.tasks.answering import Scores
from pellucid.tasks.beginnings import held_out_ends
from pellucid.tasks.definition import Definition
from pellucid.tasks.input_files import read_inputs
from pellucid.tasks.layout import Layout
from pellucid.tasks.mutation import mutate
from pellucid.tasks.pairs import How, Pairs, pair_up
from pellucid.tasks.reading import Reader
from pellucid.tasks.resizing import lacking_lengths, resized_layout
from pellucid.tasks.scoring import Margins, lowest, require_room, write
from pellucid.tasks.slots import lengths_of
from pellucid.tasks.splits import Split, Splits, Survey, TooRare

_EXAMPLES, _MONITORED = 10_000, 512
_TOKENS_IN_MEMORY = 2**21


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
        self.name = name
        self.layout = layout
        self._definition = definition
        self.train_share = train_share
        self.smoothing = smoothing
        self.vocabulary, self.output_vocabulary = layout.vocabulary, layout.output_vocabulary
        self.context = layout.context
        self.slots = layout.choices
        self.covers: Sequence[str] = layout.covers
        self.ending: Sequence[str] = layout.ending
        """The words without which an answer is wrong."""
        self._searched: Split = "any"

    @property
    def has_rule(self) -> bool:
        return self._definition is not None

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

    def hold_nothing_out(self) -> None:
        super().hold_nothing_out()
        self.train_share, self._searched = 1, "any"
        self._definition = self._definition and replace(self._definition, hold_out=None)
        for cached in ("splits", "_monitored"):
            vars(self).pop(cached, None)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.layout)

    # Other lengths

    def resized(self, lengths: Mapping[str, range]) -> "TokenTask":
        """The task with other `lengths` for the lists named, and no input held out."""
        layout = resized_layout(self.layout, lengths)
        definition = self._definition and self._definition.resized(layout)
        return TokenTask(self.name, layout, definition)

    def holding(self, values: Sequence[Any]) -> tuple["TokenTask", Inputs]:
        """These inputs as codes, and a task that has their lengths: this one, if it does."""
        lacking = lacking_lengths(self.layout, values)
        task = self.resized(lacking) if lacking else self
        return task, task.layout.from_values(values)

    def at_length(self, length: int, n: int, seed: int = 0) -> tuple["TokenTask", Survey]:
        """At most `n` inputs whose lists have this length, and the task that holds them."""
        layout = self.layout
        lists = layout.varying or [name for name, slot in layout.inputs.items() if slot.length]
        if not lists or length < 0:
            raise InputError("--length is that of a task's lists, from 0; this is no such length")
        if length in layout.lengths:
            return self, self.splits.survey(n, "test", seed, length)
        if not layout.varying and all(layout.inputs[name].length == length for name in lists):
            return self, self.test_inputs(n, seed)
        task = self.resized(dict.fromkeys(lists, range(length, max(length, 1) + 1)))
        inputs, source, whole = task.splits.survey(n, "any", seed, length)
        return task, Survey(inputs, f"{source}, which the task does not have", whole)

    # Tokens

    def encode(self, values: Iterable[Any]) -> Tensor:
        """The prompts, `(batch, position)`. Any that are shorter than others end in -1.

        Args:
            values: Inputs in the task's own values: for each, its only slot's or a tuple.
        """
        task, inputs = self.holding(list(values))
        return torch.from_numpy(task.layout.prompts(inputs))

    def outputs(self, inputs: Inputs) -> Inputs:
        """All that the model should write: `(input, output)`."""
        return self.layout.joined(
            self.definition.preambles(inputs), self.definition.targets(inputs)
        )

    def solved(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """All that the model reads if it is right, and the outputs due at the last positions.

        Where lengths vary, tokens end in -1, and so is a target wherever none is due.
        """
        tokens, targets = self.lined_up(inputs, self.outputs(inputs))
        return torch.from_numpy(tokens).contiguous(), torch.from_numpy(targets).contiguous()

    def lined_up(self, inputs: Inputs, targets: Inputs) -> tuple[Inputs, Inputs]:
        """The same as arrays, from what `outputs` gave, and so with no call of the rule."""
        layout, prompts = self.layout, self.layout.prompts(inputs)
        if not layout.varies:
            return layout.continued(prompts, targets[:, :-1]), targets
        counts, columns = lengths_of(targets)[:, None], np.arange(targets.shape[1])
        tokens = layout.continued(prompts, np.where(columns < counts - 1, targets, PAD))
        positions = lengths_of(tokens)[:, None] - counts + columns  # Where each output is read.
        rows, outputs = np.nonzero(targets != PAD)
        due = np.full_like(tokens, PAD)
        due[rows, positions[rows, outputs]] = targets[rows, outputs]
        first = positions[rows, outputs].min(initial=tokens.shape[1] - 1)
        return tokens, due[:, first:]

    def generate(self, model: Model, inputs: Inputs, count: int) -> Tensor:
        """Each prompt with the first `count` of the model's own outputs."""
        prompts = self.layout.prompts(inputs)
        outputs = write(model, self.layout, prompts, count)[0]
        return torch.from_numpy(self.layout.continued(prompts, outputs))

    def answers(self, model: Model, inputs: Inputs) -> list[Any]:
        """The model's own answers: values, or words where its tokens spell none."""
        counts = None
        if self.layout.answer.varies and not self.ending:
            counts = lengths_of(self.definition.targets(inputs)) - len(self.layout.ending)
        prompts = self.layout.prompts(inputs)
        return answering.own_answers(model, self.layout, prompts, counts, self.ending)

    def expected(self, inputs: Inputs) -> list[Any]:
        return self.layout.answer.values_at(self.definition.answers(inputs))

    def pairs(
        self, n: int, seed: int = 0, *, vary: str | Sequence[str] | None = None, how: How = "both"
    ) -> Pairs:
        """Clean and corrupted prompts for patching, all from the training inputs.

        Args:
            n: The most pairs to make.
            seed: Fixes the draws.
            vary: What may differ, if not everything: a slot's name, a part of a list such as
                `"table[0]"` or `"table[::2]"`, or several of these.
            how: Whether to `"change"` a value, to `"exchange"` two, or `"both"`.
        """
        if n < 1:
            raise InputError(f"{n} pairs are too few; ask for at least one")
        rng = np.random.default_rng(seed)
        return pair_up(self.splits, self.splits.draw(n, rng, "training"), rng, vary, how)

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
        tokens, targets = self.solved(inputs)
        if self.layout.varies:
            tokens, targets = loss.filled(self.layout, tokens, targets)
            targets[held_out_ends(self.definition, inputs)] = PAD
        return {"tokens": tokens, "targets": targets}

    def loss(self, model: Model, batch: Batch) -> Tensor:
        return loss.cross_entropy(model, self.layout, batch, self.smoothing)

    def monitor(self, model: Model) -> dict[str, float]:
        return {
            f"{split}_accuracy": float(self.check(model, inputs).correct.mean())
            for split, inputs in self._monitored.items()
        }

    @cached_property
    def _monitored(self) -> dict[str, Inputs]:
        splits: list[Split] = ["training", "validation"]
        filled = (split for split in splits if self.splits.count(split) != 0)
        return {split: self.splits.survey(_MONITORED, split).inputs for split in filled}

    # Scoring

    def evaluate(
        self,
        model: Model,
        data: Path | None = None,
        *,
        examples: int | None = None,
        seed: int = 0,
        length: int | None = None,
    ) -> Evaluation:
        """Score at most `examples` test inputs, or as many whose lists have some `length`."""
        check_sample_options(data, examples, seed)
        if data and length is not None:
            raise InputError("--data is scored whole; leave out --length")
        if data:
            task, survey = self._read(data)
        elif length is not None:
            task, survey = self.at_length(length, examples or _EXAMPLES, seed)
        else:
            task, survey = self, self.test_inputs(examples, seed)
        metrics, source = task._shares(model, survey), survey.source
        if not data and length is None and self.definition.hold_out:
            try:
                kept_out = self.splits.survey(examples or _EXAMPLES, "hold_out", seed)
                metrics["hold_out_accuracy"] = self._shares(model, kept_out)["accuracy"]
                source += f", and apart {len(kept_out.inputs):,} that hold_out picks"
            except TooRare:
                source += "; hold_out picks too few inputs for any to be drawn"
        if self.repaired:
            source += "; repair may have trained on any of them"
        return Evaluation.of(len(survey.inputs), source, metrics)

    def _shares(self, model: Model, survey: Survey) -> dict[str, float | Share]:
        shares: dict[str, float | Share] = {}
        for name, hits in self.hits(model, survey.inputs).items():
            share = Share(int(hits.sum()), len(hits))
            # The tokens of one answer are not independent draws, so they get no interval.
            shares[name] = share.value if survey.whole or name == "token_accuracy" else share
        return shares

    def hits(self, model: Model, inputs: Inputs) -> dict[str, NDArray[np.bool_]]:
        """For each metric of `evaluate`, which of the things that it counts are right."""
        scores = [some for some, _ in self._scores(model, inputs)]
        hits = {"accuracy": np.concatenate([some.margin > 0 for some in scores])}
        if self.layout.working:
            hits["working_accuracy"] = np.concatenate([some.working for some in scores])
        tokens = np.concatenate([some.outputs[~np.isnan(some.outputs)] > 0 for some in scores])
        if self.layout.span(self.layout.output_words) > 1 and len(tokens):
            hits["token_accuracy"] = tokens
        return hits

    def accuracies(self, model: Model, inputs: Inputs) -> dict[str, float]:
        return {name: float(hits.mean()) for name, hits in self.hits(model, inputs).items()}

    def test_inputs(self, n: int | None = None, seed: int = 0) -> Survey:
        """What `evaluate` scores: at most `n` inputs."""
        return self.splits.survey(n or _EXAMPLES, "test", seed)

    def survey(self, n: int, split: Split, seed: int = 0) -> Survey:
        """What an analysis works on. Positions mean the same in all, so they have one length."""
        return self.splits.survey(n, split, seed, self.splits.longest)

    def _read(self, data: Path) -> tuple["TokenTask", Survey]:
        found = read_inputs(self.reader, data)
        task, inputs = self.holding(list(found.values()))
        task.require_allowed(inputs, list(found))
        source = data.name
        if self.train_share < 1 or self.definition.hold_out:
            fitting = self.layout.from_values(filter(self.reader.fits, found.values()))
            source += f", of which {self.splits.trained_among(fitting)}"
        return task, Survey(inputs, source, False)

    def require_allowed(self, inputs: Inputs, origins: Sequence[str] = ()) -> None:
        if not (allowed := self.allows(inputs)).all():
            row = int(allowed.argmin())
            raise InputError(
                f"{origins[row] + ': ' if origins else ''}the constraint rules out "
                f"{self.layout.show(inputs[row])}; give an input that meets it"
            )

    def predict(self, model: Model, words: Sequence[str]) -> Prediction:
        task, inputs = self.holding([self.reader.value(*words)])
        prompts, expected = task.layout.prompts(inputs), None
        if self._definition:
            task.require_allowed(inputs)
            expected = task.expected(inputs)[0]
            require_room(model, task.layout, inputs, prompts, lengths_of(task.outputs(inputs)))
        output = task.answers(model, inputs)[0]
        if isinstance(output, str) and task is not self:  # It may have stopped for want of room.
            require_room(model, task.layout, inputs, prompts, len(output.split()) + 1)
        return answering.prediction(model, task.layout, prompts, output, expected)

    def _scores(self, model: Model, inputs: Inputs) -> Iterator[tuple[Scores, int]]:
        """A bounded number of inputs at a time, with the digest of their right outputs."""
        layout, size = self.layout, _TOKENS_IN_MEMORY // self.context
        for start in range(0, max(len(inputs), 1), size):
            some = inputs[start : start + size]
            prompts = layout.prompts(some)
            preambles, targets = self.definition.preambles(some), self.definition.targets(some)
            outputs = layout.joined(preambles, targets)
            require_room(model, layout, some, prompts, lengths_of(outputs))
            scores = answering.score(model, layout, prompts, preambles, targets)
            yield scores, self.digest(some, outputs)

    def digest(self, inputs: Inputs, outputs: Inputs) -> int:
        """A rule that is part of Pellucid needs none."""
        return 0

    # Verification

    @cached_property
    def domain(self) -> Domain:
        domain = Domain(self.slots)
        if self.layout.varying or domain.prefix_count > MAX_PREFIXES:
            return NumberedDomain.of(self.layout.size, self.layout.numbered)
        return domain

    def check(self, model: Model, inputs: Inputs) -> Outcome:
        scores, digests = zip(*self._scores(model, inputs), strict=True)
        margin = np.concatenate([some.margin for some in scores])
        return Outcome(margin > 0, margin, answers_digest=sum(digests))

    def judge(self, margins: Margins) -> Outcome:
        """What `check` makes of each output's margin, where any working is right."""
        margin = lowest(margins)
        return Outcome(margin > 0, margin)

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
        return mutate(self.splits, inputs, rng, self._searched)

    @property
    def map_axes(self) -> dict[str, int]:
        return margin_map.axes(self.layout)

    def locate(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        return margin_map.locate(self.layout, inputs)
