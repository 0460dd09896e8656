"""The scheduling shared by the strategies that train each trial in a single job."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property

from orchestrator.base.config_values import Params, to_canonical_json
from orchestrator.planning.jobs import Job, Record, Trial
from orchestrator.planning.search.pruning import Pruner
from orchestrator.planning.search.strategy import SearchStrategy
from orchestrator.planning.seeds import get_search_seed
from orchestrator.planning.selection import rank_records
from orchestrator.study.model import Cell, Study

# A search is aborted after this many random points, or this many for each choice of a key, have all failed.
MIN_FAILURES_TO_ABORT = 32
FAILURES_PER_CHOICE = 5


class WindowedSearch(SearchStrategy):
    """Runs `cell.trials` distinct configurations. Trial n sees the results of trials 0 to n - `parallel`.

    A subclass supplies the candidate configurations. No trial beyond `_abort_count` starts until an earlier
    one has succeeded, so an aborted search has run the same trials under any timing, and all have failed.

    Here n is a trial's index in the search order, which equals its number until a range is changed. The
    trials that such a change keeps come first, and every later trial sees all their results.
    """

    def __init__(self, cell: Cell, study: Study, replicate: int) -> None:
        self._cell, self._study, self._replicate = cell, study, replicate
        self._revision = cell.space.get_last_revision(replicate)
        self._records: dict[int, Record] = {}  # by index
        self._records_by_number: dict[int, Record] = {}
        self._params_by_index: dict[int, Params] = {}  # also of running trials and of pending retries
        self._seen_params: set[str] = set()  # as canonical JSON
        self._first_unfinished_index = 0
        self._first_success_index = math.inf
        self._next_index = 0  # every earlier trial is finished or running
        self._pruner = Pruner(cell, study.objective)
        self._pruner_result_count = 0
        for number, params in self._revision.pending_params.items():
            self._register_params(self._revision.inherited_indices[number], params)

    @abstractmethod
    def _iter_candidates(self, index: int) -> Iterator[Params]:
        """Yield configurations for the trial at `index`. The first that is not a duplicate is used."""

    def suggest_job(self) -> Job | None:
        while self._next_index in self._records:
            self._next_index += 1
        index, cell = self._next_index, self._cell
        if index == cell.trials or self.is_aborted or self.is_blocked:
            return None
        if index not in self._params_by_index:
            self._register_params(index, next(filter(self._is_unseen, self._iter_candidates(index))))
        cutoffs = self._compute_cutoffs()
        self._next_index += 1
        trial = Trial.from_cell(
            cell,
            "search",
            number=self._revision.get_trial_number(index),
            seed=get_search_seed(self._study.seed, self._replicate),
            params=self._params_by_index[index],
            replicate=self._replicate,
        )
        return Job.from_trial(
            trial, cell, self._study.objective, cutoffs=cutoffs, first_epoch=self._pruner.first_epoch
        )

    def record_result(self, record: Record) -> None:
        index = self._revision.find_trial_index(record.trial.number)
        if index is None or index >= self._cell.trials:
            return
        self._register_params(index, record.trial.params)
        if not record.retry_pending:
            self._records[index] = self._records_by_number[record.trial.number] = record
        if record.status != "failed":
            self._first_success_index = min(self._first_success_index, index)
        while self._first_unfinished_index in self._records:
            self._first_unfinished_index += 1

    def rank_trials(self) -> list[Record]:
        return rank_records(self._records.values(), self._study.objective)

    @property
    def is_finished(self) -> bool:
        return self._first_unfinished_index == self._cell.trials or self.is_aborted

    @property
    def is_aborted(self) -> bool:
        has_success = self._first_success_index < math.inf
        return 0 < self._abort_count <= self._first_unfinished_index and not has_success

    @property
    def is_blocked(self) -> bool:
        if self._next_index == self._cell.trials or self.is_aborted:
            return False
        return self._visible_result_count > self._first_unfinished_index or any(
            self._first_unfinished_index < count <= min(self._next_index, self._first_success_index)
            for count in (self._ordered_count, self._abort_count)
        )

    @property
    def _ordered_count(self) -> int:
        """The number of initial trials that are not spread over the space, even if they all fail."""
        return 0

    @cached_property
    def _abort_count(self) -> int:
        choice_count = max((len(parameter.choices) for parameter in self._cell.space.parameters), default=0)
        count = self._ordered_count + max(MIN_FAILURES_TO_ABORT, FAILURES_PER_CHOICE * choice_count)
        return min(max(count, self._cell.search.parallel), self._cell.trials)

    @property
    def records(self) -> Mapping[int, Record]:
        return self._records_by_number

    @property
    def _visible_result_count(self) -> int:
        """The next trial depends on the results of the trials below this index, and on no others."""
        if self._cell.sampler != "tpe" and not self._pruner.can_prune:
            return 0
        kept_count = len(self._revision.kept_numbers)
        min_count = kept_count if self._next_index >= kept_count else 0
        return max(self._next_index - self._cell.search.parallel + 1, min_count)

    def _compute_cutoffs(self) -> dict[float, float]:
        while self._pruner_result_count < self._visible_result_count:
            self._pruner.record_result(self._records[self._pruner_result_count])
            self._pruner_result_count += 1
        return self._pruner.compute_cutoffs()

    def _is_unseen(self, params: Params) -> bool:
        return to_canonical_json(params) not in self._seen_params

    def _register_params(self, index: int, params: Params) -> None:
        self._params_by_index[index] = params
        self._seen_params.add(to_canonical_json(params))
