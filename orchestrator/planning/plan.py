"""Determines which jobs can start, from the study and the records.

Starting, resuming and extending a run share this code path: a job is pending exactly if it has no record.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from orchestrator.planning.jobs import Job, Record, Trial
from orchestrator.planning.replicates import assign_replicates, count_searches
from orchestrator.planning.search_plan import SearchPlan
from orchestrator.planning.selection import SelectedConfig
from orchestrator.study.model import Cell, Study


class CellPlan:
    """The searches and the final runs of one arm on one dataset."""

    def __init__(self, cell: Cell, study: Study, *, test: bool) -> None:
        self.cell, self._study, self._test = cell, study, test
        search_count = 0 if cell.reuse else count_searches(study, cell)
        self.searches = [SearchPlan(cell, study, replicate) for replicate in range(search_count)]
        self.source = self  # the plan whose selections this plan uses; another plan with `reuse`
        self._unselected_searches = deque(self.searches)
        self._final_records: dict[str, Record] = {}  # by key
        self._selected_configs: list[SelectedConfig] = []
        self._final_trials: list[Trial] = []

    def record_result(self, record: Record) -> None:
        trial = record.trial
        if trial.phase == "final":
            if not record.retry_pending:
                self._final_records[trial.key] = record
        elif trial.replicate < len(self.searches):
            self.searches[trial.replicate].record_result(record)

    @property
    def selected_configs(self) -> list[SelectedConfig]:
        """One for each search, or a single one if there is nothing to search. Empty until all are known."""
        if not self._selected_configs:
            self._selected_configs = self._select_configs()
        return self._selected_configs

    def _select_configs(self) -> list[SelectedConfig]:
        if self.source is not self:
            return list(map(self._reuse_config, self.source.selected_configs))
        if not self.searches:
            return [SelectedConfig(next(self.cell.space.iter_points()), "nothing to search")]
        configs = []
        for search in self.searches:
            if not (selected := search.selected_config):
                return []
            configs.append(selected)
        return configs

    def _reuse_config(self, source_config: SelectedConfig) -> SelectedConfig:
        detail = "which has no result" if source_config.params is None else "as tuned"
        reason = f"reuses '{self.cell.reuse}', {detail}"
        return SelectedConfig(source_config.params, reason, source_config.number)

    @cached_property
    def replicates_by_seed(self) -> dict[int, int]:
        return assign_replicates(self._study, self.cell)

    @property
    def seeds_by_config(self) -> list[list[int]]:
        """The final seeds of each of `selected_configs`."""
        seed_groups: list[list[int]] = [[] for _ in self.selected_configs]
        for seed, replicate in self.replicates_by_seed.items() if seed_groups else ():
            seed_groups[replicate % len(seed_groups)].append(seed)
        return seed_groups

    @property
    def search_records(self) -> list[Record]:
        """In the order of their replicates, and then of their numbers."""
        return [record for search in self.searches for record in search.strategy.sorted_records]

    @property
    def select_records(self) -> list[Record]:
        return [record for search in self.searches for record in search.select_records]

    @property
    def final_records(self) -> list[Record]:
        """The records of `final_trials`."""
        records = self._final_records
        return [records[trial.key] for trial in self.final_trials if trial.key in records]

    @property
    def final_trials(self) -> list[Trial]:
        """In seed order. A search without a result has none."""
        if not self._final_trials and self.selected_configs:
            self._final_trials = list(self._iter_final_trials())
        return self._final_trials

    def _iter_final_trials(self) -> Iterator[Trial]:
        for seed, replicate in self.replicates_by_seed.items():
            selected = self.selected_configs[replicate % len(self.selected_configs)]
            # With `test=False`, final seeds are trained only if the cell has no other validation score.
            if selected.params is not None and (self._test or not selected.validation_records):
                yield Trial.from_cell(
                    self.cell,
                    "final",
                    number=selected.number,
                    seed=seed,
                    params=selected.params,
                    replicate=replicate,
                )

    def is_done(self, final_trial: Trial) -> bool:
        record = self._final_records.get(final_trial.key)
        return record is not None and not (self._test and record.is_test_pending)

    @property
    def is_finished(self) -> bool:
        return bool(self.selected_configs) and all(map(self.is_done, self.final_trials))

    @property
    def seconds_per_epoch(self) -> float:
        """The longest mean epoch duration among the selected search trials; infinite if one is unknown."""
        return max((search.seconds_per_epoch for search in self.source.searches), default=math.inf)

    def suggest_tuning_job(self) -> Job | None:
        """Return the next job of the search or select phase. The searches take turns."""
        queue = self._unselected_searches
        for _ in range(len(queue)):
            if not (search := queue.popleft()).selected_config:
                queue.append(search)
                if job := search.suggest_job():
                    return job
        return None

    def suggest_final_job(self, selection_index: int) -> Job | None:
        if not (trial := next(self._pending_final_trials, None)):
            return None
        if not self._test:
            return self.build_final_job(trial)
        is_first_seed = trial == self.final_trials[0]
        return self.build_final_job(trial, selection_index=selection_index, draws_figures=is_first_seed)

    @cached_property
    def _pending_final_trials(self) -> Iterator[Trial]:
        return iter([trial for trial in self.final_trials if not self.is_done(trial)])

    def build_final_job(self, trial: Trial, **fields: Any) -> Job:
        if searches := self.source.searches:
            return searches[self.replicates_by_seed[trial.seed]].build_job(trial, self.cell, **fields)
        return Job.from_trial(trial, self.cell, self._study.objective, **fields)


class Plan:
    def __init__(self, study: Study, records: Iterable[Record] = (), *, test: bool = True) -> None:
        self.study, self.test = study, test
        self.cells = {cell.id: CellPlan(cell, study, test=test) for cell in study.cells}
        for plan in self.cells.values():
            plan.source = self.cells[study.get_tuned_cell(plan.cell).id]
        for record in records:
            self.record_result(record)
        self._unselected_plans = deque(self.cells.values())
        self._round_robin_queue = deque(self.cells.values())
        # The selection log index, set once every selection is on disk. No final run starts while it is None.
        self.selection_index: int | None = None

    def record_result(self, record: Record) -> None:
        if plan := self.cells.get(record.trial.cell):
            plan.record_result(record)

    @cached_property
    def searches(self) -> list[SearchPlan]:
        return [search for plan in self.cells.values() for search in plan.searches]

    @property
    def is_selection_complete(self) -> bool:
        """Whether every cell has its `selected_configs`."""
        while self._unselected_plans and self._unselected_plans[0].selected_configs:
            self._unselected_plans.popleft()
        return not self._unselected_plans

    @property
    def is_finished(self) -> bool:
        return self.is_selection_complete and all(plan.is_finished for plan in self.cells.values())

    @property
    def is_blocked(self) -> bool:
        return any(search.strategy.is_blocked for search in self.searches)

    def suggest_job(self, is_schedulable: Callable[[Cell], bool] = lambda cell: True) -> Job | None:
        """Return a job that can start now, from a cell that `is_schedulable`. Each job is returned once."""
        if self.selection_index is None:
            return self._suggest_tuning_job(is_schedulable)
        return self._suggest_final_job(is_schedulable, self.selection_index)

    def _suggest_tuning_job(self, is_schedulable: Callable[[Cell], bool]) -> Job | None:
        for _ in range(len(self._round_robin_queue)):
            plan = self._round_robin_queue[0]
            self._round_robin_queue.rotate(-1)
            if is_schedulable(plan.cell) and (job := plan.suggest_tuning_job()):
                return job
        return None

    def _suggest_final_job(self, is_schedulable: Callable[[Cell], bool], selection_index: int) -> Job | None:
        while plan := next((plan for plan in self._final_queue if is_schedulable(plan.cell)), None):
            if job := plan.suggest_final_job(selection_index):
                return job
            self._final_queue.remove(plan)
        return None

    @cached_property
    def _final_queue(self) -> list[CellPlan]:
        """The cells by descending training time, so that no long job runs alone at the end."""
        return sorted(self.cells.values(), key=lambda plan: -plan.seconds_per_epoch * plan.cell.epochs)
