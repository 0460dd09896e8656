"""Runs one attempt in the current process, and converts any outcome of the task to a JobResult."""

import os
import socket
import traceback
from contextlib import closing, nullcontext, suppress

import yaml

from orchestrator.base.config_values import format_value
from orchestrator.base.formatting import to_single_line
from orchestrator.base.oom_killer import count_oom_kills
from orchestrator.planning.jobs import Job, Record
from orchestrator.provenance.code_snapshot import read_snapshot
from orchestrator.provenance.snapshot_import import PACKAGE_DIRECTORY
from orchestrator.store.attempt import Attempt, JobRequest, JobResult
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.schema import get_thread_count
from orchestrator.tasks.adapter import TaskAdapter
from orchestrator.tasks.registry import get_snapshot_adapter
from orchestrator.tasks.trainable import FatalTaskError, TrialError
from orchestrator.worker.fault_detection import DeviceUnavailableError, classify_error, find_full_directory
from orchestrator.worker.job_timer import JobTimer
from orchestrator.worker.process_setup import export_wandb_names, limit_torch_resources, redirect_output
from orchestrator.worker.training_loop import TrainingLoop

MAX_ERROR_LENGTH = 1_000
MAX_TRACEBACK_LENGTH = 20_000
MIN_SUSPENSION_SECONDS = 5  # a longer one can expire the task's own timeouts, such as a DataLoader's


def run_job(attempt: Attempt, timer: JobTimer) -> JobResult:
    request = attempt.read_request()
    run_directory, job = RunDirectory(request.run_directory), request.job
    try:
        loop = TrainingLoop(request, attempt, timer.clock)
        redirect_output(run_directory.get_output_log(job.trial))
        print(_format_heading(job))
        result = _run_and_catch(loop, request, attempt, timer)
        if result.record and not result.fault:
            run_directory.write_record(result.record, staging_directory=attempt.path)
    except OSError as error:  # of the run directory, since the task's exceptions have been caught
        record = Record(
            trial=job.trial, status="failed", error=_format_error(error), host=socket.gethostname()
        )
        return JobResult(record=record, fault=classify_error(error, has_gpu=False) or "storage")
    return result


def _run_and_catch(loop: TrainingLoop, request: JobRequest, attempt: Attempt, timer: JobTimer) -> JobResult:
    oom_kill_count, suspended_seconds = count_oom_kills(), timer.clock.suspended_seconds
    try:
        return JobResult(record=_run_task(loop, request, attempt, timer))
    except FatalTaskError as error:
        print(f"Failed: {error}")
        RunDirectory(request.run_directory).get_resume_file(request.job.trial).unlink(missing_ok=True)
        return JobResult(fatal_error=_escape_surrogates(str(error)))
    except (Exception, SystemExit) as error:
        fault = classify_error(error, has_gpu=bool(request.gpu))
        if find_full_directory(request.run_directory):
            fault = "disk_full"
        elif not fault and count_oom_kills() > oom_kill_count:
            fault = "kill"
        elif not fault and timer.clock.suspended_seconds - suspended_seconds > MIN_SUSPENSION_SECONDS:
            fault = "crash"
        message = _format_error(error)
        detail = error.detail if isinstance(error, TrialError) else _format_task_traceback(error)
        print(f"Failed: {message}" if isinstance(error, TrialError) else detail)
        return JobResult(record=loop.build_record("failed", error=message, traceback=detail), fault=fault)


def _format_error(error: BaseException) -> str:
    message = str(error) if isinstance(error, TrialError) else f"{type(error).__name__}: {error}"
    return _escape_surrogates(to_single_line(message))[:MAX_ERROR_LENGTH]


def _run_task(loop: TrainingLoop, request: JobRequest, attempt: Attempt, timer: JobTimer) -> Record | None:
    with suppress(FileNotFoundError):  # another node may lack it; data paths are checked at the start
        os.chdir(request.working_directory)
    export_wandb_names(request.run_directory.name, request.job.trial)
    run_directory, code = RunDirectory(request.run_directory), read_snapshot(request.code_file)
    adapter = get_snapshot_adapter(code)
    loop.record_inputs(code.packages)
    adapter.initialize_job_process(request.code_file, run_directory)
    context = loop.build_context(_select_device(adapter, request, attempt), get_thread_count(request.cpu))
    limit_torch_resources(context.threads, request.gpu if context.device == "cuda" else 0)
    with closing(
        adapter.build_trainable(request.code_file, request.job, context, run_directory)
    ) as trainable:
        timeout = None if trainable.enforces_timeout else request.job.timeout
        with (
            timer.limit_duration(timeout - loop.checkpointed_seconds, attempt.timeout_file)
            if timeout
            else nullcontext()
        ):
            return loop.run(trainable)


def _select_device(adapter: TaskAdapter, request: JobRequest, attempt: Attempt) -> str:
    if not request.gpu:
        return "cpu"
    available_device = adapter.detect_device()
    device = RunDirectory(request.run_directory).get_or_create_decision(
        "device", lambda: available_device, staging_directory=attempt.path
    )
    if device == "cuda" and available_device != "cuda":
        raise DeviceUnavailableError("this run trains on CUDA, but no CUDA device is available on this node")
    return device


def _format_task_traceback(error: BaseException) -> str:
    """Omit the orchestrator's frames above the task's first."""
    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_code.co_filename.startswith(f"{PACKAGE_DIRECTORY}/"):
        trace = trace.tb_next
    formatted = "".join(traceback.format_exception(type(error), error, trace))
    return _escape_surrogates(formatted)[-MAX_TRACEBACK_LENGTH:]


def _escape_surrogates(string: str) -> str:
    return string.encode(errors="backslashreplace").decode()


def _format_heading(job: Job) -> str:
    params = ", ".join(f"{key}={format_value(value)}" for key, value in job.trial.params.items())
    config = yaml.safe_dump(
        job.config, default_flow_style=True, sort_keys=False, allow_unicode=True, width=2**20
    )
    lines = [
        f"=== {job.trial.label} ===",
        f"searched: {params}" if params else "",
        f"config: {config.strip()}",
    ]
    return "\n".join(filter(None, lines))
