"""The steps that a program may be built from: its variables, their tests, and their relations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, combinations, combinations_with_replacement

from pellucid.programs.terms import Draft, Site, Step, depth, origin, size, step, variables_of

_FEW_VALUES = 64
_MOST_OPERANDS = 10


@dataclass
class Vocabulary:
    token: Step
    position: Step
    output: Step
    layers: int
    has_mlps: bool
    markers: Sequence[int]
    """The tokens that the layout puts around the inputs, such as BOS."""
    waves: Sequence[tuple[int, int]] = ()
    """The turns and the period of each wave that the model's logits have."""
    most_values: float = math.inf
    """Of all the variables at a site. Proposing terms takes time and memory as its square."""
    bends: list[Step] = field(default_factory=list)
    """Thresholds and counts of the amounts that the program has come to use."""

    @property
    def last(self) -> Site:
        """The site that chooses the outputs."""
        return self.layers, 0

    def variables(self, draft: Draft, layer: int) -> list[Step]:
        """What a site in this layer may read, simplest first."""
        heads = sorted(head for head in draft if head[0] < layer)
        inputs = [self.token, self.position]
        direct = [step("gather", head, source) for source in inputs for head in heads]
        used = [x for terms in draft.values() for term in terms for x in variables_of(term)]
        made = [*self._comparisons(direct), *self.bends] if self.has_mlps else []
        sources = [x for x in [*direct[: len(heads)], *used] if x.name != "plus"]
        sources += [x for x in made if x.name != "count" and depth(x) == 1 and len(heads) <= 4]
        onward = [step("gather", head, x) for x in sources for head in heads if depth(x) <= head[0]]
        every = dict.fromkeys([*inputs, *direct, *onward, *used, *made])
        readable = [x for x in every if depth(x) <= layer and x.name != "plus"]
        totals = zip(readable, accumulate(map(size, readable)), strict=True)
        return [x for x, total in totals if total <= self.most_values or size(x) == 1 or x in used]

    def sums(self, draft: Draft) -> list[Step]:
        """The sums of two variables, which the outputs may be waves of."""
        if not self.waves:
            return []
        operands = [step("gather", head, self.token) for head in draft if head != self.last]
        operands = [*operands[: _MOST_OPERANDS - 1], self.token]
        return [step("plus", *both) for both in combinations_with_replacement(operands, 2)]

    def _comparisons(self, direct: list[Step]) -> Iterator[Step]:
        tokens = [self.token, *(x for x in direct if origin(x) == self.token)]
        for one, other in combinations(tokens[:_MOST_OPERANDS], 2):
            for name in ("same", "above", "below"):
                yield step("here", step(name, one, other))


@lru_cache(maxsize=1024)
def tests(variable: Step) -> list[Step]:
    """The amounts that may be read from a variable."""
    values, kind = size(variable), origin(variable).name
    if values == 1:
        return [variable]
    found = [step("mean", variable), *(step("is_", variable, value) for value in range(values))]
    first = 0 if values <= _FEW_VALUES else values - 8  # Markers mostly come last.
    found += [step("over", variable, value) for value in range(first + 1, values - 2)]
    if kind == "output":
        found.append(step("square", variable))
    if kind == "position":
        periods = [period for period in (2, 3, 4) if 3 * period <= values]
        found += [step("every", variable, x, first) for x in periods for first in range(x)]
    return found


def comparable(own: Step, keys: Step) -> bool:
    """Whether two variables hold the same kind of thing."""
    kinds = origin(own).name, origin(keys).name
    if kinds[1] == "output":
        return size(own) > 1
    return kinds[0] == kinds[1] and kinds[0] in ("token", "position")


def shapes(own: Step, keys: Step, waves: Sequence[tuple[int, int]]) -> list[Step]:
    """The relations that depend only on the gap between two values, other than single offsets."""
    found = []
    if keys.name == "output":
        found += [step("wave", own, keys, *x, *phase) for x in waves for phase in ([], [0.25])]
    if own.name != "plus":
        found += [step(name, own, keys) for name in ("above", "below", "nearest")]
        values = max(size(own), size(keys))
        for reach in dict.fromkeys([values, *(x for x in (4, 8, 16, 32, 64) if x < values)]):
            found += [step(name, own, keys, reach) for name in ("smallest_above", "largest_below")]
    return found
