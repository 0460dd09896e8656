"""Compares a run's data files and libraries with those that its training runs have used."""

import json
import os
from contextlib import suppress
from functools import cached_property
from os.path import realpath
from pathlib import Path

from pydantic import BaseModel, Field

from orchestrator.provenance import data_fingerprint
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.data_fingerprint import (
    DataPaths,
    FileFingerprint,
    Fingerprinter,
    FingerprintTable,
)
from orchestrator.provenance.data_paths import to_portable_path
from orchestrator.provenance.libraries import (
    Library,
    diff_libraries,
    find_installed_libraries,
    parse_libraries,
)
from orchestrator.provenance.observed_files import ObservedFiles
from orchestrator.provenance.runtime.input_log import Entry, read_entries
from orchestrator.store import atomic
from orchestrator.store.damage import report_damage
from orchestrator.store.manifest import Manifest
from orchestrator.store.run_directory import RunDirectory


class ObservedInputs(BaseModel):
    files: ObservedFiles = Field(default_factory=ObservedFiles)
    libraries: set[Library] = Field(default_factory=set)
    # Relative to the run directory: the checkpoints and caches written after a change that stopped the run.
    suspect_paths: list[str] = Field(default_factory=list)
    suspect_changes: list[str] = Field(default_factory=list)
    log_offsets: dict[str, int] = Field(default_factory=dict)  # what has been read, by path in that directory
    working_directory: str = ""


class InputTracker:
    """Nothing but saving and removing logs writes to the run directory."""

    def __init__(
        self, run_directory: RunDirectory, manifest: Manifest | None, paths: DataPaths, code: TaskCode
    ) -> None:
        self._run_directory, self._paths, self._code = run_directory, paths, code
        self._manifest_digests = manifest.data if manifest else {}
        self.table = data_fingerprint.read_fingerprints(run_directory)  # of the paths that the study names
        self.observed = self._read_observed_inputs(manifest)
        self._follow_moved_project()
        self._fingerprinter = Fingerprinter(self.table)
        self._initial_library_names = {library.name for library in self.observed.libraries}
        self.data_changes: list[str] = []
        self.library_changes: list[str] = []
        self.changed_libraries: set[Library] = set()
        self.conflicting_logs: set[Path] = set()  # those that have `changed_libraries`

    def _read_observed_inputs(self, manifest: Manifest | None) -> ObservedInputs:
        if (path := self._run_directory.observed_inputs).exists():
            with report_damage(path, "JSON", "delete it to use the data and the libraries as they are now"):
                return ObservedInputs.model_validate(json.loads(path.read_bytes()))
        libraries = {
            Library(name, version, None)
            for name, versions in (manifest.format_1_versions if manifest else {}).items()
            for version in versions
            if name in self._code.packages and self._code.uses_this_interpreter
        }
        return ObservedInputs(libraries=libraries)

    def _follow_moved_project(self) -> None:
        """A path such as ../data is stored as an absolute one, but names another file in a copy."""
        previous, self.observed.working_directory = self.observed.working_directory, str(Path.cwd())
        if previous in ("", self.observed.working_directory):
            return

        def relocate(path: str) -> str:
            new_path = to_portable_path(os.path.relpath(path, previous)) if Path(path).is_absolute() else path
            return new_path if os.path.lexists(new_path) else path

        def relocate_files(files: dict[str, FileFingerprint]) -> dict[str, FileFingerprint]:
            return {relocate(path): fingerprint for path, fingerprint in files.items()}

        self.observed.files.inputs = relocate_files(self.observed.files.inputs)
        self.table = {relocate(root): relocate_files(files) for root, files in self.table.items()}

    def save(self) -> None:
        offsets = self.observed.log_offsets  # a log that was archived may be started again
        self.observed.log_offsets = {
            name: offsets[name] for name in map(self._get_name, self._list_logs()) if name in offsets
        }
        data_fingerprint.write_fingerprints(self._run_directory, self.table)
        self._save_observations()

    def _save_observations(self) -> None:
        # Unlike pydantic's encoder, this one accepts a file name that is not valid Unicode.
        atomic.write_file(
            self._run_directory.observed_inputs, json.dumps(self.observed.model_dump(), default=list)
        )

    def detect_changes(self) -> tuple[list[str], list[str]]:
        """Return the changes to the data and to the libraries, and take the current state as the baseline."""
        self.read_logs(is_final=True)
        self.scan_files(is_start=True)
        self.observed.files.updated = set()
        self._add_libraries(find_installed_libraries(self.observed.libraries))
        changes, self.data_changes = self.data_changes, []
        return changes, self.accept_libraries()

    def read_logs(self, *, is_final: bool = False) -> bool:
        """Read what the training runs have logged since the last call. Return whether there was anything."""
        entries_by_log, offsets = {}, self.observed.log_offsets
        for log_file in (log_files := self._list_logs()):
            name = self._get_name(log_file)
            entries_by_log[name], offsets[name] = read_entries(str(log_file), offsets.get(name, 0))
            if self._add_logged_libraries(entries_by_log[name]):
                self.conflicting_logs.add(log_file)
        files = self.observed.files
        self.data_changes += files.add_entries(entries_by_log, self._is_excluded, self._fingerprinter)
        if is_final:
            self.close_logs(log_files)
        return any(entries_by_log.values())

    def close_logs(self, log_files: list[Path]) -> None:
        """Call this after `read_logs`, for the logs whose jobs had ended before it."""
        files = self.observed.files
        files.close_logs(map(self._get_name, log_files), self._fingerprinter)
        for log_file in log_files:
            with suppress(FileNotFoundError):
                entries = read_entries(str(log_file))[0]
                files.listings.add_training_run(entries, files.inputs.__contains__, files.is_output)

    def save_and_remove_logs(self, log_files: list[Path]) -> None:
        for log_file in log_files:
            self.observed.log_offsets.pop(self._get_name(log_file), None)
        self._save_observations()
        for log_file in log_files:
            log_file.unlink(missing_ok=True)

    def _list_logs(self) -> list[Path]:
        return sorted(self._run_directory.input_logs.glob("*/*.log"))

    def _get_name(self, log_file: Path) -> str:
        return f"{log_file.parent.name}/{log_file.name}"

    def _add_logged_libraries(self, entries: list[Entry]) -> bool:
        known = self.observed.libraries
        new_libraries = parse_libraries(entries) - known
        has_conflict = self._add_libraries(new_libraries)
        # A worker on another node may have another build than this machine, which trains nothing.
        known |= find_installed_libraries(new_libraries - self.changed_libraries)
        return has_conflict

    def _add_libraries(self, libraries: set[Library]) -> bool:
        """Return whether any of them is a change."""
        known, changes = self.observed.libraries, []
        for library in sorted(libraries - known, key=str):
            # A task may use two environments from its start, each with its own versions.
            is_comparable = library.name in self._initial_library_names or any(
                (other.name, other.directory) == (library.name, library.directory) for other in known
            )
            if is_comparable and (difference := diff_libraries(known, {library})):
                changes += difference
                self.changed_libraries.add(library)
            else:
                known.add(library)
        self.library_changes = list(dict.fromkeys(self.library_changes + changes))
        return bool(changes)

    def merge(self, other: InputTracker) -> None:
        self.table = other.table | self.table
        self.observed.files.merge(other.observed.files)
        self.observed.libraries |= other.observed.libraries

    def forget_observations(self) -> None:
        """For a run that starts again. Which files the task writes is still known."""
        files = self.observed.files
        self.observed = ObservedInputs(
            files=ObservedFiles(outputs=files.outputs, mutable=files.mutable),
            working_directory=str(Path.cwd()),
        )
        self._initial_library_names = set()
        self.save_and_remove_logs(self._list_logs())

    def accept_libraries(self) -> list[str]:
        """Return the changes that this accepts."""
        self.observed.libraries |= self.changed_libraries
        changes, self.library_changes = self.library_changes, []
        self.changed_libraries, self.conflicting_logs = set(), set()
        return changes

    def scan_files(self, *, is_start: bool = False) -> None:
        """Only at the start of a command do changed files become the new baseline."""
        table, inputs, changes = self._compare_files(is_start)
        if changes and not is_start and self.read_logs():  # the task may have begun to write meanwhile
            table, inputs, changes = self._compare_files(is_start)
        self.data_changes = list(dict.fromkeys(self.data_changes + changes))
        if is_start or not self.data_changes:
            self.table, self.observed.files.inputs = table, inputs
            self._fingerprinter.add_table(table)

    def _compare_files(
        self, is_start: bool
    ) -> tuple[FingerprintTable, dict[str, FileFingerprint], list[str]]:
        fingerprinter = Fingerprinter({})
        table, changes = data_fingerprint.scan_files(
            self._paths, self.table, self._run_directory, self._is_exempt, fingerprinter
        )
        changes += data_fingerprint.diff_lost_roots(self._manifest_digests, self.table, table)
        inputs, observed_changes = self.observed.files.scan_inputs(
            self._is_excluded, fingerprinter, is_start=is_start
        )
        return table, inputs, changes + observed_changes

    def _is_exempt(self, path: str) -> bool:
        """Return whether a file under a path that the study names may change."""
        files = self.observed.files
        is_input = path in self._paths.declared or (path in files.inputs and path in self._fingerprinter)
        return self._paths.is_excluded(path) or (files.is_output(path) and not is_input)

    def _is_excluded(self, path: str) -> bool:
        """Code is read for tracebacks too, and has its own fingerprints."""
        if path.endswith(".py") and realpath(path) in self._module_files | self._list_dynamic_modules():
            return True
        return self._paths.is_excluded(path) or path == self._study_file

    @cached_property
    def _study_file(self) -> str | None:
        return to_portable_path(self._paths.study_file) if self._paths.study_file else None

    @cached_property
    def _module_files(self) -> set[str]:
        return {realpath(module.path) for module in self._code.modules.values()}

    def _list_dynamic_modules(self) -> set[str]:
        return {realpath(module["path"]) for module in self._run_directory.read_dynamic_imports()}
