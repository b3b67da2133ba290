"""What can be said of a model without knowing its task: one input's path, and its weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import views
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.models.stack import StackSettings
from pellucid.report import Block, Figures, Prose, Report, Row, Section, Table
from pellucid.report.sections import run_report
from pellucid.tasks.bare import BareTask

_EXAMPLE_LENGTH = 20


def explain(run: Run, *, input: str | None = None) -> Report:
    task, settings = run.task, run.recipe.model
    assert isinstance(task, BareTask) and isinstance(settings, StackSettings)
    if input is None:
        shape, seeded = (1, min(task.context, _EXAMPLE_LENGTH)), torch.Generator().manual_seed(0)
        tokens = torch.randint(len(task.vocabulary), shape, generator=seeded)
    else:
        tokens = task.parse(input)
    sizes = {
        "layers": settings.layers,
        "heads a layer": settings.heads,
        "width": settings.d_model,
        "MLP width": settings.d_mlp,
        "tokens": len(task.vocabulary),
        "positions": task.context,
    }
    last = measure(run, tokens)
    blocks: list[Block] = [
        Figures({name: f"{size:,}" for name, size in sizes.items() if size}),
        _one_input(run, tokens, random=input is None),
        section(last),
        *views.weights(run),
    ]
    return run_report(
        "An imported transformer", run, blocks, {"probability": last.chance, "margin": last.lead}
    )


def _one_input(run: Run, tokens: Tensor, random: bool) -> Section:
    best = run.model(tokens)[0].softmax(-1).max(-1)
    rows = [["output", *best.indices.tolist()], ["chance", *(f"{p:.2f}" for p in best.values)]]
    origin = "These tokens are random; choose your own with `--input`. " if random else ""
    words = Prose(
        f"{origin}The model has no task here, so nothing says whether it is right. Each row of a "
        "head's map shows where one position looks."
    )
    outputs = Table(["input", *map(str, tokens[0].tolist())], rows, "The most likely outputs")
    return Section(
        "One input", [words, outputs, views.attention_maps(views.attention(run, tokens))]
    )


@dataclass(frozen=True)
class LastOutput:
    first: int
    second: int
    chance: float
    lead: float
    shares: interp.Labelled
    lens: interp.Labelled
    without_heads: interp.Labelled


@torch.no_grad()
def measure(run: Run, tokens: Tensor) -> LastOutput:
    """Where the lead of `run`'s top output after one prompt of `tokens` comes from."""
    logits = run.model(tokens)[0, -1]
    leaders = logits.argsort(descending=True)[:2].tolist()
    first, second = leaders[0], leaders[-1]
    lead = interp.logit_difference(first, second)
    shares = interp.attribute_logits(run, tokens, lead).sel(batch=0)
    lens = interp.logit_lens(run, tokens, lead)
    without = interp.patch(run, tokens, "z", lead, source="zero", over="head")
    chance = float(logits.softmax(-1)[first])
    return LastOutput(first, second, chance, float(shares.sum()), shares, lens, without)


def section(found: LastOutput) -> Section:
    largest = found.shares.top(1)[0]
    words = Prose(
        f"At the last position the model gives **{found.first}** a chance of "
        f"{percent(found.chance)}. Its logit leads that of {found.second} by {found.lead:.3g}, and "
        f"the largest direct share of the lead, {largest['value']:.3g}, comes from "
        f"**{largest['part']}**."
    )
    charts = [values.chart() for values in (found.shares, found.lens, found.without_heads)]
    return Section("Where the last output comes from", [words, Row(charts)])
