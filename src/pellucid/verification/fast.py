"""The fast exhaustive pass, for attention-only models of one or two layers."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pellucid.core.domain import Domain
from pellucid.core.run import is_hooked
from pellucid.core.task import Enumerable, Inputs, Model, SharesPrefixes
from pellucid.kernels.lanes import LANES
from pellucid.models.stack import Stack
from pellucid.verification.kernel import walker
from pellucid.verification.tables import FIRST_HEADS, SuffixTree, Tables
from pellucid.verification.tally import KEPT, Tally, Worst, lottery

SAFETY = 100
"""Margins within this many times the largest rounding error seen go to the ordinary model."""

_CALIBRATION_PREFIXES, _CALIBRATION_GROUPS = 32, 64
_SIBLINGS = 5
_LARGEST_SCORE = 2**12
_MAX_FEATURES = 4096
"""Heads times features. Past this the tables would not fit in a gigabyte."""


def fast_checker(task: Enumerable, model: Model, domain: Domain) -> "FastChecker | None":
    """None for a task or a model that the fast pass does not suit."""
    if not (isinstance(task, SharesPrefixes) and isinstance(model, Stack)):
        return None
    settings = model.settings
    small = settings.layers <= 2 and settings.heads <= FIRST_HEADS and len(task.covers) <= 2
    if not (small and settings.attention_only) or is_hooked(model):
        return None
    length = task.answered(np.zeros((1, len(task.slots)), int)).shape[1] - 1
    tables = Tables(model, length, len(task.covers))
    if not _is_moderate(tables) or tables.written[0].numel() > _MAX_FEATURES:
        return None
    return FastChecker(task, model, domain, tables)


def _is_moderate(tables: Tables) -> bool:
    """Whether no input can have scores so large that float32 drops a tied key from their sum."""
    # (feature): the most that a place's own embedding and the first layer's heads add up to.
    largest = tables.own.abs().amax(0) + tables.written.abs().amax(0).sum(0)
    slices = largest.view(-1, tables.width)
    keys, queries = slices[: tables.heads], slices[2 * tables.heads : 3 * tables.heads]
    scores = torch.cat([tables.scores.abs().flatten(), (keys * queries).sum(1), largest])
    return bool((scores < _LARGEST_SCORE).all())


class FastChecker:
    batch = 16 * LANES

    def __init__(self, task: SharesPrefixes, model: Model, domain: Domain, tables: Tables) -> None:
        self.task, self.model, self.domain, self.tables = task, model, domain, tables
        self.start = task.prefix_tokens(domain.split)
        self.siblings = max(n for n in range(1, _SIBLINGS + 1) if domain.slots[-1] % n == 0)
        self._tree: tuple[Tensor, SuffixTree] | None = None
        self.threshold = SAFETY * self._rounding_error()
        self.notes = [f"The ordinary model decided any margin within {self.threshold:.2g} of zero."]

    def order(self, numbers: Inputs) -> Inputs:
        """Prefixes of one kind together, since they share a tree of suffixes."""
        pieces = np.array_split(numbers, 1 + len(numbers) // 2**18)
        kinds = np.hstack([self.task.prefix_kinds(self.domain.prefixes(p)) for p in pieces])
        return numbers[np.lexsort(kinds[::-1])]

    def tally(self, prefixes: Inputs) -> Tally:
        tally = Tally.empty(self.task)
        kinds = self.task.prefix_kinds(prefixes)[0]
        for kind in np.unique(kinds):
            alike = prefixes[kinds == kind]
            tree = self._suffix_tree(alike[0])
            for start in range(0, len(alike), self.batch):
                batch = alike[start : start + self.batch]
                self._count(tally, batch, self.margins(batch, tree))
        return tally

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

    def _suffix_tree(self, prefix: Inputs) -> SuffixTree:
        """The last tree is kept, since the next kind often differs only in its final target."""
        answered = self.task.answered(self.domain.under(prefix))
        tokens = answered[:, self.start : -1]
        if self._tree is None or not torch.equal(self._tree[0], tokens):
            self._tree = None  # Free it before making the next.
            self._tree = tokens, self.tables.suffix_tree(answered, self.start)
        return self._tree[1]._replace(targets=answered[:, -len(self.task.covers) :].contiguous())

    def _count(self, tally: Tally, prefixes: Inputs, margins: NDArray[np.float32]) -> None:
        wrong = margins < 0
        if not margins.min() > self.threshold:
            rows, columns = np.nonzero(~(np.abs(margins) > self.threshold))
            outcome = self.task.check(self.model, self._join(prefixes[rows], columns))
            margins[rows, columns], wrong[rows, columns] = outcome.margin, ~outcome.correct
        tally.checked += margins.size

        kinds = self.task.prefix_kinds(prefixes)[1]
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            cells = self.task.locate(self.domain.under(prefixes[rows[0]]))
            tally.mark(cells, margins[rows].min(0), wrong[rows].sum(0, np.int16))

        rows, columns = np.nonzero(wrong)
        failed = self._join(prefixes[rows], columns)
        tally.failing = tally.failing.including(failed, lottery(failed))
        rows, columns = np.nonzero(margins <= tally.closest.bar)
        close = self._join(prefixes[rows], columns)
        tally.closest = tally.closest.including(close, margins[rows, columns])

        # Whatever is reported comes from the ordinary model.
        bar = tally.worst.margin[-1] if len(tally.worst.margin) == KEPT else np.inf
        if len(low := np.flatnonzero(margins < bar)):
            low = low[np.argpartition(margins.ravel()[low], min(KEPT, len(low)) - 1)[:KEPT]]
            rows, columns = np.unravel_index(low, margins.shape)
            inputs = self._join(prefixes[rows], columns)
            tally.worst = tally.worst.merge(Worst.of(inputs, self.task.check(self.model, inputs)))

    def _rounding_error(self) -> float:
        """The largest difference from the ordinary model's margins, on a fixed sample."""
        rng, errors = np.random.default_rng(0), [1e-7]
        groups = np.arange(len(self.domain.suffixes)).reshape(-1, self.siblings)
        suffixes = rng.choice(groups, _CALIBRATION_GROUPS).ravel()
        numbers = rng.integers(self.domain.prefix_count, size=_CALIBRATION_PREFIXES)
        for prefix in self.domain.prefixes(numbers)[:, None]:
            inputs = self._join(prefix.repeat(len(suffixes), 0), suffixes)
            tree = self.tables.suffix_tree(self.task.answered(inputs), self.start)
            ordinary = self.task.check(self.model, inputs).margin
            errors.append(np.abs(self.margins(prefix, tree)[0] - ordinary).max())
        return float(max(errors))

    def _join(self, prefixes: Inputs, suffixes: Inputs | int) -> Inputs:
        return np.hstack([prefixes, self.domain.suffixes[np.broadcast_to(suffixes, len(prefixes))]])
