"""One search of a cell, from its first trial to its selection."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from orchestrator.base.config_values import Params
from orchestrator.planning.jobs import Job, Record, Trial
from orchestrator.planning.search.factory import create_search_strategy
from orchestrator.planning.seeds import get_select_seeds
from orchestrator.planning.selection import SelectedConfig, select_by_rerun_scores, select_by_search_score
from orchestrator.study.model import Cell, Study


class SearchPlan:
    """The search and select phases of one replicate. It sees no record of another replicate."""

    def __init__(self, cell: Cell, study: Study, replicate: int) -> None:
        self.cell, self.replicate, self._study = cell, replicate, study
        self.strategy = create_search_strategy(cell, study, replicate)
        self._select_records: dict[str, Record] = {}  # by key
        self._selected_config: SelectedConfig | None = None

    def record_result(self, record: Record) -> None:
        if record.trial.phase == "search":
            self.strategy.record_result(record)
        elif not record.retry_pending:
            self._select_records[record.trial.key] = record

    def suggest_job(self) -> Job | None:
        if not self.strategy.is_finished:
            return self.strategy.suggest_job()
        trial = next(self._pending_select_trials, None)
        return self.build_job(trial, self.cell) if trial else None

    def build_job(self, trial: Trial, cell: Cell, **fields: Any) -> Job:
        """Return a job that retrains a configuration of this search, in its own or in a `reuse` cell."""
        first_epochs = {record.first_epoch for record in self.strategy.records.values()} - {None}
        first_epoch = first_epochs.pop() if len(first_epochs) == 1 else None
        return Job.from_trial(trial, cell, self._study.objective, first_epoch=first_epoch, **fields)

    @property
    def selected_config(self) -> SelectedConfig | None:
        """None until every result that the selection depends on is recorded."""
        if self._selected_config is None and self.strategy.is_finished:
            self._selected_config = self._select_config()
        return self._selected_config

    @property
    def select_trials(self) -> list[Trial]:
        """Empty until the search is finished."""
        return (
            [trial for _, trials in self._candidates for trial in trials] if self.strategy.is_finished else []
        )

    @property
    def select_records(self) -> list[Record]:
        return self._get_select_records(self.select_trials)

    @property
    def seconds_per_epoch(self) -> float:
        """The mean epoch duration of the selected trial; infinite if there is none."""
        selected = self.selected_config
        record = self.strategy.records.get(selected.number) if selected else None
        return record.seconds / record.trained_epochs if record and record.curve else math.inf

    def _select_config(self) -> SelectedConfig | None:
        if self.strategy.is_aborted:
            count = len(self.strategy.records)
            return SelectedConfig(
                None, f"aborted: its first {count} trials failed" if count > 1 else "its only trial failed"
            )
        if self._candidates:
            if any(trial.key not in self._select_records for trial in self.select_trials):
                return None
            reruns = [(record, self._get_select_records(trials)) for record, trials in self._candidates]
            return select_by_rerun_scores(reruns, self._study.objective)
        if ranking := self.strategy.rank_trials():
            params = self._filter_searched_params(ranking[0].trial.params)
            return select_by_search_score(ranking, params, self._study.objective)
        return SelectedConfig(None, "no trial completed")

    @cached_property
    def _candidates(self) -> list[tuple[Record, list[Trial]]]:
        """The `select.top` best records of the finished search, each with its trials of the select phase."""
        if not (select := self._study.select):
            return []
        seeds = get_select_seeds(self._study.seed, select.seeds, self.replicate)
        candidates = []
        for record in self.strategy.rank_trials()[: select.top]:
            params = self._filter_searched_params(record.trial.params)
            trials = [record.trial.replace_fields(phase="select", seed=seed, params=params) for seed in seeds]
            candidates.append((record, trials))
        return candidates

    @cached_property
    def _pending_select_trials(self) -> Iterator[Trial]:
        return iter([trial for trial in self.select_trials if trial.key not in self._select_records])

    def _get_select_records(self, trials: list[Trial]) -> list[Record]:
        return [self._select_records[trial.key] for trial in trials if trial.key in self._select_records]

    def _filter_searched_params(self, params: Params) -> Params:
        # After an accepted change, a stored trial may have a key that is no longer in the space.
        return {key: value for key, value in params.items() if key in self.cell.space.parameters_by_key}
