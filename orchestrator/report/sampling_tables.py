"""The CSV file and the table of the intervals that cover the sampling of the test set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, fields, replace
from typing import Any

from orchestrator.base.formatting import format_count, join_items, truncate_items
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.csv_tables import CsvTable
from orchestrator.report.number_format import select_number_format
from orchestrator.report.sampling import SampledValue, SamplingEstimate
from orchestrator.report.sampling_statistics import SamplingInterval
from orchestrator.report.statistics import Estimate
from orchestrator.report.table import Column, Entry, Table
from orchestrator.study.model import format_cell_label

MAX_LISTED_CAUSES = 4


def build_sampling_csv(estimates: Sequence[SamplingEstimate]) -> CsvTable:
    names = [*(field.name for field in fields(SamplingInterval)), "variance_source"]
    columns = [
        *("arm", "dataset", "metric", "examples", "groups", "mean", *names),
        *("reference", "delta", *(f"delta_{name}" for name in names), "cause"),
    ]
    rows = [
        [
            *(item.arm, item.dataset, item.metric, item.example_count, item.group_count),
            *(*_list_csv_fields(item.mean), item.reference, *_list_csv_fields(item.delta), item.cause),
        ]
        for item in estimates
    ]
    return CsvTable(columns, rows)


def _list_csv_fields(sampled: SampledValue) -> list[Any]:
    return [sampled.value, *astuple(sampled.interval), sampled.design and sampled.design.variance_source]


def add_sampling_table(
    tables: list[Table], analysis: RunAnalysis, estimates: Sequence[SamplingEstimate]
) -> list[Table]:
    """Append a table of the main table's metrics. The main caption names it or, if it is empty, the cause."""
    main_table, arms = tables[0], analysis.study.arms
    main_columns = {column.source: column for column in reversed(main_table.columns)}
    estimates = [item for item in estimates if (item.dataset, item.metric) in main_columns]
    columns = []
    for dataset, metric in dict.fromkeys(column.source for column in main_table.columns):
        by_arm = {item.arm: item for item in estimates if (item.dataset, item.metric) == (dataset, metric)}
        column = Column(dataset, metric, main_columns[dataset, metric].direction, 0, [], (dataset, metric))
        means = {arm: item.mean for arm, item in by_arm.items()}
        deltas = {arm: item.delta for arm, item in by_arm.items()}
        columns += [
            _fill_column(column, arms, means),
            _fill_column(replace(column, metric=f"Δ {metric}", direction=None), arms, deltas),
        ]
    causes = _describe_causes(estimates)
    if not (columns := [column for column in columns if any(column.entries)]):
        return [replace(main_table, caption=[*main_table.caption, *causes]), *tables[1:]]
    caption = _describe_intervals(analysis, [item for item in estimates if item.mean.interval.se])
    varied_values = {arm: values for arm, values in main_table.varied_values.items() if arm in arms}
    name = f"{analysis.study.name} with test set sampling"
    warnings = main_table.warnings + causes
    summary, *details = main_table.caption
    pointer = f"The intervals in the table '{name}' also cover the choice of test examples."
    return [
        replace(main_table, caption=[summary, pointer, *details]),
        *tables[1:],
        Table(name, arms, set(), columns, caption, warnings, varied_values=varied_values),
    ]


def _fill_column(column: Column, arms: Sequence[str], values: dict[str, SampledValue]) -> Column:
    values = {arm: item for arm, item in values.items() if item.interval.se}
    number_format = select_number_format([Estimate(item.value, item.interval.se) for item in values.values()])
    entries = {}
    for arm, item in values.items():
        numbers = (item.value, item.interval.ci_low, item.interval.ci_high)
        entries[arm] = Entry(
            "{} [{}, {}]".format(*(number_format.format(number or 0.0) for number in numbers))
        )
    return replace(column, exponent=number_format.exponent, entries=list(map(entries.get, arms)))


def _describe_intervals(analysis: RunAnalysis, estimates: Sequence[SamplingEstimate]) -> list[str]:
    designs = [value.design for item in estimates for value in (item.mean, item.delta) if value.design]
    unit_names = sorted({f"{design.unit_name}s" for design in designs})
    sizes = dict.fromkeys(
        _format_size(item.example_count or 0, item.group_count or 0) + _format_dataset(item.dataset)
        for item in estimates
    )
    references = dict.fromkeys(
        f"{item.reference}{_format_dataset(item.dataset)}" for item in estimates if item.delta.interval.se
    )
    caption = [
        f"Test means with 95% intervals that cover the sampling of the test set ({join_items(list(sizes))}) "
        + (
            f"and the variation between {' or '.join(unit_names)}."
            if analysis.study.final.seeds > 1
            else "but, with one seed, not the variation between seeds."
        )
    ]
    if references:
        caption.append(
            f"Δ: the difference from {join_items(list(references))}, paired by seed and by example, with no "
            "correction for the number of arms."
        )
    if not all(design.covers_arms for design in designs):
        caption.append("With one search, Δ compares the selected configurations and not the arms.")
    return caption


def _format_size(example_count: int, group_count: int) -> str:
    return format_count(example_count, "example") + f" in {group_count:,} groups" * (
        group_count < example_count
    )


def _format_dataset(dataset: str) -> str:
    return f" on {dataset}" if dataset else ""


def _describe_causes(estimates: Sequence[SamplingEstimate]) -> list[str]:
    estimates_by_cause = defaultdict(list)
    for item in estimates:
        if item.cause:
            estimates_by_cause[item.cause, bool(item.mean.interval.se)].append(item)
    sentences = []
    for (cause, has_mean_interval), items in estimates_by_cause.items():
        metrics = join_items(list(dict.fromkeys("Δ " * has_mean_interval + item.metric for item in items)))
        cells = join_items(list(dict.fromkeys(format_cell_label(item.arm, item.dataset) for item in items)))
        sentences.append(f"{metrics} of {cells} ({cause})")
    if not sentences:
        return []
    listed = "; ".join(truncate_items(sentences, MAX_LISTED_CAUSES))
    return [f"No interval covers the sampling of the test set for {listed}. See sampling.csv."]
