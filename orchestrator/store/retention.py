"""Removes the files of the search trials that cannot be selected. Their logs and records stay."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.planning.jobs import Record, Trial
from orchestrator.planning.plan import Plan
from orchestrator.planning.search_plan import SearchPlan
from orchestrator.store.run_directory import RunDirectory


@dataclass
class TrialCleaner:
    run_directory: RunDirectory
    is_dry_run: bool = False

    def __post_init__(self) -> None:
        self.removed_bytes: dict[str, int] = {}  # by the key of each trial that has been cleaned
        self.kept_files: list[Path] = []  # modified after their trial had ended, so they are the user's

    def clean_unselected(self, plan: Plan) -> None:
        candidate_count = plan.study.select.top if plan.study.select else 1
        for search in plan.searches:
            for record in _iter_unselected_records(search, candidate_count):
                if record.trial.key not in self.removed_bytes:
                    self.removed_bytes[record.trial.key] = self._clean_trial(record.trial)

    def _clean_trial(self, trial: Trial) -> int:
        run_directory, removed_bytes = self.run_directory, 0
        root = run_directory.get_trial_directory(trial)
        logs = {run_directory.get_output_log(trial), run_directory.get_epoch_log(trial)}
        end_time = max(
            path.stat().st_mtime_ns for path in (run_directory.get_record_file(trial), *logs) if path.exists()
        )
        # A failed trial must not resume without its files.
        paths = [path for path in [run_directory.get_resume_file(trial)] if path.exists()]
        directories = []
        for directory, _, names in root.walk(top_down=False):  # a symlink is listed as a file
            paths += [path for name in names if (path := directory / name) not in logs]
            directories.append(directory)
        for path in paths:
            status = path.lstat()
            if status.st_mtime_ns > end_time and path.is_relative_to(root):
                self.kept_files.append(path)
                continue
            removed_bytes += status.st_size
            if not self.is_dry_run:
                path.unlink()
        for directory in () if self.is_dry_run else directories[:-1]:
            with suppress(OSError):  # it is not empty
                directory.rmdir()
        return removed_bytes


def _iter_unselected_records(search: SearchPlan, candidate_count: int) -> Iterator[Record]:
    """A trial that drops out of the best `candidate_count` cannot return, so this is valid at any time."""
    if selected := search.selected_config:
        kept_numbers = {selected.number} if selected.params is not None else set(search.strategy.records)
    else:
        kept_numbers = {record.trial.number for record in search.strategy.rank_trials()[:candidate_count]}
    for record in (*search.strategy.records.values(), *search.select_records):
        if record.trial.number not in kept_numbers:
            yield record


def measure_disk_usage(directory: Path) -> int:
    """Return the total size of the files in `directory`, which a running job may be changing."""
    total_bytes = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(OSError):
                total_bytes += Path(parent, name).lstat().st_size
    return total_bytes
