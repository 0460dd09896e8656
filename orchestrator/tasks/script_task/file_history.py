"""Stores the file access logs of all training runs, with an index of the time at which each was active."""

import math
import os
import time
from binascii import crc32
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from orchestrator.tasks.script_task.runtime.file_events import CHANGE_KINDS, Event, read_events
from orchestrator.tasks.script_task.runtime.file_names import is_checkpoint

# Covers the difference between the clocks of two nodes, and the delay between an event and its access.
TIME_TOLERANCE_SECONDS = 1.0
FILE_CLOCK_LAG_SECONDS = 0.01  # a file's timestamps come from a coarser clock


@dataclass(frozen=True, eq=False)
class History:
    """The events of one training run, from one start of its training to the next."""

    trial_key: str
    events: list[Event]

    @cached_property
    def changes(self) -> dict[str, list[Event]]:
        """The writes and the removals of each path, in order."""
        changes = defaultdict(list)
        for event in self.events:
            if event.kind in CHANGE_KINDS:
                changes[event.path].append(event)
        return dict(changes)

    @cached_property
    def first_evaluation_time(self) -> float:
        return next((event.time for event in self.events if event.kind == "evaluate"), math.inf)

    def is_accumulating(self, path: str) -> bool:
        """Return whether the file was read before its first write, like a table of all runs' results."""
        return path in self.changes and self.changes[path][0].kind == "update" and not is_checkpoint(path)

    def was_training(self, change_time: float) -> bool:
        """Return whether a training command was running at a file's `change_time`."""
        start_time = math.inf
        for event in self.events:
            if event.kind == "train":
                start_time = min(start_time, event.time - FILE_CLOCK_LAG_SECONDS)
            elif event.kind == "finish":
                if start_time <= change_time <= event.time:
                    return True
                start_time = math.inf
        return start_time <= change_time


@dataclass(frozen=True)
class HistoryStore:
    path: Path

    def get_log_file(self, trial_key: str) -> Path:
        return self.path / "logs" / quote(trial_key, safe="")

    def mark_running(self, trial_key: str) -> None:
        for name in ("logs", "running", "finished"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        (self.path / "created").open("a").close()
        self._get_running_marker(trial_key).touch()

    def read_creation_time(self) -> float:
        """Return the time at which the run's first command started, by the clock of the file system."""
        return (self.path / "created").stat().st_mtime

    def mark_finished(self, trial_key: str) -> None:
        marker = self._get_running_marker(trial_key)
        (self.path / "finished" / f"{math.ceil(time.time())}-{marker.name}").touch()
        marker.unlink(missing_ok=True)

    def read_histories(self, trial_key: str) -> list[History]:
        """Return one history for each time that the training started from the beginning."""
        histories = [History(trial_key, [])]
        if (log_file := self.get_log_file(trial_key)).exists():
            for event in read_events(str(log_file))[0]:
                if event.kind == "restart":
                    histories[-1].events.append(event._replace(kind="finish"))  # in case it was killed
                    histories.append(History(trial_key, []))
                else:
                    histories[-1].events.append(event)
        return histories

    def iter_other_histories(self, trial_key: str, start_time: float) -> Iterator[History]:
        """Yield the histories of the other training runs that ran a command at or after `start_time`."""
        # In this order, a command that finishes between the two listings is in at least one.
        names = {marker.name for marker in self.path.glob("running/*")}
        for marker in self.path.glob("finished/*"):
            finish_time, _, name = marker.name.partition("-")
            if finish_time.isdigit() and int(finish_time) >= start_time - TIME_TOLERANCE_SECONDS:
                names.add(name)
        for other_key in sorted(set(map(unquote, names)) - {trial_key}):
            yield from self.read_histories(other_key)

    def add_resumed_series(self, series: str) -> None:
        """Record that a training run has loaded another one's checkpoint from `series`."""
        (directory := self.path / "resumed").mkdir(exist_ok=True)
        (directory / f"{crc32(os.fsencode(series))}").write_bytes(os.fsencode(series))

    def read_resumed_series(self) -> set[str]:
        return {os.fsdecode(path.read_bytes()) for path in self.path.glob("resumed/*")}

    def _get_running_marker(self, trial_key: str) -> Path:
        return self.path / "running" / self.get_log_file(trial_key).name
