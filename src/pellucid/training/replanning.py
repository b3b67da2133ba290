"""Changing a run's length so that its settings still say how to repeat all of it."""

from pellucid.core.errors import InputError
from pellucid.core.recipe import TrainSettings
from pellucid.training.checkpoint import State


def replanned(old: TrainSettings, steps: int, state: State, name: str) -> TrainSettings:
    """The settings for `steps` in all, under which the steps already taken are unchanged.

    Args:
        old: The settings so far.
        steps: The new length, which may be longer or shorter.
        state: How far training has come.
        name: The run's name, for messages.
    """
    if old.attempt_steps:
        raise InputError(f"{name} restarts as it needs, so cannot take {steps:,} steps; train anew")
    if steps < state.step or (steps < old.steps and state.is_over(old)):
        raise InputError(
            f"{name} has taken {state.step:,} steps of {old.steps:,} in all, so cannot take "
            f"{steps:,}; give more, or train anew"
        )
    # Each cycle, as the step at which it ends and the one at which its schedule was to end.
    before = old.cycle_ends()
    cycles = {end: planned for end, planned in before.items() if 0 < end <= steps}
    if state.step > max(cycles, default=0):  # The one under way no longer fits, and ends here.
        cycles[state.step] = old.cycle_at(state.step)[1]
    cycles.setdefault(steps, steps)
    ends, planned_ends = tuple(cycles), tuple(cycles.values())
    return old.replace(
        "train.",
        steps=steps,
        cycles=ends[:-1],
        planned_ends=() if planned_ends == ends else planned_ends,
    )
