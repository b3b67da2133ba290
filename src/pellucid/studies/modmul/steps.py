"""The report's section that works out a typed product, one call of the network at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from pellucid.core.plain import is_plain
from pellucid.core.run import Run
from pellucid.models.portable import fits_in_page, portable
from pellucid.report import Prose, Section
from pellucid.report.live import LIVE_ASSETS, Live, another_input
from pellucid.studies.modmul import horner
from pellucid.studies.modmul.automaton import Automaton
from pellucid.studies.modmul.cell_task import CellTask
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.states_to_carries import state_name
from pellucid.studies.modmul.task import ModmulTask
from pellucid.studies.modmul.tcn import HornerTask, RoutedTcn

WIDEST_SHOWN = 64
"""Bits, for the report's own product, and for a typed one that a convolution must work out."""
WIDEST_TYPED = 2048
"""Bits, for a typed product that a cell works out."""
_TITLE = "Try it: a product, step by step"


@dataclass(repr=False)
class _LiveProduct(Live):
    kind = "live-product"
    assets = (*LIVE_ASSETS, str(Path(__file__).with_name("steps.js")))


def section(run: Run, problem: Problem, machine: Automaton | None) -> Section:
    """The block to type in, which starts on `problem`. `machine` is a cell's automaton."""
    task = run.task
    assert isinstance(task, ModmulTask)
    if not isinstance(task, CellTask | HornerTask):
        return _in_one_call(run, task, problem)
    network = _automaton(machine) if machine else _convolution(run, task)
    network = network or _recorded(run, task, problem)
    whole_step = isinstance(task, HornerTask) or task.settings.whole_step
    most = WIDEST_TYPED if machine else WIDEST_SHOWN
    advice = another_input(run, "it is too large, or has code that its weights do not hold")
    data = {
        "network": network,
        "wholeStep": whole_step,
        "example": f"{problem.a} × {problem.b} mod {problem.p}",
        "operandBits": most,
        # By the bits of a modulus, how many positions the network reads.
        "widths": [task.width_for((1 << n) - 1) for n in range(min(most, task.max_bits) + 1)],
        "advice": advice.replace("`", ""),
    }
    calls = "one call of the network doubles the total, and adds `y` if the bit is 1"
    if not whole_step:
        calls = (
            "one call of the network doubles the total, by taking the total itself as `y`, and a "
            "second adds another `y` if the bit is 1"
        )
    invitation = "The model runs in this page. Type a product, `a × b mod p`, and press Enter."
    words = Prose(
        f"{advice if network['kind'] == 'recorded' else invitation}\n\n"
        f"A running total starts at 0. For each bit of an operand, from the highest, {calls}. The "
        "loop reads `b` first and adds 1s, which gives `b mod p`. It then starts again from 0, "
        "reads `a`, and adds `b mod p` in the place of 1. Each frame says what `y` is in that call."
    )
    return Section(_TITLE, [words, _LiveProduct(data)])


def _automaton(machine: Automaton) -> dict[str, Any]:
    tables = {name: table.tolist() for name, table in machine._asdict().items()}
    return {"kind": "automaton", "names": [*map(state_name, range(len(machine.move)))], **tables}


def _convolution(run: Run, task: CellTask | HornerTask) -> dict[str, Any] | None:
    model: Any = run.model
    if not (isinstance(model, RoutedTcn) and is_plain(model) and fits_in_page(model)):
        return None
    if task.width_for(2) > WIDEST_SHOWN:
        return None
    networks: Any = model.networks
    return {
        "kind": "convolution",
        "model": portable(model),
        "handovers": list(model.handovers),
        "dilations": [[block.mix.dilation[1] for block in one.blocks] for one in networks],
    }


def _recorded(run: Run, task: ModmulTask, problem: Problem) -> dict[str, Any]:
    calls = {}

    def recording(bits: Tensor) -> Tensor:
        logits: Tensor = run.model(bits)
        x, y, _, gates = horner.numbers_of(bits[0].T)
        calls[f"{x},{y},{gates & 1}"] = str(horner.numbers_of(logits > 0)[0])
        return logits

    task.multiply(recording, [problem])
    return {"kind": "recorded", "calls": calls}


def _in_one_call(run: Run, task: ModmulTask, problem: Problem) -> Section:
    a, b, p, _ = problem
    (answer,) = task.multiply(run.model, [problem])
    judgement = "which is right" if answer == problem.answer else f"but it is {problem.answer}"
    words = (
        f"The model answers **{answer}**, {judgement}. It is given the residues {a % p} and "
        f"{b % p}, which were found by hand.\n\n{another_input(run, 'it has no steps to show')}"
    )
    return Section(f"{a} × {b} mod {p}", [Prose(words)])
