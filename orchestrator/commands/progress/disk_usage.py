"""Projects the size of a run directory at the end of the run."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from orchestrator.commands.progress.workload import count_remaining_work
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.report.best import get_best_directory
from orchestrator.store.retention import measure_disk_usage
from orchestrator.store.run_directory import SCRIPT_DIRECTORY, RunDirectory
from orchestrator.study.schema import Retention

REPORT_BYTES = 400_000  # the typical size of report.html, its charts and the tables


class RunSizes(NamedTuple):
    """The bytes that one training run leaves."""

    logs: float  # its record and its logs, which every `retention` keeps
    files: float  # the rest of its trial directory
    saved_model: float  # what a final run adds: its checkpoint, and the copies in best/


class Projection(NamedTuple):
    byte_count: int
    includes_checkpoints: bool  # False if no file shows the size of the task's state yet


def estimate_added_bytes(cell_plan: CellPlan, plan: Plan, sizes: RunSizes, retention: Retention) -> float:
    """Return the bytes that the cell's remaining training runs leave.

    With `selected`, this includes the files of each search's selected trial, even if it has finished.
    """
    work, select = count_remaining_work(cell_plan, plan), plan.study.select
    tuning_count = work.search + work.select
    if retention == "selected":
        tuning_count = (1 + (select.seeds if select else 0)) * len(cell_plan.searches)
    return (
        work.run_count * sizes.logs
        + (tuning_count + work.final) * sizes.files
        + work.final * sizes.saved_model
    )


def project_disk_usage(run_directory: RunDirectory, plan: Plan, usage_bytes: int) -> Projection | None:
    """Return None until a training run has ended without failing. `usage_bytes` is the current size."""
    measured = {
        cell_id: [(record, _measure_run(run_directory, record)) for record in _list_records(cell_plan)]
        for cell_id, cell_plan in plan.cells.items()
    }
    typical_sizes = {
        cell_id: sizes
        for cell_id, runs in measured.items()
        if (sizes := _compute_typical_sizes(run_directory, runs))
    }
    if not typical_sizes:
        return None
    mean_sizes = RunSizes(
        *(_compute_nonzero_mean(*values) for values in zip(*typical_sizes.values(), strict=True))
    )
    total_bytes, retention = float(usage_bytes), plan.study.retention
    for cell_id, cell_plan in plan.cells.items():
        # The current size includes partial trials and resume files, and lacks the copies in best/.
        directories = [
            *run_directory.list_cell_directories(cell_id),
            get_best_directory(run_directory, cell_plan.cell),
        ]
        total_bytes -= sum(map(measure_disk_usage, directories))
        for record, sizes in measured[cell_id]:
            keeps_files = retention == "all" or record.trial.phase == "final"
            total_bytes += sizes.logs + sizes.files * keeps_files + sizes.saved_model
        sizes = typical_sizes.get(cell_id, mean_sizes)
        sizes = sizes._replace(saved_model=sizes.saved_model or mean_sizes.saved_model)
        total_bytes += estimate_added_bytes(cell_plan, plan, sizes, retention)
    if not (run_directory.path / "report.html").exists():
        total_bytes += REPORT_BYTES
    is_known = bool(mean_sizes.saved_model) or any(
        record.trial.phase == "final"
        or (run_directory.get_trial_directory(record.trial) / SCRIPT_DIRECTORY).exists()
        for runs in measured.values()
        for record, _ in runs
    )
    return Projection(round(total_bytes), is_known)


def _list_records(cell_plan: CellPlan) -> list[Record]:
    return cell_plan.search_records + cell_plan.select_records + cell_plan.final_records


def _measure_run(run_directory: RunDirectory, record: Record) -> RunSizes:
    trial = record.trial
    log_bytes = _get_file_size(run_directory.get_output_log(trial)) + _get_file_size(
        run_directory.get_epoch_log(trial)
    )
    saved_bytes = 0
    if trial.phase == "final" and record.status == "complete":
        saved_bytes = 2 * _get_file_size(run_directory.get_checkpoint_file(trial)) + _measure_copied_files(
            run_directory, record
        )
    return RunSizes(
        logs=log_bytes + _get_file_size(run_directory.get_record_file(trial)),
        files=measure_disk_usage(run_directory.get_trial_directory(trial)) - log_bytes,
        saved_model=saved_bytes,
    )


def _compute_typical_sizes(
    run_directory: RunDirectory, runs: list[tuple[Record, RunSizes]]
) -> RunSizes | None:
    """A size of 0 is ignored, since `retention` or `clean` may have removed the files."""
    runs = [(record, sizes) for record, sizes in runs if record.status != "failed"]
    if not runs:
        return None
    sizes = RunSizes(
        *(_compute_nonzero_mean(*values) for values in zip(*(sizes for _, sizes in runs), strict=True))
    )
    if sizes.saved_model:
        return sizes
    # Before the first final run, a resume file shows the size of the task's state.
    resume_files = run_directory.get_resume_file(runs[0][0].trial).parent.glob("*.pickle")
    state_bytes = _compute_nonzero_mean(*map(_get_file_size, resume_files))
    copied_bytes = _compute_nonzero_mean(
        *(_measure_copied_files(run_directory, record) for record, _ in runs)
    )
    return sizes._replace(saved_model=2 * state_bytes + copied_bytes)


def _measure_copied_files(run_directory: RunDirectory, record: Record) -> int:
    return measure_disk_usage(run_directory.get_trial_directory(record.trial) / SCRIPT_DIRECTORY)


def _compute_nonzero_mean(*values: float) -> float:
    return fmean([value for value in values if value] or [0])


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
