"""The report for a modular multiplication model."""

from pathlib import Path

from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation
from pellucid.core.run import Run
from pellucid.report import Bars, Block, Prose, Report, Section, Table
from pellucid.report.sections import (
    evaluation_table,
    run_report,
    verdict_banner,
    verdict_section,
)
from pellucid.studies.modmul import automaton, challenge, damage, steps
from pellucid.studies.modmul.automaton import SYMBOLS, Automaton
from pellucid.studies.modmul.cell import Cell
from pellucid.studies.modmul.cell_task import CellTask
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.opening import TERMS, opening
from pellucid.studies.modmul.states_to_carries import AutomatonChart, Meaning, arrange, state_name
from pellucid.studies.modmul.task import ModmulTask
from pellucid.verification import known_verdict

PUBLIC_TIERS = "public-tiers"
"""The name that a run stores its score under."""


def explain(run: Run, *, input: str | None = None, data: Path | None = None) -> Report:
    task = run.task
    assert isinstance(task, ModmulTask)
    problem = task.parse([input]) if input else Problem(13, 29, 23 if task.max_bits > 4 else 3)
    if max(problem[:3]).bit_length() > steps.WIDEST_SHOWN:
        raise InputError(f"--input takes numbers of up to {steps.WIDEST_SHOWN} bits; use `predict`")
    evaluation = task.evaluate(run.model, data) if data else _on_public_tiers(run)
    verdict = known_verdict(run)
    metrics = {**evaluation.metrics, "failures": verdict.failures}
    blocks: list[Block] = [verdict_banner(verdict)]
    machine = states = None
    if isinstance(task, CellTask) and isinstance(run.model, Cell):
        smallest = automaton.minimise(automaton.extract(run.model.arrays()))
        machine, meanings = arrange(smallest, task.factor)
        states, matched = len(meanings), sum(len(meaning.carries) == 1 for meaning in meanings)
        metrics |= {"states": states, "states_matching_one_carry": matched}
        blocks += [
            _claims(task, proved=not verdict.failed),
            _tiers(evaluation),
            _automaton(task, machine, meanings, matched),
        ]
    else:
        blocks.append(_tiers(evaluation))
    damaged = damage.measure(run)
    blocks.insert(1, steps.section(run, problem, machine))
    blocks.append(damage.section(damaged))
    if verdict.counterexamples or verdict.closest:
        blocks.append(verdict_section(verdict))
    blocks.insert(0, opening(task, verdict, evaluation, damaged, states))
    return run_report(_title(task), run, blocks, metrics | damaged.metrics, TERMS)


def _on_public_tiers(run: Run) -> Evaluation:
    """It is stored, as tier 10 alone takes longer than the rest of the report."""
    if not (evaluation := run.result(PUBLIC_TIERS, Evaluation)):
        evaluation = run.task.evaluate(run.model)
        run.save_result(PUBLIC_TIERS, evaluation)
    return evaluation


def _title(task: ModmulTask) -> str:
    if not isinstance(task, CellTask):
        return "(a × b) mod p"
    learned = "double-and-add" if task.settings.whole_step else "addition"
    return f"(a × b) mod p, from a learned {learned}"


def _claims(task: CellTask, proved: bool) -> Section:
    if task.settings.whole_step:
        what, calls = "one whole step of Horner's rule", "once, to double the total and add"
    else:
        what, calls = "one modular addition", "to add the total to itself, and again to add"
    learned = (
        f"**Learned: {what}.** The network, called the cell, is trained to give the bits of "
        f"`{task.formula}`, where the gate is 0 or 1. It never sees a product."
    )
    fixed = (
        "**Written by hand: the loop that multiplies.** A total starts at 0. For each bit of an "
        f"operand, from the highest, a fixed loop calls the cell {calls} `y` if the bit is 1. "
        "This is Horner's rule, or double-and-add."
    )
    statement = (
        "for every modulus `p` of 2 or more, however wide, every `x` and `y` below `p`, and either "
        f"gate, the cell gives `{task.formula}`"
    )
    if proved:
        shown = (
            f"**Proved:** {statement}. The cell has finitely many states, so a finite search "
            "covers every input, and rounding in float32 is too small to change a state. By "
            "induction on the operands' bits, the loop then gives `(a × b) mod p` for all `a` and "
            "`b`. The faster code that scores the tiers below is tested against the cell, and is "
            "not itself proved."
        )
    else:
        shown = f"**Not proved.** These weights fail the check that, {statement}."
    text = "\n\n".join([learned, fixed, shown])
    return Section("What is learned, and what is proved", [Prose(text)])


def _tiers(evaluation: Evaluation) -> Section:
    metrics = evaluation.metrics
    tiers = {name[5:]: share for name, share in metrics.items() if name.startswith("tier_")}
    text = f"Right on **{metrics['correct']:,.0f} of {evaluation.examples:,}** problems: "
    blocks: list[Block] = [Prose(f"{text}{evaluation.source}.")]
    if tiers:
        labels = [
            f"{tier}\n{challenge.TIERS[int(tier)].high if int(tier) else 'any'}" for tier in tiers
        ]
        axis = "tier, and its widest prime in bits"
        chart = Bars(
            labels, {"": [*tiers.values()]}, x_label=axis, y_label="accuracy", size=(9, 2.4)
        )
        blocks.append(chart)
    if evaluation.intervals:
        blocks.append(evaluation_table(evaluation))
    return Section("Accuracy by tier", blocks)


def _automaton(
    task: CellTask, machine: Automaton, meanings: list[Meaning], matched: int
) -> Section:
    """`matched` is how many of the states always go with one value of the carry."""
    summary = Prose(
        f"The cell is asked for `{task.formula}`. It scans the bits twice, from the lowest, "
        "and writes only the second time. With equivalent states merged, its weights are this "
        f"automaton of **{len(meanings)} states**.\n\n"
        "To find what a state means, the automaton was run beside schoolbook addition on all "
        f"inputs. **{matched} of the states** always go with one value of the carry, where a "
        "negative one is a borrow. The first pass keeps the carries that tell how many times `p` "
        "fits into the sum, and the second that of the sum with so many `p` taken off. "
        "Training gave no label for any of them."
    )
    chart = AutomatonChart(
        machine,
        meanings,
        title="The minimised automaton",
        size=(9.5, 4.6),
        caption="A circle has a state's name and carry; the thick ones are where the first pass "
        "starts. An arrow is a change of state, and the table has the bits that cause it; a number "
        "on one is their sum. A dashed arrow leads from the first pass's end to the second. "
        "States that no valid input uses are in the table only.",
    )
    rows = []
    for state, meaning in enumerate(meanings):
        moves = [state_name(target) for target in machine.move[state]]
        if machine.writing[state]:
            moves = [f"{m}/{bit}" for m, bit in zip(moves, machine.output[state], strict=True)]
        rows.append([state_name(state), 1 + int(machine.writing[state]), str(meaning), *moves])
    symbols = [f"{symbol:03b}"[::-1] for symbol in range(SYMBOLS)]
    caption = "The next state, and the bit written, for each value of the bits of x, y and p"
    table = Table(["state", "pass", "meaning", *symbols], rows, caption)
    return Section("What the cell computes", [summary, chart, table])
