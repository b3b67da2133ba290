"""The prover's loop: bound each case, cut those that will not be bounded, and try the hardest
inputs on the ordinary model."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from pellucid.core.progress import progress_bar
from pellucid.core.task import Inputs, Model
from pellucid.parallel.executors import cores
from pellucid.tasks.scoring import Margins, forced_margins, lowest
from pellucid.tasks.stepped import Stepped
from pellucid.tasks.token_task import TokenTask
from pellucid.verification.proof.cases import Family, Output
from pellucid.verification.proof.cells import Cells
from pellucid.verification.proof.network import Network
from pellucid.verification.proof.regions import Attempt, Region
from pellucid.verification.proof.unrolling import unroll

Job = Region | tuple[Output, int]
"""A region, or the output and the answer of a family that has yet to be made."""

_ROUND = 0.25
"""About how many seconds the threads work between two looks at the clock and the model."""
_LISTED = 256
"""Once a proof is refuted, a region of no more inputs than this is run on the ordinary model."""

one_blas_thread = ThreadpoolController().wrap(limits=1, user_api="blas")
"""The prover's own threads fill the cores, and NumPy's would only spin beside them."""


@dataclass
class Standing:
    """What is known of the inputs that have one right answer at one output."""

    inputs: float = 0.0
    bounded: float = 0.0
    lowest: float = math.inf
    """The smallest margin that the ordinary model has given to any of them."""


class Prover:
    @one_blas_thread
    def __init__(self, task: TokenTask, stepped: Stepped, model: Model, seed: int) -> None:
        self.began = time.perf_counter()
        self.task = task
        self.stepped = stepped
        self.model = model
        self.seed = seed
        self.deadline = math.inf
        self.outputs: list[Output] = []
        network = Network.of(model)
        graphs = [unroll(table) for table in stepped.tables]
        assert sum(graph.size for graph in graphs) == task.layout.size
        for graph in graphs:
            # A word after the answer may be counted apart, as max of a list does with EOS.
            count = graph.targets.shape[1] - len(task.layout.ending) + len(task.ending)
            cells = Cells(network, graph)
            self.outputs += [Output(graph, cells, index) for index in range(count)]
        self.agreement = task.definition.agreement
        families = [(output, answer) for output in self.outputs for answer in output.answers]
        order = np.random.default_rng(seed).permutation(len(families))
        self.waiting: deque[Job] = deque(families[index] for index in order)
        self.work = float(sum(output.graph.size for output in self.outputs))
        """How many outputs there are, over all inputs."""

        self.standings: dict[tuple[int, int], Standing] = defaultdict(Standing)
        self.floor = math.inf
        """No margin in a bounded region is lower."""
        self.cases = self.regions = 0
        self.listed = 0.0
        """How many outputs were run on the ordinary model, for want of a bound."""
        self.tried: list[tuple[Inputs, Margins]] = []
        self.unsettled: list[Inputs] = []
        """The hardest inputs of the regions that could not be bounded."""
        self.refuted = False
        self._counting = threading.Lock()

    @property
    def bounded(self) -> float:
        return sum(standing.bounded for standing in self.standings.values())

    @one_blas_thread
    def run(self, seconds: float, grace: float) -> None:
        """Until nothing waits, or for `seconds`. After the first failure it goes on as long again,
        and at least for `grace`."""
        self._warm_up()
        threads, started = cores(), time.perf_counter()
        self.deadline = started + seconds
        with ThreadPoolExecutor(threads) as pool, progress_bar("Bounding", 1) as show:
            size = threads
            while self.waiting and (began := time.perf_counter()) < self.deadline:
                jobs = [self.waiting.popleft() for _ in range(min(size, len(self.waiting)))]
                done = [attempt for some in pool.map(self._work, jobs) for attempt in some]
                spent = time.perf_counter() - began
                size = max(threads, min(4 * size, int(len(jobs) * _ROUND / spent)))
                self._settle(done)
                if self.refuted:
                    now = time.perf_counter()
                    self.deadline = min(self.deadline, now + max(grace, now - started))
                show((self.bounded + self.listed) / self.work, f"{len(self.waiting):,} to bound")
        if not self.waiting:
            assert math.isclose(self.bounded + self.listed, self.work), "some inputs were lost"

    def _warm_up(self) -> None:
        """Bound one region and forget it, so that compiling takes none of the time allowed."""
        families = (Family(output, answer) for output in self.outputs for answer in output.answers)
        if region := next((x for family in families for x in Region.all_of(family)), None):
            region.attempt(1)

    def _work(self, job: Job) -> list[Attempt]:
        """Runs in a thread. What it has no time for goes back to wait."""
        attempts = []
        for region in [job] if isinstance(job, Region) else self._begin(Family(*job)):
            if time.perf_counter() > self.deadline:
                self.waiting.append(region)
            else:
                attempts.append(region.attempt(_LISTED if self.refuted else 1))
        return attempts

    def _begin(self, family: Family) -> Iterator[Region]:
        with self._counting:
            self.cases += len(family.queries)
            self.standings[family.output.index, family.answer].inputs += family.size
        return Region.all_of(family)

    def _settle(self, attempts: list[Attempt]) -> None:
        by_graph = defaultdict(list)
        for attempt in attempts:
            family = attempt.region.family
            by_graph[id(family.output.graph)].append(attempt)
            standing = self.standings[family.output.index, family.answer]
            self.regions += 1
            if attempt.floor > 0:
                standing.bounded += attempt.size
                self.floor = min(self.floor, attempt.floor)
            elif attempt.parts:
                self.waiting += attempt.parts
            else:
                self.listed += attempt.size
        for some in by_graph.values():
            self._try(some)

    def _try(self, attempts: list[Attempt]) -> None:
        """Run the witnesses on the ordinary model. That finds failures, and tests the prover."""
        task, graph = self.task, attempts[0].region.family.output.graph
        routes = np.vstack([attempt.witnesses for attempt in attempts])
        inputs = graph.inputs(routes)
        counts = [len(attempt.witnesses) for attempt in attempts]
        firsts = np.cumsum([0, *counts[:-1]])
        task.definition.require_agreement(inputs[firsts])
        prompts, outputs = task.layout.prompts(inputs), task.outputs(inputs)
        sequences = task.layout.continued(prompts[firsts], outputs[firsts, :-1]), outputs[firsts]
        spelled = graph.spelled(routes[firsts])
        assert all(map(np.array_equal, spelled, sequences)), "the graph misspells an input"

        each = forced_margins(self.model, task.layout, prompts, outputs)
        families = [attempt.region.family for attempt in attempts]
        indices = np.repeat([family.output.index for family in families], counts)
        own = np.minimum.reduceat(each[np.arange(len(each)), indices], firsts).tolist()
        for attempt, family, margin in zip(attempts, families, own, strict=True):
            if attempt.floor > 0 and not margin >= attempt.floor * (1 - 1e-6):
                raise RuntimeError(
                    f"a margin of {margin} is below its bound of {attempt.floor}. Unless PyTorch "
                    "has been set to a lower precision than float32, this is a fault in Pellucid"
                )
            standing = self.standings[family.output.index, family.answer]
            standing.lowest = min(standing.lowest, margin)

        margins = lowest(each[:, : each.shape[1] - len(task.layout.ending) + len(task.ending)])
        self.tried.append((inputs, margins))
        self.unsettled.append(inputs[np.repeat([x.floor <= 0 for x in attempts], counts)])
        self.refuted |= bool((margins <= 0).any())
