"""Which parts carry the difference between two near inputs that have different answers."""

from dataclasses import dataclass

import torch

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.core.run import Run
from pellucid.report import Prose, Row, Section


@dataclass(frozen=True)
class Patching:
    effects: dict[str, float]
    """How much of the lead each part wins back."""
    clean_lead: float
    corrupted_lead: float
    pairs: int

    @property
    def metrics(self) -> dict[str, float]:
        return views.keyed("patching", self.effects)


@torch.no_grad()
def measure(run: Run) -> Patching | None:
    """Patch each part of `run`'s model. None if no two inputs have different answers."""
    task = samples.task_of(run)
    pairs = task.pairs(samples.sample_size(task))
    if not pairs:
        return None

    parts, effects = views.parts_of(run), dict[str, float]()
    for site in dict.fromkeys(part.site for part in parts):
        here = [part.name for part in parts if part.site == site]
        over = "head" if site.endswith(".z") else ""
        swept = interp.patch(
            run, pairs.corrupted, site, pairs.metric, source=pairs.clean, over=over
        )
        effects |= dict(zip(here, swept.effect().values.flatten().tolist(), strict=True))
    clean, corrupted = views.leads(run, pairs)
    return Patching(effects, float(clean.mean()), float(corrupted.mean()), len(pairs))


def section(found: Patching) -> Section:
    chief = max(found.effects, key=found.effects.__getitem__)
    clean, corrupted = found.clean_lead, found.corrupted_lead
    words = Prose(
        f"Each of {found.pairs:,} inputs is paired with a near one that has another answer. "
        "Where the answers first differ, the first's token leads the second's by "
        f"{clean:.3g} on the first input and by {corrupted:.3g} on the second. Giving the second "
        f"one part's output from the first wins back most, on average, for **{chief}**: "
        f"{found.effects[chief]:.3g} of that {clean - corrupted:.3g}."
    )
    bars = views.bars(found.effects, "The lead that each part wins back")
    return Section("Patching: which parts carry the difference", [words, Row([bars])])
