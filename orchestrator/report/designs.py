"""Derives from a study which variation a comparison of arms can cover."""

from collections.abc import Sequence

from orchestrator.planning.replicates import count_searches, group_final_seeds
from orchestrator.planning.seeds import get_final_seeds
from orchestrator.report.arm_tests import Design
from orchestrator.study.model import Study, format_cell_id


def build_design(study: Study, arms: Sequence[str], group: str) -> Design:
    """`group` is a dataset, or the average of all."""
    datasets = [group] if group in study.datasets else study.datasets
    cells_by_dataset = [[study.cells_by_id[format_cell_id(arm, name)] for arm in arms] for name in datasets]
    searched_cells = [cell for cells in cells_by_dataset for cell in cells if count_searches(study, cell)]
    if searched_cells and len(seed_groups := group_final_seeds(study, searched_cells)) > 1:
        return Design(seed_groups, "search", covers_arms=True)
    # An arm and the one whose values it reuses have the same luck, which cancels.
    covers_arms = all(
        len({study.get_tuned_cell(cell).id for cell in cells}) == 1
        or not any(count_searches(study, cell) for cell in cells)
        for cells in cells_by_dataset
    )
    return Design([[seed] for seed in get_final_seeds(study.seed, study.final.seeds)], "seeds", covers_arms)
