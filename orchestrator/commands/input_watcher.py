"""Stops a run whose data or libraries change while it trains, and withdraws the affected results."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import format_count, truncate_items
from orchestrator.commands.archive import archive_trials
from orchestrator.planning.jobs import Trial
from orchestrator.provenance.diff import MAX_LISTED_CHANGES
from orchestrator.provenance.input_tracker import InputTracker
from orchestrator.store.run_directory import RunDirectory

DATA_HINT = "Unpack or generate data before the run. List a file that affects no result under watch_exclude."
MIN_SCAN_INTERVAL_SECONDS = 0.5
MAX_TIME_FRACTION = 0.005  # of the command's time, for each of scanning and saving


class _Throttle:
    def __init__(self) -> None:
        self._next_time = 0.0

    def call_if_due(self, function: Callable[[], None], min_interval_seconds: float = 0) -> None:
        if (start_time := time.monotonic()) >= self._next_time:
            start_cpu_seconds = time.thread_time()
            function()
            # On a busy machine most of a short call is a wait for a core, and on NFS for the server.
            cost = max(time.thread_time() - start_cpu_seconds, time.monotonic() - start_time - 0.1)
            self._next_time = time.monotonic() + max(cost / MAX_TIME_FRACTION, min_interval_seconds)


class InputWatcher:
    def __init__(
        self,
        run_directory: RunDirectory,
        tracker: InputTracker,
        accept_libraries: Callable[[list[str]], bool],
    ) -> None:
        """`accept_libraries` is offered the changes that only a script's own interpreter could reveal."""
        self._run_directory, self._tracker, self._accept_libraries = run_directory, tracker, accept_libraries
        self._scan_throttle, self._save_throttle = _Throttle(), _Throttle()
        self._working_directory = Path.cwd()
        self._finished_logs: list[Path] = []
        self._has_unsaved_entries = False
        self._verified_time_ns = self._read_storage_time()  # nothing had changed by then

    @property
    def has_changes(self) -> bool:
        return bool(self._tracker.data_changes or self._tracker.library_changes)

    def finish_preparation(self) -> None:
        self._read_logs()
        self._tracker.close_logs([self._run_directory.prepare_log])
        self._finished_logs.append(self._run_directory.prepare_log)

    def finish_trials(self, trials: list[Trial]) -> None:
        os.chdir(self._working_directory)
        self._read_logs()
        self._tracker.close_logs(list(map(self._run_directory.get_input_log, trials)))
        for trial in trials:
            if not self._run_directory.get_resume_file(trial).exists():
                self._finished_logs.append(self._run_directory.get_input_log(trial))
            self._has_unsaved_entries = True

    def poll_changes(self, finished_trials: list[Trial]) -> None:
        # Ray may delete a submitted job's directory and unpack it again, before it starts the first job.
        if not finished_trials and not (
            self._working_directory.exists() and self._working_directory.samefile(".")
        ):
            return
        self.finish_trials(finished_trials)
        self._scan_throttle.call_if_due(self._scan_files, MIN_SCAN_INTERVAL_SECONDS)
        if self._has_unsaved_entries and not self.has_changes:
            self._save_throttle.call_if_due(self._save_observations)

    def finish_command(self) -> None:
        """Call this once no job is running. Raise InputError if an input has changed."""
        os.chdir(self._working_directory)
        self._scan_files(is_final=True)
        self._tracker.observed.files.finish_command()
        if self.has_changes:
            raise self._withdraw_results()
        self._save_observations()

    def _read_logs(self, *, is_final: bool = False) -> None:
        tracker = self._tracker
        self._has_unsaved_entries |= tracker.read_logs(is_final=is_final)
        if tracker.library_changes and self._accept_libraries(tracker.library_changes):
            tracker.accept_libraries()

    def _scan_files(self, *, is_final: bool = False) -> None:
        start_time_ns = self._read_storage_time()
        self._read_logs(is_final=is_final)
        self._tracker.scan_files()
        if not self.has_changes:
            self._verified_time_ns = start_time_ns

    def _save_observations(self) -> None:
        self._tracker.save_and_remove_logs(self._finished_logs)
        self._finished_logs, self._has_unsaved_entries = [], False

    def _read_storage_time(self) -> int:
        """Return the time by the clock that dates the run's files."""
        (marker := self._run_directory.state / "clock").touch()
        return marker.stat().st_mtime_ns

    def _is_suspect(self, path: Path) -> bool:
        return path.stat().st_mtime_ns >= self._verified_time_ns

    def _withdraw_results(self) -> InputError:
        run_directory, tracker = self._run_directory, self._tracker
        tracker.observed.suspect_paths = [
            str(path.relative_to(run_directory.path))
            for path in run_directory.list_resume_files()
            if self._is_suspect(path)
        ]
        if any(self._is_suspect(path) for path in run_directory.cache.glob("**/*") if path.exists()):
            tracker.observed.suspect_paths.append(run_directory.cache.name)
        tracker.observed.suspect_changes = tracker.data_changes + tracker.library_changes
        self._finished_logs += tracker.conflicting_logs
        trials = [
            record.trial
            for record in run_directory.read_records()
            if self._is_suspect(run_directory.get_record_file(record.trial))
        ]
        self._save_observations()
        archive = archive_trials(run_directory, trials)
        changes = truncate_items(tracker.observed.suspect_changes, MAX_LISTED_CHANGES)
        lines = [
            "The run has stopped, because its training runs would not all have the same data and libraries:",
            *(f"  - {change}" for change in changes),
            *[f"The {format_count(len(trials), 'result')} that may be affected moved to {archive}."]
            * bool(trials),
            "Undo the change and run the same command, which trains again whatever may be affected. "
            "Or use --fresh, or --accept-change REASON.",
            *[DATA_HINT] * bool(tracker.data_changes),
        ]
        return InputError("\n".join(lines))


def discard_suspect_checkpoints(
    run_directory: RunDirectory, tracker: InputTracker, accepted: list[str]
) -> bool:
    """Keep them if the changes that stopped the run are `accepted`. Return whether the cache is suspect."""
    observed = tracker.observed
    paths = {run_directory.path / name for name in observed.suspect_paths}
    if not set(observed.suspect_changes) <= set(accepted):
        for path in paths.intersection(run_directory.list_resume_files()):
            path.unlink()
    observed.suspect_paths, observed.suspect_changes = [], []
    return run_directory.cache in paths
