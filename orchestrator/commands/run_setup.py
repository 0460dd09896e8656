"""Checks that a run directory's stored trials are valid for the current study, and updates its manifest."""

import math
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.base.config_values import compute_digest
from orchestrator.base.errors import InputError
from orchestrator.base.formatting import join_items, truncate_items
from orchestrator.commands import range_changes
from orchestrator.commands.input_watcher import discard_suspect_checkpoints
from orchestrator.commands.progress.display import Display
from orchestrator.commands.retrain import archive_cells, find_retrained_cells, list_data_fixes
from orchestrator.planning.jobs import Record
from orchestrator.provenance import data_fingerprint, diff
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.input_tracker import InputTracker
from orchestrator.store import atomic
from orchestrator.store.manifest import (
    CellProvenance,
    Manifest,
    get_timestamp,
    read_manifest,
)
from orchestrator.store.run_directory import RunDirectory
from orchestrator.store.selection_log import store_missing_sample_sizes
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.model import Study
from orchestrator.study.schema import parse_duration
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.registry import get_adapter


@dataclass(frozen=True)
class RunOptions:
    profiles: list[str]
    test: bool
    fresh: bool
    accept_change: str | None
    retry_failed: bool
    retrain: list[str]
    cache_from: list[Path]
    deadline: float  # by `time.monotonic`; training stops then

    @property
    def code_change_reason(self) -> str | None:
        """`retrain` accepts a change of code or libraries too, as the fix for those arms."""
        if self.accept_change is None and self.retrain:
            return f"training was repeated only for {join_items(self.retrain)}"
        return self.accept_change


def compute_deadline(max_time: str | float | None) -> float:
    """`max_time` is a number of seconds, or a duration such as 8h."""
    if max_time is None:
        return math.inf
    try:
        is_number = isinstance(max_time, str) and max_time.replace(".", "", 1).isdecimal()
        seconds = float(max_time) if is_number else parse_duration(max_time)
    except ValueError as error:
        raise InputError(f"--max-time: {error}.") from None
    if not seconds > 0:
        raise InputError(f"--max-time: expected a positive duration, got {max_time}.")
    return time.monotonic() + seconds


def reconcile_run(
    run_directory: RunDirectory,
    loaded: LoadedStudy,
    inspection: TaskInspection,
    options: RunOptions,
    display: Display,
) -> tuple[Manifest, list[Record], InputTracker]:
    """Return the new manifest, the valid records and their inputs. On InputError, nothing is changed."""
    previous = read_manifest(run_directory) if run_directory.manifest.exists() else None
    previous_cells = previous.cells if previous else {}
    if previous:
        range_changes.complete_archiving(run_directory, previous)
    retrained_cells = find_retrained_cells(loaded.study, options.retrain)
    retrained_ids = {cell.id for cell in retrained_cells}
    stored_records = run_directory.read_records()
    records = [record for record in stored_records if record.trial.cell not in retrained_ids]
    # A cell keeps the history of its ranges even if they have excluded all its trials.
    revised_ids = {cell_id for cell_id, cell in previous_cells.items() if cell.space.revisions}
    started_ids = (run_directory.find_started_cells(records) | revised_ids) - retrained_ids
    started_cells = {cell_id: cell for cell_id, cell in previous_cells.items() if cell_id in started_ids}
    inherited = previous if started_cells else None  # the manifest whose history is still relevant
    # Read here, since a job would fail on a damaged decision.
    decisions = inherited.decisions | run_directory.read_decisions() if inherited else {}
    study = diff.resolve_samplers(loaded.study, started_cells)
    if previous:
        study = range_changes.revise_spaces(run_directory, study, previous, started_cells, records)

    tracker = InputTracker(run_directory, previous, inspection.data, inspection.code)
    input_changes, library_changes = tracker.detect_changes()
    code_digests, data_digests = (
        inspection.code.compute_fingerprints(),
        data_fingerprint.compute_digests(tracker.table),
    )
    code_changes: list[str] = []
    test_changes: list[str] = []
    if previous:
        training_changes, test_changes = _diff_task(previous, study, inspection.code, code_digests)
        code_changes = training_changes + diff.diff_dynamic_imports(run_directory) + library_changes
        input_changes += code_changes
        if any(record.test is not None for record in records):
            input_changes += test_changes

    task_settings = get_adapter(study.task).get_training_settings(study.objective.metric)
    cells = {}
    for cell in study.cells:
        data_files = inspection.data_files.get(cell.id, [])
        settings = diff.collect_fingerprinted_settings(study, cell, task_settings, data_files)
        stored = started_cells.get(cell.id)
        origin = stored.origin if stored else compute_digest([settings, code_digests, data_digests])
        cells[cell.id] = CellProvenance(label=cell.label, settings=settings, origin=origin, space=cell.space)

    accepted_changes = list(inherited.accepted_changes) if inherited else []
    comparable_cells = range_changes.apply_range_changes(started_cells, cells, loaded.study)
    if changes := (input_changes if started_cells else []) + diff.diff_settings(comparable_cells, cells):
        # Stored scores and best epochs are meaningless under another objective.
        is_acceptable = all(
            stored.settings["objective"] == study.objective.model_dump()
            for cell_id, stored in started_cells.items()
            if cell_id in cells
        )
        fixes = {*code_changes, *list_data_fixes(run_directory, stored_records, retrained_ids)}
        reason = options.code_change_reason if fixes.issuperset(changes) else options.accept_change
        if reason is None or not is_acceptable:
            raise _build_change_error(run_directory, changes, is_acceptable=is_acceptable)
        accepted_changes.append(diff.build_accepted_change(changes, reason))
    if previous:
        store_missing_sample_sizes(run_directory, previous, stored_records)
    if archive := archive_cells(run_directory, retrained_cells):
        display.print_message(
            f"The earlier training runs of {join_items(options.retrain)} are now in {archive}. "
            "If this command is interrupted, resume it without --retrain."
        )

    # A cell with only failures has no result to mix with new ones, so any change restarts it.
    restarted_ids = {
        cell_id
        for cell_id, stored in previous_cells.items()
        if cell_id not in started_cells
        and (input_changes or cell_id not in cells or diff.diff_settings({cell_id: stored}, cells))
    }
    records = [record for record in records if not range_changes.is_excluded(study, record.trial)]
    records = _reset_failures(
        run_directory, records, restarted_ids, retry_all=options.retry_failed, retry_finals=bool(test_changes)
    )
    is_cache_suspect = discard_suspect_checkpoints(run_directory, tracker, input_changes)
    if input_changes or changes or is_cache_suspect or (restarted_ids and not started_cells):
        _archive_cache(run_directory)
    if input_changes and not started_cells:
        tracker.forget_observations()
    if input_changes and started_cells:
        diff.update_dynamic_imports(run_directory)
    if not started_cells:
        shutil.rmtree(run_directory.dynamic_imports, ignore_errors=True)
        shutil.rmtree(run_directory.decisions, ignore_errors=True)
    for cell_id in previous_cells.keys() & cells.keys():
        if cell_id not in started_cells:
            run_directory.get_unadapted_marker(cell_id).unlink(missing_ok=True)
        elif diff.predates_argument_adaptation(started_cells[cell_id], cells[cell_id]):
            atomic.write_file(run_directory.get_unadapted_marker(cell_id), b"")

    manifest = Manifest(
        created=previous.created if previous else get_timestamp(),
        study=study,
        study_file=str(loaded.file) if loaded.file else None,
        profiles=options.profiles,
        test=options.test,
        metrics=inspection.metrics,
        captions=inspection.captions,
        unread_keys=inspection.unread_keys,
        data_notes={note: [cell.id for cell in cells] for note, cells in inspection.data_notes.items()},
        working_directory=_format_working_directory(run_directory),
        code=(inherited.code if inherited else {}) | code_digests,
        imports=inspection.code.imports,
        data=data_digests,
        cells=started_cells | cells,
        accepted_changes=accepted_changes,
        tool_versions=inherited.tool_versions if inherited else {},
        format_1_versions=inherited.format_1_versions if inherited else {},
        hardware=inherited.hardware if inherited else [],
        decisions=decisions,
    )
    if archive := range_changes.commit_manifest(run_directory, manifest):
        display.print_message(f"The training runs that the new ranges exclude are now in {archive}.")
    tracker.save()
    run_directory.remove_stale_files(records)
    return manifest, records, tracker


def _archive_cache(run_directory: RunDirectory) -> None:
    """Its content is stale, but may include files that a user has stored there."""
    if any(run_directory.cache.glob("*")):
        run_directory.move_to_replaced(run_directory.cache)


def _diff_task(
    previous: Manifest, study: Study, code: TaskCode, code_digests: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Return the changes that affect training, and those that affect only the test evaluation."""
    test_digests = {name: code_digests[name] for name in code.test_only if name in code_digests}
    training_digests = {name: digest for name, digest in code_digests.items() if name not in test_digests}
    test_changes = diff.diff_test_settings(
        get_adapter(previous.study.task).get_test_settings(), get_adapter(study.task).get_test_settings()
    )
    return (
        diff.diff_code(previous, code, training_digests),
        test_changes + diff.diff_modules(previous, code, test_digests),
    )


def _format_working_directory(run_directory: RunDirectory) -> str:
    """The path is relative if it contains `run_directory`, so that a project can be moved with its runs."""
    if run_directory.path.is_relative_to(Path.cwd()):
        return os.path.relpath(Path.cwd(), run_directory.path)
    return str(Path.cwd())


def _reset_failures(
    run_directory: RunDirectory,
    records: list[Record],
    restarted_ids: set[str],
    *,
    retry_all: bool,
    retry_finals: bool,
) -> list[Record]:
    """Delete the records of restarted cells, mark the failures to retry, and return the remaining records."""
    successful_searches = {
        (record.trial.cell, record.trial.replicate)
        for record in records
        if record.trial.phase == "search" and record.status != "failed"
    }
    remaining = []
    for record in records:
        trial = record.trial
        is_retried = record.status == "failed" and (retry_all or (retry_finals and trial.phase == "final"))
        # The failures determined the points of an aborted search, so it restarts instead of repeating them.
        is_aborted = trial.phase == "search" and (trial.cell, trial.replicate) not in successful_searches
        if trial.cell in restarted_ids or (is_retried and is_aborted):
            run_directory.remove_record(trial)
            continue
        if is_retried and not record.retry_pending:
            record = record.model_copy(update={"retry_pending": True})
            run_directory.write_record(record)
        remaining.append(record)
    return remaining


def _build_change_error(
    run_directory: RunDirectory, changes: list[str], *, is_acceptable: bool
) -> InputError:
    lines = [
        f"{run_directory.path} contains trials that were trained with different code, data or settings:",
        *(f"  - {change}" for change in truncate_items(changes, diff.MAX_LISTED_CHANGES)),
        "Use --fresh to archive them and start again, or --retrain ARM after a fix for one arm.",
        "Or use --accept-change REASON to keep them, which the manifest and every table will then state."
        if is_acceptable
        else "--accept-change cannot keep them, since they were scored by another objective.",
    ]
    if any(change.startswith("data: ") for change in changes):
        lines.append("List a file that affects no result under watch_exclude.")
    return InputError("\n".join(lines))
