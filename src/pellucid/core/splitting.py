"""Which examples in `--data` are trained on, and which are scored as held out.

Names say what to hold out, and so does a checksum where nothing is named. But whether an example
*is* held out from a run is settled by the run's own record, since files are renamed and copied.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.folders import Part
from pellucid.core.seen import Fingerprints, Seen

Mask = NDArray[np.bool_]

_NAMED: tuple[Part, ...] = ("test", "validation")


class Examples(Protocol):
    def __len__(self) -> int: ...

    def only(self, chosen: Mask) -> Self: ...


Kind = TypeVar("Kind", bound=Examples)


@dataclass(frozen=True)
class Lot(Generic[Kind]):
    """As many examples as are read at a time."""

    examples: Kind
    fingerprints: Fingerprints
    in_share: Mask
    """Which of them to hold out if no part is named for that."""


class Selection(Generic[Kind]):
    """Examples to score, which are read as they are needed, once."""

    def __init__(self, lots: Iterable[Lot[Kind]], part: Part, seen: Seen, held_out: bool) -> None:
        """With `held_out`, those that the run has seen are dropped, and otherwise only counted."""
        self.part = part
        self.held_out = held_out
        self._seen = seen
        self._trained = 0
        self._rest = map(self._choose, lots)
        self._begun: list[Kind] = []
        for examples in self._rest:  # Read as far as the first example, to know that there is one.
            self._begun.append(examples)
            if len(examples):
                break

    def _choose(self, lot: Lot[Kind]) -> Kind:
        trained = self._seen.holds(lot.fingerprints)
        if not self.held_out:
            self._trained += int(trained.sum())
            return lot.examples
        offered = lot.in_share if self.part == "train" else np.ones_like(trained)
        self._trained += int((offered & trained).sum())
        return lot.examples.only(offered & ~trained)

    def __iter__(self) -> Iterator[Kind]:
        return chain(self._begun, self._rest)

    def __bool__(self) -> bool:
        return any(map(len, self._begun))

    def remark(self) -> str:
        """What to add to the name of the examples, once they have been read."""
        if not self._seen.known:
            return "; the run has no record of its training data, so it may have trained on some"
        if not self._trained:
            return ""
        if self.held_out:
            return f"; left out {self._trained:,} that the run was trained on"
        return f"; the run was trained on {self._trained:,} of them"


@dataclass(frozen=True)
class Splitter(Generic[Kind]):
    data: Path
    read: Callable[[Part], Iterable[Lot[Kind]]]
    """Reads one part of the data, and gives no lots if there is no such part."""
    seen: Seen
    """What the run has been trained on."""

    def for_training(self, validates: bool = False) -> Iterator[tuple[Kind, Kind]]:
        """Each lot's examples to train on, and those of its share that the run has never seen.

        A copy of a held-out example is held out too. The named parts are read first, so damage
        to them is refused before training. What is given to train on is added to `seen`.

        Args:
            validates: Whether training measures itself on held-out examples. A share is then
                held out even beside a test part, which training must never look at.
        """
        named = {part: [lot.fingerprints for lot in self.read(part)] for part in _NAMED}
        barred = Seen().add(chain(*named.values()))
        needs_share = not named["validation"] and (validates or not named["test"])
        given = []
        for lot in self.read("train"):
            share = lot.in_share & needs_share
            is_named = barred.holds(lot.fingerprints)
            kept = ~is_named & ~Seen().add([lot.fingerprints[share]]).holds(lot.fingerprints)
            given.append(lot.fingerprints[kept])
            unseen = share & ~is_named & ~self.seen.holds(lot.fingerprints)
            yield lot.examples.only(kept), lot.examples.only(unseen)
        if not given:
            raise InputError(
                f"all that {self.data} holds is named as held out, so nothing is left to train "
                "on; add training data, or rename some"
            )
        self.seen.add(given)

    def unseen(self, part: Part) -> Selection[Kind]:
        """What the run has never seen of a named part, or of the training part's share."""
        return Selection(self.read(part), part, self.seen, held_out=True)

    def held_out(self) -> Selection[Kind] | None:
        """The first of the test part, the validation part and the share with anything unseen."""
        parts: tuple[Part, ...] = (*_NAMED, "train")
        return next(filter(None, map(self.unseen, parts)), None)

    def whole(self, part: Part) -> Selection[Kind]:
        return Selection(self.read(part), part, self.seen, held_out=False)

    def asked_for(self) -> Selection[Kind]:
        """For data that the user asks to score: a named part if there is one, or else all."""
        named = chain(map(self.unseen, _NAMED), map(self.whole, _NAMED))
        return next(filter(None, named), None) or self.whole("train")
