"""`evaluate`: tests a run's saved final models again, or redraws their figures. Nothing is trained."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from orchestrator.base.config_values import compute_digest
from orchestrator.base.errors import InputError, RunError
from orchestrator.base.formatting import truncate_items
from orchestrator.base.metrics import Metrics
from orchestrator.commands.comparison_hooks import compare_arms
from orchestrator.commands.progress.display import Display
from orchestrator.commands.run_locking import lock_run_directory
from orchestrator.commands.saved_models import build_saved_model, open_stored_study
from orchestrator.planning.jobs import Record
from orchestrator.provenance.diff import MAX_LISTED_CHANGES
from orchestrator.provenance.input_tracker import InputTracker
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.best import write_best_directories
from orchestrator.report.comparisons import invalidate_hook_results
from orchestrator.report.writer import Report, write_report
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.store.evaluations import Evaluation, add_evaluation, get_training_run_id
from orchestrator.store.generated_files import stage_trial_figures
from orchestrator.store.manifest import Manifest, get_timestamp, read_manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.registry import get_adapter
from orchestrator.tasks.trainable import FatalTaskError, Trainable, TrialError, is_same_score


def evaluate_run(path: Path, display: Display, *, figures: bool) -> Report:
    path = path.expanduser().resolve()
    manifest = read_manifest(RunDirectory(path))
    adapter = get_adapter(manifest.study.task)
    with (
        lock_run_directory(path, fresh=False) as (run_directory, _, _),
        open_stored_study(run_directory, manifest) as loaded,
    ):
        analysis, inspection = RunAnalysis.from_directory(run_directory), adapter.inspect_task(loaded)
        # Only runs that were already tested, so that an unfinished selection stays blind to the test split.
        records = [
            record
            for tested in analysis.tested_runs.values()
            for record in (tested[:1] if figures else tested)
        ]
        if not records:
            raise InputError(f"{path} has no tested final run. Finish it with `run` first.")
        adapter.validate_evaluation(run_directory, figures=figures)
        _validate_data_unchanged(run_directory, manifest, inspection)
        write_best_directories(run_directory, analysis)  # rejects a truncated model before it is tested
        if inspection.has_prepare_hook:
            adapter.prepare_data(loaded, run_directory.cache)
        new_metrics = []
        for number, record in enumerate(records, start=1):
            display.print_message(f"[{number}/{len(records)}] {record.trial.label}")
            model = build_saved_model(run_directory, analysis, record)
            restoration = adapter.restore_model(loaded, inspection.code, model, display.print_warning)
            with redirect_stdout(sys.stderr), restoration as (trainable, checkpoint):
                if not figures:
                    new_metrics.append(_evaluate_model(trainable, checkpoint, record))
                elif trainable.has_figures:
                    with stage_trial_figures(run_directory, record.trial) as output_directory:
                        trainable.draw_figures(checkpoint, output_directory)
        if figures:
            invalidate_hook_results(run_directory)
        else:
            add_evaluation(run_directory, _build_evaluation(records, new_metrics, inspection))
        analysis = RunAnalysis.from_directory(run_directory)
        return write_report(
            run_directory, compare_arms(run_directory, analysis, inspection, display.print_warning)
        )


def _validate_data_unchanged(
    run_directory: RunDirectory, manifest: Manifest, inspection: TaskInspection
) -> None:
    if changes := InputTracker(run_directory, manifest, inspection.data, inspection.code).detect_changes()[0]:
        summary = "; ".join(truncate_items(changes, MAX_LISTED_CHANGES))
        raise InputError(f"{run_directory.path} was run on different data: {summary}.")


def _evaluate_model(trainable: Trainable, checkpoint: Checkpoint, record: Record) -> Metrics:
    """Return the test metrics that `record` lacks or has with a different value."""
    try:
        trainable.verify_best_model(checkpoint)
        metrics, recorded = trainable.evaluate_test(checkpoint), record.test or {}
    except (TrialError, FatalTaskError) as error:
        raise RunError(f"{record.trial.label}: {error}\nNo score was changed.") from None
    return {
        name: value
        for name, value in metrics.items()
        if name not in recorded or not is_same_score(value, recorded[name])
    }


def _build_evaluation(
    records: list[Record], new_metrics: list[Metrics], inspection: TaskInspection
) -> Evaluation:
    pairs = list(zip(records, new_metrics, strict=True))
    names = list(dict.fromkeys(name for metrics in new_metrics for name in metrics))
    changed_names = {name for record, metrics in pairs for name in metrics if name in (record.test or {})}
    return Evaluation(
        time=get_timestamp(),
        code=compute_digest(inspection.code.compute_fingerprints()),
        metrics=inspection.metrics,
        added=[name for name in names if name not in changed_names],
        changed=[name for name in names if name in changed_names],
        scores={get_training_run_id(record): metrics for record, metrics in pairs},
    )
