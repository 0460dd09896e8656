"""Continues the searches whose ranges have changed, and archives the training runs outside the new ranges.

The new manifest commits such a change. Files are moved only after it is written, and which ones follows from
that manifest alone, so the next command completes the moves of a killed one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from orchestrator.commands.archive import create_archive, move_to_archive
from orchestrator.planning.jobs import Record, Trial
from orchestrator.planning.search.revision import build_revision, recover_params
from orchestrator.store.manifest import CellProvenance, Manifest, write_manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import Cell, Study
from orchestrator.study.space import Space, SpaceRevision
from orchestrator.study.space_comparison import find_changed_parameters, has_same_structure

SEARCH_NAME_PATTERN = re.compile(
    r"search-(?P<number>\d+)(?:-replicate(?P<replicate>\d+))?"
)  # as in `Trial.key`


def revise_spaces(
    run_directory: RunDirectory,
    study: Study,
    previous: Manifest,
    started_cells: dict[str, CellProvenance],
    records: list[Record],
) -> Study:
    """Give each started cell its stored revisions, and new ones if its ranges have changed."""
    records_by_cell = defaultdict(list)
    for record in records:
        if record.trial.phase == "search":
            records_by_cell[record.trial.cell].append(record)

    def revise_cell(cell: Cell) -> Cell:
        stored, search_records = started_cells[cell.id], records_by_cell[cell.id]
        revisions = stored.space.revisions
        if stored.settings["space"] != cell.space.descriptions and (
            find_changed_parameters(stored.space, cell.space)
            or not all(cell.space.is_within_ranges(record.trial.params) for record in search_records)
        ):
            revisions += tuple(
                _iter_revisions(run_directory, stored.space, cell, study, previous.study, search_records)
            )
        return (
            cell.replace_fields(space=cell.space.replace_fields(revisions=revisions)) if revisions else cell
        )

    return study.replace_fields(
        cells=tuple(revise_cell(cell) if cell.id in started_cells else cell for cell in study.cells)
    )


def _iter_revisions(
    run_directory: RunDirectory,
    old_space: Space,
    cell: Cell,
    study: Study,
    old_study: Study,
    search_records: list[Record],
) -> Iterator[SpaceRevision]:
    """Yield one for each search that has started, even if the study now has fewer replicates."""
    search_paths, old_cell = _find_search_paths(run_directory, cell), old_study.cells_by_id.get(cell.id)
    started_replicates = {0, *search_paths, *(revision.replicate for revision in old_space.revisions)}
    for replicate in sorted(started_replicates):
        records = [record for record in search_records if record.trial.replicate == replicate]
        numbers_by_path = search_paths.get(replicate, {})
        interrupted_numbers = {
            number for path, number in numbers_by_path.items() if path.suffix == ".pickle"
        } - {record.trial.number for record in records}
        interrupted_params = (
            recover_params(old_cell, old_study, records, interrupted_numbers, replicate) if old_cell else {}
        )
        unused_number = max(numbers_by_path.values(), default=-1) + 1
        yield build_revision(
            old_space, cell, study.objective, records, interrupted_params, unused_number, replicate
        )


def apply_range_changes(
    old_cells: dict[str, CellProvenance], new_cells: dict[str, CellProvenance], declared_study: Study
) -> dict[str, CellProvenance]:
    """Return `old_cells` with the new ranges and the settings that follow from them, which need no option."""
    updated_cells = dict(old_cells)
    for cell in declared_study.cells:
        old, new = old_cells.get(cell.id), new_cells[cell.id]
        if (
            not old
            or old.space.revisions == new.space.revisions
            or not has_same_structure(old.space, new.space)
        ):
            continue
        old_search, new_search = old.settings["search"], new.settings["search"]
        if not (old_search and new_search):  # a space with a single point has no search
            old_search = new_search
        elif cell.search.sampler == "auto" and old_search["sampler"] != new_search["sampler"]:
            old_search = new_search | old_search | {"sampler": new_search["sampler"]}
        settings = old.settings | {"space": new.settings["space"], "search": old_search}
        updated_cells[cell.id] = old.replace_fields(settings=settings)
    return updated_cells


def is_excluded(study: Study, trial: Trial) -> bool:
    """Whether a change of ranges has removed `trial` from the run."""
    cell = study.cells_by_id.get(trial.cell)
    if cell is None or not (space := study.get_tuned_cell(cell).space).revisions:
        return False
    if trial.phase == "search":
        return cell.space.get_last_revision(trial.replicate).find_trial_index(trial.number) is None
    return not space.is_within_ranges(trial.params)


def commit_manifest(run_directory: RunDirectory, manifest: Manifest) -> Path | None:
    """Write `manifest`, and archive the training runs that it excludes. Return the archive, if any."""
    if paths := _list_excluded_paths(run_directory, manifest.study):
        create_archive(run_directory)
    write_manifest(run_directory, manifest)
    return move_to_archive(run_directory, paths) if paths else None


def complete_archiving(run_directory: RunDirectory, manifest: Manifest) -> None:
    """Move the files that a killed `commit_manifest` has left."""
    move_to_archive(run_directory, _list_excluded_paths(run_directory, manifest.study))


def _list_excluded_paths(run_directory: RunDirectory, study: Study) -> list[Path]:
    """A record follows the other files of its training run, since they are found through it."""
    revised_cells = [cell for cell in study.cells if cell.space.revisions]
    paths = [
        path
        for cell in revised_cells
        for replicate, numbers_by_path in _find_search_paths(run_directory, cell).items()
        for path, number in numbers_by_path.items()
        if cell.space.get_last_revision(replicate).find_trial_index(number) is None
    ]
    for record in run_directory.read_records() if revised_cells else ():
        if (trial := record.trial).phase != "search" and is_excluded(study, trial):
            for directory in run_directory.list_cell_directories(trial.cell):
                paths += [path for path in directory.glob("*") if f"{trial.cell}/{path.stem}" == trial.key]
    return paths


def _find_search_paths(run_directory: RunDirectory, cell: Cell) -> dict[int, dict[Path, int]]:
    """For each replicate, map the files and directories of its search trials to their trial numbers."""
    search_paths: dict[int, dict[Path, int]] = defaultdict(dict)
    for directory in run_directory.list_cell_directories(cell.id):
        for path in sorted(directory.glob("*")):
            if match := SEARCH_NAME_PATTERN.fullmatch(path.stem):
                search_paths[int(match["replicate"] or 0)][path] = int(match["number"])
    return search_paths
