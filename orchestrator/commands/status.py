"""`status`: prints the progress of an active or stopped run, read from its run directory."""

import sys

from rich.console import Console

from orchestrator.base.formatting import format_count, format_duration, format_size, to_single_line
from orchestrator.commands.progress.disk_usage import project_disk_usage
from orchestrator.commands.progress.summary import (
    CellSummary,
    estimate_compute_seconds,
    estimate_durations,
    find_stalled_jobs,
    summarize_plan,
)
from orchestrator.commands.progress.views import (
    build_progress_table,
    format_progress_line,
    format_remaining_time,
    format_stall,
)
from orchestrator.commands.progress.wall_time import (
    count_local_slots,
    estimate_wall_seconds,
    format_wall_time,
)
from orchestrator.planning.plan import Plan
from orchestrator.store.attempt import Heartbeat, read_heartbeats
from orchestrator.store.lock import get_lock_owner
from orchestrator.store.manifest import read_manifest
from orchestrator.store.retention import measure_disk_usage
from orchestrator.store.run_directory import RunDirectory

MAX_LISTED_FAILURES = 10


def print_status(run_directory: RunDirectory) -> None:
    manifest, lock_owner = read_manifest(run_directory), get_lock_owner(run_directory)
    all_records = run_directory.read_records()
    records = [record for record in all_records if not record.retry_pending]
    plan = Plan(manifest.study, records, test=manifest.test)
    cells = summarize_plan(plan)
    heartbeats = read_heartbeats(run_directory) if lock_owner else []
    if lock_owner:
        state = f"running (process {lock_owner.pid} on {lock_owner.host})"
        if remaining_time := format_remaining_time(cells, heartbeats, len(heartbeats)):
            state += f", {remaining_time}"
    elif plan.is_finished:
        state = (
            "finished"
            if manifest.test
            else "finished up to the selection; the test split has not been evaluated"
        )
    else:
        remaining_runs = format_count(sum(cell.remaining_runs for cell in cells), "training run")
        state = f"stopped with up to {remaining_runs} left; the same command resumes it"
    print(to_single_line(f"{manifest.study.name}: {state}"))
    metric = manifest.study.objective.metric
    if sys.stdout.isatty():
        Console(highlight=False).print(build_progress_table(cells, heartbeats, metric))
    else:
        for cell in cells:
            print(format_progress_line(cell, metric))
            for heartbeat in heartbeats:
                if heartbeat.cell == cell.cell_id:
                    print(f"  {heartbeat.title}: epoch {heartbeat.progress} on {heartbeat.host}")
    if stalled_jobs := find_stalled_jobs(cells, heartbeats):
        print(format_stall(cells, stalled_jobs, run_directory.path))
    spent_seconds = sum(
        record.seconds for record in all_records if not (record.provenance and record.provenance.reused_from)
    ) + sum(heartbeat.seconds for heartbeat in heartbeats)
    time_line = f"Compute time: {format_duration(spent_seconds)}"
    usage_bytes = measure_disk_usage(run_directory.path)
    disk_line = f"Disk usage: {format_size(usage_bytes)}"
    if not plan.is_finished:
        time_line += f" so far{_format_remaining_compute_time(cells, heartbeats)}"
        if not lock_owner:
            time_line += _format_resumed_wall_time(run_directory, plan, cells)
        disk_line += f" now{_format_projection(run_directory, plan, usage_bytes)}"
    print(time_line, disk_line, sep="\n")
    failed_records = [record for record in records if record.error]
    for record in failed_records[:MAX_LISTED_FAILURES]:
        print(to_single_line(f"{record.trial.label} failed: {record.error}"))
    if (unlisted_count := len(failed_records) - MAX_LISTED_FAILURES) > 0:
        print(f"{unlisted_count:,} more failed; `report` lists them in trials.csv.")


def _format_remaining_compute_time(cells: list[CellSummary], heartbeats: list[Heartbeat]) -> str:
    if (seconds := estimate_compute_seconds(cells, heartbeats)) is None:
        return "; no estimate until a training run has completed"
    return f", about {format_duration(seconds)} left"


def _format_resumed_wall_time(run_directory: RunDirectory, plan: Plan, cells: list[CellSummary]) -> str:
    """Return an empty string without timing data, or if this machine cannot run every cell."""
    durations = estimate_durations(cells, [])
    slot_counts = count_local_slots(plan.study, run_directory.read_decisions().get("gpu"))
    if not durations or not all(slot_counts.values()):
        return ""
    return f" ({format_wall_time(estimate_wall_seconds(plan, durations, slot_counts), slot_counts)})"


def _format_projection(run_directory: RunDirectory, plan: Plan, usage_bytes: int) -> str:
    if not (projection := project_disk_usage(run_directory, plan, usage_bytes)):
        return ""
    suffix = "" if projection.includes_checkpoints else ", plus the checkpoints of the final runs"
    return f", about {format_size(projection.byte_count)} at the end{suffix}"
