"""Sharing out the searches for a variable's subspace among the places that it might be at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pellucid import interp
from pellucid.analysis.variables.findings import ENOUGH, Place
from pellucid.interp import subspaces
from pellucid.interp.swaps import Swapper, Swaps

_GLANCES_A_SEARCH = 10
"""A glance scores the subspace that a search would start from, and takes no steps."""
_LATENESS = 0.15
"""A value stays readable after its use, so the last layer's reading counts for this much less."""


@dataclass(frozen=True)
class PlaceSearch:
    subject: interp.EditedModel
    swaps: Swaps
    values: int
    """How many the variable has."""
    seed: int

    def best(
        self, places: Sequence[Place], searches: float, most: int | None, last_steps: int
    ) -> tuple[Place, interp.Subspace]:
        """Write the scores of the places that are searched into them, and give the best.

        Args:
            places: All places, site by site in the model's order, with their probes' accuracy.
            searches: How many can be afforded, glances included.
            most: If given, glance everywhere, and then search so many places.
            last_steps: If more than a search's usual steps, the best place gets another.
        """
        found = self._at(places, self._likeliest(places, searches, most), subspaces.STEPS)
        best_read = max(range(len(places)), key=lambda index: places[index].probe_accuracy)
        if all(_merit(places[x], found[x])[:2] == (False, False) for x in found):
            # A variable that is not used is reported where it is best read.
            found |= self._at(places, {best_read} - set(found), subspaces.STEPS)
        best = max(found, key=lambda index: _merit(places[index], found[index]))
        if last_steps > subspaces.STEPS and found[best].validation < 1:
            longer = self._at(places, [best], last_steps)[best]
            found[best] = max(found[best], longer, key=lambda subspace: subspace.validation)
        for index, subspace in found.items():
            places[index].interchange_accuracy = subspace.score.changed
            places[index].unchanged_accuracy = subspace.score.unchanged
            places[index].rank = subspace.rank
        return places[best], found[best]

    def _likeliest(self, places: Sequence[Place], searches: float, most: int | None) -> list[int]:
        numbers = list(range(len(places)))
        if (most or searches) >= len(places):
            return numbers
        if most is None:
            numbers.sort(key=lambda x: _LATENESS * x / len(places) - places[x].probe_accuracy)
            numbers = numbers[: max(4, int(searches / 2 * _GLANCES_A_SEARCH))]
            most = max(1, int(searches - len(numbers) / _GLANCES_A_SEARCH))
        starts = self._at(places, numbers, 0)
        numbers.sort(key=lambda x: -starts[x].validation - places[x].probe_accuracy / 2)
        return numbers[:most]

    def _at(
        self, places: Sequence[Place], numbers: Iterable[int], steps: int
    ) -> dict[int, interp.Subspace]:
        width = self.subject.require_stack("this search").settings.d_model
        # Each of a variable's values may have a direction of its own, less one for their mean.
        ranks = [rank for rank in (*subspaces.RANKS, self.values - 1) if rank <= max(1, width // 2)]
        found, swapper = {}, None
        for index in sorted(numbers):
            place = places[index]
            if swapper is None or swapper.site != place.site:
                swapper = Swapper(self.subject, self.swaps, place.site)
            where = {"position": place.position}
            found[index] = subspaces.search(swapper, where, ranks, steps, self.seed)
        return found


def _merit(place: Place, subspace: interp.Subspace) -> tuple[bool, bool, float]:
    """The swap counts by its validation score, so that the held-out pairs choose nothing."""
    swapping, reading = subspace.validation, place.probe_accuracy
    return swapping >= ENOUGH, reading >= ENOUGH, swapping + reading
