"""What can be said of a model without knowing its task: one input's path, and its weights."""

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
    metrics: dict[str, float] = {}
    blocks: list[Block] = [
        Figures({name: f"{size:,}" for name, size in sizes.items() if size}),
        _one_input(run, tokens, random=input is None),
        _last_output(run, tokens, metrics),
        *views.weights(run),
    ]
    return run_report("An imported transformer", run, blocks, metrics)


def _one_input(run: Run, tokens: Tensor, random: bool) -> Section:
    best = run.model(tokens)[0].softmax(-1).max(-1)
    rows = [["output", *best.indices.tolist()], ["chance", *(f"{p:.2f}" for p in best.values)]]
    origin = "These tokens are random; choose your own with `--input`. " if random else ""
    words = Prose(
        f"{origin}The model has no task here, so nothing says whether it is right. Each row of a "
        "head's map shows where one position looks."
    )
    outputs = Table(["input", *map(str, tokens[0].tolist())], rows, "The most likely outputs")
    return Section("One input", [words, outputs, views.attention(run, tokens)])


def _last_output(run: Run, tokens: Tensor, metrics: dict[str, float]) -> Section:
    logits = run.model(tokens)[0, -1]
    leaders = logits.argsort(descending=True)[:2].tolist()
    first, second = leaders[0], leaders[-1]
    lead = interp.logit_difference(first, second)
    direct = interp.attribute_logits(run, tokens, lead).sel(batch=0)
    largest = direct.top(1)[0]
    chance, margin = float(logits.softmax(-1)[first]), float(direct.sum())
    metrics |= {"probability": chance, "margin": margin}
    words = Prose(
        f"At the last position the model gives **{first}** a chance of {percent(chance)}. Its "
        f"logit leads that of {second} by {margin:.3g}, and the largest direct share of the lead, "
        f"{largest['value']:.3g}, comes from **{largest['part']}**."
    )
    charts = [
        direct,
        interp.logit_lens(run, tokens, lead),
        interp.patch(run, tokens, "z", lead, source="zero", over="head"),
    ]
    return Section("Where the last output comes from", [words, Row([c.chart() for c in charts])])
