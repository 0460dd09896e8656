"""Random search and TPE. Both import Optuna at their first sample, so that reading a run does not load it."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, count, islice
from typing import TYPE_CHECKING

from orchestrator.base.config_values import Params
from orchestrator.planning.search.windowed_search import WindowedSearch
from orchestrator.study.model import Cell, Study

if TYPE_CHECKING:
    from orchestrator.planning.search.sampling import RandomSampler, TpeSampler

MAX_SAMPLE_ATTEMPTS = 32  # per trial; after this many duplicates, a finite space is enumerated
MAX_CONTINUOUS_ATTEMPTS = 1000  # nested conditions can make every continuous range too rare to be sampled
MAX_TPE_ATTEMPTS = 4  # TPE repeats points of a finite space; later attempts sample at random


class StochasticSearch(WindowedSearch):
    """Resamples until a configuration is new. A sample is seeded by the trial number and the attempt."""

    def __init__(self, cell: Cell, study: Study, replicate: int) -> None:
        super().__init__(cell, study, replicate)
        self._enumerated_points = cell.space.iter_points()

    @abstractmethod
    def _sample_params(self, number: int, attempt: int) -> Params: ...

    def _iter_candidates(self, index: int) -> Iterator[Params]:
        number = self._revision.get_trial_number(index)
        samples = (self._sample_params(number, attempt) for attempt in count())
        if self._cell.space.size is None:
            return chain(islice(samples, MAX_CONTINUOUS_ATTEMPTS), self._random_sampler.iter_points(number))
        return chain(islice(samples, MAX_SAMPLE_ATTEMPTS), self._enumerated_points)

    @cached_property
    def _random_sampler(self) -> RandomSampler:
        from orchestrator.planning.search.sampling import RandomSampler

        return RandomSampler(self._cell.space, self._study.seed, self._replicate)


class RandomSearch(StochasticSearch):
    """Samples each configuration independently of the results."""

    def _sample_params(self, number: int, attempt: int) -> Params:
        return self._random_sampler.sample_params(number, attempt)


class TpeSearch(StochasticSearch):
    """Samples from a tree-structured Parzen estimator of the visible results and the running trials."""

    def _sample_params(self, number: int, attempt: int) -> Params:
        if attempt >= MAX_TPE_ATTEMPTS:
            return self._random_sampler.sample_params(number, attempt)
        sampler = self._tpe_sampler
        while sampler.trial_count < self._next_index:
            sampler.add_trial(self._params_by_index[sampler.trial_count])
        while sampler.result_count < self._visible_result_count:
            sampler.record_result(self._records[sampler.result_count])
        return sampler.sample_params(number, attempt)

    @cached_property
    def _tpe_sampler(self) -> TpeSampler:
        from orchestrator.planning.search.sampling import TpeSampler

        return TpeSampler(self._cell.space, self._study.seed, self._study.objective, self._replicate)
