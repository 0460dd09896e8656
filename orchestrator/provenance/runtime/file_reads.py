"""Logs the local files that one process of a training run reads and writes."""

# pathlib is too slow for code that runs at each `open`.
# ruff: noqa: PTH100, PTH112, PTH116

import os
import re
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from orchestrator.provenance.runtime.audit_events import (
    Handlers,
    get_calling_frame,
    is_relative_to_working_directory,
)
from orchestrator.provenance.runtime.input_log import Kind, LogWriter, read_entries

SYSTEM_PATH = re.compile(
    r"/(?:dev|proc|sys|etc|run(?!/media)|var/(?:run|cache|lib/dpkg)|System|Library"
    r"|(?:usr/)?(?:local/)?(?:s?bin|lib|lib64|share|include|cuda[^/]*))/"
)
# Hidden files are those of tools, such as .git, .env and ~/.cache.
IGNORED_PATH = re.compile(
    r"/\.|/(?:__pycache__|(?:site|dist)-packages|torchinductor_[^/]*|mlruns|wandb|[^/]*\.(?:egg|dist)-info)/"
    r"|\.(?:pyc|lock|lck|pid)$|tfevents|/orch-[^/]*/settings\.json$"
)


CLOCK_LAG_SECONDS = 0.02  # a file's timestamps come from a coarser clock
READS_BEFORE_SYNCHRONIZATION = 100
IMPORT_MACHINERY = ("importlib", "pkgutil", "pkg_resources")


class FileReadRecorder:
    def __init__(
        self,
        log: LogWriter,
        working_directory: str,
        ignored_directories: Sequence[str],
        cache_directory: str,
        start_time: float,
    ) -> None:
        self._log, self._start_time, self._cache_directory = (
            log,
            start_time - CLOCK_LAG_SECONDS,
            cache_directory,
        )
        self._project_prefix = working_directory.rstrip("/") + "/"
        installations = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}
        directories = [*ignored_directories, *(f"{path}/" for path in installations)]
        self._ignored_directories = tuple(
            directory for directory in directories if not self._project_prefix.startswith(directory)
        )
        self.is_paused = False  # whether reads are ignored
        self._known_paths: set[str] = set()  # already read or written by any process of this attempt
        self._logged: set[tuple[str, str]] = set()
        self._copy_sources: dict[str, str] = {}  # by destination
        self._pending_copy_source: str | None = None
        self._log_offset = self._read_count = 0

    def follow_log(self, offset: int) -> None:
        """Skip the paths that other processes, such as a DataLoader's, log from `offset` on."""
        self._log_offset = offset
        os.register_at_fork(before=self._synchronize_paths)

    def _synchronize_paths(self) -> None:
        with suppress(OSError):  # the job has ended
            entries, self._log_offset = read_entries(self._log.log_file, self._log_offset)
            self._known_paths.update(path for kind, _, path in entries if kind not in ("list", "update"))

    @property
    def handlers(self) -> Handlers:
        return {
            "open": self._handle_open,
            "os.listdir": self._handle_listing,
            "os.scandir": self._handle_listing,
            "shutil.copyfile": self._handle_copy,
            "os.rename": self._handle_rename,
            "os.link": self._handle_link,
            "os.symlink": self._handle_link,
            "os.remove": self._handle_removal,
            "shutil.rmtree": self._handle_removal,
            "sqlite3.connect": self._handle_database,
        }

    def _handle_open(self, file: Any, mode: str | None, flags: int) -> None:
        if isinstance(file, int):
            return
        path = os.path.abspath(os.fsdecode(file))
        if flags & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL):
            if not os.path.isdir(path):  # `tempfile` opens its directory
                self._record_write(path)
        elif path == self._pending_copy_source:
            self._pending_copy_source = None
        elif flags & os.O_RDWR and not _is_caller("memmap"):  # "r+" is numpy's default mode
            self._record_update(path)
        else:
            self._record_read(path)

    def _record_read(self, path: str) -> None:
        path = self._copy_sources.get(path, path)
        if path in self._known_paths or self.is_paused or not self._is_local(path):
            return
        if (path.endswith(".py") and _is_caller("importlib")) or _is_archiving():
            return
        self._read_count += 1
        if self._read_count == READS_BEFORE_SYNCHRONIZATION:
            self._synchronize_paths()
        status = os.stat(path)
        self._known_paths.add(path)
        if stat.S_ISREG(status.st_mode):
            is_new = status.st_ctime + status.st_ctime.is_integer() > self._start_time
            self._log.append("read_new" if is_new else "read", time.time(), path)

    def _record_write(self, path: str, *, is_directory: bool = False) -> None:
        if self._is_local(path):
            self._known_paths.add(path)
            self._append_once("replace_directory" if is_directory else "write", path)

    def _record_update(self, path: str) -> None:
        if not os.path.lexists(path):
            self._record_write(path)
        elif self._is_local(path):
            self._append_once("update", path)
            self._record_read(path)

    def _handle_listing(self, directory: Any) -> None:
        path = os.path.abspath(os.fsdecode(directory or "."))
        if not self.is_paused and self._is_local(f"{path}/") and not _is_caller(*IMPORT_MACHINERY):
            self._append_once("list", path)

    def _handle_copy(self, source: Any, destination: Any) -> None:
        """The source of what may be a backup of the project is an input only if the copy is read."""
        path, copy_path = (os.path.abspath(os.fsdecode(item)) for item in (source, destination))
        may_be_backup = copy_path.startswith((self._project_prefix, *self._ignored_directories))
        if may_be_backup and not copy_path.startswith(self._cache_directory):
            self._pending_copy_source = path
            self._copy_sources[copy_path] = self._copy_sources.get(path, path)

    def _handle_rename(self, source: Any, destination: Any, *descriptors: int | None) -> None:
        if is_relative_to_working_directory(descriptors):
            for path in (source, destination):
                self._record_write(os.path.abspath(os.fsdecode(path)), is_directory=os.path.isdir(source))

    def _handle_link(self, source: Any, link: Any, *descriptors: int | None) -> None:
        if is_relative_to_working_directory(descriptors) and not os.path.lexists(link):
            self._record_write(os.path.abspath(os.fsdecode(link)))

    def _handle_removal(self, path: Any, *descriptors: int | None) -> None:
        if is_relative_to_working_directory(descriptors) and os.path.lexists(path):
            self._record_write(os.path.abspath(os.fsdecode(path)), is_directory=os.path.isdir(path))

    def _handle_database(self, database: Any) -> None:
        path, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
        if "mode=ro" in options or "immutable=1" in options:
            self._record_read(os.path.abspath(path))
        elif path not in ("", ":memory:"):
            self._record_update(os.path.abspath(path))

    def _append_once(self, kind: Kind, path: str) -> None:
        if (kind, path) not in self._logged:
            self._logged.add((kind, path))
            self._log.append(kind, "", path)

    def _is_local(self, path: str) -> bool:
        if path.startswith(self._ignored_directories):
            return False
        if SYSTEM_PATH.match(path) and not (
            path.startswith(self._project_prefix) and self._project_prefix != "/"
        ):
            return False
        # The project itself may be under a hidden directory.
        start_index = len(self._project_prefix) - 1 if path.startswith(self._project_prefix) else 0
        return not IGNORED_PATH.search(path, start_index)


def _is_archiving() -> bool:
    frame = get_calling_frame()
    caller = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    return caller in (("zipfile", "write"), ("tarfile", "add"))


def _is_caller(*words: str) -> bool:
    """Return whether the name of the module that raised the current event contains any of `words`."""
    frame = get_calling_frame()
    return frame is not None and any(word in frame.f_globals.get("__name__", "") for word in words)
