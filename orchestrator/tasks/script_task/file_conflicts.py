"""Decides from the file access logs whether a training run has loaded another one's output."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from orchestrator.tasks.script_task.file_history import TIME_TOLERANCE_SECONDS, History, HistoryStore
from orchestrator.tasks.script_task.runtime.file_digests import (
    Digest,
    compute_digest,
    is_prefix,
    is_same_content,
)
from orchestrator.tasks.script_task.runtime.file_events import READ_KINDS, Event
from orchestrator.tasks.script_task.runtime.file_names import (
    BINARY_SUFFIXES,
    get_series,
    is_checkpoint,
    is_log,
    is_numbered,
    is_possible_checkpoint,
    is_possible_model,
)

NODE_LOCAL_PATH = re.compile(r"/(?:tmp|var/tmp|dev/shm)/")


class Conflict(NamedTuple):
    path: str
    other: History
    # What `other` did to the file. A "shared" file may be a download, so it is no error.
    action: Literal["overwritten", "deleted", "written", "tested", "shared"]


class Change(NamedTuple):
    event: Event
    history: History


def find_loads(history: History, first_index: int) -> list[Event]:
    """Return the reads from `first_index` on, and the copies that produced the files that they read."""
    loads, loaded_paths = [], set()
    for index, event in reversed(list(enumerate(history.events))):
        if (event.kind in READ_KINDS and index >= first_index) or event.destination in loaded_paths:
            loads.append(event)
            if not history.is_accumulating(event.path):
                loaded_paths.add(event.path)
    return loads[::-1]


class ConflictDetector:
    def __init__(
        self, history: History, earlier_attempts: list[History], store: HistoryStore, *, is_test: bool
    ) -> None:
        self._resumed_series, self._run_start_time = store.read_resumed_series(), store.read_creation_time()
        self._history, self._earlier_attempts, self._is_test = history, earlier_attempts, is_test
        self._others: list[History] = []
        self._changes: dict[str, list[Change]] = defaultdict(list)
        self._last_checkpoint_writes = {
            get_series(event.path): event
            for event in history.events
            if event.kind in ("write", "update") and is_possible_model(event.path)
        }

    def get_start_time(self, load: Event) -> float | None:
        """Return the time from which the other logs matter for `load`, or None if it cannot conflict."""
        if own_write := self._find_own_write(load):
            return own_write.time
        series = get_series(load.path)
        if (
            load.kind == "argument"
            or series in self._last_checkpoint_writes
            or series in self._resumed_series
            or (is_checkpoint(load.path) and load.change_time >= self._run_start_time)
        ):
            earlier_times = [
                event.change_time
                for history in self._earlier_attempts
                for event in history.events
                if event.kind == load.kind == "argument"
            ]
            return min([load.change_time, *earlier_times]) or None
        return None

    def iter_conflicts(self, loads: list[Event], others: Iterable[History]) -> Iterator[Conflict]:
        self._others = [*others, *self._earlier_attempts]
        for history in (self._history, *self._others):
            for path, events in history.changes.items():
                self._changes[path] += [Change(event, history) for event in events]
        for changes in self._changes.values():
            changes.sort(key=lambda change: change.event.time)
        for load in loads:
            if own_write := self._find_own_write(load):
                yield from self._check_overwrite(load, own_write)
            elif self._changes[load.path]:
                yield from self._check_foreign_checkpoint(load)
            elif load.kind == "argument":
                yield from self._check_change_time(load)

    def _find_own_write(self, load: Event) -> Event | None:
        changes = self._history.changes.get(load.path, [])
        count = bisect_right(changes, load.time, key=lambda event: event.time)
        return changes[count - 1] if count and changes[count - 1].kind != "remove" else None

    def _list_changes(self, path: str, start_time: float, end_time: float) -> list[Change]:
        changes = self._changes[path]
        start, end = (
            bisect_right(changes, limit, key=lambda change: change.event.time)
            for limit in (start_time, end_time)
        )
        return changes[start:end]

    def _check_overwrite(self, load: Event, own_write: Event) -> Iterator[Conflict]:
        """The training run wrote the file, and another one changed it before the load."""
        path = load.path
        changes = self._list_changes(path, own_write.time, load.time)
        if own_write.new_digest:  # two renames may take effect in the opposite order to their events
            recent_changes = self._list_changes(path, own_write.time - TIME_TOLERANCE_SECONDS, own_write.time)
            changes = [
                change for change in recent_changes if is_same_content(change.event.new_digest, load.digest)
            ] + changes
        changes = [
            change
            for change in changes
            if change.history is not self._history
            and (change.event.host == load.host or not NODE_LOCAL_PATH.match(path))
        ]
        if not changes or (is_log(path) and not self._is_test):
            return
        if any(item.is_accumulating(path) for item in (self._history, *(item.history for item in changes))):
            return
        if not self._is_own_content(load, own_write, own_write.new_digest or changes[0].event.digest):
            yield Conflict(path, changes[-1].history, "overwritten" if load.digest else "deleted")

    def _is_own_content(self, load: Event, own_write: Event, own_digest: Digest | None) -> bool:
        path = load.path
        if load.digest is None:
            return own_digest is None or not is_possible_model(path)
        if is_same_content(own_digest, load.digest):
            return True
        is_rewritten = len(self._history.changes[path]) > 1
        if own_write.new_digest or (is_possible_checkpoint(path) and (is_rewritten or self._is_test)):
            return False
        # The other training run may have sampled the file while this one was still writing it.
        if own_digest is None or own_digest.size == 0:
            return load.digest.size > 0
        return (
            own_digest.size < load.digest.size
            and is_prefix(own_digest, path)
            and is_prefix(load.digest, path)
        )

    def _check_foreign_checkpoint(self, load: Event) -> Iterator[Conflict]:
        """The training run loaded another one's checkpoint."""
        series, changes = get_series(load.path), self._list_changes(load.path, 0, load.time)
        if not changes or not load.change_time or (writer := changes[-1].history) is self._history:
            return
        # After such an error, a training run may load a finished checkpoint and therefore save nothing.
        if series in self._resumed_series and writer.was_training(load.change_time):
            yield Conflict(load.path, writer, "written")
        if not (own_write := self._last_checkpoint_writes.get(series)):
            if is_checkpoint(load.path):
                yield from self._check_skipped_training(load, changes[-1])
            return
        own_digest = self._get_digest_after(own_write.path, own_write.time)
        loaded_digest = self._get_digest_after(load.path, load.time)
        is_partial_download = load.path.endswith(BINARY_SUFFIXES) and is_prefix(loaded_digest, own_write.path)
        if is_same_content(own_digest, loaded_digest) or is_partial_download:
            return
        if is_checkpoint(load.path) or load.kind == "argument" or series in self._replaced_series:
            yield Conflict(load.path, writer, "written")

    def _check_skipped_training(self, load: Event, change: Change) -> Iterator[Conflict]:
        """A trained model is saved after an evaluation and loaded before one. A download is not."""
        writer = change.history
        if (
            writer.first_evaluation_time < change.event.time
            and load.time < self._history.first_evaluation_time
        ):
            yield Conflict(load.path, writer, "written")
        elif writer.trial_key != self._history.trial_key:
            yield Conflict(load.path, writer, "shared")

    @cached_property
    def _replaced_series(self) -> set[str]:
        """The numbered series in which the training run deleted or changed a file, unlike in a cache."""
        return {
            get_series(path)
            for path, events in self._history.changes.items()
            if is_numbered(path) and any(map(self._is_replacement, events))
        }

    def _is_replacement(self, change: Event) -> bool:
        new_digest = self._get_digest_after(change.path, change.time)
        return not (
            change.digest is None
            or is_same_content(change.digest, new_digest)
            or is_prefix(change.digest, change.path)
        )

    def _get_digest_after(self, path: str, start_time: float) -> Digest | None:
        """Return the digest that the first change after `start_time` found, or else the current one."""
        changes = self._list_changes(path, start_time, math.inf)
        return changes[0].event.digest if changes else compute_digest(path)

    def _check_change_time(self, load: Event) -> Iterator[Conflict]:
        """No write of the file was observed, so only its timestamp tells which training run wrote it."""
        others = [other for other in self._others if other.trial_key != self._history.trial_key]
        writer = next((other for other in others if other.was_training(load.change_time)), None)
        if writer and not self._history.was_training(load.change_time):
            yield Conflict(load.path, writer, "written")
        # With concurrent training, either one may have written it. The other's score may be wrong, and is
        # already recorded, so this conflict remains after a restart.
        own_versions = {
            event.change_time
            for history in (self._history, *self._earlier_attempts)
            for event in history.events
            if (event.kind, event.path) == ("argument", load.path) and history.was_training(event.change_time)
        }
        for other in others:
            for event in other.events:
                if (event.kind, event.path) == ("argument", load.path) and event.change_time in own_versions:
                    yield Conflict(load.path, other, "tested")
