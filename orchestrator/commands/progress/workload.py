"""Counts the training runs that a plan still needs. For a plan without records, that is the whole study."""

from typing import NamedTuple

from orchestrator.planning.plan import CellPlan, Plan


class RunDurations(NamedTuple):
    """The seconds of one training run in each phase."""

    search: float
    select: float
    final: float


class RemainingWork(NamedTuple):
    """The training runs of one cell without a record. It is an upper bound, since a search may fail."""

    search: int
    select: int
    final: int
    untested: int  # final runs that are trained already, so they add no training time

    @property
    def run_count(self) -> int:
        return self.search + self.select + self.final

    def sum_seconds(self, durations: RunDurations) -> float:
        return self.search * durations.search + self.select * durations.select + self.final * durations.final


def count_remaining_work(cell_plan: CellPlan, plan: Plan) -> RemainingWork:
    cell, study = cell_plan.cell, plan.study
    if cell_plan.selected_configs:
        trials, record_count = cell_plan.final_trials, len(cell_plan.final_records)
        untested_count = record_count - sum(map(cell_plan.is_done, trials))
        return RemainingWork(0, 0, len(trials) - record_count, untested_count)
    unfinished = [search.strategy for search in cell_plan.searches if not search.strategy.is_finished]
    return RemainingWork(
        search=sum(cell.trials - len(strategy.records) for strategy in unfinished),
        select=len(unfinished) * study.count_select_runs(cell)
        + sum(len(search.select_trials) - len(search.select_records) for search in cell_plan.searches),
        # Without a test, only a cell with no search of its own needs final runs, for its validation score.
        final=study.final.seeds if plan.test or cell.reuse else 0,
        untested=0,
    )
