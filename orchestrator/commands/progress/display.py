"""Progress output on standard error: a live table on a terminal, and plain lines otherwise."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from orchestrator.base.formatting import format_duration, to_single_line
from orchestrator.commands.progress.summary import CellSummary, find_stalled_jobs
from orchestrator.commands.progress.views import (
    build_progress_table,
    format_progress_line,
    format_remaining_time,
    format_stall,
)
from orchestrator.planning.jobs import Record
from orchestrator.store.attempt import Heartbeat

MAX_PRINTED_PROBLEMS_PER_CELL = 5
# A slot that has been idle for fewer progress updates than this counts as busy in the time estimate.
BUSY_SLOT_WINDOW = 120


class Display:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(file=sys.stderr, quiet=quiet, highlight=False, force_jupyter=False)
        self._live: Live | None = None
        self._start_time = time.monotonic()
        self._last_lines: dict[str, str] = {}
        self._printed_stall_seconds = 0.0
        self._problem_counts: Counter[str] = Counter()
        self._busy_slot_counts: deque[int] = deque(maxlen=BUSY_SLOT_WINDOW)

    def print_message(self, text: str, style: str = "") -> None:
        lines = "\n".join(to_single_line(line) for line in text.splitlines())
        self._console.print(Text(lines, style), soft_wrap=True)

    def print_warning(self, text: str) -> None:
        self.print_message(text, "yellow")

    def print_record_problem(self, record: Record) -> None:
        if not (record.error or record.warning):
            return
        trial = record.trial
        self._problem_counts[trial.cell] += 1
        if self._problem_counts[trial.cell] <= MAX_PRINTED_PROBLEMS_PER_CELL:
            text = f"failed: {record.error}" if record.error else record.warning
            self.print_message(to_single_line(f"{trial.label} {text}"), "red" if record.error else "yellow")

    @contextmanager
    def show_live_table(self) -> Iterator[None]:
        if not self._console.is_interactive:
            yield
            return
        # redirect_stdout=True would send standard output, which receives the final table, to standard error.
        with Live(console=self._console, auto_refresh=False, redirect_stdout=False) as self._live:
            yield

    def update_progress(
        self, cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat], metric: str, run_path: Path
    ) -> None:
        self._busy_slot_counts.append(len(heartbeats))
        elapsed_time = format_duration(time.monotonic() - self._start_time)
        remaining_time = format_remaining_time(cells, heartbeats, max(self._busy_slot_counts))
        stalled_jobs = find_stalled_jobs(cells, heartbeats)
        if self._live:
            visible_cells = _select_visible_cells(cells, heartbeats, max(self._console.height - 6, 3))
            hidden_count = len(cells) - len(visible_cells)
            parts = [
                f"{elapsed_time} elapsed",
                remaining_time,
                f"{hidden_count} more arms" if hidden_count else "",
            ]
            footer = Text(", ".join(filter(None, parts)), "dim")
            if stalled_jobs:
                footer = Text.assemble(footer, "\n", (format_stall(cells, stalled_jobs, run_path), "yellow"))
            self._live.update(
                Group(build_progress_table(visible_cells, heartbeats, metric), footer), refresh=True
            )
            return
        if not stalled_jobs:
            self._printed_stall_seconds = 0
        elif stalled_jobs[0].age_seconds >= 2 * self._printed_stall_seconds:
            self._printed_stall_seconds = stalled_jobs[0].age_seconds
            self.print_warning(f"[{elapsed_time}] {format_stall(cells, stalled_jobs, run_path)}")
        for cell in cells:
            if self._last_lines.get(cell.cell_id) != (line := format_progress_line(cell, metric)):
                self._last_lines[cell.cell_id] = line
                self.print_message(
                    f"[{elapsed_time}] {line}" + (f"; {remaining_time}" if remaining_time else "")
                )


def _select_visible_cells(
    cells: Sequence[CellSummary], heartbeats: Sequence[Heartbeat], max_rows: int
) -> Sequence[CellSummary]:
    """Return at most `max_rows` cells, preferring running cells and then unfinished ones."""
    if len(cells) <= max_rows:
        return cells
    running_ids = {heartbeat.cell for heartbeat in heartbeats}
    return sorted(cells, key=lambda cell: (cell.cell_id not in running_ids, not cell.remaining_runs))[
        :max_rows
    ]
