"""A polytope of streams, and its cover by boxes in which every margin is positive."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pellucid.verification.proof.paths import Array
from pellucid.verification.proof.tail import Leads


@dataclass(frozen=True)
class Polytope:
    """The streams `origin + e @ axes`, for `low <= e <= high` and `faces @ e <= reaches`."""

    origin: Array
    axes: Array
    """Orthonormal rows."""
    low: Array
    high: Array
    faces: Array
    reaches: Array
    blur: float
    """Added to every half-width, so that float64 leaves no gap between two boxes."""

    def halves(self, lows: Array, highs: Array) -> Array:
        return (highs - lows) / 2 + self.blur

    def boxes(self, lows: Array, highs: Array) -> Array:
        """`(box, width, 1 + axis)`, as `leads_in` takes them, from corners `(box, axis)`."""
        centres = self.origin + (lows + highs) / 2 @ self.axes
        edges = self.axes.T * self.halves(lows, highs)[:, None]
        return np.concatenate([centres[..., None], edges], axis=2)

    def clipped(self, lows: Array, highs: Array) -> tuple[Array, Array]:
        """Shrink boxes to what the faces leave of them, and drop those that are outside."""
        rising, falling = np.maximum(self.faces, 0), np.minimum(self.faces, 0)
        spare = self.reaches - lows @ rising.T - highs @ falling.T  # (box, face)
        inside = (spare >= 0).all(1)
        lows, highs, spare = lows[inside], highs[inside], spare[inside, :, None] + 1e-300
        # From the corner that is deepest inside a face, one axis alone can use up what is spare.
        with np.errstate(divide="ignore", over="ignore"):
            above = (spare / abs(rising)).min(1, initial=np.inf)
            below = (spare / abs(falling)).min(1, initial=np.inf)
        lows, highs = np.maximum(lows, highs - below), np.minimum(highs, lows + above)
        inside = (lows <= highs).all(1)
        return lows[inside], highs[inside]

    def cover(self, bound: Callable[[Array], Leads], influence: Array, budget: int) -> float:
        """Halve boxes until each is outside, or has only positive margins. Returns the least.

        It gives up, with 0, at a point inside that is wrong, or when the budget is spent.

        Args:
            bound: Gives the leads in some boxes.
            influence: `(axis)`: how much a step along each bends the tail.
            budget: The most boxes to bound.
        """
        lows, highs, floors = self.low[None], self.high[None], []
        while len(lows):
            budget -= len(lows)
            if budget < 0:
                return 0.0
            boxes = self.boxes(lows, highs)
            leads = bound(boxes)
            least = leads.least
            every, rivals = np.arange(len(lows)), least.argmin(1)  # A NaN counts as lowest.
            shown = least[every, rivals] > 0
            floors += least[every, rivals][shown].tolist()
            if shown.all():
                break
            own = every[~shown], rivals[~shown]
            lows, highs, middles = lows[~shown], highs[~shown], (lows + highs)[~shown] / 2
            suspect = (leads.centres[own] <= 0) & (middles @ self.faces.T <= self.reaches).all(1)
            if suspect.any() and not (bound(boxes[~shown][suspect, :, :1]).least > 0).all():
                return 0.0

            # Halve the axis with the most of the slope, and of the blame for the slack.
            shares = influence * self.halves(lows, highs)
            slack = np.fmin(leads.slack[own], 1e100) / shares.sum(1)
            axes = (abs(leads.slopes[own]) + 2 * slack[:, None] * shares).argmax(1)
            cut = np.arange(len(self.low)) == axes[:, None]
            lows, highs = self.clipped(
                np.vstack([lows, np.where(cut, middles, lows)]),
                np.vstack([np.where(cut, middles, highs), highs]),
            )
        return min(floors, default=0.0)
