"""Blocks in which a model runs, on whatever the reader gives it. A page has one at most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pellucid.core.run import Run
from pellucid.report.blocks import Table
from pellucid.report.page import Block

LIVE_ASSETS = ("live.css", "live.js", "layers.js")
_TASK_SCRIPTS = ("token_task.js", "switches.js", "task_views.js", "program.js")


@dataclass(repr=False)
class Live(Block):
    """A field and an answer. A subclass adds the script that runs on `data` and draws the rest."""

    data: Mapping[str, Any]
    kind: ClassVar[str]
    """The class of its element, by which the script finds it."""
    template = "live.html"


@dataclass(repr=False)
class LiveTask(Live):
    """A token task's model: its answer, attention and attribution, with parts to switch off.

    Args:
        data: What `assets/live_task.js` runs on.
        circuit: A drawing whose parts and edges become the switches.
        cases_title: What to call the inputs that are offered to load, if there are any.
    """

    circuit: Block
    cases_title: str = ""
    template = "live_task.html"
    assets = (*LIVE_ASSETS, "stack.js", *_TASK_SCRIPTS, "live_task.js")

    def children(self) -> Sequence[Block]:
        return [self.circuit]


@dataclass(repr=False)
class InputTable(Table):
    """Its first column holds inputs. In a page with a `LiveTask`, a click on one loads it."""

    template = "loadable.html"


def another_input(run: Run, reason: str) -> str:
    """What to tell the reader of a page whose model stays out of it, for this `reason`."""
    command = run.command("explain")
    if command.startswith("pellucid."):
        command = command.removesuffix(")") + ', input="...")'
    else:
        command += ' --input "..."'
    return (
        f"This model does not run in the page, as {reason}. To see it on another input, put that "
        f"in the place of the dots: `{command}`"
    )
