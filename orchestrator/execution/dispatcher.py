"""Submits the plan's jobs to an executor, records their results, and retries after a fault."""

import math
from collections import Counter, deque
from collections.abc import Callable
from functools import cache
from pathlib import Path

from orchestrator.base.errors import RunError
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.executor import ExecutionRequest, Executor, JobSubmission
from orchestrator.execution.retry_policy import FAULT_DESCRIPTIONS, JobState
from orchestrator.planning.jobs import Job, Record
from orchestrator.planning.plan import Plan
from orchestrator.store import atomic
from orchestrator.store.attempt import Attempt, Fault, JobRequest, JobResult
from orchestrator.store.manifest import Manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.store.selection_log import publish_selection
from orchestrator.study.model import Cell
from orchestrator.tasks.registry import get_adapter
from orchestrator.worker.fault_detection import classify_exit, find_full_directory
from orchestrator.worker.fork_client import JobExit

MAX_FAILED_STARTS = 10


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        manifest: Manifest,
        request: ExecutionRequest,
        executor: Executor,
        max_slots: int | None,
        warn: Callable[[str], None],
        reuse_result: Callable[[JobRequest], Record | None] = lambda request: None,
    ) -> None:
        self._reuse_result = reuse_result
        self._plan, self._manifest, self._request = plan, manifest, request
        self._executor, self._max_slots, self._warn = executor, max_slots, warn
        self._run_directory = RunDirectory(request.run_directory)
        capacity = executor.get_capacity()
        self._auto_gpu = 0.0
        if any(cell.resources.gpu == "auto" for cell in plan.study.cells):
            self._auto_gpu = self._run_directory.get_or_create_decision(
                "gpu", lambda: capacity.resolve_auto_gpu(plan.study)
            )
        self._whole_gpu_cells: set[str] = set()  # ran out of memory on a shared GPU
        self._running: dict[Path, tuple[JobState, ResourceRequest]] = {}  # by attempt path
        self._reserved: Counter[ResourceRequest] = Counter()
        self._retry_queue: deque[JobState] = deque()
        self.deferred_failures: list[Record] = []  # of the jobs that persistent faults leave without a result
        self._is_blocked = False  # whether every remaining job depends on a deferred one
        self._last_released: ResourceRequest | None = None
        self._has_warned_of_idle_slots = False
        unfinished_cells = [cell_plan.cell for cell_plan in plan.cells.values() if not cell_plan.is_finished]
        capacity.validate_requests((cell, self._get_resources(cell)) for cell in unfinished_cells)

    @property
    def is_finished(self) -> bool:
        return not self._running and not self._retry_queue and (self._plan.is_finished or self._is_blocked)

    def count_slots(self) -> int:
        capacity = self._executor.get_capacity()
        slot_count = max(capacity.count_slots(self._get_resources(cell)) for cell in self._plan.study.cells)
        return min(slot_count, self._max_slots or slot_count)

    def submit_jobs(self) -> None:
        """Submit every job that can start now."""
        while len(self._running) != self._max_slots and (state := self._select_job()):
            request = self._build_request(state.job)
            if record := self._reuse_result(request):
                self._plan.record_result(record)
            else:
                self._submit_attempt(state, request)
        self._is_blocked = bool(self.deferred_failures) and not self._running

    def collect_results(self, timeout: float) -> list[Record]:
        """Wait up to `timeout` seconds for attempts to exit, and return the new records."""
        job_exits = self._executor.poll_results(timeout) if not self.is_finished else []
        return [record for job_exit in job_exits if (record := self._handle_exit(job_exit))]

    def _select_job(self) -> JobState | None:
        plan = self._plan
        if plan.selection_index is None and plan.is_selection_complete:
            plan.selection_index = publish_selection(self._run_directory, self._manifest, plan)

        if any(state.must_run_alone for state, _ in self._running.values()):
            return None
        if lone_state := next((state for state in self._retry_queue if state.must_run_alone), None):
            if self._running:
                return None
            self._retry_queue.remove(lone_state)
            return lone_state

        @cache
        def can_fit_resources(resources: ResourceRequest) -> bool:
            # If nothing is running, one job waits in the executor's queue for a node to join.
            return not self._running or self._executor.get_capacity().can_fit(resources, self._reserved)

        def can_fit(cell: Cell) -> bool:
            return can_fit_resources(self._get_resources(cell))

        if state := next((state for state in self._retry_queue if can_fit(self._get_cell(state.job))), None):
            self._retry_queue.remove(state)
            return state
        # A fork server is reused only for equal resources, so jobs like the one that just exited go first.
        job = plan.suggest_job(
            lambda cell: self._get_resources(cell) == self._last_released and can_fit(cell)
        )
        if job := job or plan.suggest_job(can_fit):
            return JobState(job)
        if self.deferred_failures:
            return None
        if not self._has_warned_of_idle_slots and plan.is_blocked and any(map(can_fit, plan.study.cells)):
            self._warn_of_idle_slots()
        return None

    def _build_request(self, job: Job) -> JobRequest:
        cell = self._get_cell(job)
        resources, gpu_share = self._get_resources(cell), self._get_gpu_share(cell)
        trial_inputs = get_adapter(self._plan.study.task).get_trial_inputs(job.trial)
        return JobRequest(
            job=job,
            run_directory=self._run_directory.path,
            code_file=self._request.code_file,
            working_directory=self._request.working_directory,
            cpu=resources.cpu,
            gpu=resources.gpu,
            gpu_share=gpu_share,
            identity=job.compute_identity([resources.cpu, gpu_share, trial_inputs]),
            revision=len(self._manifest.accepted_changes),
            git_commit=self._request.git_commit,
        )

    def _submit_attempt(self, state: JobState, request: JobRequest) -> None:
        trial, resources = state.job.trial, ResourceRequest(request.cpu, request.gpu)
        attempt = Attempt.create(request)
        state.has_run_alone = not self._running
        if len(self._running) == 1:
            next(iter(self._running.values()))[0].has_run_alone = False
        self._running[attempt.path] = state, resources
        self._reserved[resources] += 1
        log_file = self._run_directory.get_output_log(trial)
        self._executor.submit_job(
            JobSubmission(attempt.path, trial.key.replace("/", "."), resources, log_file)
        )

    def _handle_exit(self, job_exit: JobExit) -> Record | None:
        state, resources = self._running.pop(job_exit.attempt_path)
        self._reserved[resources] -= 1
        self._last_released = resources
        attempt = Attempt(job_exit.attempt_path)
        if job_exit.result_json is None:
            result = self._inspect_death(state, attempt, job_exit)
        else:
            attempt.revoke()
            result = JobResult.model_validate_json(job_exit.result_json)
        if result.fatal_error:
            raise RunError(f"{state.job.trial.label}: {result.fatal_error}")
        if not (record := result.record):
            self._retry_queue.append(state)
        elif result.fault:
            fault = "memory" if result.fault == "kill" and job_exit.has_exhausted_memory else result.fault
            record = self._handle_fault(state, resources, fault, record)
        if record:
            self._plan.record_result(record)
        return record

    def _inspect_death(self, state: JobState, attempt: Attempt, job_exit: JobExit) -> JobResult:
        """Return the result of an attempt whose process died. It is empty if the attempt had not started."""
        job, trial = state.job, state.job.trial
        heartbeat, timeout_stack = attempt.read_heartbeat(), attempt.read_timeout_stack()
        fallback_record = attempt.read_fallback_record()
        attempt.revoke()
        if heartbeat is None:
            state.failed_start_count += 1
            if state.failed_start_count == MAX_FAILED_STARTS:
                raise RunError(
                    f"No worker could start {trial.label} in {MAX_FAILED_STARTS} attempts. "
                    f"Last error:\n{job_exit.error}"
                )
            return JobResult()
        stored = self._run_directory.read_record(trial)
        if (
            stored
            and not stored.retry_pending
            and not (stored.is_test_pending and job.selection_index is not None)
        ):
            return JobResult(record=stored)  # the process died after writing its record
        failure = Record(
            trial=trial,
            status="failed",
            seconds=heartbeat.seconds,
            error=job_exit.error.partition("\n")[0].rstrip("."),
            traceback=job_exit.error,
            host=heartbeat.host,
        )
        if not fallback_record and not job_exit.has_timed_out:
            is_disk_full = find_full_directory(self._run_directory.path)
            return JobResult(
                record=failure, fault="disk_full" if is_disk_full else classify_exit(job_exit.exit_code)
            )
        record = fallback_record or failure.model_copy(
            update={
                "seconds": job.timeout,
                "error": f"timeout: still running after {job.timeout:g} s",
                "traceback": timeout_stack,
            }
        )
        self._run_directory.write_record(record)
        return JobResult(record=record)

    def _handle_fault(
        self, state: JobState, resources: ResourceRequest, fault: Fault, failure: Record
    ) -> Record | None:
        """Return the job's record, or None if the job is retried or deferred."""
        cell, trial = self._get_cell(state.job), state.job.trial
        if fault == "disk_full":
            raise build_disk_full_error(
                self._run_directory.path, f"{trial.label} on {failure.host}: {failure.error}"
            )
        if fault in ("gpu_memory", "gpu_occupied") and cell.resources.gpu == "auto" and 0 < resources.gpu < 1:
            if cell.id not in self._whole_gpu_cells:
                self._whole_gpu_cells.add(cell.id)
                self._warn(f"{cell.label} ran out of memory on a shared GPU; its trials now use whole GPUs.")
            self._retry_queue.append(state)
            return None
        marker, description = self._run_directory.get_deferral_marker(trial), FAULT_DESCRIPTIONS[fault]
        action = state.handle_fault(
            fault,
            has_progressed=self._update_progress(state, failure),
            owns_gpu=resources.gpu >= 1,
            was_deferred=marker.exists(),
        )
        if action == "retry":
            suffix = " with no other job running" if state.must_run_alone else ""
            self._warn(f"{trial.label}: {description}; retrying{suffix}.")
            self._retry_queue.append(state)
            return None
        suffix = ", also with no other job running" if state.has_run_alone else ""
        summary = f"{description} in {state.fault_count} attempts{suffix}"
        failure = failure.model_copy(update={"error": f"{summary}: {failure.error}"})
        if action == "defer":
            atomic.write_file(marker, b"")
            self._warn(f"{trial.label}: {summary}; it is left for the next command.")
            self.deferred_failures.append(failure)
            return None
        self._run_directory.write_record(failure)
        return failure

    def _update_progress(self, state: JobState, failure: Record) -> bool:
        """Return whether the attempt got further than the earlier ones."""
        resume_file = self._run_directory.get_resume_file(state.job.trial)
        checkpoint_mtime = resume_file.stat().st_mtime_ns if resume_file.exists() else 0
        has_progressed = (
            failure.trained_epochs > state.max_trained_epochs
            if failure.device  # unlike a dead process, a job that returns its failure reports its curve
            else checkpoint_mtime != state.checkpoint_mtime
        )
        state.checkpoint_mtime = checkpoint_mtime
        state.max_trained_epochs = max(state.max_trained_epochs, failure.trained_epochs)
        return has_progressed

    def _get_cell(self, job: Job) -> Cell:
        return self._plan.study.cells_by_id[job.trial.cell]

    def _get_gpu_share(self, cell: Cell) -> float:
        return self._auto_gpu if cell.resources.gpu == "auto" else cell.resources.gpu

    def _get_resources(self, cell: Cell) -> ResourceRequest:
        gpu = 1.0 if cell.id in self._whole_gpu_cells else self._get_gpu_share(cell)
        return ResourceRequest(cell.resources.cpu, gpu)

    def _warn_of_idle_slots(self) -> None:
        self._has_warned_of_idle_slots = True
        searches = self._plan.searches
        slot_count = self.count_slots()
        min_parallel = math.ceil(2 * slot_count / len(searches))
        message = "Slots are idle because trial n waits for the result of trial n - search.parallel."
        if any(search.cell.search.parallel < min_parallel for search in searches):
            message += f" In a new run on {slot_count} slots, set search.parallel to at least {min_parallel}."
        self._warn(message)


def build_disk_full_error(run_directory: Path, cause: str) -> RunError:
    directory = find_full_directory(run_directory)
    subject = f"The disk that holds {directory}" if directory else "A disk, a quota or /dev/shm"
    return RunError(
        f"{subject} is full ({cause}). No record is corrupted: free some space, then run the same command."
    )
