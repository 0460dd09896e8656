"""Formats progress as a table or as plain lines."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from orchestrator.base.formatting import format_count, format_duration, to_single_line
from orchestrator.commands.progress.summary import CellSummary, estimate_remaining_seconds
from orchestrator.store.attempt import Heartbeat

PHASE_STYLES = {"done": "green", "failed": "red", "waiting": "dim"}
MAX_LISTED_JOBS = 2


def format_remaining_time(
    cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat], busy_slot_count: int
) -> str:
    seconds = estimate_remaining_seconds(
        cells, heartbeats, min(busy_slot_count, sum(cell.remaining_runs for cell in cells))
    )
    return "" if seconds is None else f"about {format_duration(seconds)} left"


def format_stall(cells: Sequence[CellSummary], stalled_jobs: Sequence[Heartbeat], run_path: Path) -> str:
    """Describe the first of `stalled_jobs`, and count the others."""
    heartbeat, *others = stalled_jobs
    label = next((cell.label for cell in cells if cell.cell_id == heartbeat.cell), heartbeat.cell)
    suffix = f" (also overdue: {format_count(len(others), 'other job')})" if others else ""
    return to_single_line(
        f"{label}, {heartbeat.title}: no epoch has finished for "
        f"{format_duration(heartbeat.age_seconds)}{suffix}. "
        f"If it hangs, set `timeout` in the study. Its log is {run_path / heartbeat.log_file}"
    )


def format_progress_line(cell: CellSummary, metric: str) -> str:
    parts = [f"{cell.phase} {cell.done_count}/{cell.total_count}", *_format_status_counts(cell)]
    if cell.best_score is not None:
        parts.append(f"best val {metric} {cell.best_score:.4g}")
    return to_single_line(f"{cell.label}: {', '.join(parts)}")


def build_progress_table(cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat], metric: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("arm", overflow="fold")
    table.add_column("phase", no_wrap=True)
    table.add_column("runs", justify="right", no_wrap=True)
    table.add_column("")
    table.add_column(Text(to_single_line(f"best val {metric}")), justify="right")
    table.add_column("running (epoch)")
    for cell in cells:
        job_labels = [
            f"{heartbeat.title} ({heartbeat.progress})"
            for heartbeat in heartbeats
            if heartbeat.cell == cell.cell_id
        ]
        overflow_suffix = (
            f" +{len(job_labels) - MAX_LISTED_JOBS}" if len(job_labels) > MAX_LISTED_JOBS else ""
        )
        table.add_row(
            Text(to_single_line(cell.label)),
            Text(cell.phase, PHASE_STYLES.get(cell.phase, "cyan")),
            f"{cell.done_count}/{cell.total_count}",
            ", ".join(_format_status_counts(cell)),
            "" if cell.best_score is None else f"{cell.best_score:.4g}",
            ", ".join(job_labels[:MAX_LISTED_JOBS]) + overflow_suffix,
        )
    return table


def _format_status_counts(cell: CellSummary) -> list[str]:
    return [
        f"{count} {status}"
        for count, status in ((cell.pruned_count, "pruned"), (cell.failed_count, "failed"))
        if count
    ]
