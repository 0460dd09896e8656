"""Locks a run directory for one command, and archives its earlier run for `--fresh`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from orchestrator.base.errors import InputError
from orchestrator.store.lock import RunLock
from orchestrator.store.manifest import read_manifest
from orchestrator.store.run_directory import RunDirectory


@contextmanager
def lock_run_directory(path: Path, *, fresh: bool) -> Iterator[tuple[RunDirectory, RunLock, Path | None]]:
    """Yield the directory, its lock, and the path to which `fresh` moved the earlier run."""
    run_directory = RunDirectory(path)
    successor = RunDirectory(path.with_name(f".{path.name}.next"))
    if successor.path.exists() and not path.exists():  # a kill interrupted --fresh
        successor.path.rename(path)
    _validate_output_path(run_directory)
    lock, archive_path = RunLock(run_directory), None
    try:
        run_directory.revoke_attempts()
        if fresh and run_directory.manifest.exists():
            if Path.cwd().is_relative_to(path):
                raise InputError(f"--fresh would rename {path}, but the working directory is inside it.")
            shutil.rmtree(successor.state, ignore_errors=True)
            successor.state.mkdir(parents=True)
            if run_directory.selections.exists():
                shutil.copytree(run_directory.selections, successor.selections)
            candidates = (path.with_name(f"{path.name}.old-{number}") for number in count(1))
            archive_path = next(candidate for candidate in candidates if not candidate.exists())
            path.rename(archive_path)
            successor.path.rename(path)
            lock.release(new_path=archive_path)
            lock = RunLock(run_directory)
        yield run_directory, lock, archive_path
    finally:
        lock.release()


def _validate_output_path(run_directory: RunDirectory) -> None:
    path, state = run_directory.path, run_directory.state
    if path.exists() and not path.is_dir():
        raise InputError(f"--out {path}: expected a directory, got a file.")
    if run_directory.manifest.exists():
        if not (state / "lock").is_dir():
            read_manifest(run_directory)  # rejects another program's manifest.json
        return
    # These exist before a new run's manifest does.
    initial_paths = {state, state / "lock", run_directory.selections}
    if {*path.glob("[!.]*"), *state.glob("[!.]*")} - initial_paths or state.is_file():
        raise InputError(f"--out {path}: contains files but no run. Choose a new or an empty directory.")
