"""The mixing pass. It leaves to the fast pass any margin that rounding could have turned."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.task import Inputs, Outcome, SharesPrefixes
from pellucid.kernels.lanes import LANES
from pellucid.models.stack import Stack
from pellucid.parallel.executors import cores
from pellucid.parallel.threads import pytorch_threads
from pellucid.verification.checkers import Checker, Count, Job
from pellucid.verification.fast.checker import FastChecker
from pellucid.verification.mixing.bound import largest_error
from pellucid.verification.mixing.kernel import walker
from pellucid.verification.mixing.tables import FIRST_HEADS, SuffixTree, Tables
from pellucid.verification.referee import DISPUTED, sample_of
from pellucid.verification.tally import SAMPLED, Tally, lottery, lowest_rows

_BATCH = 8 * LANES
_SIBLINGS = 5
_MAX_FEATURES = 4096
"""Heads times features. Past this the tables would not fit in a gigabyte."""


def mixing_checker(task: SharesPrefixes, fast: FastChecker) -> "MixingChecker | None":
    """None for a model that it does not suit, or that would leave too much to the fast pass."""
    model = fast.referee.exact
    if not isinstance(model, Stack):
        return None
    settings = model.settings
    small = settings.layers <= 2 and settings.heads <= FIRST_HEADS and len(task.covers) <= 2
    if not (small and settings.attention_only):
        return None
    length = task.answered(np.zeros((1, len(task.slots)), int)).shape[1] - 1
    tables = Tables(model, length, len(task.covers))
    if tables.written[0].numel() > _MAX_FEATURES:
        return None
    checker = MixingChecker(task, fast, tables, largest_error(tables, length))
    margins = task.check(model, sample_of(fast.task)).margin
    return checker if np.mean(np.abs(margins) > checker.threshold) > 0.5 else None


class MixingChecker(Checker):
    task: SharesPrefixes

    def __init__(
        self, task: SharesPrefixes, fast: FastChecker, tables: Tables, error: float
    ) -> None:
        self.task = task
        self.fast = fast
        self.tables = tables
        self.deciding_model = fast.deciding_model
        self.domain = task.domain
        self.start = task.prefix_tokens(self.domain.split)
        self.siblings = max(n for n in range(1, _SIBLINGS + 1) if self.domain.slots[-1] % n == 0)
        self.threshold = max(error, fast.referee.near)
        self._threads = cores()
        self._tree: tuple[Tensor, SuffixTree] | None = None

    @property
    def rounding(self) -> str:
        return (
            f"Rounding in float32 can move no margin by more than {self.threshold:.2g}. Any as "
            "small as that would be decided again, under a closer bound or in float64."
        )

    def order(self, numbers: Inputs) -> Inputs:
        """Prefixes of one kind together, since they share a tree of suffixes."""
        pieces = np.array_split(numbers, 1 + len(numbers) // 2**18)
        kinds = np.hstack([self.task.prefix_kinds(self.domain.prefixes(p)) for p in pieces])
        return numbers[np.lexsort(kinds[::-1])]

    def jobs(self, prefixes: Inputs) -> Iterator[Job | None]:
        kinds = self.task.prefix_kinds(prefixes)[0]
        for kind in np.unique(kinds):
            alike = prefixes[kinds == kind]
            answered = self.task.answered(self.domain.under(alike[0]))
            tokens = answered[:, self.start : -1]
            # The last tree is kept, since the next kind often differs only in its final target.
            if self._tree is None or not torch.equal(self._tree[0], tokens):
                yield None  # Two trees would not fit in a gigabyte, so its jobs must end first.
                self._tree = None
                with pytorch_threads(self._threads):
                    self._tree = tokens, self.tables.suffix_tree(answered, self.start)
            targets = answered[:, -len(self.task.covers) :].contiguous()
            for start in range(0, len(alike), _BATCH):
                yield partial(self._work, alike[start : start + _BATCH], targets)

    def margins(self, prefixes: Inputs, tree: SuffixTree) -> NDArray[np.float32]:
        """`(prefix, suffix)`, for prefixes of the kind that the tree was made for."""
        count, blocks = len(prefixes), -(-len(prefixes) // LANES)
        padded = prefixes[np.arange(blocks * LANES) % count]
        tokens = self.task.answered(self._join(padded, 0))
        side = self.tables.prefix_side(tokens[:, : self.start], tree.places)
        # Memory from PyTorch is aligned for vector loads; NumPy's need not be.
        lanes = (x.unflatten(0, (blocks, LANES)).movedim(1, -1).contiguous() for x in side)
        margins = torch.empty(blocks, len(tree.targets), LANES)
        arrays = SuffixTree._make(x.numpy() for x in tree)
        walk = walker(self.tables.shape(tree, self.start, self.siblings))
        walk(arrays, *(x.numpy() for x in lanes), margins.numpy())
        return margins.mT.flatten(0, 1)[:count].numpy()

    def _work(self, prefixes: Inputs, targets: Tensor) -> Count:
        """The rule is the task's own, and not a user's, so all of this may run on any thread."""
        assert self._tree is not None
        margins = self.margins(prefixes, self._tree[1]._replace(targets=targets))
        tally = Tally.empty(self.task)
        tally.checked = margins.size
        tally.count_flaws({DISPUTED: self._decide_small(prefixes, margins)})
        wrong = margins <= 0

        kinds = self.task.prefix_kinds(prefixes)[1]
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            cells = self.task.locate(self.domain.under(prefixes[rows[0]]))
            tally.mark(cells, margins[rows].min(0), wrong[rows].sum(0, np.int16))
        failed = self._at(prefixes, np.flatnonzero(wrong))
        tally.failing = tally.failing.including(failed, lottery(failed))
        flat = margins.ravel()
        low = lowest_rows(flat, SAMPLED)
        inputs = self._at(prefixes, low)
        tally.closest = tally.closest.including(inputs, flat[low])
        tally.worst = tally.worst.including(inputs, Outcome(flat[low] > 0, flat[low]))
        return lambda total: total.merge(tally)

    def _decide_small(self, prefixes: Inputs, margins: NDArray[np.float32]) -> int:
        """Replace the margins that are in doubt, and count those that float32 disputes."""
        if margins.min() > self.threshold:
            return 0
        doubted, disputed = np.flatnonzero(~(np.abs(margins) > self.threshold)), 0
        for start in range(0, len(doubted), self.fast.batch):
            some = doubted[start : start + self.fast.batch]
            inputs = self._at(prefixes, some)
            outcome, close = self.fast.decide(inputs, self.fast.task.outputs(inputs))
            self.fast.referee.settle(inputs, outcome, close)
            margins.flat[some] = outcome.margin
            disputed += int(np.sum(outcome.flaws.get(DISPUTED, 0)))
        return disputed

    def _at(self, prefixes: Inputs, indices: Inputs) -> Inputs:
        """The inputs at these places among the flattened `(prefix, suffix)`."""
        rows, columns = np.divmod(indices, len(self.domain.suffixes))
        return self._join(prefixes[rows], columns)

    def _join(self, prefixes: Inputs, suffixes: Inputs | int) -> Inputs:
        return np.hstack([prefixes, self.domain.suffixes[np.broadcast_to(suffixes, len(prefixes))]])
