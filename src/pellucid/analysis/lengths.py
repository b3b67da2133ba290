"""Accuracy against the length of a task's lists, within the trained range and past it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from pellucid.analysis import samples
from pellucid.core.errors import InputError
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.report import Curve, Prose, Row, Section
from pellucid.tasks.slots import span_of
from pellucid.tasks.token_task import TokenTask

_INPUTS, _POINTS, _REACH = 200, 10, 4
_KEPT = 0.9
_DRAWS = 2000
BASELINE = "always the commonest answer"


@dataclass(frozen=True)
class Lengths:
    accuracy: dict[int, float]
    """By length, each on up to 200 inputs that were not trained on, if there are any."""
    baseline: dict[int, float]
    """The accuracy of always giving the answer that is commonest at that length."""
    trained: list[int]
    """The task's own lengths, as far as training draws them."""
    obstacle: str
    """Why the longest lengths were not scored, if they were not."""

    @property
    def metrics(self) -> dict[str, float]:
        return {f"accuracy_at_length_{length}": x for length, x in self.accuracy.items()}


@torch.no_grad()
def measure(run: Run, longest: int | None = None) -> Lengths | None:
    """Score a model at up to twenty lengths. None if its task's lists have only one.

    Args:
        run: The model's run, opened with its task.
        longest: The last length to try. The default is the run's `task.plot_length`.
    """
    task = samples.task_of(run)
    if not (own := task.layout.lengths):
        return None
    step = task.layout.inputs[task.layout.varying[0]].lengths.step
    longest = longest or getattr(run.recipe.task, "plot_length", 0) or _REACH * own[-1]
    beyond = list(range(own[-1] + step, longest + 1, step))
    accuracy, baseline, obstacle = {}, {}, ""
    for length in [*_spread(own), *_spread(beyond)]:
        try:
            resized, (inputs, _, _) = task.at_length(length, _INPUTS)
            correct = resized.check(run.model, inputs).correct
            # Not the test inputs, of which a short length may have only one.
            typical = resized.splits.survey(_INPUTS, "any", length=length).inputs
        except InputError as error:
            if length in own:  # A constraint may leave no inputs of this length.
                continue
            obstacle = str(error).partition(";")[0]
            break
        accuracy[length] = float(correct.mean())
        answers = Counter(map(str, resized.expected(typical)))
        baseline[length] = max(answers.values()) / len(typical)
    return Lengths(accuracy, baseline, _trained(task), obstacle) if accuracy else None


def _trained(task: TokenTask) -> list[int]:
    """`hold_out`, a constraint or a sampler may keep the shortest or the longest from training."""
    own, definition = task.layout.lengths, task.definition
    if not (definition.hold_out or definition.constraint or definition.sample):
        return own
    drawn = task.layout.lengths_in(task.splits.draw(_DRAWS, np.random.default_rng(0), "training"))
    return [length for length in own if drawn.min() <= length <= drawn.max()] or own


def _spread(lengths: list[int]) -> list[int]:
    chosen = np.linspace(0, len(lengths) - 1, min(len(lengths), _POINTS)).round().astype(int)
    return [lengths[index] for index in chosen]


def section(found: Lengths) -> Section:
    words = (
        f"The task's training lists have {span_of(found.trained)} values, which is the shaded "
        f"range. Each point is for up to {_INPUTS} inputs of one length."
    )
    if beyond := [length for length in found.accuracy if length > found.trained[-1]]:
        length = next((x for x in beyond if found.accuracy[x] < _KEPT), beyond[-1])
        words += (
            f" At length **{length}** the model is right on **{percent(found.accuracy[length])}**, "
            f"and always giving the commonest answer on {percent(found.baseline[length])}."
        )
    if found.obstacle:
        words += f" Longer lists were not scored: {found.obstacle}."
    curve = Curve(
        list(found.accuracy),
        {"the model": list(found.accuracy.values()), BASELINE: list(found.baseline.values())},
        shaded=(found.trained[0], found.trained[-1]),
        title="Accuracy against length",
        x_label="length",
        size=(5.2, 3),
    )
    return Section("Shorter and longer inputs", [Prose(words), Row([curve])])
