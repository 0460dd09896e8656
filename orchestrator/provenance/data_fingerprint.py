"""Fingerprints the data files, and detects changes to them."""

# A data set may have a million files, for which pathlib is too slow.
# ruff: noqa: PTH113, PTH116, PTH118, PTH123

import glob
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestrator.base.config_values import compute_digest
from orchestrator.base.errors import InputError
from orchestrator.store import atomic
from orchestrator.store.run_directory import RunDirectory

MAX_FILE_COUNT = 2_000_000
# Per scan. Further files are fingerprinted by size and mtime only, which bounds the startup time.
MAX_HASHED_BYTES = 4 * 2**30
MAX_UNBUFFERED_BYTES = 2**18

# (size, ctime, content hash), or (size, mtime, "") for a file that is not hashed.
FileFingerprint = tuple[int, int, str]
FingerprintTable = dict[str, dict[str, FileFingerprint]]  # by root path, then by file


@dataclass(frozen=True)
class DataPaths:
    declared: list[str]  # by the task or the study; a new file under such a path is also a change
    inferred: list[str]  # strings in the config; only the files present at the first start are tracked
    study_file: Path | None = None
    excluded: list[str] = field(default_factory=list)  # glob patterns of portable paths

    def is_excluded(self, path: str) -> bool:
        return bool(self.excluded and self._exclusion_pattern.match(path))

    @cached_property
    def _exclusion_pattern(self) -> re.Pattern[str]:
        patterns = [variant for pattern in self.excluded for variant in (pattern, f"{pattern}/**")]
        return re.compile(
            "|".join(glob.translate(item, recursive=True, include_hidden=True) for item in patterns)
        )


def read_fingerprints(run_directory: RunDirectory) -> FingerprintTable:
    try:
        stored_table = json.loads((run_directory.state / "data.json").read_bytes())
    except FileNotFoundError, ValueError:
        return {}  # `scan_files` rebuilds it
    return {
        root: {name: tuple(fingerprint) for name, fingerprint in files.items()}
        for root, files in stored_table.items()
    }


def write_fingerprints(run_directory: RunDirectory, table: FingerprintTable) -> None:
    atomic.write_file(run_directory.state / "data.json", json.dumps(table))


def drop_missing_paths(run_directory: RunDirectory, paths: DataPaths) -> None:
    """Drop guessed paths without files when a run ends: later files there are data, not task output."""
    table = read_fingerprints(run_directory)
    missing_roots = {
        root for root in paths.inferred if not table.get(root) and not any(_iter_files(root, run_directory))
    }
    if missing_roots:
        write_fingerprints(
            run_directory, {root: files for root, files in table.items() if root not in missing_roots}
        )


def compute_digests(table: FingerprintTable) -> dict[str, str]:
    return {
        root: compute_digest({name: fingerprint[2] or fingerprint[:2] for name, fingerprint in files.items()})
        for root, files in table.items()
        if files
    }


class Fingerprinter:
    """Hashes files until MAX_HASHED_BYTES are spent. It also indexes the fingerprints of a table by file."""

    def __init__(self, table: FingerprintTable) -> None:
        self._remaining_bytes = MAX_HASHED_BYTES
        self._known: dict[str, FileFingerprint] = {}
        self.add_table(table)

    def add_table(self, table: FingerprintTable) -> None:
        for files in table.values():
            self._known |= files

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def get_known(self, name: str) -> FileFingerprint | None:
        return self._known.get(name)

    def compute_fingerprint(
        self, name: str, previous: FileFingerprint | None = None
    ) -> FileFingerprint | None:
        """Return None if `name` is not a file."""
        try:
            file_stat = os.stat(name)
            if not stat.S_ISREG(file_stat.st_mode):
                return None
            size, ctime_ns = file_stat.st_size, file_stat.st_ctime_ns
            is_hashed = bool(previous[2]) if previous else size <= self._remaining_bytes
            if not is_hashed:
                return size, file_stat.st_mtime_ns, ""  # unlike ctime, `cp -p` preserves mtime
            self._remaining_bytes -= size
            if previous and previous[:2] == (size, ctime_ns):
                return previous
            with open(name, "rb", buffering=0) as file:
                # `file_digest` allocates a buffer, which takes longer than hashing a small file.
                is_small = size <= MAX_UNBUFFERED_BYTES
                digest = hashlib.sha256(file.read()) if is_small else hashlib.file_digest(file, "sha256")
            return size, ctime_ns, digest.hexdigest()[:32]
        except FileNotFoundError, NotADirectoryError:
            return None
        except PermissionError:
            return 0, 0, ""
        except OSError as error:
            raise InputError(f"{name}: cannot read the file to fingerprint it: {error.strerror}.") from None


def describe_difference(
    name: str, previous: FileFingerprint | None, current: FileFingerprint | None
) -> str | None:
    if previous == current or (previous and current and previous[2] and previous[2] == current[2]):
        return None
    return f"data: {name} {'is new' if not previous else 'has changed' if current else 'was removed'}"


def diff_lost_roots(
    manifest_digests: dict[str, str], stored_table: FingerprintTable, table: FingerprintTable
) -> list[str]:
    """A path whose stored fingerprints are lost is compared by its digest instead."""
    digests = compute_digests({root: files for root, files in table.items() if root not in stored_table})
    return [
        f"data: {root} has changed"
        for root, digest in manifest_digests.items()
        if root in table and root not in stored_table and digests.get(root) != digest
    ]


def scan_files(
    paths: DataPaths,
    stored_table: FingerprintTable,
    run_directory: RunDirectory,
    is_exempt: Callable[[str], bool],
    fingerprinter: Fingerprinter,
) -> tuple[FingerprintTable, list[str]]:
    """Return the current fingerprints, and a description of each difference from `stored_table`."""
    table, changes, declared_roots = dict(stored_table), [], set(paths.declared)
    for root in dict.fromkeys([*paths.declared, *paths.inferred]):
        stored_files = stored_table.get(root, {})
        listed_names: Iterable[str] = ()
        if root in declared_roots:
            listed_names = _iter_files(root, run_directory)
        elif root not in stored_table:
            listed_names = (
                name
                for name in _iter_files(root, run_directory)
                if not _is_source_file(name, root, paths.study_file)
            )
        new_names = [name for name in listed_names if name not in stored_files and not is_exempt(name)]
        table[root] = {}
        for name in (*stored_files, *new_names):
            previous = stored_files.get(name)
            fingerprint = fingerprinter.compute_fingerprint(name, previous)
            if root in stored_table and (change := describe_difference(name, previous, fingerprint)):
                if is_exempt(name):
                    continue
                changes.append(change)
            if fingerprint:
                table[root][name] = fingerprint
    return table, changes


def _is_source_file(name: str, root: str, study_file: Path | None) -> bool:
    return (name.endswith(".py") and name != root) or (
        study_file is not None and name.endswith(study_file.name) and study_file.samefile(name)
    )


def _iter_files(root: str, run_directory: RunDirectory) -> Iterator[str]:
    if os.path.isfile(root):
        yield root
        return
    visited_paths, file_count = {os.path.realpath(run_directory.path)}, 0
    for parent, subdirectories, files in os.walk(root, followlinks=True):
        real_path = os.path.realpath(parent)
        is_run_directory = "manifest.json" in files and "state" in subdirectories
        if real_path in visited_paths or is_run_directory:
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "__pycache__"
        )
        file_count += len(files)
        if file_count > MAX_FILE_COUNT:
            raise InputError(
                f"{root}: contains more than {MAX_FILE_COUNT:,} files. "
                "List the paths to fingerprint under 'watch'."
            )
        for name in sorted(files):
            if not name.startswith("."):
                yield os.path.join(parent, name).removeprefix("./")
