"""Explains why a cell has no result, or only a partial one."""

from orchestrator.planning.plan import CellPlan
from orchestrator.report.analysis import RunAnalysis


def _describe_incomplete_result(analysis: RunAnalysis, plan: CellPlan, *, test: bool) -> str | None:
    """Return the reason that the cell's result is missing or partial, or None if it is complete."""
    configs, cell_id, expected_count = plan.selected_configs, plan.cell.id, analysis.study.final.seeds
    if not configs:
        return "no result (its search is not finished)"
    failures = [selected.reason for selected in configs if selected.params is None]
    reasons = "; ".join(dict.fromkeys(failures))
    if len(failures) == len(configs):
        return f"no result ({reasons})"
    metric = analysis.study.objective.metric
    if test and any((run.test or {}).get(metric, 0.0) is None for run in analysis.tested_runs[cell_id]):
        return f"no result (its test {metric} is not finite on every seed)"
    actual_count = len(analysis.tested_runs[cell_id] if test else analysis.validation_runs[cell_id])
    if not test and any(selected.validation_records for selected in configs):
        result_count = len(configs) - len(failures)
        return f"only {result_count} of {len(configs)} searches ({reasons})" if failures else None
    if actual_count == expected_count:
        return None
    failed_count = sum(run.status == "failed" for run in analysis.final_runs[cell_id])
    counts = {
        "failed": failed_count,
        "not finished": len(plan.final_trials) - actual_count - failed_count,
        f"from a search without a result: {reasons}": expected_count - len(plan.final_trials),
    }
    details = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    prefix = "only" if actual_count else "no result,"
    return f"{prefix} {actual_count} of {expected_count} final seeds ({details})"


def find_incomplete_results(analysis: RunAnalysis, *, test: bool) -> dict[str, str]:
    """Map the ID of each cell with a missing or partial result to the reason."""
    return {
        cell_id: reason
        for cell_id, plan in analysis.plan.cells.items()
        if (reason := _describe_incomplete_result(analysis, plan, test=test))
    }
