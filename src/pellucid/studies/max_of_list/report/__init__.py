"""The report for a max-of-list model. No sentence about a head is written ahead of time."""

import numpy as np

from pellucid.analysis import program
from pellucid.analysis.task_report import task_report
from pellucid.core.run import Run
from pellucid.report import Report
from pellucid.studies.max_of_list.mechanism import Mechanism
from pellucid.studies.max_of_list.report import two_digits, weights
from pellucid.studies.max_of_list.task import MaxTask

_EXAMPLES = {1: [3, 7, 2, 5, 1], 2: [42, 17, 85, 3, 81]}


def explain(run: Run, *, input: str | None = None) -> Report:
    task = run.task
    assert isinstance(task, MaxTask)
    example = np.resize(_EXAMPLES[task.digits], task.length).tolist()
    numbers = example if input is None else task.reader.value(input)
    found = program.measure(run, numbers)
    metrics: dict[str, float] = {"mechanism_found": found.shown is not None}
    if found.program and found.judged:
        mechanism = Mechanism.of(run, found.program, found.judged.answers)
        metrics["faithfulness"] = mechanism.faithfulness
        metrics["variance_explained"] = mechanism.variance_explained
        metrics["reduced_parameters"] = mechanism.reduced.size
    sections = weights.sections(run, task) if found.shown and task.digits == 1 else []
    if task.digits == 2:
        digits = two_digits.measure(run)
        sections += two_digits.sections(digits)
        metrics["swaps_right"] = digits.scores["both of a swapped pair"]
    title = f"The largest of {task.length} numbers from 0 to {task.lists.limit - 1}"
    return task_report(run, title, numbers, sections, metrics, found)
