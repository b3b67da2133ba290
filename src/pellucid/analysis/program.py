"""The model as a short program, with each line's values on one input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pellucid.analysis import samples
from pellucid.core.errors import InputError
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.programs import decompiling
from pellucid.programs.decompiling import PROGRAM, Fitted, Judged
from pellucid.programs.observing import Observer
from pellucid.programs.program import Line, Program
from pellucid.programs.search import QUICK
from pellucid.report import Banner, Block, Code, Figures, Prose, Section, Table
from pellucid.tasks.token_task import TokenTask

_QUICK_PROGRAM = "quick-program"
_WORTH_SHOWING = 0.9
_SAMPLE_SHARE = 0.05
_MOST_QUICK_WORK = 5e7
"""In multiplications, to run one input with each head swapped in turn."""


@dataclass(frozen=True)
class Decompilation:
    obstacle: str
    """Why no short program was found, or nothing if one was."""
    program: Program | None = None
    """The best that was found, unless there was no search."""
    judged: Judged | None = None
    advice: str = ""
    """How to search harder, if that might help."""
    values: Table | None = None

    @property
    def shown(self) -> Program | None:
        """The program, if it gives most of the model's answers."""
        is_close = self.judged and self.judged.answers.agreement >= _WORTH_SHOWING
        return self.program if is_close else None

    @property
    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"program_found": not self.obstacle}
        if judged := self.judged:
            metrics |= {"program_lines": judged.lines, "program_numbers": judged.numbers}
            metrics["agreement"] = judged.answers.agreement
            if worst := judged.swapping.worst:
                metrics["interchange_agreement"] = worst.agreement
        return metrics


@torch.no_grad()
def measure(run: Run, input: Any = None) -> Decompilation:
    """The program that `decompile` stored, or else a quick search's, judged afresh.

    Args:
        run: A run of a task on tokens.
        input: The input to show the lines' values on, in the task's own values.
    """
    task = samples.task_of(run)
    try:
        observer = decompiling.observer_of(task, run.model)
    except InputError as refusal:
        return Decompilation(str(refusal).partition(";")[0])
    if obstacle := decompiling.lacks_algorithm(observer):
        return Decompilation(obstacle)
    advice = ""
    if not (fitted := run.result(PROGRAM, Fitted)):
        advice = "Run `pellucid decompile` for a full search, and `explain` will show its program."
        if observer.work * (3 + len(observer.heads)) > _MOST_QUICK_WORK:
            return Decompilation("the model is too large for a quick search", advice=advice)
        advice = f"This search took only seconds. {advice}"
        if not (fitted := run.result(_QUICK_PROGRAM, Fitted)):
            fitted = decompiling.fit(observer, QUICK)
            run.save_result(_QUICK_PROGRAM, fitted)
    judged = decompiling.judge(observer, fitted, fitted.program.run, _SAMPLE_SHARE)
    values = _values(observer, fitted.program, input)
    return Decompilation(judged.obstacle, fitted.program, judged, advice, values)


def _values(observer: Observer, program: Program, input: Any) -> Table | None:
    """A row for each line, and a column for each position."""
    task = observer.task
    one = samples.one(task, input)
    if not (some := next(observer.transcripts(one), None)):
        return None
    tokens = some.tokens[0].tolist()
    values, first = program.values(tokens), len(tokens) - some.outputs
    last_layer = f"{observer.layers - 1}."
    rows = [["token", *(task.vocabulary[token] for token in tokens)]]
    for line in program.lines:
        # These are fitted only where there is an output, as nothing later can read them.
        is_late = line.holds in ("scores", "answer") or (line.head or "").startswith(last_layer)
        own = values[line.name].weights if line.holds == "attention" else values[line.name]
        if line.holds != "answer":  # One that is the same at every position is given only once.
            own = np.broadcast_to(own, (1, len(tokens), own.shape[-1]))[0]
        cells = [_cell(task, line, value) for value in own]
        rows.append([line.name, *([""] * first + cells[first:] if is_late else cells)])
    given = observer.logits(some)[0].argmax(-1).tolist()
    rows.append(["the model", *[""] * first, *(task.output_vocabulary[x] for x in given)])
    caption = f"Each line's value at each position, for {task.layout.show(one[0])}"
    return Table(["position", *map(str, range(len(tokens)))], rows, caption)


def _cell(task: TokenTask, line: Line, value: Any) -> str:
    match line.holds:
        case "answer":
            return task.output_vocabulary[value]
        case "amount":
            return f"{value[0]:.2f}"
        case "scores":
            best = int(value.argmax())
            return f"{task.output_vocabulary[best]}: {value[best]:+.1f}" if value.any() else "0"
    top = int(value.argmax())
    label = task.vocabulary[top] if line.holds == "token" else str(top)
    label = f"→{label}" if line.holds == "attention" else label
    return label if value[top] > 0.95 else f"{label} ({value[top]:.0%})"


def section(found: Decompilation) -> Section:
    """The report's section on what `measure` gave."""
    blocks: list[Block] = []
    if found.obstacle:
        reason = f"{found.obstacle[0].upper()}{found.obstacle[1:]}."
        blocks.append(Banner("No short program was found", [reason]))
    if found.advice:
        blocks.append(Prose(found.advice))
    if found.judged and found.judged.trades:
        rows = [[x.lines, x.numbers, percent(x.agreement)] for x in found.judged.trades]
        caption = "The best trades of size for agreement with the model's answers"
        blocks.append(Table(["lines", "numbers", "agreement"], rows, caption))
    if found.judged and (program := found.shown):
        blocks += [_figures(found.judged), Prose(_LANGUAGE), Code(program.listing())]
        blocks += [found.values] if found.values else []
        blocks += _evidence(found.judged)
    return Section("The model as a program", blocks)


_LANGUAGE = (
    "Each line has a value at every position. `select` says where a head **looks**: at the "
    "positions so far, and the more at one the higher its score. `gather` brings back what is "
    "there, which is a **mixture** if the head looks at several. The last lines score each output, "
    "and the highest is chosen. In the table, an arrow points to where a head looks most, and a "
    "percentage is the largest share of a mixture. A line describes its head only at the positions "
    "that the answer depends on; at others, the maps above may show it looking somewhere else."
)


def _figures(judged: Judged) -> Figures:
    figures = {"lines": str(judged.lines), "numbers": f"{judged.numbers:,}"}
    figures["of the model's answers predicted"] = percent(judged.answers.agreement)
    if worst := judged.swapping.worst:
        figures["of the worst head's swaps predicted"] = percent(worst.agreement)
    return Figures(figures)


def _evidence(judged: Judged) -> list[Block]:
    answers, swapping = judged.answers, judged.swapping
    words = (
        f"The program was fitted to the model, and never to the task's rule. It gives the model's "
        f"whole answer on {percent(answers.agreement)} of {answers.inputs:,} inputs "
        f"({answers.source}). The rule does so on "
        f"{percent(1 - answers.mistakes / answers.inputs)}, so that alone may say little."
    )
    if answers.mistakes:
        words += (
            f" Of the model's {answers.mistakes:,} mistakes, the program makes "
            f"{answers.mistakes_kept:,} too."
        )
    words += (
        "\n\nThe harder test is a **swap**: one head's result is taken from a near input, in the "
        "model and in the program. A swap counts if it changes an output to one that the model "
        f"gives over 90%. It was tried on {swapping.pairs:,} pairs of inputs"
    )
    if not swapping.heads:
        return [Prose(f"{words}, and none counted.")]
    rows = [
        [x.head, x.swaps, *map(percent, (x.agreement, x.controls.rule, x.controls.other_input))]
        for x in swapping.heads
    ]
    columns = ["head", "swaps that count", "the program", "the rule", "the other input's answer"]
    return [Prose(f"{words}."), Table(columns, rows, "How often each predicts a swap's outcome")]
