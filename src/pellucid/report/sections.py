"""The parts that every study's report shares."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pellucid.core.results import Evaluation, counted, large, percent
from pellucid.core.run import Run, weights_hash
from pellucid.core.verdict import Counterexample, MarginMap, Verdict
from pellucid.report.blocks import Banner, Prose, Row, Section, Table
from pellucid.report.charts import Curve, Heatmap
from pellucid.report.live import InputTable
from pellucid.report.page import Block, Report
from pellucid.report.terms import TERMS, Term, with_definitions

_BOOKKEEPING = ("step", "examples", "seconds", "processor_seconds", "train_loss")
_LOG_RANGE = 30


def run_report(
    title: str,
    run: Run,
    blocks: Sequence[Block],
    metrics: dict[str, float],
    terms: Sequence[Term] = (),
) -> Report:
    """A study's own blocks, between the line on which model this is and how it was trained.

    Args:
        title: The page's.
        run: The run that the report is on.
        blocks: What the study has to say, starting with an `Opening`.
        metrics: The measurements behind that.
        terms: Words of the study's own, to be defined where they are first used.
    """
    training = [] if run.record.imported_from or run.record.repair else [_training(run)]
    defined = with_definitions([*blocks, *training], [*TERMS, *terms])
    return Report(title, _byline(run), defined, metrics)


def _byline(run: Run) -> str:
    record = run.record
    if repair := record.repair:
        origin = f"{repair.of} after {repair.steps:,} steps of repair"
    elif record.imported_from:
        origin = f"imported from {record.imported_from}"
    else:
        origin = f"recipe {record.recipe}, seed {record.seed}, {run.step:,} steps"
    if record.started_from:
        origin += f" from the weights {record.started_from[:8]}"
    size = f"{run.parameters:,} parameters"
    return f"{record.study} · {origin} · {size} · weights {weights_hash(run.model)[:8]}"


def _training(run: Run) -> Section:
    rows = run.history()
    if not rows:
        return Section("Training", [Prose("This run holds no record of training.")])
    steps, losses = [row["step"] for row in rows], [row["train_loss"] for row in rows]
    names = [name for name in rows[-1] if name not in _BOOKKEEPING]
    lines = {name: [row.get(name, np.nan) for row in rows] for name in names}
    shares = {name: line for name, line in lines.items() if "accuracy" in name}
    title, log_y = metric_title("train_loss"), is_steep(losses)
    charts = [Curve(steps, {"loss": losses}, log_y=log_y, title=title, x_label="step")]
    if shares:
        charts.append(Curve(steps, shares, title="Accuracy while training", x_label="step"))
    for name in (name for name in names if name not in shares):
        title, log_y = metric_title(name), "loss" in name and is_steep(lines[name])
        charts.append(Curve(steps, {name: lines[name]}, log_y=log_y, title=title, x_label="step"))
    last = rows[-1]
    summary = (
        f"{last['step']:,} steps on {last['examples']:,} examples took {last['seconds']:.1f} s."
    )
    return Section("Training", [Prose(summary), Row(charts)])


def metric_title(name: str) -> str:
    return "Training loss" if name == "train_loss" else name.replace("_", " ").capitalize()


def is_steep(losses: ArrayLike) -> bool:
    """Whether they need a logarithmic scale, which over a short range has too few labels."""
    finite = np.extract(np.isfinite(losses), losses)
    return len(finite) > 0 and 0 < _LOG_RANGE * finite.min() < finite.max()


def evaluation_table(evaluation: Evaluation) -> Table:
    rows = []
    for name, value in evaluation.metrics.items():
        span = evaluation.intervals.get(name)
        sample = [f"{span.low:.4f} to {span.high:.4f}", span.n] if span else [None, None]
        rows.append([name, f"{value:.6g}", *sample])
    columns = ["metric", "value", *(["95% interval", "sample"] if evaluation.intervals else [])]
    return Table(columns, [row[: len(columns)] for row in rows], f"{evaluation.scope}.")


def is_it_right(verdict: Verdict) -> str:
    """A clause for an `Opening`, which claims no more than the verdict does."""
    every = f"all {large(verdict.domain)} possible inputs" if verdict.domain else "every input"
    if verdict.complete and verdict.failed:
        return f"No: it is wrong on {verdict.failures:,} of {every}"
    if verdict.complete and verdict.disputed:
        return f"Nearly: rounding decides {verdict.disputed:,} of {every}, and the rest are right"
    if verdict.complete:
        return f"Yes: it gives the right answer on {every}"
    if verdict.counterexamples:
        return "Not always: there are inputs that it gets wrong"
    if verdict.failed:
        return "That is not known: the proof does not go through"
    return "That is not certain: no wrong answer was found, but not every input was checked"


def how_verified(verdict: Verdict) -> str:
    """A clause for an `Opening`."""
    if verdict.method == "search":
        return f"A search for wrong answers tried {counted(verdict.checked, 'input')}"
    if verdict.method == "exhaustive":
        which = "every input" if verdict.complete else counted(verdict.checked, "input")
        return f"Its answer to {which} was compared with the right one"
    if verdict.complete:
        return "A computer proof, made from its weights, covers every input"
    found = "found a wrong answer" if verdict.counterexamples else "was not finished"
    return f"An attempt to prove it right from its weights {found}"


def verdict_banner(verdict: Verdict) -> Banner:
    if verdict.failed:
        return Banner(verdict.headline, verdict.details, "bad")
    is_right = verdict.complete and not verdict.disputed
    return Banner(verdict.headline, verdict.details, "good" if is_right else "neutral")


def listed_cases(verdict: Verdict) -> list[Counterexample]:
    """The worst failures, or else the closest calls."""
    return (verdict.counterexamples or verdict.closest)[:10]


def verdict_section(verdict: Verdict) -> Section:
    """Where the failures, or the closest calls, are."""
    blocks: list[Block] = []
    if worst := listed_cases(verdict):
        rows = [[str(c.input), str(c.expected), str(c.got), c.margin] for c in worst]
        caption = "The worst failures" if verdict.failed else "The closest calls"
        blocks.append(InputTable(["input", "expected", "got", "margin"], rows, caption))
    if verdict.map:
        blocks.append(_margin_map(verdict.map, verdict.failed))
    meaning = Prose(
        "An input's **margin** is how far the right answer leads its best rival. "
        "Below zero, the model is wrong."
    )
    title = "Where it fails" if verdict.failed else "How close it comes to failing"
    return Section(title, [meaning, *_conditions(verdict), Row(blocks)])


def _conditions(verdict: Verdict) -> list[Block]:
    if not (found := verdict.conditions):
        return []
    rows = [
        [c.words, f"{c.covers:.0%}", percent(c.holds_for), f"{c.failed:,} of {c.tried:,}"]
        for c in found.lines
    ]
    columns = ["condition", "share of the failures", "share of random inputs", "of those, fail"]
    return [Prose(f"{found.summary}."), Table(columns, rows, "What the failures share")]


def _margin_map(cells: MarginMap, failed: bool) -> Heatmap:
    margins = np.array(cells.margins, float)
    if failed:
        values = np.where(np.isnan(margins) & np.equal(cells.failures, 0), np.nan, cells.failures)
        # Even one failure must be seen beside a cell with millions.
        shades = -np.where(
            values > 0, 0.3 + 0.7 * np.log1p(values) / np.log1p(np.nanmax(values)), 0
        )
        title, caption = "Failures", "How many inputs fail in each cell. Stronger is more."
    else:
        values = margins
        gaps = np.nanmax(margins, initial=0) - margins
        shades = gaps + 0.1 * np.nanmax(gaps, initial=1e-6)
        title, caption = "Smallest margin", "The lowest margin in each cell. Stronger is closer."
    return Heatmap(
        values,
        [str(row) for row in range(values.shape[0])],
        [str(column) for column in range(values.shape[1])],
        shades=np.where(np.isnan(values), np.nan, shades),
        title=title,
        caption=caption,
        y_label=cells.rows,
        x_label=cells.columns,
    )
