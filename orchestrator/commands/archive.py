"""The numbered directories in archive/. Each is a run directory with the training runs that were replaced."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from orchestrator.planning.jobs import Trial
from orchestrator.report.comparisons import Comparisons
from orchestrator.store.run_directory import RunDirectory


def create_archive(run_directory: RunDirectory) -> None:
    """Start an archive with the current manifest. It reuses one that a killed command has left empty."""
    archive = _get_last_archive(run_directory)
    if {path.name for path in archive.glob("*")} - {
        run_directory.manifest.name,
        run_directory.evaluations.name,
    }:
        archive = archive.with_name(str(int(archive.name) + 1))
    archive.mkdir(parents=True, exist_ok=True)
    run_directory.manifest.copy_into(archive)
    if run_directory.evaluations.exists():
        shutil.copytree(run_directory.evaluations, RunDirectory(archive).evaluations, dirs_exist_ok=True)
    Comparisons().write(run_directory)  # a stored row identifies its training runs only by their names


def move_to_archive(run_directory: RunDirectory, paths: Iterable[Path]) -> Path:
    """Move `paths` to the archive that was created last, and return its path."""
    archive = _get_last_archive(run_directory)
    for path in paths:
        target = archive / path.relative_to(run_directory.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    return archive


def archive_trials(run_directory: RunDirectory, trials: Iterable[Trial]) -> Path | None:
    """Move the files of `trials` to a new archive, and return its path."""
    if not (paths := [path for trial in trials for path in run_directory.list_trial_paths(trial)]):
        return None
    create_archive(run_directory)
    return move_to_archive(run_directory, paths)


def _get_last_archive(run_directory: RunDirectory) -> Path:
    numbers = (int(path.name) for path in run_directory.archive.glob("*") if path.name.isdecimal())
    return run_directory.archive / str(max(numbers, default=1))
