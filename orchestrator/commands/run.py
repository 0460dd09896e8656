"""`run`: from the study to its tables, for the command line and for the Python API."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.base.errors import InputError, RunError
from orchestrator.base.formatting import format_count, format_resume_command, to_file_name
from orchestrator.commands.cache_from import open_cache_sources
from orchestrator.commands.comparison_hooks import compare_arms
from orchestrator.commands.progress.display import Display
from orchestrator.commands.progress.messages import format_deferrals, print_failures
from orchestrator.commands.run_locking import lock_run_directory
from orchestrator.commands.run_setup import RunOptions, reconcile_run
from orchestrator.commands.run_training import Training
from orchestrator.execution.dispatcher import build_disk_full_error
from orchestrator.execution.executor import Executor, ExecutorOptions
from orchestrator.execution.registry import create_executor
from orchestrator.planning.plan import Plan
from orchestrator.planning.replicates import describe_unused_replicates
from orchestrator.provenance import data_fingerprint
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.captions import describe_data
from orchestrator.report.writer import Report, write_report
from orchestrator.store import atomic
from orchestrator.store.retention import TrialCleaner
from orchestrator.store.run_directory import RunDirectory
from orchestrator.store.selection_log import publish_selection
from orchestrator.study.loader import LoadedStudy
from orchestrator.tasks.registry import get_adapter


def run_study(
    loaded: LoadedStudy,
    out: Path | None,
    options: RunOptions,
    executor_options: ExecutorOptions,
    display: Display,
) -> tuple[Path, Report]:
    if options.accept_change is not None and (options.fresh or not options.accept_change.strip()):
        raise InputError("--accept-change needs a reason, and cannot be combined with --fresh.")
    if options.retrain and options.fresh:
        raise InputError("--retrain cannot be combined with --fresh, which trains every arm again.")
    path = (out or _get_default_path(loaded.study.name, options.profiles)).expanduser().resolve()
    executor = create_executor(executor_options, path)
    try:
        report = _run_phases(loaded, path, options, executor, executor_options.slots, display)
    except OSError as error:
        if atomic.is_disk_full(error):
            raise build_disk_full_error(path, str(error)) from None
        if error.filename and not RunDirectory(path).manifest.exists():
            raise InputError(f"--out {path}: cannot write {error.filename}: {error.strerror}.") from None
        raise RunError(f"{error}. Finished trials are saved; the same command resumes the run.") from None
    finally:
        executor.shutdown_workers()
    print_failures(report.analysis, display)
    return path, report


def _get_default_path(study_name: str, profiles: Sequence[str]) -> Path:
    parts = [
        part if re.fullmatch(r"\w[\w. -]{0,63}", part) else to_file_name(part)
        for part in (study_name, *profiles)
    ]
    return Path("runs", "-".join(parts))


def _run_phases(
    loaded: LoadedStudy,
    path: Path,
    options: RunOptions,
    executor: Executor,
    max_slots: int | None,
    display: Display,
) -> Report:
    inspection = get_adapter(loaded.study.task).inspect_task(loaded)
    options = replace(options, test=options.test and inspection.has_test)
    for note in loaded.notes + describe_unused_replicates(loaded.study) + inspection.notes:
        display.print_warning(f"Note: {note}")
    cache_sources = open_cache_sources(
        options.cache_from, path, loaded.study, inspection, display.print_warning
    )
    with lock_run_directory(path, fresh=options.fresh) as (run_directory, lock, archive_path):
        if archive_path:
            display.print_message(
                f"The earlier run is now in {archive_path}. "
                "If this one is interrupted, resume it without --fresh."
            )
        manifest, records, tracker = reconcile_run(run_directory, loaded, inspection, options, display)
        plan = Plan(manifest.study, records, test=options.test)
        state = "nothing left to train" if plan.is_finished else "running"
        suffix = f", with {format_count(len(records), 'run')} already done" if records else ""
        display.print_message(f"{manifest.study.name}: {state} in {path}{suffix}")
        for sentence in describe_data(manifest):
            display.print_message(sentence)
        deferred_failures = []
        if plan.is_finished:
            executor.shutdown_workers(wait=False)
        else:
            training = Training(plan, manifest, run_directory, tracker, lock, options, display)
            deferred_failures = training.train_plan(loaded, inspection, cache_sources, executor, max_slots)
        if plan.is_finished:  # without a test, no job follows the selection
            publish_selection(run_directory, manifest, plan)
        elif not deferred_failures:
            command = format_resume_command(options.fresh, options.retrain)
            display.print_warning(
                f"Stopped at --max-time. {command} resumes each trial from its last checkpoint."
            )
        if manifest.study.retention == "selected":
            TrialCleaner(run_directory).clean_unselected(plan)
        analysis = RunAnalysis.from_directory(run_directory)
        report = write_report(
            run_directory, compare_arms(run_directory, analysis, inspection, display.print_warning)
        )
        run_directory.remove_stale_files(report.analysis.records, keep_failures=not report.complete)
        data_fingerprint.drop_missing_paths(run_directory, inspection.data)
    if deferred_failures:
        raise RunError(format_deferrals(deferred_failures, run_directory))
    return report
