"""Grid search."""

from collections.abc import Iterator

from orchestrator.base.config_values import Params
from orchestrator.planning.search.stochastic_search import RandomSearch
from orchestrator.planning.search.windowed_search import MIN_FAILURES_TO_ABORT


class GridSearch(RandomSearch):
    """Enumerates a finite space, with the last key changing fastest.

    The first points share the values of the first keys, so their failures say nothing about the other points.
    If they all fail, the remaining points are taken in random order.
    """

    @property
    def _ordered_count(self) -> int:
        return max(MIN_FAILURES_TO_ABORT, self._cell.search.parallel)

    def _iter_candidates(self, index: int) -> Iterator[Params]:
        if self._ordered_count <= min(index, self._first_success_index):
            return super()._iter_candidates(index)
        return self._enumerated_points
