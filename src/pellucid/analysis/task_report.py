"""The report on a user's task. It knows nothing of the task but its rule, and measures the rest."""

import math

from pellucid.analysis import ablation as causes
from pellucid.analysis import one_input as cases
from pellucid.analysis import views
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.report import Block, Curve, Prose, Report, Row, Section
from pellucid.report.sections import (
    evaluation_table,
    run_report,
    verdict_banner,
    verdict_section,
)
from pellucid.tasks.token_task import TokenTask
from pellucid.verification import known_verdict

_LEARNED = 0.99


def explain(run: Run, *, input: str | None = None) -> Report:
    task = run.task
    assert isinstance(task, TokenTask)
    example = task.test_inputs(1)[0] if input is None else task.reader.parse(input)[None]
    task.require_allowed(example)
    verdict = known_verdict(run)
    metrics: dict[str, float] = {"failures": verdict.failures, "checked": verdict.checked}
    blocks: list[Block] = [
        verdict_banner(verdict),
        _the_task(run, task, metrics),
        *_grokking(run, metrics),
        cases.section(run, task, example, "Inside one input"),
        causes.attribution(run, task, metrics),
        *causes.patching(run, task, metrics),
        *causes.ablation(run, task, metrics),
        *views.weights(run),
        verdict_section(verdict),
    ]
    if verdict.counterexamples:
        worst = task.layout.from_values([verdict.counterexamples[0].input])
        blocks.append(cases.section(run, task, worst, "Inside the worst failure"))
    return run_report(task.definition.title, run, blocks, metrics)


def _the_task(run: Run, task: TokenTask, metrics: dict[str, float]) -> Section:
    layout, pool = task.layout, task.pool
    evaluation = task.evaluate(run.model)
    metrics |= evaluation.metrics
    count = pool.count("any")
    size = f"fewer than {_large(pool.size)}" if count is None else _large(count)
    split = ""
    if (share := pool.train_share) < 1:
        split = f" Training may draw on {percent(share)} of them, and never sees the others."
    slots = "; ".join(f"`{name}` is {slot}" for name, slot in layout.inputs.items())
    words = Prose(
        f"{slots}. The answer is {layout.answer}. The model sees "
        f"`{' '.join(layout.words)}`. There are {size} inputs.{split}"
    )
    return Section("The task", [words, evaluation_table(evaluation)])


def _large(count: int) -> str:
    if count < 10**15:
        return f"{count:,}"
    exponent, fraction = divmod(math.log10(count), 1)
    return f"{10**fraction:.2f} × 10^{exponent:.0f}"


def _grokking(run: Run, metrics: dict[str, float]) -> list[Section]:
    """Only for a model that fitted its training inputs well before it was right on others."""
    rows = [row for row in run.history() if "validation_accuracy" in row]
    parts = ("training", "validation")
    fitted, general = (
        next((row for row in rows if row[f"{part}_accuracy"] >= _LEARNED), None) for part in parts
    )
    if fitted is None or fitted["validation_accuracy"] > 0.5:
        return []
    metrics["step_fitted"] = fitted["step"]
    words = (
        f"By step {fitted['step']:,} the model is right on {percent(fitted['training_accuracy'])} "
        f"of a sample of its training inputs, but on only {percent(fitted['validation_accuracy'])} "
        "of inputs that it is not trained on. "
    )
    if general:
        metrics["step_generalised"] = general["step"]
        words += f"Those reach {percent(_LEARNED)} at step **{general['step']:,}**."
    else:
        words += f"Those end at {percent(rows[-1]['validation_accuracy'])}."
    curve = Curve(
        [row["step"] for row in rows],
        {part: [row[f"{part}_accuracy"] for row in rows] for part in parts},
        log_x=True,
        title="Accuracy on seen and unseen inputs",
        x_label="step",
        size=(7, 3),
    )
    return [Section("Grokking" if general else "Memorising", [Prose(words), Row([curve])])]
