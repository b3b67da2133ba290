"""A *region* is some of a family's inputs. It is bounded as a whole, or else cut into parts."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pellucid.core.prompts import PAD
from pellucid.verification.proof.cases import Directions, Family, Plane
from pellucid.verification.proof.graph import some_routes
from pellucid.verification.proof.paths import ROUNDS, Array, Paths, farthest, kept
from pellucid.verification.proof.polytope import Polytope

BOXES = 100
"""The most to spend on a region before cutting it."""
_TOGETHER, _GROUPS = 64, 6
_CHIEF_AXES = 3


class Attempt(NamedTuple):
    """What came of bounding a region."""

    region: "Region"
    size: float
    """How many inputs it has."""
    floor: float
    """If positive, no margin in the region is lower. Otherwise nothing is known."""
    witnesses: Array
    """`(input, layer)`: the letters of its hardest inputs. With no floor and no parts, of all."""
    parts: tuple["Region", ...] = ()


@dataclass(frozen=True)
class Region:
    family: Family
    queries: tuple[int, ...]
    """The cells at which the output may be read. Only a tail that does not bend has several."""
    allowed: Array
    """`(letter)`."""
    rivals: Array | None = None
    """The wrong outputs that were not beaten in the region that it was cut from. None for all."""
    floor: float = math.inf
    """The least lead over the others there."""
    axes: Array | None = None
    """Those of that region's polytope."""

    @classmethod
    def all_of(cls, family: Family) -> Iterator["Region"]:
        """Each case alone, unless there is a chance to bound many at once."""
        together = 1 if family.bends or family.loose else _TOGETHER
        for start in range(0, len(family.queries), together):
            queries = family.queries[start : start + together]
            yield cls(family, queries, family.letters_for(queries))

    def attempt(self, listed: int) -> Attempt:
        """Bound it if possible, or else cut it, unless it has at most `listed` inputs."""
        family, layers = self.family, self.family.output.graph.layers
        paths, size = kept(family.paths, self.allowed)
        polytope, hardest = None, np.empty((0, layers), np.int32)
        if family.bends:
            polytope, routes = self.enclosure(paths)
            margins = family.leads(self._streams(routes)[..., None]).least.min(1)
            hardest = routes[margins <= max(0, margins.min())]
            if margins.min() > 0:
                floor = polytope.cover(family.leads, family.influence(polytope.axes), BOXES)
                if floor > 0:
                    return Attempt(self, size, floor, hardest[:1])

        # One plane under the whole tail. The graph finds its lowest point among the inputs.
        plane = family.whole_plane if polytope is None else family.plane(polytope)
        rivals = np.arange(len(plane.offsets)) if self.rivals is None else self.rivals
        floor = self.floor
        if family.loose and len(rivals) > 1:
            leads = self._leads(kept(family.loose, self.allowed)[0], plane, rivals)[0]
            beaten = leads > 0
            if leads.min() < family.closest:  # Only the real graph can give the closest call.
                family.closest, beaten[leads.argmin()] = leads.min(), False
            rivals, floor = rivals[~beaten], float(leads[beaten].min(initial=floor))
            if not len(rivals):
                return Attempt(self, size, floor, some_routes(paths, layers, 1))
        leads, routes = self._leads(paths, plane, rivals)
        worst, beaten = leads.argmin(), leads > 0  # A NaN counts as lowest, and is not positive.
        hardest = np.vstack([routes[worst], hardest])
        floor = float(leads[beaten].min(initial=floor))
        if beaten.all():
            return Attempt(self, size, floor, hardest)
        if size <= listed:
            return Attempt(self, size, 0.0, some_routes(paths, layers, listed))
        axes = None if polytope is None else polytope.axes
        rest = replace(self, rivals=rivals[~beaten], floor=floor, axes=axes)
        if len(self.queries) > 1:
            return Attempt(self, size, 0.0, hardest, rest._groups())
        along = plane.directions.vectors[rivals[worst]] if axes is None else axes[0]
        return Attempt(self, size, 0.0, hardest, rest._halves(paths, routes[worst], along))

    def _leads(self, paths: Paths, plane: Plane, rivals: Array) -> tuple[Array, Array]:
        both, values, nudge = plane.directions
        own = Directions(both[rivals], np.ascontiguousarray(values[..., rivals]), nudge[rivals])
        bounds, routes = self.reach(paths, own)
        return (plane.offsets[rivals] - bounds) / plane.divisor, routes

    def reach(
        self, paths: Paths, directions: Directions, rounds: int = ROUNDS
    ) -> tuple[Array, Array]:
        """A bound on the stream in each direction, and the letters of an input that comes near."""
        output, scores = self.family.output, self.family.scores(self.queries)
        bounds, routes = farthest(
            paths,
            output.graph.layers,
            output.cells_of,
            scores,
            directions.values,
            directions.nudge,
            rounds,
        )
        return bounds + (output.cells.bases_and_errors[self.queries,] @ directions.both.T).max(
            0
        ), routes

    def enclosure(self, paths: Paths) -> tuple[Polytope, Array]:
        """A polytope that holds every stream, and the letters of inputs at its chief faces.

        The streams often lie along a needle, so its axes are those of a first look's extremes.
        """
        output, width = self.family.output, len(self.family.output.cells.sizes)
        first = np.eye(width) if self.axes is None else self.axes
        extremes = self._streams(
            self.reach(paths, output.project(np.vstack([first, -first])), 2)[1]
        )
        origin = extremes.mean(0)
        _, spreads, axes = np.linalg.svd(extremes - origin, full_matrices=False)
        faces = _slants(width) / (spreads + 1e-4 * spreads[0] + output.cells.room)
        directions = np.vstack([faces @ axes, np.hstack([axes, -axes]).reshape(-1, width)])
        bounds, routes = self.reach(paths, output.project(directions))
        assert np.isfinite(bounds).all()
        reaches, sides = np.split(bounds - directions @ origin, [len(faces)])
        blur = output.cells.room / 16
        polytope = Polytope(origin, axes, -sides[1::2], sides[::2], faces, reaches, blur)
        return polytope, routes[: len(faces) + 2 * _CHIEF_AXES]

    # No bound rests on what follows, which only guides the choices above.

    def _streams(self, routes: Array) -> Array:
        """`(input, width)`: the stream after attention."""
        cells = self.family.output.cells
        seen, pattern = self._pattern(routes)
        mixed = pattern[:, :, None] @ cells.values.exact[:, seen]  # (head, input, 1, width)
        return cells.base.exact[self.queries[0]] + mixed.sum((0, 2))

    def _pattern(self, routes: Array) -> tuple[Array, Array]:
        """Each input's cells `(input, position)`, and their shares `(head, input, position)`."""
        seen = self.family.output.cells_of[routes]
        seen = seen[seen != PAD].reshape(len(routes), -1)
        scores = self.family.scores(self.queries)[:, seen, 1]
        weights = np.exp(scores - scores.max(2, keepdims=True))
        return seen, weights / weights.sum(2, keepdims=True)

    def _groups(self) -> tuple["Region", ...]:
        count = -(-len(self.queries) // _GROUPS)
        groups = (self.queries[i : i + count] for i in range(0, len(self.queries), count))
        return tuple(replace(self, queries=x, allowed=self.family.letters_for(x)) for x in groups)

    def _halves(self, paths: Paths, route: Array, along: Array) -> tuple["Region", ...]:
        """Cut at the layer whose letters differ most in how they would move a head's output
        `along` a line, in the input with this `route`."""
        output = self.family.output
        letters = np.flatnonzero(np.bincount(paths.letters))
        values = output.cells.values.exact @ along  # (head, cell)
        scores = self.family.scores(self.queries)[..., 1]
        seen, pattern = (x[..., 0, :] for x in self._pattern(route[None]))
        means = (pattern * values[:, seen]).sum(1, keepdims=True)
        totals = np.logaddexp.reduce(scores[:, seen], axis=1, keepdims=True)
        weights = np.exp(np.minimum(scores - totals, 30))  # Beside the route's, which sum to 1.
        cells = output.cells_of[letters].T  # (any, letter)
        moments = ((weights * (values - means))[:, cells] * (cells != PAD)).sum(1)
        pulls = moments / (1 + (weights[:, cells] * (cells != PAD)).sum(1))  # (head, letter)

        layers = output.graph.layer_of[letters]
        firsts = np.searchsorted(layers, np.arange(output.graph.layers))
        spreads = np.maximum.reduceat(pulls, firsts, 1) - np.minimum.reduceat(pulls, firsts, 1)
        spreads[:, np.bincount(layers) == 1] = -1
        head, layer = divmod(spreads.argmax(), len(firsts))
        letters, own = letters[layers == layer], pulls[head, layers == layer]
        upper = own > (own.min() + own.max()) / 2
        if upper.all() or not upper.any():
            upper = np.arange(len(own)) < len(own) // 2
        one, other = self.allowed.copy(), self.allowed.copy()
        one[letters[upper]] = other[letters[~upper]] = False
        return replace(self, allowed=one), replace(self, allowed=other)


@cache
def _slants(width: int) -> Array:
    """The directions to a cube's edges and corners, in the chief ones of these many axes."""
    few = min(width, _CHIEF_AXES)
    slants = np.array(list(itertools.product([-1.0, 0.0, 1.0], repeat=few)))
    return np.pad(slants[np.count_nonzero(slants, axis=1) > 1], ((0, 0), (0, width - few)))
