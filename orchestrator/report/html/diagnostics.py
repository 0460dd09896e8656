"""The report's Review section: each cell's compute usage, and checks for an unfair or insufficient search."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.base.config_values import format_value
from orchestrator.base.formatting import format_count, join_items, truncate_items
from orchestrator.base.metrics import normalize_epoch
from orchestrator.planning.plan import CellPlan
from orchestrator.report.analysis import RunAnalysis
from orchestrator.study.space import Parameter

BOUNDARY_FRACTION = 0.05  # of a parameter's range, on its search scale (linear or log)
UNEQUAL_EPOCH_RATIO = 2  # two searches are reported as unequal from this ratio of total epochs
COMPARED_SETTINGS = ("sampler", "pruner", "epochs", "patience")
MAX_LISTED_WARNINGS = 30
MAX_LISTED_REPLICATES = 10


@dataclass(frozen=True)
class CellUsage:
    label: str
    planned_trial_count: int
    status_counts: Counter[str]
    search_epochs: float
    search_seconds: float
    final_run_count: int
    total_seconds: float
    selected_values: str


@dataclass(frozen=True)
class Diagnostic:
    question: str
    warnings: list[str]
    success_message: str  # shown if `warnings` is empty


def compute_cell_usages(analysis: RunAnalysis) -> list[CellUsage]:
    seconds_by_cell: defaultdict[str, float] = defaultdict(float)
    for record in analysis.records:
        seconds_by_cell[record.trial.cell] += record.seconds
    return [
        CellUsage(
            label=plan.cell.label,
            planned_trial_count=plan.cell.trials * len(plan.searches),
            status_counts=Counter(record.status for record in plan.search_records),
            search_epochs=normalize_epoch(sum(record.trained_epochs for record in plan.search_records)),
            search_seconds=sum(record.seconds for record in plan.search_records),
            final_run_count=sum(run.status == "complete" for run in analysis.final_runs[cell_id]),
            total_seconds=seconds_by_cell[cell_id],
            selected_values=_format_selected_values(plan),
        )
        for cell_id, plan in analysis.plan.cells.items()
    ]


def format_short_value(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else format_value(value)


def _format_selected_values(plan: CellPlan) -> str:
    descriptions = [
        f"replicate {replicate}: " * (len(plan.selected_configs) > 1)
        + ", ".join(f"{key} = {format_short_value(value)}" for key, value in params.items())
        for replicate, selected in enumerate(plan.selected_configs)
        if selected.params and (params := plan.cell.resolve_params(selected.params))
    ]
    return "; ".join(truncate_items(descriptions, MAX_LISTED_REPLICATES))


def run_diagnostics(analysis: RunAnalysis, usages: list[CellUsage]) -> list[Diagnostic]:
    selection_count = analysis.tested_selection_count
    has_search = any(usage.planned_trial_count for usage in usages)
    test_reuse_warning = (
        f"{selection_count} were evaluated on this test split, so it may have influenced later selections."
    )
    run_warnings = [
        f"{record.trial.label} {record.warning}." for record in analysis.records if record.warning
    ]
    diagnostics = [
        Diagnostic(
            "Did every arm get the same search?",
            _check_search_budgets(analysis, usages),
            "Every arm with a search did." if has_search else "No arm has a search.",
        ),
        Diagnostic(
            "Is a selected value at the boundary of its range?",
            _check_range_boundaries(analysis),
            "None is, excluding zeros and keys with two choices.",
        ),
        Diagnostic(
            "Was the best epoch the last one?",
            _check_convergence(analysis),
            "No final run was still improving at its last epoch.",
        ),
        Diagnostic(
            "How many selections have been tested?",
            [test_reuse_warning] if selection_count > 1 else [],
            "One." if selection_count else "None so far.",
        ),
        *([Diagnostic("Did any run raise a warning?", run_warnings, "")] if run_warnings else []),
    ]
    return [
        replace(diagnostic, warnings=truncate_items(diagnostic.warnings, MAX_LISTED_WARNINGS))
        for diagnostic in diagnostics
    ]


def _check_search_budgets(analysis: RunAnalysis, usages: list[CellUsage]) -> list[str]:
    warnings = []
    for dataset in analysis.study.datasets:
        search_usages = [
            usage
            for cell, usage in zip(analysis.study.cells, usages, strict=True)
            if cell.dataset == dataset and usage.planned_trial_count
        ]
        if not search_usages:
            continue
        settings_by_label = {
            plan.cell.label: {name: getattr(plan.cell, name) for name in COMPARED_SETTINGS}
            | {"replicates": len(plan.searches)}
            for plan in analysis.plan.cells.values()
            if plan.cell.dataset == dataset and plan.searches
        }
        for setting in (*COMPARED_SETTINGS, "replicates"):
            first_labels = {values[setting]: label for label, values in reversed(settings_by_label.items())}
            if len(first_labels) > 1:
                examples = [
                    f"{format_value(value)} in {label}" for value, label in reversed(first_labels.items())
                ]
                warnings.append(f"They differ in '{setting}': {'; '.join(truncate_items(examples, 4))}.")
        scored_counts = {
            usage.label: usage.status_counts["complete"] + usage.status_counts["pruned"]
            for usage in search_usages
        }
        min_label = min(scored_counts, key=scored_counts.__getitem__)
        max_label = max(scored_counts, key=scored_counts.__getitem__)
        shortest_search = min(search_usages, key=lambda usage: usage.search_epochs)
        longest_search = max(search_usages, key=lambda usage: usage.search_epochs)
        if scored_counts[min_label] != scored_counts[max_label]:
            warnings.append(
                f"{min_label} has {format_count(scored_counts[min_label], 'trial')} with a score, and "
                f"{max_label} has {scored_counts[max_label]:,}."
            )
        elif longest_search.search_epochs >= UNEQUAL_EPOCH_RATIO * shortest_search.search_epochs > 0:
            warnings.append(
                f"The search of {shortest_search.label} trained for "
                f"{format_count(shortest_search.search_epochs, 'epoch')}, and that of "
                f"{longest_search.label} for {longest_search.search_epochs:,}."
            )
    return warnings


def _check_range_boundaries(analysis: RunAnalysis) -> list[str]:
    warnings = []
    for plan in analysis.plan.cells.values():
        values_by_boundary = defaultdict(list)
        for selected in plan.selected_configs:
            for key, value in plan.cell.resolve_params(selected.params or {}).items():
                parameter = plan.cell.space.parameters_by_key.get(key)
                if parameter and (boundary := _find_boundary(parameter, value)):
                    values_by_boundary[key, boundary].append(format_short_value(value))
        search_count = len(plan.searches)
        warnings += [
            f"{plan.cell.label}: {key} = {join_items(list(dict.fromkeys(values)))} is at the {boundary} end "
            f"of its range{f' in {len(values)} of {search_count} searches' * (search_count > 1)}."
            for (key, boundary), values in values_by_boundary.items()
        ]
    return warnings


def _find_boundary(parameter: Parameter, value: Any) -> str | None:
    # With two choices, every value is a boundary. A range can rarely be extended past zero.
    if (
        (parameter.size or 3) < 3
        or not all(type(choice) in (int, float) for choice in parameter.choices)
        or value == 0
    ):
        return None
    low, high = min(examples := parameter.iter_examples()), max(examples)
    if parameter.kind == "choice":
        return "low" if value == low else "high" if value == high else None
    if not parameter.contains(value):
        return None
    fraction = math.log(value / low) / math.log(high / low) if parameter.log else (value - low) / (high - low)
    return "low" if fraction <= BOUNDARY_FRACTION else "high" if fraction >= 1 - BOUNDARY_FRACTION else None


def _check_convergence(analysis: RunAnalysis) -> list[str]:
    return [
        f"{analysis.study.cells_by_id[cell_id].label}: in {improving_count} of "
        f"{format_count(len(runs), 'final run')}, so more epochs may help."
        for cell_id, runs in analysis.final_runs.items()
        if (
            improving_count := sum(
                len(run.curve) > 1 and run.trained_epochs == run.best_epoch for run in runs
            )
        )
    ]
