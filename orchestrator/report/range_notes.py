"""The notes on searches whose ranges were changed after they had started."""

from collections import defaultdict

from orchestrator.base.formatting import format_count, join_items
from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.report.captions import format_cell_names
from orchestrator.study.space import Parameter, Space
from orchestrator.study.space_comparison import is_subrange


def describe_range_changes(plan: Plan) -> list[str]:
    revised_plans = [cell_plan for cell_plan in plan.cells.values() if cell_plan.cell.space.revisions]
    cells_by_note = defaultdict(list)
    for describe_plan in (_describe_ranges, _describe_trial_counts, _describe_unsearched_ranges):
        for cell_plan in revised_plans:
            if note := describe_plan(cell_plan):
                cells_by_note[note].append(cell_plan.cell)
    return [
        f"In {format_cell_names(cells, plan.study.cells)}, {note}." for note, cells in cells_by_note.items()
    ]


def _group_earlier_parameters(space: Space) -> dict[str, list[Parameter]]:
    parameters_by_key = defaultdict(list)
    for revision in space.revisions:
        for parameter in revision.earlier_parameters:
            parameters_by_key[parameter.key].append(parameter)
    return parameters_by_key


def _describe_ranges(plan: CellPlan) -> str:
    space, changes = plan.cell.space, []
    for key, earlier_parameters in _group_earlier_parameters(space).items():
        history = ", then ".join(parameter.range_description for parameter in earlier_parameters)
        current = space.parameters_by_key.get(key)
        changes.append(f"{key} was {history}, now {current.range_description if current else 'not searched'}")
    return "a range was changed after the search had started" + f" ({'; '.join(changes)})" * bool(changes)


def _describe_trial_counts(plan: CellPlan) -> str:
    space, trials = plan.cell.space, [record.trial for record in plan.search_records]
    clauses = []
    if trials:
        inherited_count = sum(
            trial.number in space.get_last_revision(trial.replicate).inherited_indices for trial in trials
        )
        clauses.append(
            f"{inherited_count:,} of {format_count(len(trials), 'trial')} came from an earlier range"
        )
    if excluded_count := sum(revision.excluded_count for revision in space.revisions):
        clauses.append(f"a change of range excluded {format_count(excluded_count, 'further trial')}")
    return ", and ".join(clauses)


def _describe_unsearched_ranges(plan: CellPlan) -> str | None:
    space, points = plan.cell.space, [record.trial.params for record in plan.search_records]
    if not (points and all(search.strategy.is_finished for search in plan.searches)):
        return None
    keys = [
        key
        for key, earlier_parameters in _group_earlier_parameters(space).items()
        if key in space.parameters_by_key
        and any(
            not is_subrange(space.parameters_by_key[key], earlier)
            and all(earlier.has_value(point[key]) for point in points if key in point)
            for earlier in earlier_parameters
        )
    ]
    if not keys:
        return None
    return (
        f"no trial lies in the new part of the range of {join_items(keys)}: raise search.trials to search it"
    )
