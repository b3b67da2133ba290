"""Which checker an exhaustive pass gets, how many processes it wants, and how long it takes."""

import math

import torch

from pellucid.core.errors import InputError
from pellucid.core.progress import say
from pellucid.core.task import Enumerable, Model, SharesPrefixes
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.guest import Guest, is_causal
from pellucid.models.stack import Stack, room_of
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.checkers import Checker, Pace, PlainChecker
from pellucid.verification.referee import Referee, sample_of

FEW = 20_000
"""So few inputs go through the ordinary model in less time than a kernel takes to load."""
MANY = 2 * 10**7
"""So many repay the mixing pass's tables."""
MAX_FAST_NUMBERS = 2**22
"""The most weights, and the most numbers in one of its tables, for the fast pass."""

MAX_SECONDS = 86_400
MAX_PARTS = 200
"""A pass is saved in this many parts at most, so more shards than this would be idle."""

_SECONDS_WORTH_WORKERS = 10
_SECONDS_WORTH_SAYING = 120
_BUSIEST = 0.7
"""The share of its time for which a process's serial thread can work without being waited for."""


class TooLong(InputError):
    """A pass would take more than `MAX_SECONDS`."""


def pick_checker(
    task: Enumerable, model: Model, inputs: float, device: torch.device | None = None
) -> Checker:
    """The fastest way to check about this many of a task's inputs."""
    if isinstance(model, Guest) and isinstance(model.model, CircuitModel):
        model = model.model
    if not (
        isinstance(task, TokenTask) and isinstance(model, Stack | CircuitModel) and is_causal(model)
    ):
        if device:
            raise InputError("--device is for a stack with no hooks or edits; leave it out")
        return PlainChecker(task, model)
    if inputs <= FEW:
        return PlainChecker(task, model, Referee.of(task, model))
    sample = sample_of(task)
    referee = Referee.of(task, model, sample)
    if not _suits_fast_pass(task, model):
        if device:
            raise InputError("this model is too large for a pass on --device; leave that out")
        return PlainChecker(task, model, referee)

    from pellucid.verification.fast.checker import FastChecker  # Numba is slow to import.
    from pellucid.verification.mixing.checker import mixing_checker

    fast = FastChecker(referee, sample, device)
    if inputs >= MANY and not device and isinstance(task, SharesPrefixes):
        return mixing_checker(task, fast) or fast
    return fast


def _suits_fast_pass(task: TokenTask, model: Stack | CircuitModel) -> bool:
    if isinstance(model, CircuitModel):
        # What every part writes is kept at once, and so is a fixed part of every input.
        stack, rows = model.stack, len(model.graph.senders) + len(model.graph.receivers)
        is_small = 4 * rows * task.context * stack.settings.d_model <= MAX_FAST_NUMBERS
        return is_small and _suits_fast_pass(task, stack)
    settings, context = model.settings, task.context
    weights = list(model.parameters())
    width = max(settings.d_model, settings.heads * settings.head_size)
    kept = 2 * width  # By a layer, for each position.
    if set(settings.mixers) != {"attention"}:
        channels = settings.expand * settings.d_model
        width, kept = max(width, channels), max(kept, channels * (settings.d_state + 4))
    passing = context * settings.heads + settings.d_mlp + len(model.unembed.weight)
    sizes = (
        sum(weight.numel() for weight in weights),
        context * len(model.embed.weight) * width,  # A table of the first layer.
        4 * context * (settings.layers * kept + 4 * passing),  # A quarter of a thread's memory.
    )
    is_finite = all(weight.isfinite().all() for weight in weights)
    return is_finite and context <= room_of(model) and max(sizes) <= MAX_FAST_NUMBERS


def processes_for(pace: Pace, inputs: float, cores: int) -> int:
    """How many it takes for no core to wait on a process's one serial thread."""
    if pace.seconds(inputs, cores) < _SECONDS_WORTH_WORKERS:
        return 1
    needed = math.ceil(cores * pace.serial / (pace.serial + pace.threaded) / _BUSIEST)
    # Each gets as many threads as another, so only a divisor uses every core.
    return next((count for count in range(needed or 1, cores) if cores % count == 0), cores)


def announce(checker: Checker, inputs: int, fraction: float, shards: int) -> None:
    """Say how long these inputs will take, if that is long, and refuse more than a day's."""
    if (pace := checker.pace) is None:
        return
    processes = processes_for(pace, inputs, checker.threads)
    seconds = pace.seconds(inputs / processes, checker.threads // processes)
    if seconds > MAX_SECONDS:
        hours = seconds / 3600
        raise TooLong(
            f"checking {inputs:,} inputs would take about {_duration(seconds)} here; use --search, "
            f"or for about an hour's work --fraction {fraction / hours:.1g}, or split it with "
            f"--shard 1/{min(MAX_PARTS, shards * math.ceil(hours / 12))}"
        )
    if seconds > _SECONDS_WORTH_SAYING:
        say(
            f"Checking {inputs:,} inputs will take about {_duration(seconds)}. If it is stopped, "
            "the same command goes on from there; --search takes seconds."
        )


def _duration(seconds: float) -> str:
    """Such as `40 minutes`."""
    for unit, length in (("years", 365 * 86_400), ("days", 86_400), ("hours", 3600)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds / 60:.0f} minutes"
