"""The model itself, put in the page, for the reader to run on any input."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.core.run import Run
from pellucid.core.verdict import Counterexample, Verdict
from pellucid.models.guest import is_plain_stack
from pellucid.models.portable import MOST_IN_A_PAGE, fits_in_page, portable, portable_tensor
from pellucid.programs.program import Program
from pellucid.report import Block, Prose, Section
from pellucid.report.live import LiveTask, another_input
from pellucid.report.sections import listed_cases
from pellucid.report.wiring import Wiring
from pellucid.tasks.bare import BareTask, TextTask
from pellucid.tasks.layout import Layout
from pellucid.tasks.portable import (
    answer_lengths,
    ends_unmarked,
    portable_input,
    portable_task,
    portable_value,
)
from pellucid.tasks.slots import MAX_TOKENS, Slot
from pellucid.tasks.token_task import TokenTask

MOST_POSITIONS = 512
_MOST_EDGES = 40

Edge = tuple[str, str, float]


@dataclass(frozen=True)
class Live:
    """All that a page needs to run a model."""

    data: dict[str, Any]
    rows: list[list[str]]
    """The names of the parts at each depth."""
    about: str
    """What an input is, in words."""
    cases_title: str = ""


@dataclass(frozen=True)
class Fixed:
    """Why a model stays out of its page, and how else to see it on another input."""

    advice: str


def measure(
    run: Run, example: Counterexample, verdict: Verdict, program: Program | None = None
) -> Live | Fixed:
    """Pack the model of a token task.

    Args:
        run: The run, with its rule.
        example: The input that shows at first, and its right answer.
        verdict: Gives the failures or closest calls, and says whether every answer is right.
        program: The model's decompiled program, to run beside it.
    """
    task = samples.task_of(run)
    if reason := _obstacle(run, task.context):
        return Fixed(another_input(run, reason))
    counts, listed = answer_lengths(task), listed_cases(verdict)
    unjudged = "The task's rule cannot run in this page, so this is not checked."
    # Where no word ends the answer, the page has its length only from a sample.
    is_exact = verdict.complete and not verdict.failed and not ends_unmarked(task)
    if ends_unmarked(task) and counts is None:
        unjudged = "Only the task's rule knows where the answer ends, so this may run on past it."
    elif is_exact and task.definition.constraint:
        unjudged = "This is right if the input meets the task's constraint, which cannot run here."
        is_exact = False
    data = {
        "task": portable_task(task, counts),
        "model": portable(run.model),
        "means": _means(run, task),
        "example": portable_input(task.layout, example.input),
        "cases": [_known(task, example), *(_known(task, x, str(x.input)) for x in listed)],
        "alwaysRight": is_exact,
        "unjudged": unjudged,
        "program": program and program.model_dump(),
    }
    title = "Worst failures" if verdict.counterexamples else "Closest calls"
    return Live(data, _rows(run), _about(task.layout), title if listed else "")


def measure_bare(run: Run, tokens: Tensor) -> Live | Fixed:
    """Pack the model of a `run` that has no task, with one prompt of `tokens` to show at first."""
    bare = run.task
    assert isinstance(bare, BareTask)
    reason = _obstacle(run, tokens.shape[1])
    if max(len(bare.vocabulary), len(bare.output_vocabulary)) > MAX_TOKENS:
        reason = reason or f"it has over {MAX_TOKENS:,} tokens"
    if isinstance(bare, TextTask):
        reason = reason or "its tokenizer cannot run there"
    if reason:
        return Fixed(another_input(run, reason))
    lengths = range(1, min(bare.context, MOST_POSITIONS) + 1)
    layout = Layout(
        inputs={"tokens": Slot(range(len(bare.vocabulary)), length=lengths)},
        answer=Slot(range(len(bare.output_vocabulary)), length=lengths),
        words=("tokens",),
        per_position=True,
    )
    data = {
        "task": portable_task(TokenTask(run.name, layout, None), counts=[0, 1]),
        "model": portable(run.model),
        "means": {},
        "example": portable_input(layout, tokens[0].tolist()),
        "cases": [],
        "alwaysRight": False,
        "unjudged": "These are its likeliest outputs. It has no task, so none is right or wrong.",
        "program": None,
    }
    return Live(data, _rows(run), _about(layout))


def _obstacle(run: Run, positions: int) -> str:
    if not is_plain_stack(run.model):
        return "it has edits or code that its weights do not hold"
    if not fits_in_page(run.model):
        return f"it has over {MOST_IN_A_PAGE:,} weights"
    return f"it reads over {MOST_POSITIONS} tokens" if positions > MOST_POSITIONS else ""


def _known(task: TokenTask, case: Counterexample, listed_as: str = "") -> dict[str, Any]:
    return {
        "input": portable_input(task.layout, case.input),
        "expected": portable_value(task.layout.answer, case.expected),
        "isRight": case.got == case.expected,
        "listedAs": listed_as,
    }


def _means(run: Run, task: TokenTask) -> dict[str, Any]:
    """Each part's mean at each position, as in the report's ablation. None if they are too many."""
    sites = ["embed", *dict.fromkeys(part.site for part in views.parts_of(run))]
    if len(sites) * task.context * views.stack_of(run).settings.d_model > MOST_IN_A_PAGE / 4:
        return {}
    tokens = task.solved(samples.sample(task, "training").inputs)[0]
    means = interp.mean_activations(run, samples.filling_every_position(task, tokens), *sites)
    return {site: portable_tensor(means[site].values.flatten(1)) for site in sites}


def _about(layout: Layout) -> str:
    first, *others = layout.inputs.values()
    return str(layout if others else first)


def _rows(run: Run) -> list[list[str]]:
    by_site = itertools.groupby(views.parts_of(run), key=lambda part: part.site)
    rows = [[part.name.removeprefix("head ") for part in parts] for _, parts in by_site]
    return [["embed"], *rows, ["logits"]]


def section(found: Live | Fixed, edges: Sequence[Edge] = ()) -> Block:
    """The block to type in. Its drawing has the `edges` of a circuit, if one was found."""
    if isinstance(found, Fixed):
        return Prose(found.advice)
    words = Prose(
        f"The model runs in this page: type an input and press Enter. An input is {found.about}. "
        "The page's address keeps what you type and switch off, so a link and Back both work."
    )
    title = "Click a part or an edge to switch it off" if edges else "Click a part to switch it off"
    caption = "Each part reads what those below it wrote, and the logits are the outputs' scores."
    if edges:
        caption += " An edge is one such reading, and only those that matter most are drawn."
    if any(row[0][0].isdigit() for row in found.rows):
        caption += (
            " A head reads in three ways: `q` is what it looks for, `k` is what each position "
            "offers to that search, and `v` is what it copies."
        )
    circuit = Wiring(found.rows, edges[:_MOST_EDGES], title=title, caption=caption)
    return Section("Try it", [words, LiveTask(found.data, circuit, found.cases_title)])
