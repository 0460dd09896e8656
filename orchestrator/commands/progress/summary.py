"""The progress of each cell, derived from the plan. It contains no test scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.commands.progress.workload import RemainingWork, RunDurations, count_remaining_work
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.store.attempt import Heartbeat

MIN_STALL_SECONDS = 30
STALL_EPOCHS = 3  # a job is stalled if it reports nothing for this many times its usual epoch duration


@dataclass(frozen=True)
class CellSummary:
    cell_id: str
    label: str
    phase: str  # search, select, waiting, final, done or failed
    done_count: int  # training runs in `phase`
    total_count: int
    pruned_count: int
    failed_count: int
    best_score: float | None
    work: RemainingWork
    durations: RunDurations | None  # None until a training run has completed
    epoch_seconds: float  # the longest mean epoch duration among its training runs; 0 if there is none

    @property
    def remaining_runs(self) -> int:
        return self.work.run_count + self.work.untested

    @property
    def remaining_seconds(self) -> float | None:
        """On one slot."""
        return self.work.sum_seconds(self.durations) if self.durations else None


def summarize_plan(plan: Plan) -> list[CellSummary]:
    return [_summarize_cell(cell_plan, plan) for cell_plan in plan.cells.values()]


def _summarize_cell(cell_plan: CellPlan, plan: Plan) -> CellSummary:
    study, cell, searches = plan.study, cell_plan.cell, cell_plan.searches
    configs, final_trials = cell_plan.selected_configs, cell_plan.final_trials
    search_records, select_records = cell_plan.search_records, cell_plan.select_records
    final_records, trial_count = cell_plan.final_records, cell.trials * len(searches)
    if not all(search.strategy.is_finished for search in searches):
        phase, done_count, total_count = "search", len(search_records), trial_count
    elif searches and not configs:
        phase, done_count = "select", len(select_records)
        total_count = sum(len(search.select_trials) for search in searches)
    elif configs and not final_trials:
        phase = "failed" if all(selected.params is None for selected in configs) else "done"
        done_count, total_count = len(search_records), trial_count
    else:
        phase = "done" if cell_plan.is_finished else "final" if plan.is_selection_complete else "waiting"
        done_count, total_count = sum(map(cell_plan.is_done, final_trials)), study.final.seeds

    scores = [
        record.score
        for record in search_records or final_records
        if record.status == "complete" and record.score is not None
    ]
    timed_records = search_records or cell_plan.source.search_records
    return CellSummary(
        cell_id=cell.id,
        label=cell.label,
        phase=phase,
        done_count=done_count,
        total_count=total_count,
        pruned_count=sum(record.status == "pruned" for record in search_records),
        failed_count=sum(
            record.status == "failed" for record in search_records + select_records + final_records
        ),
        best_score=min(scores, key=study.objective.compute_loss, default=None),
        work=count_remaining_work(cell_plan, plan),
        durations=_compute_durations(timed_records, select_records, final_records),
        epoch_seconds=max(
            (
                record.seconds / record.trained_epochs
                for record in timed_records + final_records
                if record.trained_epochs
            ),
            default=0,
        ),
    )


def _compute_durations(
    search: list[Record], select: list[Record], final: list[Record]
) -> RunDurations | None:
    """The mean of the search includes its pruned trials. Final runs predict each other best."""
    if (full_seconds := _compute_mean_complete_seconds(search + select + final)) is None:
        return None
    return RunDurations(
        search=fmean(record.seconds for record in search) if search else full_seconds,
        select=full_seconds,
        final=_compute_mean_complete_seconds(final) or full_seconds,
    )


def _compute_mean_complete_seconds(records: Sequence[Record]) -> float | None:
    seconds = [record.seconds for record in records if record.status == "complete"]
    return fmean(seconds) if seconds else None


def find_stalled_jobs(cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat]) -> list[Heartbeat]:
    """Return the heartbeats of the jobs whose next epoch is overdue, the oldest first."""
    cell_seconds = {cell.cell_id: cell.epoch_seconds for cell in cells}

    def is_stalled(heartbeat: Heartbeat) -> bool:
        epoch_seconds = (
            heartbeat.seconds / heartbeat.epoch if heartbeat.epoch else cell_seconds.get(heartbeat.cell, 0)
        )
        return heartbeat.age_seconds > max(MIN_STALL_SECONDS, STALL_EPOCHS * epoch_seconds)

    return sorted(filter(is_stalled, heartbeats), key=lambda heartbeat: -heartbeat.age_seconds)


def estimate_durations(
    cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat]
) -> dict[str, RunDurations]:
    """Return them by cell ID. A cell without timing data gets the mean of the others, if there are any."""
    known = {
        heartbeat.cell: RunDurations(*[heartbeat.seconds / heartbeat.epoch * heartbeat.epochs] * 3)
        for heartbeat in heartbeats
        if heartbeat.epoch
    }
    known |= {cell.cell_id: cell.durations for cell in cells if cell.durations}
    if not known:
        return {}
    mean = RunDurations(*map(fmean, zip(*known.values(), strict=True)))
    return {cell.cell_id: known.get(cell.cell_id, mean) for cell in cells}


def estimate_compute_seconds(cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat]) -> float | None:
    """Estimate the remaining time on one slot."""
    if not (durations := estimate_durations(cells, heartbeats)):
        return None
    total_seconds = sum(cell.work.sum_seconds(durations[cell.cell_id]) for cell in cells)
    elapsed_seconds = sum(
        min(heartbeat.seconds, max(durations.get(heartbeat.cell, [0]))) for heartbeat in heartbeats
    )
    return max(total_seconds - elapsed_seconds, 0)


def estimate_remaining_seconds(
    cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat], busy_slot_count: int
) -> float | None:
    """Estimate the remaining wall time of an active run."""
    compute_seconds = estimate_compute_seconds(cells, heartbeats)
    if compute_seconds is None or not busy_slot_count or find_stalled_jobs(cells, heartbeats):
        return None
    seconds = compute_seconds / busy_slot_count
    # The estimate changes only with a heartbeat, so it is refuted once that much time has passed without one.
    return None if any(heartbeat.age_seconds > seconds for heartbeat in heartbeats) else seconds
