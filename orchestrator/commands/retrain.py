"""`run --retrain`: archives the training runs of some arms, so that they are trained again."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.commands.archive import create_archive, move_to_archive
from orchestrator.planning.jobs import Record
from orchestrator.report.best import get_best_directory
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import Cell, Study


def find_retrained_cells(study: Study, arms: Sequence[str]) -> list[Cell]:
    for arm in arms:
        if arm not in study.arms:
            raise InputError(
                f"--retrain {arm}: the study trains no such arm. {nearest_hint(arm, study.arms)}"
            )
    return [cell for cell in study.cells if cell.arm in arms]


def list_data_fixes(run_directory: RunDirectory, records: list[Record], retrained_ids: set[str]) -> set[str]:
    """Return the possible changes to the files that no other cell has read, such as a Hydra option."""
    list_names: dict[bool, set[str]] = {True: set(), False: set()}  # by whether the cell is retrained
    for record in records if retrained_ids else ():
        if record.provenance and record.provenance.input_list:
            list_names[record.trial.cell in retrained_ids].add(record.provenance.input_list)
        elif not record.provenance and record.status != "failed":
            return set()

    def read_paths(names: set[str]) -> set[str]:
        return {path for name in names for path in (run_directory.path / name).read_text().splitlines()}

    with suppress(FileNotFoundError):
        return {
            f"data: {path} has changed"
            for path in read_paths(list_names[True]) - read_paths(list_names[False])
        }
    return set()


def archive_cells(run_directory: RunDirectory, cells: Sequence[Cell]) -> Path | None:
    """Move the files of `cells` to a new directory, which is a run directory itself. Return its path."""
    paths = [
        path
        for cell in cells
        for path in (get_best_directory(run_directory, cell), *run_directory.list_cell_directories(cell.id))
        if path.exists()
    ]
    if not paths:
        return None
    create_archive(run_directory)
    return move_to_archive(run_directory, paths)
