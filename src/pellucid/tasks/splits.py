"""The inputs that a task allows: split up, counted and drawn.

An input's split follows from a hash of it. So the split takes no memory, is the same for every
seed, and holds for a domain of any size. Draws are even over the lengths of lists.
"""

import math
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pellucid.core.errors import InputError
from pellucid.core.task import Inputs
from pellucid.tasks.beginnings import begins_another, growing_list
from pellucid.tasks.definition import Definition
from pellucid.tasks.hashing import scramble
from pellucid.tasks.length_chances import Chances, evening_out

Split = Literal["training", "validation", "test", "hold_out", "any"]
_SPLITS = ("training", "validation", "test", "hold_out")
_UNSEEN = ("validation", "test")
_NAMES = {split: f"{split} inputs" for split in _SPLITS}
_NAMES |= {"hold_out": "inputs that hold_out picks", "any": "inputs"}
_HELD_OUT_LOT = 2.0

# Stored runs' splits rest on these two, since a listed domain is split by rank.
_LISTED, _LISTED_WITH_CONSTRAINT = 2**17, 2**22
_RAREST = 1000
"""A constraint may reject all but one in this many draws. Each draw is a call of it."""
_PATIENCE = 200_000
_CELLS_AT_ONCE = 2**18


class TooRare(InputError):
    """The inputs that were asked for hardly ever turn up, if there are any."""


class Survey(NamedTuple):
    inputs: Inputs
    source: str
    """What they are, in words."""
    whole: bool
    """Whether they are all that there are, and not a sample."""


class Splits:
    def __init__(self, definition: Definition, train_share: float) -> None:
        self.definition = definition
        self.layout = definition.layout
        self.train_share = train_share
        self.size = self.layout.size
        """How many inputs there are before the constraint."""
        self._at_once = _CELLS_AT_ONCE // len(self.layout.choices)
        self._groups: dict[tuple[Split, int | None], list[Inputs]] = {}
        self._chances: dict[Split, Chances] = {}

    # The split

    def within(self, split: Split, inputs: Inputs) -> NDArray[np.bool_]:
        """Which of some allowed inputs are in a split."""
        inside = self._may_be_in(split, inputs)
        if split != "any":
            inside[inside] = self.definition.holds_out(inputs[inside]) == (split == "hold_out")
        return inside

    def keeps(self, split: Split, inputs: Inputs) -> NDArray[np.bool_]:
        """Which of any inputs are both allowed and in a split."""
        kept = self._may_be_in(split, inputs)
        kept[kept] = self.definition.allows(inputs[kept])
        if self.definition.hold_out:
            kept[kept] = self.within(split, inputs[kept])
        return kept

    def count(self, split: Split) -> int | None:
        """How many inputs a split has, where that is known."""
        if self._listing is not None:
            return sum(map(len, self._by_length(split, None)))
        if self.train_share == 1 and split in _UNSEEN:
            return 0
        return self.size if split == "any" and self.definition.constraint is None else None

    def trained_among(self, inputs: Inputs) -> str:
        """How many of some allowed inputs training may have seen, in words."""
        trained = self.within("training", inputs)
        unseen = ~trained & ~self.definition.holds_out(inputs)
        begun = (unseen & begins_another(self.layout, self.layout.lengths_in(inputs))).sum()
        more = f" and {begun:,} more may begin such inputs" if begun else ""
        return f"{trained.sum():,} are training inputs{more}"

    def _may_be_in(self, split: Split, inputs: Inputs) -> NDArray[np.bool_]:
        """By the hash alone, which takes no call of the user's code."""
        if split in ("any", "hold_out") or (split == "training" and self.train_share == 1):
            return np.ones(len(inputs), bool)
        return self._falls_in(split, _lots(inputs), self.layout.lengths_in(inputs))

    def _falls_in(
        self, split: Split, lots: NDArray[np.float64], lengths: Inputs
    ) -> NDArray[np.bool_]:
        """An input that begins another may be trained on as part of that, so it tests nothing."""
        found = np.searchsorted([*self._bounds, _HELD_OUT_LOT], lots, side="right")
        inside = np.asarray(found == _SPLITS.index(split))
        return inside & ~begins_another(self.layout, lengths) if split in _UNSEEN else inside

    @cached_property
    def _bounds(self) -> list[float]:
        """The lots at which validation and test inputs begin."""
        if self._listing is None or self.train_share == 1:
            return [self.train_share, (1 + self.train_share) / 2]
        lots = np.sort(np.extract(self._listing[1] < _HELD_OUT_LOT, self._listing[1]))
        trained = max(1, min(round(self.train_share * len(lots)), len(lots) - 1))
        return np.append(lots, 1)[[trained, (trained + len(lots)) // 2]].tolist()

    @cached_property
    def _listing(self) -> tuple[Inputs, NDArray[np.float64], Inputs] | None:
        """The number, the lot and the lengths of every allowed input, if the domain is small."""
        definition = self.definition
        if self.size > (_LISTED_WITH_CONSTRAINT if definition.constraint else _LISTED):
            return None
        found = []
        for some in np.array_split(np.arange(self.size), 1 + self.size // self._at_once):
            inputs = self.layout.numbered(some)
            allowed = definition.allows(inputs)
            inputs = inputs[allowed]
            lots = np.where(definition.holds_out(inputs), _HELD_OUT_LOT, _lots(inputs))
            found.append((some[allowed], lots, self.layout.lengths_in(inputs)))
        numbers, lots, lengths = map(np.concatenate, zip(*found, strict=True))
        if not len(numbers):
            raise TooRare(
                f"the constraint of {definition.name} rejects all {self.size:,} inputs; "
                "make it return True for those to keep"
            )
        if (lots == _HELD_OUT_LOT).all():
            raise self._nothing_left()
        return numbers, lots, lengths

    def _by_length(self, split: Split, length: int | None) -> list[Inputs]:
        """The numbers of a listed split's inputs, in a group for each way that lengths can be."""
        if (split, length) not in self._groups:
            assert self._listing is not None
            numbers, lots, lengths = self._listing
            kept = np.ones(len(lots), bool) if length is None else (lengths == length).all(1)
            if split != "any":
                kept &= self._falls_in(split, lots, lengths)
            kinds = lengths[kept] @ (1 + lengths.max(initial=0)) ** np.arange(lengths.shape[1])
            self._groups[split, length] = [numbers[kept][kinds == k] for k in np.unique(kinds)]
        return self._groups[split, length]

    @cached_property
    def longest(self) -> int | None:
        """The greatest length that all varying lists have at once in some training inputs."""
        if not self.layout.lengths:
            return None
        lengths = self.layout.lengths_in(self.draw(1000, np.random.default_rng(0), "training"))
        common = lengths[(lengths == lengths[:, :1]).all(1)]
        return int(common.max()) if len(common) else None

    # Drawing

    def draw(
        self, n: int, rng: Generator, split: Split = "any", length: int | None = None
    ) -> Inputs:
        """Independent draws: the user's sampler's if there is one, or else uniform in each length.

        Args:
            n: How many to draw.
            rng: The source of chance.
            split: The split to draw from.
            length: The length of every list that varies, or None for any.
        """
        if self._listing is not None and self.definition.sample is None:
            return self._draw_listed(n, rng, self._by_length(split, length))
        found = [np.empty((0, len(self.layout.choices)), np.int64)]
        have = tried = judged = allowed = 0
        while have < n:
            wanted = min(int(1.15 * (n - have) * (tried + 1) / (have + 1)) + 8, self._at_once)
            drawn = self.definition.propose(wanted, rng, self._lengths(wanted, rng, split, length))
            if length is not None:
                drawn = drawn[(self.layout.lengths_in(drawn) == length).all(1)]
            inside = drawn[self._may_be_in(split, drawn)]
            valid = inside[self.definition.allows(inside)]
            found.append(valid[self.within(split, valid)] if self.definition.hold_out else valid)
            tried += wanted
            judged += len(inside)
            allowed += len(valid)
            have += len(found[-1])
            self._require_progress(split, tried, judged, allowed, have)
        return np.concatenate(found)[:n]

    def _draw_listed(self, n: int, rng: Generator, groups: list[Inputs]) -> Inputs:
        if not groups:
            raise TooRare(f"{self.definition.name} has no such inputs; ask for another length")
        if len(groups) == 1:
            return self.layout.numbered(rng.choice(groups[0], n))
        counts = rng.multinomial(n, np.full(len(groups), 1 / len(groups)))
        numbers = np.concatenate([rng.choice(*both) for both in zip(groups, counts, strict=True)])
        return self.layout.numbered(rng.permutation(numbers))

    def _lengths(self, n: int, rng: Generator, split: Split, length: int | None) -> Inputs:
        """`(draw, varying list)`: the lengths to propose."""
        lengths = np.full((n, len(self.layout.varying)), length or 0)
        if length is None and self.layout.varying:
            if split not in self._chances:
                self._chances[split] = self._even_chances(split)
            for column, (options, chances) in enumerate(self._chances[split]):
                lengths[:, column] = rng.choice(options, n, p=chances)
        return lengths

    def _even_chances(self, split: Split) -> Chances:
        definition, layout = self.definition, self.layout
        options = [np.array(layout.inputs[name].lengths) for name in layout.varying]
        if split in _UNSEEN and (column := growing_list(layout)) is not None:
            options[column] = options[column][-1:]
        # A short length has so few inputs that chance may put far more or fewer in a small split.
        is_small = split in _UNSEEN and self.train_share < 1 and not definition.sample
        rejects = definition.constraint and not definition.sample
        holds_out = definition.hold_out and split != "any"
        if not (is_small or rejects or holds_out) or definition.chooses_lengths:
            return [(own, None) for own in options]
        share = (1 - self.train_share) / 2 if is_small else 1
        return evening_out(definition, options, partial(self.keeps, split), share)

    # Surveys

    def survey(self, n: int, split: Split, seed: int = 0, length: int | None = None) -> Survey:
        """All of a split if it has at most `n` inputs, or else a sample.

        A split that is empty, as the test inputs may be, gives way to others, and says so.
        """
        if split == "training" and self.train_share == 1 and not self.definition.hold_out:
            split = "any"
        for tried in (choices := self._stand_ins(split, length)):
            try:
                inputs, how = self._survey(n, tried, np.random.default_rng(seed), length)
                break
            except TooRare:
                if tried == choices[-1]:
                    raise
        return Survey(inputs, f"{how} of the {self._named(tried, split, length)}", how == "all")

    def _named(self, split: Split, wanted: Split, length: int | None) -> str:
        """A split in words, with why it stands for the one that was `wanted`, if it does."""
        name, has_tests = _NAMES[split], self.train_share < 1
        if split == "training" and not has_tests:  # An imported model may never have seen them.
            name = "inputs that hold_out leaves"
        if length is not None:
            name += f" of length {length}"
        if split == wanted:
            return f"{name}, never trained on" if split == "test" else name
        lacking = _NAMES[wanted] if has_tests or self.definition.hold_out else "held out"
        return f"{name}, as none are {lacking}"

    def _stand_ins(self, split: Split, length: int | None) -> list[Split]:
        """The split, and then what to survey if it is empty. What `hold_out` picks stays apart."""
        if split in ("any", "hold_out") or (split == "training" and length is None):
            return [split]
        if split in _UNSEEN and self.definition.hold_out:
            return [split, "training", "hold_out", "any"]
        return [split, "any"]

    def _survey(
        self, n: int, split: Split, rng: Generator, length: int | None
    ) -> tuple[Inputs, str]:
        if self.count(split) == 0 or (split in _UNSEEN and self._all_begin_others(length)):
            raise TooRare(f"{self.definition.name} has no {_NAMES[split]}")
        mixed = bool(self.layout.varying) and length is None
        sample = "a sample, even over lengths," if mixed else "a uniform sample"
        if self._listing is None:
            by_sampler = self.definition.sample is not None
            return self.draw(n, rng, split, length), "the sampler's draws" if by_sampler else sample
        groups = self._by_length(split, length)
        count = sum(map(len, groups))
        if not count or (mixed and count > n):
            return self._draw_listed(n, rng, groups), sample
        chosen = rng.choice(np.concatenate(groups), min(n, count), replace=False)
        return self.layout.numbered(chosen), "all" if count <= n else sample

    def _all_begin_others(self, length: int | None) -> bool:
        lengths = np.full((1, len(self.layout.varying)), length or 0)
        return length is not None and bool(begins_another(self.layout, lengths)[0])

    def _require_progress(
        self, split: Split, tried: int, judged: int, allowed: int, have: int
    ) -> None:
        name = self.definition.name
        if _is_hopeless(allowed, judged):
            raise TooRare(
                f"the constraint of {name} kept {allowed:,} of {judged:,} draws, fewer than one in "
                f"{_RAREST:,}; add sample=, a function that draws an input that it keeps"
            )
        if _is_hopeless(have, allowed):
            raise self._nothing_left()
        if tried > _PATIENCE * (judged + 1):
            raise TooRare(
                f"{judged} of {tried:,} draws for {name} were {split} inputs; widen its sampler, "
                "or change --task.train_share"
            )

    def _nothing_left(self) -> TooRare:
        return TooRare(
            f"hold_out keeps all, or nearly all, of the inputs of {self.definition.name} out of "
            "training; make it true only for those to score apart"
        )


def _is_hopeless(kept: int, tried: int) -> bool:
    # The slack keeps bad luck from stopping a task that is within the limit.
    return tried > _RAREST * (kept + 20 + 6 * math.sqrt(kept))


def _lots(inputs: Inputs) -> NDArray[np.float64]:
    """For each input a number from 0 to below 1, which decides its split."""
    return (scramble(inputs) >> np.uint64(11)) / 2.0**53
