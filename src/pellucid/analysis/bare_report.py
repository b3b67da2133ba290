"""What can be said of a model without knowing its task: one input's path, and its weights."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from pellucid import interp
from pellucid.analysis import live, views
from pellucid.core.errors import InputError
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.models.stack import StackSettings
from pellucid.report import Block, Figures, Opening, Prose, Report, Row, Section, Table
from pellucid.report.sections import run_report
from pellucid.tasks.bare import BareTask, TextTask

_EXAMPLE_LENGTH = 20
_PARTS_DRAWN = 16
_EXAMPLE_TEXT = "When Mary and John went to the store, John gave a drink to"


def explain(run: Run, *, input: str | None = None) -> Report:
    task, settings = run.task, run.recipe.model
    assert isinstance(task, BareTask) and isinstance(settings, StackSettings)
    tokens = _example(task) if input is None else task.parse(input)
    sizes = {
        "layers": settings.layers,
        "heads a layer": settings.heads,
        "width": settings.d_model,
        "MLP width": settings.d_mlp,
        "tokens": len(task.vocabulary),
        "positions": task.context if settings.positions == "learned" else 0,
    }
    if "attention" not in settings.mixers:
        del sizes["heads a layer"]
    last = measure(run, tokens)
    blocks: list[Block] = [
        _opening(settings, last),
        Figures({name: f"{size:,}" for name, size in sizes.items() if size}),
        live.section(live.measure_bare(run, tokens)),
        _one_input(run, tokens, is_example=input is None),
        section(last),
        *views.weights(run),
    ]
    return run_report(
        "An imported model", run, blocks, {"probability": last.chance, "margin": last.lead}
    )


def _opening(settings: StackSettings, last: "LastOutput") -> Opening:
    return Opening(
        "That is not known: the model came with no task, so there is no right answer to compare.",
        f"It is {settings.described}; on the one input below, {last.shares.top(1)[0]['part']} "
        "does most to set its first choice apart from its second.",
        "The model was run on that input, and its last output was split into what each part adds.",
    )


def _example(task: BareTask) -> Tensor:
    if isinstance(task, TextTask):
        with suppress(InputError):  # A tokenizer need not know English.
            return task.encode(_EXAMPLE_TEXT)
    shape = (1, min(task.context, _EXAMPLE_LENGTH))
    return torch.randint(len(task.vocabulary), shape, generator=torch.Generator().manual_seed(0))


def _shown(run: Run, token: int) -> str:
    """A token of text is quoted, so that its spaces and line breaks can be seen."""
    if not isinstance(run.task, TextTask):
        return str(token)
    return repr(run.task.vocabulary[token]).replace(" ", "\N{NO-BREAK SPACE}")


def _one_input(run: Run, tokens: Tensor, is_example: bool) -> Section:
    best = run.model(tokens)[0].softmax(-1).max(-1)
    rows = [
        ["output", *(_shown(run, token) for token in best.indices.tolist())],
        ["chance", *(f"{p:.2f}" for p in best.values)],
    ]
    origin = "This input is arbitrary; choose your own with `--input`. " if is_example else ""
    words = Prose(
        f"{origin}The model has no task here, so nothing says whether it is right. Each row of a "
        "head's map shows where one position looks."
    )
    inputs = [_shown(run, token) for token in tokens[0].tolist()]
    outputs = Table(["input", *inputs], rows, "The most likely outputs")
    return Section(
        "One input", [words, outputs, views.attention_maps(views.attention(run, tokens))]
    )


@dataclass(frozen=True)
class LastOutput:
    first: str
    second: str
    chance: float
    lead: float
    shares: interp.Labelled
    lens: interp.Labelled
    without_each: interp.Labelled
    """The lead with each head set to zero, or in a model that has none, each Mamba layer."""


@torch.no_grad()
def measure(run: Run, tokens: Tensor) -> LastOutput:
    """Where the lead of `run`'s top output after one prompt of `tokens` comes from."""
    logits = run.model(tokens)[0, -1]
    leaders = logits.argsort(descending=True)[:2].tolist()
    first, second = leaders[0], leaders[-1]
    lead = interp.logit_difference(first, second)
    shares = interp.attribute_logits(run, tokens, lead).sel(batch=0)
    lens = interp.logit_lens(run, tokens, lead)
    if views.stack_of(run).attentions():
        without = interp.patch(run, tokens, "z", lead, source="zero", over="head")
    else:
        without = interp.patch(run, tokens, "ssm_out", lead, source="zero")
    chance = float(logits.softmax(-1)[first])
    return LastOutput(
        _shown(run, first), _shown(run, second), chance, float(shares.sum()), shares, lens, without
    )


def section(found: LastOutput) -> Section:
    shares = {cell["part"]: cell["value"] for cell in found.shares.top(len(found.shares.values))}
    largest = max(shares, key=shares.__getitem__)
    # Tokens stay out of the prose, where one such as ** would be taken for markup.
    figures = {
        "top output": found.first,
        "its chance": percent(found.chance),
        "runner-up": found.second,
    }
    words = Prose(
        f"At the last position, the top output's logit leads the runner-up's by {found.lead:.3g}. "
        f"The largest direct share of that lead, {shares[largest]:.3g}, comes from **{largest}**."
    )
    leading = views.bars(dict(islice(shares.items(), _PARTS_DRAWN)), "The largest direct shares")
    charts = [leading, found.lens.chart(), found.without_each.chart()]
    return Section("Where the last output comes from", [Figures(figures), words, Row(charts)])
