"""The report for a max-of-list model."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.core.taps import Cache, Edit
from pellucid.core.task import Inputs
from pellucid.report import Bars, Block, Heatmap, Prose, Report, Row, Section, Stepper, Table
from pellucid.report.sections import byline, training_section, verdict_banner, verdict_section
from pellucid.studies.max_of_list.task import VOCABULARY, MaxTask
from pellucid.verification import known_verdict
from pellucid.verification.domain import Domain

_WHOLE_DOMAIN = 100_000
_SAMPLE = 20_000


def explain(run: Run, *, input: str | None = None) -> Report:
    task = run.task
    assert isinstance(task, MaxTask)
    chosen = None if input is None else task.lists.parse(input)
    verdict = known_verdict(run)
    if chosen is None:
        example = [3, 7, 2, 5, 1] if task.digits == 1 else [42, 17, 85, 3, 81]
        chosen = np.resize(example, task.length).tolist()
    metrics: dict[str, float] = {"failures": verdict.failures, "checked": verdict.checked}
    blocks = [
        verdict_banner(verdict),
        _one_input(run, task, chosen),
        _head_removal(run, task, metrics),
        verdict_section(verdict),
        training_section(run),
    ]
    title = f"The largest of {task.length} numbers from 0 to {task.lists.limit - 1}"
    return Report(title, byline(run), blocks, metrics)


def _one_input(run: Run, task: MaxTask, numbers: list[int]) -> Section:
    lists = np.array([numbers])
    tokens = task.generate(run.model, lists)
    cache = Cache("*.attn.pattern")
    chances = run.model(tokens, tap=cache)[0, task.prompt_length - 1 : -1].softmax(-1)
    answer = task.answers(run.model, lists)[0]
    judgement = "which is right" if answer == max(numbers) else f"but it should be {max(numbers)}"
    summary = Prose(
        f"The model answers **{answer}**, {judgement}. Each row of a head's map shows where one "
        "position looks; the answer is read from ANS on. Hover for the values."
    )
    output = Bars(
        VOCABULARY,
        dict(zip(task.covers, chances.numpy(), strict=True)),
        title="Output distribution",
        y_label="probability",
        size=(8, 2.2),
    )
    labels = [VOCABULARY[token] for token in tokens[0]]
    layers = {
        f"Layer {name.split('.')[1]}": _attention_maps(name.split(".")[1], patterns[0], labels)
        for name, patterns in cache.values.items()
    }
    attention: list[Block] = [Stepper(layers)] if len(layers) > 1 else [*layers.values()]
    return Section(f"Inside {numbers}", [summary, *attention, output])


def _attention_maps(layer: str, patterns: Tensor, labels: list[str]) -> Row:
    visible = patterns.where(torch.ones_like(patterns).tril() > 0, torch.nan).numpy()
    return Row(
        [
            Heatmap(x, labels, labels, 1, title=f"Head {layer}.{h}", y_label="query", x_label="key")
            for h, x in enumerate(visible)
        ]
    )


def _head_removal(run: Run, task: MaxTask, metrics: dict[str, float]) -> Section:
    lists, scope = _test_lists(task)
    cache = Cache("*.attn.z")
    run.model(task.encode(lists[:1]), tap=cache)
    maxima, rows = lists.max(1), []
    for site, z in cache.values.items():
        for head in range(z.shape[2]):
            remove = Edit(site, partial(torch.index_fill, dim=2, index=torch.tensor(head), value=0))
            wrong = ~task.check(partial(run.model, tap=remove), lists).correct
            name, share = f"{site.split('.')[1]}.{head}", float(wrong.mean())
            metrics[f"accuracy_without_head_{name}"] = 1 - share
            rows.append([name, int(wrong.sum()), percent(1 - share), _spans(maxima[wrong])])
    table = Table(["head removed", "failures", "accuracy", "maxima that it gets wrong"], rows)
    summary = Prose(f"Each head's output is set to zero in turn, and the model is run on {scope}.")
    return Section("What each head is needed for", [summary, table])


def _test_lists(task: MaxTask) -> tuple[Inputs, str]:
    domain = Domain(task.slots)
    if domain.size <= _WHOLE_DOMAIN:
        return domain.everything(), f"all {domain.size:,} inputs"
    rng = np.random.default_rng(0)
    halves = [task.lists.uniform(_SAMPLE // 2, rng), task.lists.tricky(_SAMPLE // 2, rng)]
    return np.vstack(halves), f"a sample of {_SAMPLE:,} lists, half of them ties and near misses"


def _spans(values: Inputs) -> str:
    """Distinct values in short, such as `0–3, 7`."""
    distinct = np.unique(values)
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1) if len(distinct) else []
    return ", ".join(f"{r[0]}–{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in runs) or "none"
