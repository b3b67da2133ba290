"""The report on any token task. It knows only the task's rule, and measures the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

from pellucid.analysis import (
    ablation,
    attribution,
    circuit,
    disagreement,
    frequencies,
    grokking,
    lengths,
    live,
    neurons,
    one_input,
    patching,
    program,
    proof,
    samples,
    variables,
    views,
)
from pellucid.analysis.opening import opening
from pellucid.core.results import Evaluation, large, percent
from pellucid.core.run import Run
from pellucid.report import Block, Prose, Report, Section
from pellucid.report.sections import (
    evaluation_table,
    run_report,
    verdict_banner,
    verdict_section,
)
from pellucid.tasks.beginnings import growing_list
from pellucid.tasks.token_task import TokenTask
from pellucid.verification import known_verdict

_ANALYSES: tuple[Any, ...] = (
    lengths,
    grokking,
    variables,
    circuit,
    frequencies,
    neurons,
    attribution,
    patching,
    ablation,
)
"""Each has `measure(run)`, which gives None or a value with `metrics`, and `section(value)`."""


def explain(run: Run, *, input: str | None = None) -> Report:
    task = samples.task_of(run)
    return task_report(
        run, task.definition.title, None if input is None else task.reader.value(input)
    )


def task_report(
    run: Run,
    title: str,
    example: Any,
    own_sections: Sequence[Block] = (),
    own_metrics: Mapping[str, float] | None = None,
    decompiled: program.Decompilation | None = None,
) -> Report:
    """What every task's report has, with any sections and metrics of a study's own."""
    task = samples.task_of(run)
    inside = one_input.measure(run, example)
    verdict, evaluation = known_verdict(run), task.evaluate(run.model)
    metrics = {"failures": verdict.failures, "checked": verdict.checked, **evaluation.metrics}
    described = _the_task(task, evaluation, run.record.imported_from is not None)
    decompiled = decompiled or program.measure(run, example)
    metrics |= decompiled.metrics
    measured = {analysis: analysis.measure(run) for analysis in _ANALYSES}
    if waves := measured[frequencies]:
        measured[frequencies] = frequencies.with_formation(run, waves)
    wired = measured[circuit]
    edges = wired.circuit.edges if isinstance(wired, circuit.Circuit) else []
    trying = live.section(live.measure(run, inside.case, verdict, decompiled.shown), edges)
    blocks = [verdict_banner(verdict), described, trying, one_input.section(inside)]
    blocks += [program.section(decompiled), *own_sections]
    for analysis, found in measured.items():
        if found:
            blocks.append(analysis.section(found))
            metrics |= found.metrics
    heads = wired.heads if isinstance(wired, circuit.Circuit) else None
    blocks.insert(0, opening(run, verdict, evaluation, measured[ablation], heads))
    both = measured[patching], measured[ablation]
    if all(both) and (disputes := disagreement.measure(*both)):
        blocks.append(disagreement.section(disputes))
    blocks += views.weights(run)
    if verdict.proof:
        blocks.append(proof.section(verdict))
    blocks.append(verdict_section(verdict))
    if verdict.counterexamples:
        worst = one_input.measure(run, verdict.counterexamples[0].input)
        blocks.append(one_input.section(worst, "Inside the worst failure"))
    return run_report(title, run, blocks, metrics | dict(own_metrics or {}))


def _the_task(task: TokenTask, evaluation: Evaluation, is_imported: bool) -> Section:
    layout, count = task.layout, task.splits.count("any")
    size = f"fewer than {large(task.splits.size)}" if count is None else large(count)
    slots = "; ".join(f"`{name}` is {slot}" for name, slot in layout.inputs.items())
    words = (
        f"{slots}. The answer is {layout.answer}. The model sees "
        f"`{' '.join(layout.words)}`. There are {size} inputs."
    )
    if task.definition.hold_out:
        kept_out = "" if is_imported else "kept out of training, and "
        words += f" Those that `hold_out` picks are {kept_out}scored apart."
    if (share := task.train_share) < 1:
        pool = "the others" if task.definition.hold_out else "them"
        words += f" Training may draw on {percent(share)} of {pool}, and never on the rest."
        if growing_list(layout) is not None:
            words += " A short input is how longer ones begin, so all test inputs are the longest."
    if layout.working:
        words += " The model writes its own working first, and only its answer is judged."
    return Section("The task", [Prose(words), evaluation_table(evaluation)])
