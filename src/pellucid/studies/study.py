"""What a study gives to the commands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pellucid.core.errors import unknown
from pellucid.core.recipe import Recipe
from pellucid.core.results import Probing
from pellucid.core.run import Run
from pellucid.report import Block, Report

Exporter = Callable[[Run, Path], list[str] | None]
"""Writes a run's files into an empty folder, and may return remarks on what had to change."""


@dataclass(frozen=True)
class Study:
    summary: str
    recipes: Mapping[str, Callable[[], Recipe]]
    """Each function's docstring describes it. Stored runs name their recipe, so names stay."""
    explain: Callable[..., Report]
    """Takes the run. Its keyword-only parameters, such as `input`, are the command's options."""
    exports: Mapping[str, Exporter] = field(default_factory=dict)
    probe: Callable[..., Probing] | None = None
    """For a task with a hidden state. It takes the run and options, as `explain` does."""
    compare: Callable[[Mapping[str, Run]], list[Block]] | None = None
    """Blocks to add to a comparison of this study's runs, which it gets under their names there."""
    shipped_results: Sequence[str] = ()
    """The stored results that go into the package with a model, besides its verdict."""
    trainable: bool = True
    """False for a study whose task or model must come from the user."""

    def recipe(self, name: str) -> Recipe:
        if name not in self.recipes:
            raise unknown("recipe", name, self.recipes)
        return self.recipes[name]()
