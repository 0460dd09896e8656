"""Builds the result tables, independently of their format."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.base.config_values import format_value
from orchestrator.base.formatting import nearest_hint
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.captions import describe_protocol
from orchestrator.report.designs import build_design
from orchestrator.report.number_format import select_number_format
from orchestrator.report.significance_notes import describe_reference, describe_tests
from orchestrator.report.table import Column, Entry, Table
from orchestrator.report.table_warnings import collect_warnings
from orchestrator.study.grid import get_varied_values, iter_grid
from orchestrator.study.model import Study, format_cell_id


def get_metric_direction(study: Study, metric: str) -> str | None:
    """The metric of a slice has the direction of the whole metric, unless it has its own."""
    directions = {study.objective.metric: study.objective.mode} | study.report.metrics
    return directions.get(metric) or directions.get(metric.rpartition("/")[2])


def build_tables(analysis: RunAnalysis, *, test: bool) -> list[Table]:
    """Return the main table, a slice table for each dataset that has slices, and the comparison table."""
    study = analysis.study
    main_metrics, slice_metrics = _select_metrics(analysis, test)
    columns = [
        _build_column(analysis, group, group, metric, metric, test)
        for group in (study.groups if test else study.datasets)
        for metric in main_metrics
    ]
    tables = [_build_table(analysis, study.name, columns, main_metrics, study.datasets, test)]
    if slice_metrics:
        tables += [_build_slice_table(analysis, dataset, slice_metrics, test) for dataset in study.datasets]
    if test and study.published_arms:
        tables = [_add_published_rows(table, analysis) for table in tables]
    if test and study.report.show_delta and any(analysis.reference_arms.values()):
        tables = [_add_delta_columns(table, analysis) for table in tables]
    if test and any(value is not None for row in analysis.comparison_rows.values() for value in row.values()):
        tables.append(_build_comparison_table(analysis))
    varied_values = {
        arm: {key: format_value(value) for key, value in values.items()}
        for arm, values in iter_grid(get_varied_values(study))
    }
    return [
        replace(table, varied_values={arm: varied_values[arm] for arm in table.arms if arm in varied_values})
        for table in tables
    ]


def _add_published_rows(table: Table, analysis: RunAnalysis) -> Table:
    """A published score keeps its own digits, since padding it with zeros would claim more precision."""
    study, columns = analysis.study, []
    for column in table.columns:
        entries = dict(zip(table.arms, column.entries, strict=True))
        for arm in study.published_arms:
            if score := study.get_published_score(arm, *column.source):
                mean, std = (
                    None if value is None else f"{value / 10.0**column.exponent:.6g}"
                    for value in (score.mean, score.std)
                )
                entries[arm.name] = Entry(mean or "", std)
        columns.append(replace(column, entries=list(map(entries.get, study.row_names))))
    unknown_metrics = [
        f"No training run reported {metric}, so that score of {arm.name} is not shown. "
        f"{nearest_hint(metric, analysis.test_metrics)}"
        for arm in study.published_arms
        for metric in dict.fromkeys(metric for scores in arm.scores.values() for metric in scores)
        if analysis.test_metrics and metric not in analysis.test_metrics
    ]
    legend = (
        "§: as published, possibly under another protocol; not trained here, and neither ranked nor tested."
    )
    return replace(
        table,
        arms=study.row_names,
        columns=columns,
        caption=[*table.caption, legend],
        warnings=table.warnings + unknown_metrics,
        citation_keys={arm.name: arm.citation_key for arm in study.published_arms},
    )


def _add_delta_columns(table: Table, analysis: RunAnalysis) -> Table:
    """Follow each column with its differences, in the same precision."""
    columns, trained_arms = [], analysis.study.arms
    for column in table.columns:
        group, metric = column.source
        estimates = {
            arm: analysis.test_estimates[format_cell_id(arm, group)].get(metric) for arm in trained_arms
        }
        number_format = select_number_format(
            [item for item in estimates.values() if item and item.mean is not None]
        )
        entries = {
            arm: Entry(number_format.format_signed(estimate.delta))
            for arm, estimate in estimates.items()
            if estimate and estimate.delta is not None and arm != analysis.reference_arms[group]
        }
        delta_entries = list(map(entries.get, table.arms))
        columns += [
            column,
            replace(column, metric=f"Δ {column.metric}", direction=None, entries=delta_entries),
        ]
    legend = f"Δ: the mean difference from {describe_reference(analysis)}."
    return replace(table, columns=columns, caption=[*table.caption, legend])


def _select_metrics(analysis: RunAnalysis, test: bool) -> tuple[list[str], list[str]]:
    """Return the metrics of the main table, and the `slice/metric` names of the slice tables."""
    reported = analysis.test_metrics if test else analysis.validation_metrics
    objective, requested = analysis.study.objective.metric, analysis.study.report.metrics
    slice_metrics = [name for name in reported if "/" in name.strip("/")]
    base_names = {name.rpartition("/")[2] for name in slice_metrics}
    if requested:
        main_metrics = [name for name in requested if name in reported or (test and name not in base_names)]
        added_metrics = {name for evaluation in analysis.evaluations for name in evaluation.added}
        main_metrics += [
            name for name in reported if name in added_metrics and name not in (*main_metrics, *slice_metrics)
        ]
        slice_metrics = [
            name for name in slice_metrics if name not in requested and name.rpartition("/")[2] in requested
        ]
    else:
        main_metrics = sorted(
            (name for name in reported if name not in slice_metrics), key=lambda name: name != objective
        )
    return (main_metrics, slice_metrics) if main_metrics else (slice_metrics or [objective], [])


def _build_slice_table(analysis: RunAnalysis, dataset: str, metrics: Sequence[str], test: bool) -> Table:
    slice_names = list(dict.fromkeys(metric.rpartition("/")[0] for metric in metrics))
    columns = []
    for metric in sorted(metrics, key=lambda metric: slice_names.index(metric.rpartition("/")[0])):
        slice_name, _, base_name = metric.rpartition("/")
        columns.append(_build_column(analysis, dataset, slice_name, base_name, metric, test))
    table_name = f"{analysis.study.name} by slice" + (f" on {dataset}" if dataset else "")
    base_names = list(dict.fromkeys(column.metric for column in columns))
    table = _build_table(analysis, table_name, columns, base_names, [dataset], test)
    return replace(
        table, caption=table.caption + _describe_slice_counts(analysis, dataset, slice_names, test)
    )


def _describe_slice_counts(
    analysis: RunAnalysis, dataset: str, slice_names: Sequence[str], test: bool
) -> list[str]:
    """Return a sentence that lists the `slice/count` metrics that are equal in every run, if any."""
    estimates_by_cell = analysis.test_estimates if test else analysis.validation_estimates
    arm_estimates = [estimates_by_cell[format_cell_id(arm, dataset)] for arm in analysis.study.arms]
    counts = []
    for slice_name in slice_names:
        estimates = [
            estimate
            for by_metric in arm_estimates
            if (estimate := by_metric.get(f"{slice_name}/count")) and estimate.mean is not None
        ]
        distinct_means = {estimate.mean for estimate in estimates}
        if len(distinct_means) == 1 and not any(estimate.std for estimate in estimates):
            counts.append(f"{slice_name} {estimates[0].mean:,.12g}")
    return [f"Counts: {'; '.join(counts)}."] if counts else []


def _build_comparison_table(analysis: RunAnalysis) -> Table:
    study = analysis.study
    arms = [arm for arm in study.arms if arm != study.report.baseline]
    columns = []
    for dataset in study.datasets:
        rows = [analysis.comparison_rows.get(format_cell_id(arm, dataset), {}) for arm in arms]
        for name in analysis.comparison_columns:
            entries = [
                None if value is None else Entry(f"{value:.3g}" if isinstance(value, float) else str(value))
                for value in (row.get(name) for row in rows)
            ]
            if any(entries):
                columns.append(Column(dataset, name, None, 0, entries))
    caption = [f"Each arm against {study.report.baseline}.", analysis.comparisons.caption]
    designs = (
        build_design(study, [arm, study.report.baseline or arm], name)
        for arm in arms
        for name in study.datasets
    )
    if not all(design.covers_arms and len(design.seed_groups) == study.final.seeds for design in designs):
        caption.append(
            "Some seeds share a search, so this compares the selected configurations and not the arms."
        )
    warnings = collect_warnings(analysis, [], test=True)
    return Table(f"{study.name} comparisons", arms, set(), columns, caption, warnings)


def _build_column(
    analysis: RunAnalysis, dataset: str, group: str, display_name: str, metric: str, test: bool
) -> Column:
    study = analysis.study
    direction = get_metric_direction(study, metric)
    cell_ids = [format_cell_id(arm, dataset) for arm in study.arms]
    estimates_by_cell = analysis.test_estimates if test else analysis.validation_estimates
    estimates = {
        cell_id: estimate
        for cell_id in cell_ids
        if (estimate := estimates_by_cell[cell_id].get(metric)) and estimate.mean is not None
    }
    number_format = select_number_format(list(estimates.values()))
    # A mean over a subset of the seeds has survivorship bias, so it is never marked as the best.
    partial_cells = {cell_id for cell_id in estimates if analysis.is_partial(cell_id, test=test)}
    means = [
        estimate.mean
        for cell_id, estimate in estimates.items()
        if estimate.mean is not None and cell_id not in partial_cells
    ]
    has_best = direction and means and len(estimates) > 1
    best_mean = (min if direction == "min" else max)(means) if has_best else None
    has_validation_marker = group == dataset != "" and len(study.datasets) > 1
    entries = {
        cell_id: Entry(
            mean=number_format.format(estimate.mean or 0.0),
            std=None if estimate.std is None else number_format.format(estimate.std),
            is_best=estimate.mean == best_mean and cell_id not in partial_cells,
            is_partial=cell_id in partial_cells,
            is_significant=test
            and metric in (tests := analysis.arm_tests[cell_id])
            and tests[metric].has_star,
            is_best_on_validation=has_validation_marker and cell_id in analysis.best_validation_cells,
        )
        for cell_id, estimate in estimates.items()
    }
    return Column(
        group,
        display_name,
        direction,
        number_format.exponent,
        list(map(entries.get, cell_ids)),
        (dataset, metric),
    )


def _build_table(
    analysis: RunAnalysis,
    name: str,
    columns: list[Column],
    metrics: Sequence[str],
    datasets: Sequence[str],
    test: bool,
) -> Table:
    study = analysis.study
    best_validation_arms = {
        arm
        for arm in study.arms
        if len(datasets) == 1 and format_cell_id(arm, datasets[0]) in analysis.best_validation_cells
    }
    entries = [entry for column in columns for entry in column.entries if entry]
    legend = []
    if test and len(datasets) > 1 and study.report.average:
        legend.append("The average is each seed's unweighted mean over the datasets.")
    if any(entry.is_best for entry in entries):
        legend.append("Bold: best mean.")
    if best_validation_arms or any(entry.is_best_on_validation for entry in entries):
        has_partial = any(entry.is_partial for entry in entries)
        legend.append(f"†: best on validation{' among the arms with all seeds' * has_partial}.")
    if any(entry.is_partial for entry in entries):
        legend.append("‡: some seeds are missing.")
    if test:
        legend += describe_tests(analysis, list(dict.fromkeys(column.source for column in columns)))
    caption = describe_protocol(analysis, metrics, test=test) + legend
    warnings = collect_warnings(analysis, metrics, test=test)
    return Table(name, study.arms, best_validation_arms, columns, caption, warnings)
