"""Converts a cell's search records to an Optuna study, for importance analysis and Optuna Dashboard."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from orchestrator.base.config_values import format_value, to_canonical_json
from orchestrator.planning.jobs import Record
from orchestrator.study.model import Cell
from orchestrator.study.schema import Objective
from orchestrator.study.space import Parameter

MIN_TRIALS_FOR_IMPORTANCE = 8
TARGET_QUANTILE = 0.1
MIN_TARGET_TRIALS = 3
TRIAL_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.WARNING)


def _import_ped_anova() -> Any:
    """Import the evaluator without executing `optuna.importance`, whose scikit-learn import takes seconds."""
    spec = find_spec("optuna.importance")
    assert spec is not None
    package_stub = module_from_spec(spec)
    package = sys.modules.setdefault(spec.name, package_stub)
    try:
        return import_module(f"{spec.name}._ped_anova").PedAnovaImportanceEvaluator
    finally:
        if package is package_stub:
            del sys.modules[spec.name]


PedAnovaImportanceEvaluator = _import_ped_anova()


def compute_importances(cell: Cell, records: Sequence[Record], objective: Objective) -> dict[str, float]:
    """Return PED-ANOVA importances that sum to 1, or {} if there are too few trials or keys."""
    scored_records = [record for record in records if record.score is not None]
    variable_key_count = sum(parameter.size != 1 for parameter in cell.space.parameters)
    if len(scored_records) < MIN_TRIALS_FOR_IMPORTANCE or variable_key_count < 2:
        return {}
    # PED-ANOVA needs only a ranking, so pruned trials are included, ranked after the complete trials.
    sort_keys = sorted(
        {
            (record.status == "pruned", objective.compute_loss(record.score or 0.0))
            for record in scored_records
        }
    )
    rank_by_sort_key = {key: rank for rank, key in enumerate(sort_keys)}
    study, converter = optuna.create_study(), _TrialConverter(cell)
    for record in scored_records:
        rank = rank_by_sort_key[record.status == "pruned", objective.compute_loss(record.score or 0.0)]
        study.add_trial(converter.convert_record(record, value=rank))
    with warnings.catch_warnings(action="ignore"):
        target_quantile = max(TARGET_QUANTILE, MIN_TARGET_TRIALS / len(scored_records))
        importances = PedAnovaImportanceEvaluator(target_quantile=target_quantile).evaluate(study)
    total = sum(importances.values())
    return (
        {key: importances[key] / total for key in cell.space.parameters_by_key if key in importances}
        if total > 1e-12
        else {}
    )


def export_search(url: str, name: str, cell: Cell, records: Sequence[Record], objective: Objective) -> None:
    direction = StudyDirection.MINIMIZE if objective.mode == "min" else StudyDirection.MAXIMIZE
    study = optuna.create_study(storage=url, study_name=name, direction=direction)
    converter = _TrialConverter(cell)
    with warnings.catch_warnings(action="ignore"):
        study.set_metric_names([objective.metric])
    for record in records:
        curve = {
            step: score
            for step, score in zip(record.curve_steps, record.curve, strict=True)
            if score is not None
        }
        metadata = {"trial": record.trial.number, "seconds": record.seconds, "error": record.error}
        attributes = {name: value for name, value in metadata.items() if value is not None}
        state = TRIAL_STATES[record.status]
        study.add_trial(
            converter.convert_record(
                record, state=state, value=record.score, intermediate_values=curve, user_attrs=attributes
            )
        )


class _TrialConverter:
    """Converts records to Optuna trials with the parameter values, where the sampler uses their indices."""

    def __init__(self, cell: Cell) -> None:
        self._parameters = cell.space.parameters_by_key
        self._distributions = {
            key: _build_distribution(parameter) for key, parameter in self._parameters.items()
        }

    def convert_record(self, record: Record, **trial_fields: Any) -> FrozenTrial:
        params = {}
        for key, value in record.trial.params.items():
            # A value from before an accepted change may lie outside the current space.
            parameter = self._parameters.get(key)
            if parameter is None:
                continue
            if parameter.kind != "choice" and parameter.contains(value):
                params[key] = value
            elif parameter.kind == "choice" and (index := parameter.find_index(value)) is not None:
                params[key] = self._distributions[key].to_external_repr(index)
        return create_trial(
            params=params, distributions={key: self._distributions[key] for key in params}, **trial_fields
        )


def _format_choice_labels(parameter: Parameter) -> list[str]:
    labels = list(map(format_value, parameter.choices))
    return labels if len(set(labels)) == len(labels) else list(map(to_canonical_json, parameter.choices))


def _build_distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.kind == "choice":
        return CategoricalDistribution(_format_choice_labels(parameter))
    if parameter.kind == "integer":
        return IntDistribution(int(parameter.low), int(parameter.high), log=parameter.log)
    return FloatDistribution(parameter.low, parameter.high, log=parameter.log)
