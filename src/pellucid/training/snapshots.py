"""The steps at which a training keeps its weights."""

from itertools import pairwise

from pellucid.core.recipe import TrainSettings


def planned_snapshots(settings: TrainSettings) -> set[int]:
    """As many steps as were asked for, if there are so many, and those that were named."""
    steps, count = settings.steps, min(settings.snapshots, settings.steps)
    if settings.snapshot_spacing == "even":
        spaced = {steps * index // count for index in range(count)}
    else:
        spaced = {steps >> halvings for halvings in range(1, count + 1)}
        while len(spaced) < count:  # Halving has reached step 0, so the widest gaps are split.
            start, stop = max(pairwise([*sorted(spaced), steps]), key=lambda gap: gap[1] - gap[0])
            spaced.add((start + stop) // 2)
    # A new cycle makes a finished model worse at first, so the weights from before it are kept.
    return {*spaced, *settings.snapshot_steps, *settings.cycles}
