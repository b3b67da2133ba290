"""Each step's batch, which depends only on the seed, the step's number and the hard inputs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.core.task import Batch, Inputs, TrainsOnSearch
from pellucid.training.ranks import Ranks
from pellucid.verification.search import climb


class Draw(NamedTuple):
    batch: Batch
    dropout_seed: int
    rng: np.random.Generator


class Batches:
    """`step` counts from the start of training, and `taken` from that of the present attempt."""

    def __init__(self, run: Run, ranks: Ranks, scored_model: Callable[[], nn.Module]) -> None:
        self.run, self.ranks, self.scored_model = run, ranks, scored_model
        self.hard_inputs: Inputs | None = None
        self._ready: dict[tuple[int, int], Draw] = {}
        self._thread = ThreadPoolExecutor(1)
        settings = run.recipe.train
        self._hard = int(settings.hard_share * settings.batch_size)
        if settings.hard_share and not isinstance(run.task, TrainsOnSearch):
            raise InputError("this task cannot train on counterexamples; set --train.hard_share 0")

    def draw(self, step: int, taken: int) -> Draw:
        """Fresh examples, and some of the inputs that the search finds hardest just now."""
        drawn = self._ready.pop((step, taken), None) or self._fresh(step, taken)
        task, settings, rng = self.run.task, self.run.recipe.train, drawn.rng
        if not (self._hard and isinstance(task, TrainsOnSearch)):
            return drawn
        if (pool := self.hard_inputs) is None:
            pool = task.sample_inputs(settings.hard_pool, rng)
        elif taken % settings.search_every == 0:
            with torch.no_grad():
                pool, rng = self.ranks.from_leader(
                    lambda: (climb(task, self.scored_model(), pool, rng).survivors, rng)
                )
        self.hard_inputs = pool
        chosen = task.batch(rng.choice(pool, self._hard))
        batch = {name: torch.cat([fresh, chosen[name]]) for name, fresh in drawn.batch.items()}
        return drawn._replace(batch=batch)

    @contextmanager
    def drawing_ahead(self, step: int, taken: int) -> Iterator[None]:
        """Make a later step's examples on another thread, so that a GPU need not wait for them."""
        pending = self._thread.submit(self._fresh, step, taken)
        yield
        self._ready = {(step, taken): pending.result()}

    def _fresh(self, step: int, taken: int) -> Draw:
        settings = self.run.recipe.train
        rng = np.random.default_rng([self.run.record.seed, step])
        dropout_seed = int(rng.integers(2**63))
        progress = settings.progress_at(taken)
        fresh = self.run.task.sample(settings.batch_size - self._hard, rng, progress)
        return Draw(fresh, dropout_seed, rng)
