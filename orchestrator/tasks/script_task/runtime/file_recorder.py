"""Appends the file accesses of one process of a script to the log of its training run."""

# pathlib is too slow for code that runs at each `open`.
# ruff: noqa: PTH100, PTH112, PTH114, PTH116, PTH118

import os
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice

from orchestrator.tasks.script_task.runtime.file_digests import compute_digest
from orchestrator.tasks.script_task.runtime.file_events import (
    CHANGE_KINDS,
    Event,
    Kind,
    append_event,
    read_events,
)
from orchestrator.tasks.script_task.runtime.file_names import get_series, is_checkpoint, is_numbered

SYSTEM_PATH = re.compile(r"/(?:dev/(?!shm/)|proc/|sys/)")
IGNORED_PATH = re.compile(
    r"/(?:__pycache__|site-packages|\.git|torchinductor_[^/]*|mlruns|wandb(?!/latest-run))/"
    r"|\.(?:lock|lck|pid|done|marker)$|/\.?lock(?:file)?(?:\.txt)?$|tfevents"
)
MAX_DIRECTORY_FILES = 1_000
# A larger series is a data set, whose first files represent it.
MAX_READS_PER_SERIES = 100  # of files that the training run did not write
MAX_WRITTEN_FILES_PER_SERIES = 1_000
DIGIT = re.compile(r"\d")
FIRST_READ_COUNT, RECENT_READ_COUNT = 10_000, 100


class FileRecorder:
    def __init__(self, log_file: str, ignored_directories: Sequence[str], working_directory: str) -> None:
        self._log_file, self._log_offset = log_file, 0
        self._ignored_directories, self._working_directory = tuple(ignored_directories), working_directory
        self._host = os.uname().nodename
        # From the log, and therefore of all processes of the training run.
        self._written_paths: set[str] = set()
        self._written_names: set[str] = set()
        self._read_change_times: dict[str, float] = {}
        # Of this process.
        self._series_read_counts: Counter[str] = Counter()
        self._series_files: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._pending_copy: tuple[str, str] | None = None
        self._first_reads: set[str] = set()
        self._recent_reads: deque[str] = deque(maxlen=RECENT_READ_COUNT)

    def is_shared(self, absolute_path: str) -> bool:
        return not (
            absolute_path.startswith(self._ignored_directories)
            or SYSTEM_PATH.match(absolute_path)
            or IGNORED_PATH.search(absolute_path.removeprefix(self._working_directory))
        )

    def record_read(self, path: str) -> None:
        if self._pending_copy and self._pending_copy[0] == path:
            (_, destination), self._pending_copy = self._pending_copy, None
            self._record_source(path, destination)
            return
        self._recent_reads.append(path)
        if len(self._first_reads) < FIRST_READ_COUNT:
            self._first_reads.add(path)
        self._record_source(path)

    def announce_copy(self, source: str, destination: str) -> None:
        """Attribute the next read of `source` to a copy."""
        self._pending_copy = source, destination

    def record_write(self, path: str) -> None:
        if self._count_change(path):
            self._record_change(self._get_write_kind(path), path, os.path.realpath(path))

    def record_removal(self, path: str) -> None:
        for suffix in [""] if os.path.islink(path) else iter_file_suffixes(path):
            if self._count_change(path + suffix, is_removal=True):
                self._record_change("remove", path + suffix, _resolve_parent(path) + suffix)

    def record_link(self, source: str, destination: str, *, is_symbolic: bool) -> None:
        """Log that `destination` becomes a name of `source`."""
        for suffix in [""] if is_symbolic else iter_file_suffixes(source):
            if self._count_change(path := destination + suffix):
                real_path = _resolve_parent(destination) + suffix
                self._record_source(source + suffix, path)
                self._record_change(self._get_write_kind(path), path, real_path, source + suffix)

    def _record_source(self, path: str, destination: str = "") -> None:
        """Log a read, which with `destination` is part of a copy."""
        self._read_new_events()
        name = path.rpartition("/")[2]
        if name not in self._written_names and not self._count_checkpoint_read(path):
            return
        if destination:
            destination = next(iter(self._get_aliases(destination, _resolve_parent(destination))), "")
        for alias in (*self._get_aliases(path, os.path.realpath(path)), *self._iter_written_links(path)):
            change_time = get_change_time(alias)
            if self._read_change_times.get(alias) != change_time:
                digest = compute_digest(alias) if alias in self._written_paths else None
                kind: Kind = "copy" if destination else "read"
                self._append(Event(kind, time.time(), alias, digest, None, change_time, destination))

    def _iter_written_links(self, path: str) -> Iterator[str]:
        """Yield each parent of `path` that is a symbolic link which this training run has created."""
        parent = os.path.abspath(path)
        while parent := parent.rpartition("/")[0]:
            if parent in self._written_paths and os.path.islink(parent):
                yield parent

    def _get_write_kind(self, path: str) -> Kind:
        was_read = any(
            alias in self._first_reads or alias in self._recent_reads
            for alias in (path, os.path.abspath(path))
        )
        return "update" if was_read else "write"

    def _record_change(self, kind: Kind, path: str, real_path: str, source: str | None = None) -> None:
        for alias in self._get_aliases(path, real_path):
            new_digest = compute_digest(source) if source else None
            digest = compute_digest(alias)
            self._append(Event(kind, time.time(), alias, digest, new_digest))

    def _count_change(self, path: str, *, is_removal: bool = False) -> bool:
        """Return whether to log a change of `path`."""
        directory, _, name = path.rpartition("/")
        stem, _, extension = name.rpartition(".")
        if not DIGIT.search(stem or name) or is_checkpoint(path):
            return True
        paths = self._series_files[get_series(directory), extension if stem else ""]
        if path not in paths and len(paths) >= MAX_WRITTEN_FILES_PER_SERIES:
            return False
        (paths.discard if is_removal else paths.add)(path)
        return True

    def _count_checkpoint_read(self, path: str) -> bool:
        """Return whether `path` may be another training run's checkpoint."""
        if not (is_numbered(path) or is_checkpoint(path)):
            return False
        series = get_series(path)
        self._series_read_counts[series] += 1
        return self._series_read_counts[series] <= MAX_READS_PER_SERIES

    def _get_aliases(self, path: str, real_path: str) -> list[str]:
        """Both paths are logged, since another training run may replace a symbolic link or its target."""
        return [alias for alias in dict.fromkeys([os.path.abspath(path), real_path]) if self.is_shared(alias)]

    def _append(self, event: Event) -> None:
        append_event(self._log_file, event._replace(host=self._host))

    def _read_new_events(self) -> None:
        if os.stat(self._log_file).st_size == self._log_offset:
            return
        events, offset = read_events(self._log_file, self._log_offset)
        for event in events:
            if event.kind in CHANGE_KINDS:
                self._written_paths.add(event.path)
                self._written_names.add(event.path.rpartition("/")[2])
                self._read_change_times.pop(event.path, None)
            elif event.kind == "read":
                self._read_change_times[event.path] = event.change_time
            elif event.kind != "copy":
                self._read_change_times.clear()
        self._log_offset = offset


def get_change_time(path: str) -> float:
    try:
        return os.stat(path).st_ctime
    except (OSError, ValueError):
        return 0


def iter_file_suffixes(path: str) -> Iterator[str]:
    """Yield the strings that extend `path` to each file under it, or "" if it is not a directory."""
    if not os.path.isdir(path):
        return iter([""])
    directories = islice(os.walk(path), MAX_DIRECTORY_FILES)
    paths = (f"{directory}/{name}" for directory, _, names in directories for name in names)
    return ("/" + file[len(path) :].lstrip("/") for file in islice(paths, MAX_DIRECTORY_FILES))


def _resolve_parent(path: str) -> str:
    parent, name = os.path.split(path.rstrip("/"))
    return os.path.join(os.path.realpath(parent), name)
