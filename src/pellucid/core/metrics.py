"""Metrics: what a sweep or an attribution measures, as one number for each prompt."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import Chunk, repeat, texts_in


class Metric:
    """`score(logits, *data)` gives one number for each row of the logits.

    Tools run prompts in pieces and in copies, so whatever has a row for each prompt, such as the
    answers, goes in `data`, which is cut to match. With `last`, the score sees only that many
    final positions, and a sweep computes no others. Data may name outputs by their labels, such
    as `" Mary"`, if the tool is given a run.
    """

    def __init__(
        self,
        score: Callable[..., Tensor],
        *data: Any,
        last: int | None = None,
        name: str = "metric",
    ) -> None:
        if last is not None and last < 1:
            raise InputError("a metric's position counts back from the end; use -1, -2, ...")
        self.score, self.last, self.name = score, last, name
        self._data = [_labels_or_tensor(values, name) for values in data]
        self._checked = score in (_pick, _difference, _log_probability)

    @classmethod
    def of(cls, metric: "MetricLike", outputs: Sequence[str] = ()) -> "Metric":
        """A metric for the model whose outputs have these labels."""
        if not callable(metric):
            raise InputError("a metric is a function of the logits, such as interp.logit(token)")
        if not isinstance(metric, Metric):
            return cls(metric)
        if not outputs or all(isinstance(values, Tensor) for values in metric._data):
            return metric
        numbered = copy.copy(metric)
        numbered._data = [_numbered(values, outputs) for values in metric._data]
        return numbered

    @property
    def data(self) -> list[Tensor]:
        tensors = [values for values in self._data if isinstance(values, Tensor)]
        if len(tensors) < len(self._data):
            raise InputError(
                f"only a run knows the tokens that the {self.name} names; give the tool a run, or "
                "give the metric numbers, from task.output_vocabulary.index(label)"
            )
        return tensors

    def narrowed(self, outputs: int) -> "tuple[Tensor | None, Metric]":
        """Which of so many outputs it reads, if it is known to read no others, and the metric for
        the logits of just those."""
        if self.score not in (_pick, _difference):
            return None, self
        read = torch.cat([tokens.flatten().long().cpu() for tokens in self.data]).unique()
        if not len(read) or read[0] < 0 or read[-1] >= outputs:  # Scoring will say what is wrong.
            return None, self
        narrow = copy.copy(self)
        narrow._data = [torch.searchsorted(read, x.long().cpu().contiguous()) for x in self.data]
        return read, narrow

    def __call__(self, logits: Tensor) -> Tensor:
        return self.on(Chunk.whole(logits), logits)

    def on(self, chunk: Chunk, logits: Tensor) -> Tensor:
        """The scores of a chunk's logits, or of several copies of them, one after another."""
        copies, what = logits.shape[0] // len(chunk), f"the {self.name}"
        data = [repeat(chunk.share_of(x, what), copies).to(logits.device) for x in self.data]
        if self.last and logits.ndim == 2:  # A classifier's, which have no axis of positions.
            logits = logits[:, None]
        if self.last and self.last > logits.shape[1]:
            raise InputError(f"the {self.name} reads position -{self.last}; give longer prompts")
        logits = logits[:, -self.last :] if self.last else logits
        if not self._checked:
            # A score that holds on to its own batch of answers shows itself on a single row.
            self._scores(logits[:1], [values[:1] for values in data])
        scores = self._scores(logits, data)
        self._checked = True
        return scores

    def _scores(self, logits: Tensor, data: list[Tensor]) -> Tensor:
        mend = "do not average, and pass the answers as data: interp.Metric(score, answers)"
        try:
            scores = self.score(logits, *data)
        except (IndexError, RuntimeError) as error:
            raise InputError(f"the {self.name} failed ({error}); {mend}") from error
        if not isinstance(scores, Tensor) or scores.shape != (len(logits),):
            raise InputError(f"a metric must give one number for each row of the logits; {mend}")
        return scores if scores.is_floating_point() else scores.float()


MetricLike = Metric | Callable[[Tensor], Tensor]


def _labels_or_tensor(values: Any, name: str) -> list[str] | Tensor:
    if labels := texts_in(values):
        return labels
    try:
        return torch.atleast_1d(torch.as_tensor(values))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the {name} takes either numbers or the labels of tokens") from None


def _numbered(values: list[str] | Tensor, outputs: Sequence[str]) -> Tensor:
    if isinstance(values, Tensor):
        return values
    numbers = {label: number for number, label in enumerate(outputs)}
    for label in values:
        if label not in numbers:
            raise InputError(
                f"{label!r} is not one token of this model; choose one that is, from "
                "task.output_vocabulary"
            )
    return torch.tensor([numbers[label] for label in values])


def logit(token: Any, position: int = -1) -> Metric:
    """The logit of a token.

    Args:
        token: Its number or label: one for all prompts, or one for each.
        position: Where to read it, counted back from the end of the prompt.
    """
    return Metric(_pick, token, last=-position, name="logit")


def logit_difference(right: Any, wrong: Any, position: int = -1) -> Metric:
    """How far one token's logit is above another's.

    Args:
        right: The token that should lead: one for all prompts, or one for each.
        wrong: Its rival, likewise.
        position: Where to read it, counted back from the end of the prompt.
    """
    return Metric(_difference, right, wrong, last=-position, name="logit difference")


def log_probability(token: Any, position: int = -1) -> Metric:
    """The logarithm of a token's probability.

    Args:
        token: Its number or label: one for all prompts, or one for each.
        position: Where to read it, counted back from the end of the prompt.
    """
    return Metric(_log_probability, token, last=-position, name="log probability")


def _difference(logits: Tensor, right: Tensor, wrong: Tensor) -> Tensor:
    return _pick(logits, right) - _pick(logits, wrong)


def _log_probability(logits: Tensor, tokens: Tensor) -> Tensor:
    return _pick(logits.log_softmax(-1), tokens)


def _pick(logits: Tensor, tokens: Tensor) -> Tensor:
    try:
        return logits[:, 0].gather(1, tokens.long().view(-1, 1))[:, 0]
    except RuntimeError:
        raise InputError(
            f"a metric takes one token for each prompt, from 0 to {logits.shape[-1] - 1}"
        ) from None
