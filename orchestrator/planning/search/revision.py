"""Decides which trials of a search remain valid after its ranges have changed."""

from collections.abc import Collection, Sequence

from orchestrator.base.config_values import Params
from orchestrator.planning.jobs import Record
from orchestrator.planning.search.factory import create_search_strategy
from orchestrator.planning.search.pruning import Pruner
from orchestrator.study.model import Cell, Study
from orchestrator.study.schema import Objective
from orchestrator.study.space import Space, SpaceRevision
from orchestrator.study.space_comparison import find_changed_parameters


def build_revision(
    old_space: Space,
    cell: Cell,
    objective: Objective,
    records: Sequence[Record],
    interrupted_params: dict[int, Params],
    unused_number: int,
    replicate: int = 0,
) -> SpaceRevision:
    """`cell` has the new space, and `records` are those of one search, which has not used `unused_number`."""
    last_revision = old_space.get_last_revision(replicate)
    params_by_number = {record.trial.number: record.trial.params for record in records}
    pending_params = {
        number: params
        for number, params in (last_revision.pending_params | interrupted_params).items()
        if number not in params_by_number and cell.space.is_within_ranges(params)
    }
    valid_records = [record for record in records if cell.space.is_within_ranges(record.trial.params)]
    repeated_numbers = []
    if len(valid_records) < len(records):
        repeated_numbers = _find_wrongly_pruned_trials(cell, objective, valid_records)
    unused_number = max(unused_number, last_revision.first_number)
    pending_params |= dict(enumerate(map(params_by_number.__getitem__, repeated_numbers), unused_number))
    return SpaceRevision(
        earlier_parameters=() if replicate else find_changed_parameters(old_space, cell.space),
        kept_numbers=tuple(sorted({record.trial.number for record in valid_records} - {*repeated_numbers})),
        pending_params=pending_params,
        first_number=unused_number + len(repeated_numbers),
        excluded_count=len(records) - len(valid_records),
        replicate=replicate,
    )


def _find_wrongly_pruned_trials(cell: Cell, objective: Objective, records: Sequence[Record]) -> list[int]:
    """Return the numbers of the pruned trials that the complete trials of `records` would not prune."""
    pruner = Pruner(cell, objective)
    for record in records:
        if record.status == "complete":
            pruner.record_result(record)
    cutoffs = pruner.compute_cutoffs()
    return sorted(
        record.trial.number
        for record in records
        if record.status == "pruned"
        and record.score is not None
        and not any(
            epoch <= record.trained_epochs and objective.compute_loss(record.score) > cutoff
            for epoch, cutoff in cutoffs.items()
        )
    )


def recover_params(
    cell: Cell, study: Study, records: Sequence[Record], numbers: Collection[int], replicate: int = 0
) -> dict[int, Params]:
    """Return the params of the interrupted trials `numbers`, by repeating their suggestions."""
    search = create_search_strategy(cell, study, replicate)
    for record in records:
        search.record_result(record)
    params_by_number: dict[int, Params] = {}
    while len(params_by_number) < len(numbers) and (job := search.suggest_job()):
        if job.trial.number in numbers:
            params_by_number[job.trial.number] = job.trial.params
    return params_by_number
