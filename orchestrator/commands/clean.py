"""`clean`: applies `retention: selected` to an existing run."""

from pathlib import Path

from orchestrator.base.errors import RunError
from orchestrator.base.formatting import format_count, format_size
from orchestrator.commands.run_locking import lock_run_directory
from orchestrator.planning.plan import Plan
from orchestrator.store.manifest import read_manifest
from orchestrator.store.retention import TrialCleaner
from orchestrator.store.run_directory import RunDirectory


def clean_run(path: Path, *, dry_run: bool) -> list[str]:
    """Return the lines of the summary."""
    path = path.expanduser().resolve()
    manifest = read_manifest(RunDirectory(path))
    with lock_run_directory(path, fresh=False) as (run_directory, _, _):
        cleaner = TrialCleaner(run_directory, is_dry_run=dry_run)
        try:
            cleaner.clean_unselected(Plan(manifest.study, run_directory.read_records(), test=manifest.test))
        except OSError as error:
            raise RunError(f"cannot remove {error.filename}: {error.strerror}.") from None
    sizes = {key: size for key, size in cleaner.removed_bytes.items() if size}
    return [
        *(f"trials/{key}: {format_size(size)}" for key, size in sizes.items() if dry_run),
        *(f"Kept {file}, which is newer than its trial." for file in cleaner.kept_files),
        f"{'Would remove' if dry_run else 'Removed'} {format_size(sum(sizes.values()))} from "
        f"{format_count(len(sizes), 'unselected training run')}. Logs and records are kept.",
    ]
