"""The CSV tables, in full precision."""

import csv
import io
from dataclasses import astuple, dataclass, fields
from itertools import product
from typing import Any, get_args

from orchestrator.base.config_values import format_value
from orchestrator.planning.jobs import Phase, Record, Trial
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.designs import build_design
from orchestrator.report.layout import get_metric_direction
from orchestrator.report.statistics import Estimate
from orchestrator.study.model import format_cell_id

PHASES = get_args(Phase)
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class CsvTable:
    columns: list[str]
    rows: list[list[Any]]

    def to_csv(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(
            map(_sanitize_value, row) for row in [self.columns, *self.rows]
        )
        return buffer.getvalue()


def _sanitize_value(value: Any) -> Any:
    """Format `value` for CSV, escaping a string that a spreadsheet would evaluate as a formula."""
    if isinstance(value, bool | list | dict):
        value = format_value(value)
    if not isinstance(value, str):
        return value
    text = value.replace("\r\n", "\n").replace("\r", "\n")  # the csv module does not quote a bare CR
    return f"'{text}" if value.startswith(FORMULA_PREFIXES) or value.lstrip().startswith("=") else text


def _build_header(fixed_columns: list[str], user_columns: list[str], prefix: str) -> list[str]:
    """Add `prefix` to a user column that collides with a fixed one, such as a searched `epochs`."""
    return [*fixed_columns, *(prefix + name if name in fixed_columns else name for name in user_columns)]


def build_results_table(analysis: RunAnalysis) -> CsvTable:
    study, metrics = analysis.study, analysis.test_metrics
    rows: list[list[Any]] = []
    for arm, group in product(study.arms, study.groups):
        cell_id, reference = format_cell_id(arm, group), analysis.reference_arms[group]
        tests = analysis.arm_tests[cell_id]
        rows.append(
            [
                *(arm, group, len(analysis.test_scores[cell_id])),
                *(value for metric in metrics for value in astuple(analysis.test_estimates[cell_id][metric])),
                *(
                    tests[metric].get_conclusion(get_metric_direction(study, metric)) if tests else None
                    for metric in metrics
                ),
                reference,
                build_design(study, [arm, reference or arm], group).variance_source,
            ]
        )
    for published_arm, group in product(study.published_arms, study.groups):
        scores = [study.get_published_score(published_arm, group, metric) for metric in metrics]
        estimates = [Estimate(score.mean, score.std) if score else Estimate() for score in scores]
        values = [value for item in estimates for value in astuple(item)]
        rows.append([published_arm.name, group, None, *values, *[None] * len(metrics), None, None])
    columns = [
        *("arm", "dataset", "seeds"),
        *(f"{metric}_{field.name}" for metric in metrics for field in fields(Estimate)),
        *(f"{metric}_conclusion" for metric in metrics),
        *("reference", "variance_source"),
    ]
    row_indices = {name: index for index, name in enumerate(study.row_names)}
    return CsvTable(columns, sorted(rows, key=lambda row: row_indices[row[0]]))


def build_final_table(analysis: RunAnalysis) -> CsvTable:
    metrics = analysis.test_metrics
    rows = [
        [
            run.trial.arm,
            run.trial.dataset,
            run.trial.seed,
            analysis.final_trials[run.trial.key].replicate,
            run.best_epoch,
            *map((run.test or {}).get, metrics),
        ]
        for runs in analysis.tested_runs.values()
        for run in runs
    ]
    return CsvTable(
        _build_header(["arm", "dataset", "seed", "replicate", "best_epoch"], metrics, "metric."), rows
    )


def build_validation_table(analysis: RunAnalysis) -> CsvTable:
    metrics, rows = analysis.validation_metrics, []
    for cell in analysis.study.cells:
        runs = analysis.validation_runs[cell.id]
        means = [analysis.validation_estimates[cell.id][metric].mean for metric in metrics]
        rows.append([cell.arm, cell.dataset, runs[0].trial.phase if runs else None, len(runs), *means])
    return CsvTable(_build_header(["arm", "dataset", "phase", "seeds"], metrics, "metric."), rows)


def build_comparisons_table(analysis: RunAnalysis) -> CsvTable:
    columns, study = analysis.comparison_columns, analysis.study
    rows = [
        [
            study.cells_by_id[cell_id].arm,
            study.cells_by_id[cell_id].dataset,
            study.report.baseline,
            *map(row.get, columns),
        ]
        for cell_id, row in analysis.comparison_rows.items()
        if row
    ]
    return CsvTable(_build_header(["arm", "dataset", "baseline"], columns, "comparison."), rows)


def build_trials_table(analysis: RunAnalysis) -> CsvTable:
    cell_indices = {cell.id: index for index, cell in enumerate(analysis.study.cells)}

    def resolve_trial(record: Record) -> tuple[Trial, int | None]:
        """Also return its replicate, which a final run lacks if its configuration is no longer selected."""
        trial = analysis.final_trials.get(record.trial.key) if record.trial.phase == "final" else record.trial
        return (trial, trial.replicate) if trial else (record.trial, None)

    def get_sort_key(record: Record) -> tuple[Any, ...]:
        trial, replicate = resolve_trial(record)
        return (
            cell_indices.get(trial.cell, len(cell_indices)),
            trial.cell,
            PHASES.index(trial.phase),
            replicate or 0,
            trial.number,
            trial.seed,
        )

    records = sorted(analysis.records, key=get_sort_key)
    study_keys = (key for cell in analysis.study.cells for key in cell.space.parameters_by_key)
    keys = list(dict.fromkeys([*study_keys, *(key for record in records for key in record.trial.params)]))
    rows = []
    for record in records:
        trial, replicate = resolve_trial(record)
        cell = analysis.study.cells_by_id.get(trial.cell)
        values = cell.resolve_params(trial.params) if cell else trial.params
        rows.append(
            [
                *(trial.arm, trial.dataset, trial.phase, trial.number, trial.seed, replicate, record.status),
                *(record.trained_epochs, record.best_epoch, record.score, record.seconds, record.error),
                # An empty field means an inactive key, so the value None is written as "null".
                *(format_value(None) if values.get(key, "") is None else values.get(key) for key in keys),
            ]
        )
    fixed_columns = [
        *("arm", "dataset", "phase", "number", "seed", "replicate", "status"),
        *("epochs", "best_epoch", "objective", "seconds", "error"),
    ]
    return CsvTable(_build_header(fixed_columns, keys, "config."), rows)
