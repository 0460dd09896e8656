"""Samples configurations with Optuna.

Optuna sees a finite parameter as the index of its value, so that a choice may be of any type.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from orchestrator.base.config_values import Params
from orchestrator.base.metrics import EPOCH_DECIMALS
from orchestrator.planning.jobs import Record
from orchestrator.study.model import TPE_STARTUP_TRIALS
from orchestrator.study.schema import Objective
from orchestrator.study.space import Parameter, Space

STUDY_NAME = "search"

optuna.logging.set_verbosity(optuna.logging.WARNING)


class RandomSampler:
    def __init__(self, space: Space, study_seed: int, replicate: int = 0) -> None:
        self._space, self._derive_seed = space, partial(_derive_seed, study_seed, replicate)
        self._distributions = _build_distributions(space)
        # Optuna's interface requires a study and a trial, although its random sampler reads neither.
        self._study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
        self._trial = create_trial(state=TrialState.RUNNING)

    def sample_params(self, number: int, attempt: int) -> Params:
        sampler = optuna.samplers.RandomSampler(self._derive_seed(number, attempt))
        sample_value = partial(sampler.sample_independent, self._study, self._trial)
        return _build_params(self._space, lambda key: sample_value(key, self._distributions[key]))

    def iter_points(self, number: int) -> Iterator[Params]:
        """Enumerate the finite parameters, and sample the continuous ones."""
        sampler = optuna.samplers.RandomSampler(self._derive_seed(number, 0))
        sample_value = partial(sampler.sample_independent, self._study, self._trial)
        yield from self._space.iter_points(
            lambda parameter: sample_value(parameter.key, self._distributions[parameter.key])
        )


class TpeSampler:
    """Holds the search history. The caller adds trials, and then their results, in trial order."""

    def __init__(self, space: Space, study_seed: int, objective: Objective, replicate: int = 0) -> None:
        self._space, self._objective = space, objective
        self._derive_seed = partial(_derive_seed, study_seed, replicate)
        self._distributions = _build_distributions(space)
        # Only unconditional keys are sampled jointly: Optuna stores a joint sample even if it is unused.
        self._joint_distributions = {
            parameter.key: self._distributions[parameter.key]
            for parameter in space.parameters
            if not parameter.when and parameter.size != 1
        }
        self._storage = optuna.storages.InMemoryStorage()
        self._study_id = self._storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], STUDY_NAME)
        self._trial_ids: list[int] = []
        self.trial_count = 0
        self.result_count = 0

    def add_trial(self, params: Params) -> None:
        """Add the next trial, in the running state."""
        trial_id = self._get_next_trial_id()
        self.trial_count += 1
        for key, value in params.items():
            parameter = self._space.parameters_by_key.get(key)
            # A value from before an accepted change may lie outside the current space.
            if parameter and (internal_value := _to_internal_value(parameter, value)) is not None:
                self._storage.set_trial_param(trial_id, key, internal_value, self._distributions[key])

    def record_result(self, record: Record) -> None:
        trial_id = self._trial_ids[self.result_count]
        self.result_count += 1
        # A failed trial stays in the running state: TPE avoids its region and does not count it as a result.
        if record.score is None:
            return
        loss = self._objective.compute_loss(record.score)
        if record.status == "pruned":
            step = round(record.trained_epochs * 10**EPOCH_DECIMALS)  # TPE only compares the steps
            self._storage.set_trial_intermediate_value(trial_id, step, loss)
        state = TrialState.PRUNED if record.status == "pruned" else TrialState.COMPLETE
        self._storage.set_trial_state_values(trial_id, state, [loss])

    def sample_params(self, number: int, attempt: int) -> Params:
        seed = self._derive_seed(number, attempt)
        sampler = optuna.samplers.TPESampler(n_startup_trials=TPE_STARTUP_TRIALS, seed=seed)
        # A Study caches the trials that it has read, so each sample needs a new one. It copies no trial.
        study = optuna.Study(STUDY_NAME, self._storage, sampler)
        trial = self._storage.get_trial(self._get_next_trial_id())
        joint_sample = sampler.sample_relative(study, trial, self._joint_distributions)

        def sample_value(key: str) -> Any:
            if key in joint_sample:
                return joint_sample[key]
            return sampler.sample_independent(study, trial, key, self._distributions[key])

        return _build_params(self._space, sample_value)

    def _get_next_trial_id(self) -> int:
        if self.trial_count == len(self._trial_ids):
            self._trial_ids.append(self._storage.create_new_trial(self._study_id))
        return self._trial_ids[self.trial_count]


def _derive_seed(study_seed: int, replicate: int, number: int, attempt: int) -> int:
    return int(np.random.SeedSequence([study_seed, number, attempt, replicate]).generate_state(1)[0])


def _build_params(space: Space, sample_value: Callable[[str], Any]) -> Params:
    """Build a configuration. `sample_value` returns Optuna's value or index for an active key."""

    def choose_value(parameter: Parameter) -> Any:
        if parameter.size == 1:
            return parameter.get_value(0)
        sample = sample_value(parameter.key)
        return sample if _is_sampled_by_value(parameter) else parameter.get_value(sample)

    return space.build_point(choose_value)


def _is_sampled_by_value(parameter: Parameter) -> bool:
    return parameter.size is None or parameter.log


def _build_distributions(space: Space) -> dict[str, BaseDistribution]:
    return {parameter.key: _build_distribution(parameter) for parameter in space.parameters}


def _build_distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.kind == "choice":
        return CategoricalDistribution(range(len(parameter.choices)))
    if not _is_sampled_by_value(parameter):
        return IntDistribution(0, (parameter.size or 1) - 1)
    if parameter.kind == "integer":
        return IntDistribution(int(parameter.low), int(parameter.high), log=True)
    return FloatDistribution(parameter.low, parameter.high, log=parameter.log)


def _to_internal_value(parameter: Parameter, value: Any) -> float | None:
    if _is_sampled_by_value(parameter):
        return value if parameter.contains(value) else None
    return parameter.find_index(value)
