"""Maps `search.sampler` to a search strategy."""

from collections.abc import Callable

from orchestrator.planning.search.grid_search import GridSearch
from orchestrator.planning.search.stochastic_search import RandomSearch, TpeSearch
from orchestrator.planning.search.strategy import SearchStrategy
from orchestrator.study.model import Cell, Study

STRATEGIES: dict[str, Callable[[Cell, Study, int], SearchStrategy]] = {
    "tpe": TpeSearch,
    "random": RandomSearch,
    "grid": GridSearch,
}


def create_search_strategy(cell: Cell, study: Study, replicate: int = 0) -> SearchStrategy:
    return STRATEGIES[cell.sampler](cell, study, replicate)
