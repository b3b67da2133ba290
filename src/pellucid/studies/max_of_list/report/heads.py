"""Each head by itself: where it looks on one input, and what is lost without it."""

from functools import partial

import numpy as np
import torch

from pellucid import interp
from pellucid.analysis import views
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.core.taps import Cache, Edit
from pellucid.report import Bars, Block, Prose, Section, Table
from pellucid.studies.max_of_list.mechanism.rule_to_text import spans
from pellucid.studies.max_of_list.task import VOCABULARY, MaxTask

_SAMPLE, _CIRCUIT_SAMPLE = 10_000, 1000


def one_input(run: Run, task: MaxTask, numbers: list[int]) -> Section:
    lists = np.array([numbers])
    tokens = task.generate(run.model, lists)
    chances = run.model(tokens)[0, task.prompt_length - 1 : -1].softmax(-1)
    answer = task.answers(run.model, lists)[0]
    judgement = "which is right" if answer == max(numbers) else f"but it should be {max(numbers)}"
    summary = Prose(
        f"The model answers **{answer}**, {judgement}. Each row of a map shows where one "
        "position looks; the answer is read from ANS on. Hover for the values."
    )
    attention = views.attention(run, tokens, [VOCABULARY[token] for token in tokens[0]])
    series = dict(zip(task.covers, chances.numpy(), strict=True))
    output = Bars(
        VOCABULARY, series, title="Output distribution", y_label="chance", size=(6.6, 1.7)
    )
    return Section(f"Inside {numbers}", [summary, attention, output])


def removal(run: Run, task: MaxTask, metrics: dict[str, float]) -> list[Section]:
    lists, scope = task.survey(_SAMPLE)
    cache = Cache("*.attn.z")
    run.model(task.encode(lists[:1]), tap=cache)
    maxima, rows = lists.max(1), []
    for site, z in cache.values.items():
        for head in range(z.shape[2]):
            zero = Edit(site, partial(torch.index_fill, dim=2, index=torch.tensor(head), value=0))
            wrong = ~task.check(partial(run.model, tap=zero, last=task.digits + 1), lists).correct
            name, share = f"{site.split('.')[1]}.{head}", float(wrong.mean())
            metrics[f"accuracy_without_head_{name}"] = 1 - share
            where = spans(maxima[wrong] // 10 ** (task.digits - 1))
            rows.append([f"head {name}", int(wrong.sum()), percent(1 - share), where])

    blocks: list[Block] = []
    if rows:
        fails_on = f"fails when the largest {'tens ' * (task.digits == 2)}digit is"
        blocks += [
            Prose(f"Each head's output is set to zero in turn, and the model is run on {scope}."),
            Table(["without", "failures", "accuracy", fails_on], rows),
        ]
    sample = task.lists.mixed(_CIRCUIT_SAMPLE, np.random.default_rng(3))
    tokens = task.generate(run.model, sample, task.digits - 1)
    circuit = interp.find_circuit(run, tokens, last=task.digits)
    blocks.append(
        Prose(
            "Zero is a value that the model never met. Replacing parts with their means instead, "
            f"on {_CIRCUIT_SAMPLE:,} lists, a greedy search finds that {circuit!r}"
        )
    )
    return [Section("What each part is needed for", blocks)]
