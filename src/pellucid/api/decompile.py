"""Writing a short program that predicts what a model does."""

import time
from pathlib import Path

from pellucid.api.runs import RunLike, load_finite
from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar
from pellucid.core.results import Result, counted, percent
from pellucid.core.run import Run, weights_hash
from pellucid.core.seals import write_sealed
from pellucid.programs import decompiling
from pellucid.programs.agreement import Controls, Disagreement, HeadAgreement
from pellucid.programs.decompiling import Trade
from pellucid.programs.naming import Names
from pellucid.programs.search import QUICK, THOROUGH
from pellucid.studies.choosing import StudyLike
from pellucid.tasks.layout import brief


class Decompiled(Result):
    program: Path
    found: bool
    """Whether the program is short and predicts the model. If not, it is only the best so far."""
    verdict: str
    lines: int
    numbers: int
    agreement: float
    """The share of the inputs on which the whole answer is the model's."""
    agreement_controls: Controls
    inputs: int
    source: str
    complete: bool
    disagreements: int
    exceptions: list[Disagreement]
    mistakes: int
    mistakes_kept: int
    interchange_agreement: float | None
    """The worst head's. It is None if no swap of any head changes an answer."""
    interchange_controls: Controls | None
    heads: list[HeadAgreement]
    pairs: int
    trades: list[Trade]
    timed_out: bool
    seconds: float

    def __str__(self) -> str:
        told = [
            self.verdict,
            f"Wrote {self.program}: {counted(self.lines, 'line')}, "
            f"{counted(self.numbers, 'number')}, {self.seconds:.0f} s.",
            f"Agreement: {percent(self.agreement)} of {self.inputs:,} inputs, {self.source} "
            f"({_controls(self.agreement_controls)}).",
        ]
        for case in self.exceptions:
            told.append(f"  {brief(case.input)}: model {case.model}, program {case.program}")
        if more := self.disagreements - len(self.exceptions):
            told.append(f"  and {more:,} more")
        if self.mistakes:
            told.append(
                f"The model is wrong on {self.mistakes:,} of those inputs, and the program makes "
                f"the same mistake on {self.mistakes_kept:,}."
            )
        if self.interchange_agreement is None:
            told.append(f"In {self.pairs:,} pairs, no swap of one head gave a sure new answer.")
        else:
            told.append(
                f"Interchange agreement: {percent(self.interchange_agreement)} for the worst head, "
                f"from {self.pairs:,} pairs of near inputs."
            )
        for head in self.heads:
            few = "" if head.is_common(self.pairs) else ", too rare to be fitted"
            told.append(
                f"  head {head.head}: {percent(head.agreement)} of {counted(head.swaps, 'swap')}"
                f"{few} ({_controls(head.controls)})"
            )
        if self.trades:
            told.append("The best trades of size for agreement:")
        for trade in self.trades:
            told.append(
                f"  {trade.lines} lines, {trade.numbers:,} numbers: {percent(trade.agreement)}"
            )
        if self.timed_out:
            told.append("The search ran out of time, so another machine may find other lines.")
        return "\n".join(told)


def decompile(
    run: RunLike, out: str | Path, *, study: StudyLike | None = None, quick: bool = False
) -> Decompiled:
    """Write a Python program that predicts the model's answers, and what swapping its heads does.

    Args:
        run: A run folder, `"zoo:NAME"`, or what `load`, `train` or `import_run` returned.
        out: The program's file.
        study: The run's task, if it is the user's own: its file, or what `pellucid.task` made.
        quick: Search for seconds, as `explain` does, and not for a minute or so.
    """
    began, path = time.perf_counter(), _program_path(out)
    run = load_finite(run, study)
    if isinstance(run.study, Path) and path.exists() and path.samefile(run.study):
        raise InputError(f"{path} is the task's own file; give --out another name")
    observer = decompiling.observer_of(run.task, run.model)
    is_quick = quick or bool(decompiling.lacks_algorithm(observer))
    with progress_bar("Decompiling", 1) as update:
        fitted = decompiling.fit(observer, QUICK if is_quick else THOROUGH, update)
        written = decompiling.compiled(fitted.program)
        judged = decompiling.judge(observer, fitted, written, 0.1 if is_quick else 1)
    verdict = "Found a short program."
    if judged.obstacle:
        verdict = f"There is no short program to show: {judged.obstacle}."
    elif (worst := judged.swapping.worst) and worst.agreement < decompiling.LEAST_INTERCHANGE:
        verdict = (
            f"Found a short program for the model's answers. Swapping head {worst.head} seldom "
            f"changes one, and the program predicts only {percent(worst.agreement)} of those swaps."
        )
    legend = Names(observer.task.vocabulary, observer.task.output_vocabulary).legend()
    write_sealed(path, fitted.program.source([_origin(run, judged), *legend]))
    if not is_quick:
        run.save_result(decompiling.PROGRAM, fitted)

    answers, worst = judged.answers, judged.swapping.worst
    rule = 1 - answers.mistakes / answers.inputs
    return Decompiled(
        program=path,
        found=not judged.obstacle,
        verdict=verdict,
        lines=judged.lines,
        numbers=judged.numbers,
        **dict(answers),
        agreement_controls=Controls(rule=rule, other_input=judged.swapping.same_answer),
        interchange_agreement=worst.agreement if worst else None,
        interchange_controls=judged.swapping.controls,
        heads=judged.swapping.heads,
        pairs=judged.swapping.pairs,
        trades=judged.trades,
        timed_out=fitted.timed_out,
        seconds=time.perf_counter() - began,
    )


def _program_path(out: str | Path) -> Path:
    path = Path(out).expanduser()
    if path.suffix != ".py" or path.is_dir():
        raise InputError(f"a program is a Python file, so --out must end in .py, unlike {path}")
    if not files.is_writable(path.parent):
        raise InputError(f"{path.parent.absolute()} is read-only; give --out a file elsewhere")
    return path


def _origin(run: Run, judged: decompiling.Judged) -> str:
    words = f"It stands for the weights {weights_hash(run.model)[:16]}."
    if judged.obstacle:
        words += f" Do not rely on it. There is no short program to show: {judged.obstacle}."
    return f"{words} The steps are defined in the module that it imports."


def _controls(controls: Controls) -> str:
    return (
        f"the rule {percent(controls.rule)}, the other input's answer "
        f"{percent(controls.other_input)}"
    )
