"""The notes under a table, each of which names a condition that limits the validity of its numbers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.base.formatting import format_count, join_items, nearest_hint, truncate_items
from orchestrator.planning.jobs import Record
from orchestrator.planning.search_plan import SearchPlan
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.anomalies import find_unread_keys, is_test_equal_to_validation, iter_identical_cells
from orchestrator.report.captions import format_cell_names
from orchestrator.report.completeness import find_incomplete_results
from orchestrator.report.range_notes import describe_range_changes
from orchestrator.report.significance_notes import describe_test_limits
from orchestrator.store.evaluations import get_training_run_id
from orchestrator.study.model import Cell, Study

MAX_LISTED_ITEMS = 4


def collect_warnings(analysis: RunAnalysis, metrics: Sequence[str], *, test: bool) -> list[str]:
    """Return a sentence for each condition that limits the validity of a table of `metrics`."""
    study = analysis.study
    cells_by_reason = defaultdict(list)
    for cell_id, reason in find_incomplete_results(analysis, test=test).items():
        cells_by_reason[reason].append(study.cells_by_id[cell_id])
    sentences = [
        f"Incomplete: {format_cell_names(cells, study.cells)}: {reason}."
        for reason, cells in cells_by_reason.items()
    ]
    failures = [
        f"{failed_count} in {plan.cell.label}"
        for plan in analysis.plan.cells.values()
        if (failed_count := sum(map(_count_failed_trials, plan.searches)))
    ]
    if failures:
        sentences.append(f"Failed search trials: {join_items(failures)}.")
    if test:
        sentences += _describe_missing_values(analysis, metrics)
        sentences += _describe_reevaluations(analysis)
        sentences += _describe_ignored_seeds(analysis)
        sentences += _describe_equal_splits(analysis)
        sentences += describe_test_limits(analysis)
    observed_keys = find_unread_keys(analysis.complete_final_runs)
    sentences += describe_unread_keys(study, analysis.manifest.unread_keys | observed_keys)
    sentences += _describe_identical_arms(analysis)
    sentences += _describe_run_caveats(analysis, analysis.tested_runs if test else analysis.validation_runs)
    sentences += describe_range_changes(analysis.plan)
    if analysis.tested_selection_count > 1:
        sentences.append(f"{analysis.tested_selection_count} selections have been tested on this test split.")
    for change in analysis.manifest.accepted_changes:
        sentences.append(
            "Trials from before and after a change are mixed "
            f"({'; '.join(truncate_items(change.changes, MAX_LISTED_ITEMS))}): "
            f"{change.reason.rstrip('.')}."
        )
    return sentences


def _count_failed_trials(search: SearchPlan) -> int:
    """An aborted search is reported as an incomplete result instead."""
    records = () if search.strategy.is_aborted else search.strategy.records.values()
    return sum(record.status == "failed" for record in records)


def _describe_ignored_seeds(analysis: RunAnalysis) -> list[str]:
    study = analysis.study
    cells = [
        cell
        for cell in study.cells
        if (metrics := analysis.seed_independent_metrics[cell.id])
        and (study.objective.metric in metrics or study.objective.metric not in analysis.test_metrics)
    ]
    if not cells:
        return []
    consequence = ", and no p-value is given" if any(analysis.reference_arms.values()) else ""
    return [
        f"In {format_cell_names(cells, study.cells)}, the seed had no effect: training is deterministic or "
        f"sets its own seed. The standard deviation therefore does not cover the seeds{consequence}."
    ]


def _describe_equal_splits(analysis: RunAnalysis) -> list[str]:
    metric = analysis.study.objective.metric
    if not is_test_equal_to_validation(
        [run for runs in analysis.tested_runs.values() for run in runs], metric
    ):
        return []
    return [
        f"Every test {metric} equals the validation {metric} by which the model was selected, so the task "
        "may be evaluating one split for both."
    ]


def describe_unread_keys(study: Study, cell_ids_by_key: Mapping[str, list[str]]) -> list[str]:
    keys_by_cells = defaultdict(list)
    for key, cell_ids in cell_ids_by_key.items():
        keys_by_cells[tuple(cell_ids)].append(key)
    sentences = []
    for ids, keys in list(keys_by_cells.items())[:MAX_LISTED_ITEMS]:
        cells = [study.cells_by_id[cell_id] for cell_id in ids]
        suffix = f" (set in {format_cell_names(cells, study.cells)})" if len(cells) < len(study.cells) else ""
        sentences.append(
            f"The task never reads the config key{'s' * (len(keys) > 1)} {join_items(keys)}{suffix}."
        )
    if other_keys := [key for keys in list(keys_by_cells.values())[MAX_LISTED_ITEMS:] for key in keys]:
        sentences.append(f"Nor does it read {join_items(other_keys)}.")
    return sentences


def _describe_identical_arms(analysis: RunAnalysis) -> list[str]:
    study = analysis.study
    groups = list(iter_identical_cells(analysis.complete_final_runs, study.objective.metric))
    sentences = [
        f"{join_items([study.cells_by_id[cell_id].label for cell_id in cell_ids])} have identical results on "
        f"every seed, although they differ in {join_items(keys)}."
        for cell_ids, keys in groups[:MAX_LISTED_ITEMS]
    ]
    if (omitted_count := len(groups) - len(sentences)) > 0:
        sentences.append(f"The same holds for {format_count(omitted_count, 'more group')} of arms.")
    return sentences


def _describe_reevaluations(analysis: RunAnalysis) -> list[str]:
    sentences = []
    for evaluation in analysis.evaluations:
        effects = [
            f"{verb} {join_items(metrics)}"
            for verb, metrics in (("added", evaluation.added), ("changed", evaluation.changed))
            if metrics
        ]
        if effects and any(
            get_training_run_id(run) in evaluation.scores
            for runs in analysis.tested_runs.values()
            for run in runs
        ):
            sentences.append(
                f"The saved models were scored again on {evaluation.time[:10]}, "
                f"which {' and '.join(effects)}."
            )
    if analysis.stale_metrics:
        sentences.append(
            f"Later training runs are not known to measure {join_items(analysis.stale_metrics)} in the "
            "same way, so their arms are left empty there. Run `evaluate` again."
        )
    return sentences


def _describe_run_caveats(analysis: RunAnalysis, runs_by_cell: Mapping[str, list[Record]]) -> list[str]:
    """Include the caveats of search trials, since their scores have decided the selection."""
    cells_by_caveat: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for cell in analysis.study.cells:
        plan = analysis.plan.cells[cell.id]
        caveats = dict.fromkeys(run.caveat for run in runs_by_cell[cell.id] if run.caveat)
        for caveat in caveats:
            cells_by_caveat["In", caveat][cell.id] = cell
        for run in plan.search_records + plan.select_records:
            if run.caveat and run.status != "failed" and not any(run.caveat in known for known in caveats):
                cells_by_caveat["In the search of", run.caveat][cell.id] = cell
    return [
        f"{prefix} {format_cell_names(list(cells.values()), analysis.study.cells)}, {caveat}."
        for (prefix, caveat), cells in cells_by_caveat.items()
    ]


def _describe_missing_values(analysis: RunAnalysis, metrics: Sequence[str]) -> list[str]:
    sentences = []
    reported_metrics = [name.rpartition("/")[2] for name in analysis.test_metrics] + analysis.test_metrics
    for metric in metrics:
        if reported_metrics and metric not in reported_metrics and metric not in analysis.metric_descriptions:
            sentences.append(f"No run reported {metric}. {nearest_hint(metric, analysis.test_metrics)}")
        cells = [
            cell
            for cell in analysis.study.cells
            if any(metric in (run.test or {}) for run in analysis.tested_runs[cell.id])
            and analysis.test_estimates[cell.id][metric].mean is None
        ]
        if cells and metric not in analysis.stale_metrics:
            sentences.append(
                f"{metric} is left empty for {format_cell_names(cells, analysis.study.cells)}, where a seed "
                "gave no finite value."
            )
    return sentences
