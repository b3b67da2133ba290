"""Which parts write the answer: each one's direct share of the right token's lead."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples
from pellucid.core.prompts import PAD
from pellucid.core.run import Run
from pellucid.models.stack import final_logits
from pellucid.report import Prose, Row, Section

_MOST_OUTPUTS = 20
_OUTPUT = "output"


@dataclass(frozen=True)
class Attribution:
    shares: interp.Labelled
    """`(part, output)`, averaged over the inputs."""
    inputs: int
    source: str

    @property
    def metrics(self) -> dict[str, float]:
        return {"mean_lead": float(self.shares.mean(_OUTPUT).sum())}


@torch.no_grad()
def measure(run: Run) -> Attribution | None:
    """Split the right token's lead among the parts of `run`'s model, on test inputs.

    None if the answers to all of those are empty.
    """
    task = samples.task_of(run)
    survey = samples.sample(task, "test")
    tokens, targets = task.solved(survey.inputs)
    # Each column of the targets is a position, at which only some inputs may have an output.
    due = np.flatnonzero((targets != PAD).any(0))
    if not len(due):
        return None
    shown = np.unique(due[np.linspace(0, len(due) - 1, _MOST_OUTPUTS).round().astype(int)])
    each = []
    for column in shown.tolist():
        rows = targets[:, column] != PAD
        before = tokens[rows, : tokens.shape[1] - targets.shape[1] + column + 1]
        right = targets[rows, column]
        lead = interp.logit_difference(right, rivals(run, before, right[:, None])[:, 0])
        each.append(interp.attribute_logits(run, before, lead).mean("batch"))
    shares = interp.Labelled(
        torch.stack([share.values for share in each], 1),
        ("part", _OUTPUT),
        {"part": each[0].labels("part"), _OUTPUT: [str(i + 1) for i in shown]},
        "Each part's direct share of the lead",
    )
    return Attribution(shares, len(tokens), survey.source)


def rivals(run: Run, tokens: Tensor, targets: Tensor) -> Tensor:
    """For each of the `targets` after these `tokens`, the wrong output that is liked best."""
    logits = final_logits(run.model, tokens, targets.shape[1])
    return logits.scatter(-1, targets[..., None], -torch.inf).argmax(-1)


def section(found: Attribution) -> Section:
    words = Prose(
        f"The right token's logit leads its best rival's by {found.metrics['mean_lead']:.3g} on "
        f"average, over {found.inputs:,} inputs ({found.source}). That lead is a sum of what each "
        f"part writes straight to the logits. On average, {_chiefs(found.shares)}."
    )
    chart = found.shares.chart()
    return Section("Attribution: which parts write the answer", [words, Row([chart])])


def _chiefs(shares: interp.Labelled) -> str:
    """Output by output, since a part that leads over all of them may lead at only one."""
    leading: dict[str, list[str]] = {}
    for output, part in zip(shares.labels(_OUTPUT), shares.values.argmax(0).tolist(), strict=True):
        leading.setdefault(shares.labels("part")[part], []).append(output)
    if len(leading) == 1:
        return f"**{next(iter(leading))}** writes the most"
    clauses = [
        f"**{part}** at output{'s' if outputs[1:] else ''} {', '.join(outputs)}"
        for part, outputs in leading.items()
    ]
    return f"the part that writes the most is {'; '.join(clauses)}"
