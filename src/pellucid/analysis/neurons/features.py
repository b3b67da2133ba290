"""The things about an input that a neuron might respond to."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid.analysis.forcing import Solved
from pellucid.core.prompts import PAD
from pellucid.tasks.layout import brief
from pellucid.tasks.token_task import TokenTask
from pellucid.tasks.tracing import Traced

_MOST_POSITIONS = 32


@dataclass(frozen=True)
class Feature:
    words: str
    labels: Sequence[str]
    """Its values, in words."""
    codes: Tensor
    """Each input's value, by its place among those."""

    @classmethod
    def of(cls, words: str, values: Sequence[Hashable], names: Sequence[str] = ()) -> "Feature":
        """From any values. With `names`, they are numbers that stand for those."""
        distinct = sorted(set(values), key=lambda x: (x,) if isinstance(x, int) else (0, str(x)))
        numbers = {value: number for number, value in enumerate(distinct)}
        labels = [names[x] if names and isinstance(x, int) else str(x) for x in distinct]
        return cls(words, labels, torch.tensor([numbers[value] for value in values]))


def features(
    task: TokenTask, parts: Sequence[Solved], variables: Sequence[Traced], position: int
) -> Iterator[Feature]:
    """For the inputs of all the parts, one after another. The rule's own terms come first."""
    count = sum(map(len, parts))
    for variable in variables:
        values = [brief(variable.values.get(row, "not reached")) for row in range(count)]
        yield Feature.of(f"the variable `{variable.name}`", values)
    tokens = torch.cat([part.tokens[:, : position + 1] for part in parts])
    names = _position_names(task, parts[0])
    earlier = range(position, max(-1, position - _MOST_POSITIONS), -1)
    for place in earlier:
        yield Feature.of(names[place], tokens[:, place].tolist(), task.vocabulary)
    due = torch.cat([_next_output(part, position) for part in parts]).tolist()
    yield Feature.of("the next output", due, [*task.output_vocabulary, "none"])
    for place in earlier[1:]:
        same = (tokens[:, place] == tokens[:, position]).tolist()
        yield Feature.of(f"whether {names[position]} equals {names[place]}", same, ["no", "yes"])


def _next_output(solved: Solved, position: int) -> Tensor:
    """The one that is due at this position or, before any is, the first."""
    first = solved.tokens.shape[1] - solved.targets.shape[1]
    return solved.targets[:, max(position - first, 0)]


def _position_names(task: TokenTask, solved: Solved) -> list[str]:
    layout = task.layout
    names = [f"the token at position {place}" for place in range(task.context)]
    prompts = layout.prompts(solved.inputs)
    if prompts.shape[1] < layout.prompt_length or (prompts == PAD).any():
        return names
    start = 0
    for word in layout.prompt_words:
        span = layout.span([word])
        if word in layout.inputs:
            own = [f"token {count} of `{word}`" for count in range(1, span + 1)]
            names[start : start + span] = own if span > 1 else [f"`{word}`"]
        start += span
    return names
