"""The messages that `run` prints when its executor is ready, and when it ends with missing results."""

from orchestrator.base.formatting import format_count, truncate_items
from orchestrator.commands.progress.display import Display
from orchestrator.execution.executor import ExecutorInfo
from orchestrator.planning.jobs import Record
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.completeness import find_incomplete_results
from orchestrator.store.run_directory import RunDirectory

MAX_LISTED_DEFERRALS = 5


def print_executor_info(info: ExecutorInfo, slot_count: int, display: Display) -> None:
    cpu_count = sum(node_type["cpus"] * node_type["nodes"] for node_type in info.hardware)
    gpu_count = sum(node_type["gpus"] * node_type["nodes"] for node_type in info.hardware)
    display.print_message(
        f"{info.label} is up: {format_count(int(cpu_count), 'CPU')}, {format_count(int(gpu_count), 'GPU')}, "
        f"{format_count(slot_count, 'slot')}"
    )
    for note in info.notes:
        display.print_message(note)


def format_deferrals(failures: list[Record], run_directory: RunDirectory) -> str:
    lines = [
        f"{failure.trial.label} on {failure.host}: {failure.error} "
        f"(see {run_directory.get_output_log(failure.trial)})"
        for failure in failures
    ]
    return (
        "The run is unfinished, because a fault persisted:\n"
        + "".join(f"  {line}\n" for line in truncate_items(lines, MAX_LISTED_DEFERRALS))
        + "Remove the cause, then run the same command. A training run that is killed or lacks GPU memory in "
        "that command too, without any progress, is recorded as failed."
    )


def print_failures(analysis: RunAnalysis, display: Display) -> None:
    printed_tracebacks: set[str] = set()
    for cell_id, reason in find_incomplete_results(analysis, test=analysis.manifest.test).items():
        plan = analysis.plan.cells[cell_id]
        display.print_message(f"{plan.cell.label}: {reason}", "red")
        records = plan.final_records + plan.select_records + plan.search_records
        if failed_record := next((record for record in records if record.status == "failed"), None):
            traceback = (failed_record.traceback or "").strip()
            suffix = f"\n{traceback}" if traceback and traceback not in printed_tracebacks else ""
            error = (
                (failed_record.error or "").partition(". Last output:")[0] if suffix else failed_record.error
            )
            display.print_message(f"  {failed_record.trial.title}: {error}{suffix}")
            printed_tracebacks.add(traceback)
    if printed_tracebacks:
        display.print_message(
            "If the cause was external to the study and its code, --retry-failed resumes the failed trials."
        )
