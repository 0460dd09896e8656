"""The files that a run's training runs were seen to read, and those that they write themselves."""

# A data set may have a million files, for which pathlib is too slow.
# ruff: noqa: PTH112, PTH116, PTH117, PTH119, PTH120

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from pydantic import BaseModel, Field

from orchestrator.provenance.data_fingerprint import FileFingerprint, Fingerprinter, describe_difference
from orchestrator.provenance.data_paths import to_portable_path
from orchestrator.provenance.listings import Listings
from orchestrator.provenance.runtime.input_log import Entry


class ObservedFiles(BaseModel):
    """Every path is portable."""

    inputs: dict[str, FileFingerprint] = Field(default_factory=dict)
    listings: Listings = Field(default_factory=Listings)
    outputs: set[str] = Field(default_factory=set)  # written by the task, so they may be new or missing
    mutable: set[str] = Field(default_factory=set)  # read and then rewritten, like a table of all results
    untraced: set[str] = Field(default_factory=set)  # outputs whose writer was not seen, such as a shell
    updated: set[str] = Field(default_factory=set)  # opened for reading and writing by the current command
    # The inputs whose directory has gone, as on a node's scratch disk, by file name.
    moved: dict[str, list[FileFingerprint]] = Field(default_factory=dict)
    # The outputs of each running job, by its log, and those of them that another job has read.
    open_outputs: dict[str, set[str]] = Field(default_factory=dict, exclude=True)
    pending_reads: set[str] = Field(default_factory=set, exclude=True)

    def is_output(self, path: str) -> bool:
        """A directory is logged instead of its files if it is renamed or removed."""
        while path not in self.outputs:
            if path == (path := os.path.dirname(path)):
                return False
        return True

    def add_entries(
        self,
        entries_by_log: Mapping[str, list[Entry]],
        is_excluded: Callable[[str], bool],
        fingerprinter: Fingerprinter,
    ) -> list[str]:
        """Fingerprint the files that are read for the first time. Return the changes that this reveals."""
        read_times: dict[str, float] = {}
        new_reads = []
        for log_name, entries in entries_by_log.items():
            own_reads = set()
            for kind, value, absolute_path in entries:
                path = to_portable_path(absolute_path)
                if kind == "read":
                    own_reads.add(path)
                    read_times.setdefault(path, float(value))
                elif kind == "read_new":
                    new_reads.append((log_name, path))
                elif kind == "update":
                    self.updated.add(path)
                elif kind in ("write", "replace_directory"):
                    self._add_write(log_name, path, path in own_reads, fingerprinter)
                    if kind == "replace_directory":
                        for name in [name for name in self.inputs if name.startswith(f"{path}/")]:
                            self._add_write(log_name, name, True, fingerprinter)
        changes = []
        for log_name, path in new_reads:
            if path in self.untraced or path in self.inputs:
                continue
            if path in self.outputs or path in fingerprinter or self.listings.covers(path):
                read_times.setdefault(path, 0.0)
            else:
                self.untraced.add(path)
                self._add_write(log_name, path, False, fingerprinter)
        open_paths = set().union(*self.open_outputs.values()) if read_times else set()
        for path, read_time in read_times.items():
            if path in self.inputs or path in self.mutable or is_excluded(path):
                continue
            if path in open_paths:
                self.pending_reads.add(path)
            elif change := self._add_input(path, read_time, fingerprinter):
                changes.append(change)
        return changes

    def _add_write(self, log_name: str, path: str, was_read: bool, fingerprinter: Fingerprinter) -> None:
        self.outputs.add(path)
        self.open_outputs.setdefault(log_name, set()).add(path)
        if not was_read and path not in self.inputs:
            return
        if known := fingerprinter.get_known(path):  # the study names it as data, so it must not change
            self.inputs[path] = known
        else:
            self.inputs.pop(path, None)
            self.mutable.add(path)

    def _add_input(self, path: str, read_time: float, fingerprinter: Fingerprinter) -> str | None:
        """Return a change, if this first read reveals one."""
        if known := fingerprinter.get_known(path):
            self.inputs[path] = known
        elif self.listings.covers(path) and not self.is_output(path):
            return f"data: {path} is new" if os.path.lexists(path) else None
        elif fingerprint := fingerprinter.compute_fingerprint(path):
            with suppress(OSError):
                if os.stat(path).st_ctime > read_time and not (self.is_output(path) or path in self.updated):
                    return f"data: {path} has changed"
            self.inputs[path] = self._take_moved_fingerprint(path, fingerprint)
        return None

    def _take_moved_fingerprint(self, path: str, fingerprint: FileFingerprint) -> FileFingerprint:
        """Return the fingerprint that `path` must have: that of a moved file of its name, if there is one."""
        if not (candidates := self.moved.get(name := os.path.basename(path))):
            return fingerprint
        size, _, digest = fingerprint
        match = next((item for item in candidates if item[0] == size and item[2] in (digest, "")), None)
        candidates.remove(expected := match or candidates[0])
        if not candidates:
            del self.moved[name]
        return fingerprint if match else expected

    def close_logs(self, log_names: Iterable[str], fingerprinter: Fingerprinter) -> None:
        """Fingerprint the outputs that other training runs have read, now that they are complete."""
        for log_name in list(log_names):
            self.open_outputs.pop(log_name, None)
        complete_paths = self.pending_reads.difference(*self.open_outputs.values())
        self.pending_reads -= complete_paths
        for path in complete_paths - self.mutable:
            if path not in fingerprinter and (fingerprint := fingerprinter.compute_fingerprint(path)):
                self.inputs[path] = fingerprint

    def scan_inputs(
        self, is_excluded: Callable[[str], bool], fingerprinter: Fingerprinter, *, is_start: bool
    ) -> tuple[dict[str, FileFingerprint], list[str]]:
        """Return the current fingerprints of `inputs`, and a description of each difference."""
        new_paths = [
            path
            for path in self.listings.iter_files()
            if path not in self.inputs and not self.is_output(path)
        ]
        changes = [
            f"data: {path} is new"
            for path in self.listings.find_new_directories(adopt=is_start)
            if not self.is_output(path) and not is_excluded(path)
        ]
        fingerprints = {}
        for path in (*self.inputs, *new_paths):
            previous = self.inputs.get(path)
            current = fingerprinter.compute_fingerprint(path, previous)
            if change := describe_difference(path, previous, current):
                if is_excluded(path) or (not current and self.is_output(path)):
                    continue
                if path in self.updated or (path in self.untraced and not is_start):
                    self.mutable.add(path)
                    self.outputs.add(path)
                    continue
                if is_start and previous and os.path.isabs(path) and not os.path.isdir(os.path.dirname(path)):
                    self.moved.setdefault(os.path.basename(path), []).append(previous)
                    continue
                changes.append(change)
            if current:
                fingerprints[path] = current
        return fingerprints, changes

    def finish_command(self) -> None:
        """Also forget the temporary files, of which every training run may have its own."""
        self.updated = set()
        self.outputs = {path for path in self.outputs if path in self.inputs or os.path.lexists(path)}
        self.mutable &= self.outputs
        self.untraced &= self.outputs

    def merge(self, other: ObservedFiles) -> None:
        self.inputs = other.inputs | self.inputs
        self.listings.merge(other.listings)
        self.outputs |= other.outputs
        self.mutable |= other.mutable
        self.untraced |= other.untraced
