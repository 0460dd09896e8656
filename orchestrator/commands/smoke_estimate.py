"""`check --smoke`: the time and the disk space of a whole study, extrapolated from its smoke test."""

from collections.abc import Iterator, Mapping

from orchestrator.base.formatting import (
    format_count,
    format_duration,
    format_size,
    join_items,
    to_single_line,
)
from orchestrator.commands.progress.disk_usage import REPORT_BYTES, RunSizes, estimate_added_bytes
from orchestrator.commands.progress.wall_time import (
    count_local_slots,
    estimate_wall_seconds,
    format_wall_time,
)
from orchestrator.commands.progress.workload import RunDurations, count_remaining_work
from orchestrator.planning.plan import Plan
from orchestrator.study.schema import Retention
from orchestrator.tasks.smoke_output import SmokeMeasurement

# The typical size of a training run's record and logs, without the task's own output.
LOG_BYTES_PER_RUN = 1_000
LOG_BYTES_PER_EPOCH = 200

type Measurements = Mapping[str, SmokeMeasurement]  # by cell ID


def format_measurement(measurement: SmokeMeasurement) -> str:
    state = f"state {format_size(round(measurement.state_bytes))}, " if measurement.state_bytes else ""
    files = format_size(round(measurement.file_bytes))
    return (
        f"each training run: start-up {measurement.startup_seconds:.2f} s, "
        f"{measurement.epoch_seconds:.3f} s per epoch, {state}files {files}"
    )


def format_estimate(plan: Plan, measurements: Measurements, prepare_seconds: float, cache_bytes: int) -> str:
    """`plan` has no records. `prepare_seconds` and `cache_bytes` count once for the study."""
    works = {cell_id: count_remaining_work(cell_plan, plan) for cell_id, cell_plan in plan.cells.items()}
    durations = {
        cell_id: RunDurations(
            item.training_seconds, item.training_seconds, item.training_seconds + item.test_seconds
        )
        for cell_id, item in measurements.items()
    }
    run_count = sum(work.run_count for work in works.values())
    epoch_count = round(sum(work.run_count * measurements[cell_id].epochs for cell_id, work in works.items()))
    compute_seconds = sum(work.sum_seconds(durations[cell_id]) for cell_id, work in works.items())
    slot_counts = count_local_slots(plan.study)
    if oversized := [cell.label for cell in plan.study.cells if not slot_counts[cell.id]]:
        wall_time = f"unknown, since this machine lacks the `resources` of {join_items(oversized)}"
    else:
        wall_time = format_wall_time(
            prepare_seconds + estimate_wall_seconds(plan, durations, slot_counts), slot_counts
        )
    all_size, selected_size = (
        format_size(round(_estimate_trial_bytes(plan, measurements, retention)) + cache_bytes + REPORT_BYTES)
        for retention in ("all", "selected")
    )
    is_length_known = all(item.is_length_known for item in measurements.values())
    lines = [
        "Estimate for the whole study" if is_length_known else "Lower bound for the whole study",
        f"  training: {format_count(run_count, 'training run')}, {format_count(epoch_count, 'epoch')}",
        f"  compute time: {format_duration(compute_seconds)}",
        f"  wall time: {wall_time}, plus the command's start-up and the report",
        f"  disk usage: {all_size} with `retention: all`, {selected_size} with `retention: selected`"
        + (f"; each includes {format_size(cache_bytes)} of cache" if cache_bytes else ""),
        *(f"  {sentence}" for sentence in _iter_assumptions(plan, measurements)),
    ]
    return "\n".join(map(to_single_line, lines))


def _estimate_trial_bytes(plan: Plan, measurements: Measurements, retention: Retention) -> float:
    total_bytes = 0.0
    for cell_id, item in measurements.items():
        sizes = RunSizes(
            logs=LOG_BYTES_PER_RUN + LOG_BYTES_PER_EPOCH * item.epochs + item.output_bytes,
            files=item.file_bytes,
            saved_model=2 * item.state_bytes + item.copied_bytes,
        )
        total_bytes += estimate_added_bytes(plan.cells[cell_id], plan, sizes, retention)
    return total_bytes


def _iter_assumptions(plan: Plan, measurements: Measurements) -> Iterator[str]:
    cells = plan.study.cells
    if any(cell.patience or (cell.trials and cell.pruner != "none") for cell in cells):
        yield "It counts every epoch, although pruning and early stopping skip some."
    if any(cell.trials for cell in cells):
        yield "It uses the first value of each searched key. If that is the smallest model, expect more."
    yield "It assumes that every epoch is like the measured ones, and that jobs do not slow each other down."
    if plan.test:
        yield "It assumes that the test split costs as much as the validation split, and omits figures."
    yield from dict.fromkeys(item.assumption for item in measurements.values() if item.assumption)
    if labels := [
        cell.label for cell in cells if cell.timeout and measurements[cell.id].training_seconds > cell.timeout
    ]:
        yield f"Note: a full training run of {join_items(labels)} would exceed `timeout`, and fail."
