"""The disk cache of preprocessed arrays, which all jobs of a run memory-map.

An entry is a directory with one `.npy` file per array and an index file that lists their names.
"""

import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import psutil
from numpy.lib import format as npy_format

from . import errors, ranges, splits

STAGING_SUFFIX = ".tmp"
INDEX_FILE_NAME = "names.json"
# Part of every cache key, since the readers of both tasks use them.
COMMON_MODULES = (__name__, errors.__name__, ranges.__name__, splits.__name__)
# Evaluated at import: a forked child runs the code that its parent imported, so it needs the parent's value.
PROCESS_START_TIME = psutil.Process().create_time()

FileVersion = tuple[str, int, int]  # path, size, modification time


def get_file_version(file: Path) -> FileVersion:
    """Return a value that changes when `file` is modified."""
    status = file.stat()
    return str(file.resolve()), status.st_size, status.st_mtime_ns


def list_file_versions(paths: Iterable[Path]) -> tuple[FileVersion, ...]:
    """Return the version of each file in `paths`, and of every entry under each directory in `paths`."""
    versions: list[FileVersion] = []
    for path in paths:
        versions += sorted(_scan_directory(path.resolve())) if path.is_dir() else [get_file_version(path)]
    return tuple(versions)


def _scan_directory(directory: Path | str) -> Iterator[FileVersion]:
    """Avoid `Path` objects and `resolve`, since every job scans a dataset that may have 200,000 files."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield get_file_version(Path(entry))
                continue
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns
            if entry.is_dir():
                with suppress(PermissionError):
                    yield from _scan_directory(entry.path)


def compute_code_version(*prefixes: str) -> str:
    """Hash the source of `COMMON_MODULES` and of every imported module under one of `prefixes`."""
    names = sorted(name for name in sys.modules if name.startswith((*COMMON_MODULES, *prefixes)))
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            raise ValueError(f"prefixes: expected the name of an imported module, got {prefix!r}.")
    # Ask the loader for the source: a job runs a snapshot, and the file may have been edited since.
    loaders: list[Any] = [sys.modules[name].__loader__ for name in names]
    sources = [loader.get_source(name) for name, loader in zip(names, loaders, strict=True)]
    files = [Path(loader.path) for loader in loaders if isinstance(loader, SourceFileLoader)]
    if any(file.stat().st_mtime > PROCESS_START_TIME for file in files):
        # This process may be running older code than `sources`, so it gets a private version.
        return _hash_json([sources, os.getpid(), PROCESS_START_TIME])
    return _hash_json(sources)


def compute_cache_key(key: Mapping[str, object], modules: Sequence[str]) -> str:
    """Return the directory name for `key`, which must be JSON-serializable, and the source of `modules`."""
    return _hash_json([key, compute_code_version(*modules)])


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def load_or_compute_arrays(
    cache_directory: Path,
    key: Mapping[str, object],
    compute: Callable[[], Mapping[str, np.ndarray]],
    modules: Sequence[str],
) -> dict[str, np.ndarray]:
    """Return the result of `compute`, cached under `key` and the source code of `modules`.

    The arrays are copy-on-write: processes share their memory, and a write changes neither the file nor
    another caller's array.
    """
    entry_directory = cache_directory / compute_cache_key(key, modules)
    if not is_entry_complete(entry_directory):
        arrays = compute()
        with write_entry(entry_directory) as writer:
            for name, array in arrays.items():
                writer.append_rows(name, array)
    return map_entry(entry_directory, mode="c")


def load_or_compute_array(
    cache_directory: Path,
    key: Mapping[str, object],
    compute: Callable[[], np.ndarray],
    modules: Sequence[str],
) -> np.ndarray:
    return load_or_compute_arrays(cache_directory, key, lambda: {"values": compute()}, modules)["values"]


def is_entry_complete(entry_directory: Path) -> bool:
    """Check every file, since a purge of scratch storage deletes files and leaves their directory."""
    try:
        return all(path.is_file() for path in _read_index(entry_directory).values())
    except FileNotFoundError, ValueError:
        return False


def map_entry(entry_directory: Path, mode: Literal["r", "c"]) -> dict[str, np.ndarray]:
    """Memory-map the arrays of an entry. `mode` is "r" for read-only or "c" for copy-on-write."""
    # `asarray` returns a plain view, since the `memmap` subclass adds overhead to every operation.
    return {name: np.asarray(np.load(path, mode)) for name, path in _read_index(entry_directory).items()}


@contextmanager
def write_entry(entry_directory: Path) -> Iterator[EntryWriter]:
    """Yield a writer for a staging directory, and rename that directory to `entry_directory` on success.

    If processes race, the first to finish wins. So no lock is needed, no reader sees a partial entry, and no
    mapped file is replaced. A later writer only restores the files that the entry has lost.
    """
    staging_directory = entry_directory.with_suffix(f".{uuid.uuid4().hex}{STAGING_SUFFIX}")
    staging_directory.mkdir(parents=True)
    try:
        with EntryWriter(staging_directory) as writer:
            yield writer
            writer.finish_files()
        try:
            staging_directory.rename(entry_directory)
        except OSError:
            if not entry_directory.is_dir():
                raise
            for path in staging_directory.iterdir():
                with suppress(FileExistsError):
                    os.link(path, entry_directory / path.name)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def remove_staging_directories(parent: Path) -> None:
    """Remove the staging directories of killed processes. Call this only while no job is running."""
    for staging_directory in parent.glob(f"*{STAGING_SUFFIX}"):
        shutil.rmtree(staging_directory, ignore_errors=True)


@dataclass
class _ArrayFile:
    file: BinaryIO
    dtype: np.dtype
    row_shape: tuple[int, ...]
    row_count: int = 0

    def write_header(self) -> None:
        """NumPy pads the header, so its length does not depend on `row_count`."""
        header = {
            "descr": npy_format.dtype_to_descr(self.dtype),
            "fortran_order": False,
            "shape": (self.row_count, *self.row_shape),
        }
        self.file.seek(0)
        npy_format.write_array_header_1_0(self.file, header)


class EntryWriter(ExitStack):
    """Streams rows to the `.npy` files of one entry, and keeps none of them in memory."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._arrays: dict[str, _ArrayFile] = {}

    def get_row_count(self, name: str) -> int:
        return self._arrays[name].row_count if name in self._arrays else 0

    def append_rows(self, name: str, rows: np.ndarray) -> None:
        """Append `rows` to the array `name`. The first call fixes its dtype and row shape."""
        if name not in self._arrays:
            self._arrays[name] = _ArrayFile(self._open_file(f"{name}.npy"), rows.dtype, rows.shape[1:])
            self._arrays[name].write_header()
        array = self._arrays[name]
        rows = rows.astype(array.dtype, order="C", casting="safe", copy=False)
        array.file.write(rows.reshape(-1).view(np.uint8).data)
        array.row_count += len(rows)

    def finish_files(self) -> None:
        """Write the final headers and the index, and flush every file to disk."""
        index_file = self._open_file(INDEX_FILE_NAME)
        index_file.write(json.dumps(list(self._arrays)).encode())
        for array in self._arrays.values():
            array.write_header()
        for file in (*(array.file for array in self._arrays.values()), index_file):
            file.flush()
            os.fsync(file.fileno())

    def _open_file(self, file_name: str) -> BinaryIO:
        return self.enter_context((self._directory / file_name).open("wb"))


def _read_index(entry_directory: Path) -> dict[str, Path]:
    names = json.loads((entry_directory / INDEX_FILE_NAME).read_bytes())
    return {name: entry_directory / f"{name}.npy" for name in names}
