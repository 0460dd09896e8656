"""The interface between a cell's plan and its hyperparameter search."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from orchestrator.planning.jobs import Job, Record


class SearchStrategy(ABC):
    """One search of a cell. Its `replicate` index selects its sampler's stream and its training seed.

    Suggestions depend on the study and the records only: never on timing, on the order in which results
    arrive, or on restarts. To resume a search, pass its stored records to a new instance, in any order.
    """

    @abstractmethod
    def suggest_job(self) -> Job | None:
        """Return the next job, or None if none can start now. An instance returns each job only once."""

    @abstractmethod
    def record_result(self, record: Record) -> None:
        """Add the record of a job. With `retry_pending`, the job is still to run, with the same params."""

    @abstractmethod
    def rank_trials(self) -> list[Record]:
        """Return the records of the trials that can be selected, best first."""

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Whether the budget is spent and every result is recorded, or the search is aborted."""

    @property
    @abstractmethod
    def is_aborted(self) -> bool:
        """Whether the search has ended with only failed trials, possibly before its budget is spent."""

    @property
    @abstractmethod
    def is_blocked(self) -> bool:
        """Whether jobs remain that wait for results, which a larger `search.parallel` would start."""

    @property
    @abstractmethod
    def records(self) -> Mapping[int, Record]:
        """The record of each trial that has a result, by trial number."""

    @property
    def sorted_records(self) -> list[Record]:
        return [record for _, record in sorted(self.records.items())]
