"""Which search feeds each final seed, and which final seeds are therefore independent of each other."""

from collections import defaultdict
from collections.abc import Iterable

from orchestrator.planning.seeds import get_final_seeds
from orchestrator.study.model import Cell, Study


def count_searches(study: Study, cell: Cell) -> int:
    """Return the number of searches that supply the parameters of `cell`. Each needs a final seed."""
    tuned_cell = study.get_tuned_cell(cell)
    return min(tuned_cell.search.replicates, study.final.seeds) if tuned_cell.trials else 0


def describe_unused_replicates(study: Study) -> list[str]:
    requested_count = max((cell.search.replicates for cell in study.cells if cell.trials), default=0)
    if requested_count <= study.final.seeds:
        return []
    return [
        f"search.replicates is {requested_count:,}, but each search needs a final seed, so it is limited to "
        f"{study.final.seeds:,}. Set final.seeds to {requested_count} to run every search."
    ]


def assign_replicates(study: Study, cell: Cell) -> dict[int, int]:
    """Map each final seed to the index of its search. With nothing to search, each seed is a replicate."""
    search_count = count_searches(study, cell) or study.final.seeds
    return {
        seed: index % search_count
        for index, seed in enumerate(get_final_seeds(study.seed, study.final.seeds))
    }


def group_final_seeds(study: Study, cells: Iterable[Cell]) -> list[list[int]]:
    """Return the smallest groups of final seeds such that no search of `cells` feeds two of them."""
    seeds = get_final_seeds(study.seed, study.final.seeds)
    roots = list(range(len(seeds)))

    def find_root(index: int) -> int:
        while roots[index] != index:
            roots[index] = roots[roots[index]]
            index = roots[index]
        return index

    for search_count in {count_searches(study, cell) for cell in cells} - {0}:
        for index in range(search_count, len(seeds)):
            roots[find_root(index)] = find_root(index - search_count)
    groups = defaultdict(list)
    for index, seed in enumerate(seeds):
        groups[find_root(index)].append(seed)
    return list(groups.values())
